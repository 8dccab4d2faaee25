from pathlib import Path

import numpy as np
import pytest

from hbiqtl.errors import InputError
from hbiqtl.inputs.newick import read_newick
from hbiqtl.models.lineage import Lineage, blood_lineage

BLOOD = read_newick(Path(__file__).parents[2] / "configs" / "blood.nwk").strip()


def test_clades_come_smallest_first_and_unnamed_ones_join_their_leaves():
    clades = Lineage.from_newick("(((A,B),C)Big,(D,E,F));").clades()
    assert [name for name, _ in clades] == [*"ABCDEF", "A+B", "Big", "D+E+F"]
    assert dict(clades)["Big"] == ("A", "B", "C")


@pytest.mark.parametrize(
    "text",
    [
        "((A:0.1,B:1e-3)0.95:2,C:3):0.0;",
        "[&R] (\r\n  (A, B) [a comment],\r\n  C\r\n)\r\n",
        "(('A',\"B\")100/98,C);",
    ],
)
def test_other_programs_decorations_are_ignored(text):
    assert Lineage.from_newick(text).to_newick() == "((A,B),C);"


def test_any_names_round_trip():
    rng = np.random.default_rng(0)
    letters = list("ab1.+_ '\"(),;:[]\n\u00e9")
    for _ in range(300):
        names = {"".join(rng.choice(letters, rng.integers(1, 6))) for _ in range(9)}
        nodes = [Lineage(names.pop()) for _ in range(4)]
        while len(nodes) > 1:
            nodes = [*nodes[2:], Lineage(names.pop(), tuple(nodes[:2]))]
        assert Lineage.from_newick(nodes[0].to_newick()) == nodes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("((A,B),C;", "expected ',' or"),
        ("(A,B)),C;", "follows the end"),
        ("(A,B);(C,D);", "follows the end"),
        ("(A,,B);", "without a name"),
        ("(A,(B,A));", "'A' more than once"),
        ("(A,'B);", "character 4"),
        ("(" * 5000, "nested"),
    ],
)
def test_bad_trees_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Lineage.from_newick(text)


def test_pruning_keeps_the_smallest_clades_name():
    tree = Lineage.from_newick(BLOOD)
    assert tree.pruned(["Neu", "CD8T", "CD4T"]).to_newick() == "((CD4T,CD8T)PanT,Neu);"
    assert Lineage.from_newick("(T_cell,B,C);").pruned(["T cell", "B"]).leaves == ("T cell", "B")
    assert tree.pruned(["NEU", "cd8t", "CD4T"]).to_newick() == "((CD4T,cd8t)PanT,NEU);"
    with pytest.raises(InputError, match="no leaf for 'PanT'"):
        tree.pruned(["B", "PanT"])


def test_a_given_tree_takes_the_usual_names_of_blood_cells():
    tree, names = Lineage.from_newick(BLOOD), ["Bcell", "CD4T", "CD8T", "NK", "Mono", "Gran"]
    assert tree.pruned(names) == blood_lineage(names)
    assert tree.pruned(["Bnv", "Gran", "Bmem"]).to_newick() == "((Bmem,Bnv)B,Gran);"
    for text, name in [("(Bnv,NK);", "Bmem"), ("((Neu,CD15),NK);", "Gran"), (BLOOD, "Eos")]:
        with pytest.raises(InputError, match=f"no leaf for '{name}'"):
            Lineage.from_newick(text).pruned([name, "NK"])


def test_clustering_ignores_gaps_and_the_order_of_types():
    profiles = np.array([[0.0, 9], [5, np.nan], [0.1, 0], [5.5, 0], [2, 0]])
    names = np.array([*"ACBDE"])
    for order in ([0, 1, 2, 3, 4], [4, 2, 3, 0, 1]):
        tree = Lineage.cluster(names[order].tolist(), profiles[order])
        assert tree.to_newick() == "(((A,B),E),(C,D));"


@pytest.mark.parametrize(
    "names",
    [
        "B CD4T CD8T NK Mono Neu",
        "Bcells CD4. CD8. NK mono Nue",
        "CD19 CD4+_T_cells cd8t CD56 CD14 Gran",
    ],
)
def test_usual_blood_names_give_the_blood_tree(names):
    tree = blood_lineage(names.split()[::-1])
    assert tree.leaves == tuple(names.split())
    assert [name for name, _ in tree.clades()[6:]] == [
        name for name, _ in Lineage.from_newick(BLOOD).clades()[6:]
    ]


def test_finer_blood_types_become_clades():
    names = "CD4Tnv Baso CD4Tmem Bmem Bnv Treg CD8Tmem CD8Tnv Eosino NK Neutro Mono"
    clades = dict(blood_lineage(names.split()).clades())
    assert clades["CD4T"] == ("CD4Tmem", "CD4Tnv", "Treg")
    assert clades["Granulocyte"] == ("Neutro", "Eosino", "Baso")
    assert blood_lineage(["B", "Bmem", "NK"]).to_newick() == "((B,Bmem),NK)LymphocyteI;"
    assert blood_lineage(["B", "Neuron"]) is None
