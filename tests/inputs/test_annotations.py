import pytest

from hbiqtl.errors import InputError
from hbiqtl.inputs.annotations import read_annotation, read_gene_intervals
from hbiqtl.inputs.gene_sets import read_gene_sets
from tests.support import shared


def file(tmp_path, text):
    (tmp_path / "file").write_text(text)
    return tmp_path / "file"


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t0\t10\nchr2\t5\t9\n",
        "track name=x\n# remark\nchr1 0 10\r\nchr2 5 9\r\n",
        "#chrom\tstart\tend\nchr1\t0\t10\nchr2\t5\t9",
        "chr1\t0\t10\t.\t5\t+\nchr2\t5\t9\t.\t7\t-\n",
        "chr1\t0\t10\tpeak_1\nchr2\t5\t9\tpeak_2\n",
        "chr1\t0\t10\t0.5\nchr2\t5\t9\t1.5\n",
        '"","seqnames","start","end","width"\n"1","chr1",1,10,10\n"2","chr2",6,9,4\n',
    ],
)
def test_one_annotation_in_many_forms(tmp_path, text):
    found = read_annotation("a", file(tmp_path, text))
    assert (found.names, found.chrom.to_pylist()) == (["a"], ["chr1", "chr2"])
    assert (found.start.tolist(), found.end.tolist(), found.group.tolist()) == (
        [0, 5],
        [10, 9],
        [0, 0],
    )


@pytest.mark.parametrize("form", ["CpG:_{}", "CpG: {}", "{}"])
def test_counts_that_repeat_are_not_states(tmp_path, form):
    rows = (f"1\t0\t5\t{form.format(count)}\n" for count in [21, 30, 111, 615] * 5)
    assert read_annotation("a", file(tmp_path, "".join(rows))).names == ["a"]


@pytest.mark.parametrize("labels", [["promoter", "enhancer"], ["E1", "E2"] * 2, ["1", "2"] * 2])
def test_states_are_separate_annotations(tmp_path, labels):
    found = read_annotation("a", file(tmp_path, "".join(f"1\t0\t5\t{x}\n" for x in labels)))
    assert [found.names[g] for g in found.group] == [f"a:{label}" for label in labels]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1\t9\t5\n", "start first"),
        ("1\t-1\t5\n", "whole base pairs"),
        ("a\tb\nc\td\n", "not a BED"),
        ("1\t0\t50\tA\n" * 3 + "1\t0\t5", "cut short"),
        ("1\t0\t50\tA\n" * 3 + "1\t0\n", "line 4: has 2 fields"),
        ("", "empty"),
    ],
)
def test_bad_beds(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read_annotation("a", file(tmp_path, text))


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("first", ["chr1 0 5", "X 0 5", "chrUn_gl 0 5 a"])
@pytest.mark.parametrize("count", [1, 2, 8])
def test_narrower_first_rows_are_read(tmp_path, separator, first, count):
    text = f"{first}\n" * count + "chr2 7 9 b 0 +\n" * (10 - count)
    found = read_annotation("a", file(tmp_path, text.replace(" ", separator)))
    assert found.end.tolist() == [5] * count + [9] * (10 - count)
    label = "a:a" if first.endswith("a") else "a:unnamed"
    assert [found.names[g] for g in found.group] == [label] * count + ["a:b"] * (10 - count)


def test_genes_without_a_name_are_left_out(tmp_path):
    found = read_gene_intervals(file(tmp_path, "1\t0\t5\tA\n1\t7\t9\t.\n1\t8\t9\tA\n"))
    assert [found.names[g] for g in found.group] == ["A", "A"]


def test_gene_sets(tmp_path):
    text = "\ufeffone\t\tA\tB,1.0\tA\t\t\r\n\ntwo words\turl\tC\ntwo words\turl\tC\n"
    sets = read_gene_sets(file(tmp_path, text))
    assert [(one.name, set(one.genes)) for one in sets] == [
        ("one", {"A", "B"}),
        ("two words", {"C"}),
    ]
    for text, words in (("a,b,C\n", "tabs"), ("a\t\tB\na\t\tC\n", "twice"), ("\n", "no gene sets")):
        with pytest.raises(InputError, match=words):
            read_gene_sets(file(tmp_path, text))


@pytest.mark.parametrize(
    ("name", "intervals", "names"),
    [
        ("chromhmm_gm12878", 571_339, 15),
        ("CpGIsland.hg19", 28_691, 1),
        ("RefSeqTSS2kb.hg19", 34_250, 1),
    ],
)
def test_real_annotations(name, intervals, names):
    found = read_annotation("a", shared(f"data/annotation-hg19/{name}.bed.gz"))
    assert (len(found.start), len(found.names)) == (intervals, names)


def test_reactome():
    sets = read_gene_sets(shared("data/reactome/ReactomePathways.gmt"))
    assert len(sets) == 2504 and sets[1].genes == {"PRPS1", "PRPS1L1", "PRPS2"}
