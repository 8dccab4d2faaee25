"""The tree of cell types: read from Newick, known for blood, or found by clustering."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hbiqtl.errors import InputError

MAX_DEPTH = 100

_TOKEN = re.compile(
    r"(?P<ignored>\s+|\[[^\]]*\]|:\s*[-+]?[\d.]+(?:[eE][-+]?\d+)?)"
    r"|(?P<mark>[(),;])"
    r"""|(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*")"""
    r"""|(?P<bare>[^(),;:\[\]'"\r\n]+)"""
    r"|(?P<stray>.)"
)
_SUPPORT_VALUE = re.compile(r"[\d./]+")


@dataclass(frozen=True)
class Lineage:
    """A node and all below it. A leaf's label is its cell type; others may have none."""

    label: str = ""
    children: tuple["Lineage", ...] = ()

    @classmethod
    def from_newick(cls, text: str) -> "Lineage":
        """Read one tree. Branch lengths, support values and [comments] are ignored."""
        tokens = _tokens(text)[::-1]
        if not tokens:
            raise InputError("the lineage is empty; write it in Newick, such as ((A,B),C);")
        tree = _parse(tokens, 0)
        if tokens and tokens[-1] == ("mark", ";"):
            tokens.pop()
        if tokens:
            raise InputError(
                f"{tokens[-1][1]!r} follows the end of the tree. Give one Newick tree, "
                "with all of it in brackets, such as ((A,B),C);"
            )
        labels = Counter(node.label for node in tree._nodes() if node.label)
        repeated = [label for label, count in labels.items() if count > 1]
        if repeated:
            raise InputError(f"the lineage has the name {repeated[0]!r} more than once.")
        return tree

    @classmethod
    def cluster(cls, cell_types: Sequence[str], profiles: np.ndarray) -> "Lineage":
        """Complete linkage on Euclidean distances, over the CpGs that every type has.

        profiles: (types, cpgs) mean methylation, NaN where missing.
        """
        from scipy.cluster.hierarchy import linkage  # Slow to import, and seldom needed.

        order = np.argsort(cell_types)
        nodes = [cls(cell_types[index]) for index in order]
        complete = np.isfinite(profiles).all(axis=0)
        if len(nodes) < 3 or not complete.any():
            return cls("", tuple(nodes)) if len(nodes) > 1 else nodes[0]
        for first, second, *_ in linkage(profiles[order][:, complete], "complete"):
            pair = sorted((nodes[int(first)], nodes[int(second)]), key=lambda n: min(n.leaves))
            nodes.append(cls("", tuple(pair)))
        return nodes[-1]

    @property
    def leaves(self) -> tuple[str, ...]:
        return tuple(node.label for node in self._nodes() if not node.children)

    @property
    def name(self) -> str:
        return self.label or "+".join(self.leaves)

    def clades(self) -> list[tuple[str, tuple[str, ...]]]:
        """Name and leaves of every node but the root, single leaves included, smallest first."""
        below = [(node.name, node.leaves) for node in self._nodes() if node is not self]
        return sorted(below, key=lambda clade: len(clade[1]))

    def pruned(self, cell_types: Sequence[str]) -> "Lineage":
        """The tree of just these cell types, each of which must name a leaf."""
        leaves = self.leaves
        leaf_of = {name: _leaf_for(name, leaves, cell_types) for name in cell_types}
        absent = [name for name, leaf in leaf_of.items() if leaf is None]
        if absent:
            raise InputError(
                f"the lineage has no leaf for {', '.join(map(repr, absent))}. "
                f"Its leaves are {', '.join(leaves)}."
            )
        return self._regrown(lambda leaf: sorted(n for n in cell_types if leaf_of[n] == leaf))[0]

    def to_newick(self) -> str:
        return self._newick() + ";"

    def _newick(self) -> str:
        label = self.label
        needs_quotes = re.search(r"""[\s(),;:\[\]'"]""", label)
        if needs_quotes or (self.children and _SUPPORT_VALUE.fullmatch(label)):
            label = "'" + label.replace("'", "''") + "'"
        inside = ",".join(child._newick() for child in self.children)
        return f"({inside}){label}" if self.children else label

    def _nodes(self) -> Iterator["Lineage"]:
        for child in self.children:
            yield from child._nodes()
        yield self

    def _regrown(self, types_at: Callable[[str], list[str]]) -> list["Lineage"]:
        """Put none, one or several types in each leaf's place. Gives one tree or none."""
        if self.children:
            kept = [tree for child in self.children for tree in child._regrown(types_at)]
        else:
            kept = [Lineage(name) for name in types_at(self.label)]
        if len(kept) < 2:
            return kept
        taken = any(self.label in tree.leaves for tree in kept)
        return [Lineage("" if taken else self.label, tuple(kept))]


def _leaf_for(name: str, leaves: Sequence[str], cell_types: Sequence[str]) -> str | None:
    """The leaf of that name, or of another spelling, or of the same kind of blood cell."""
    if name in leaves:
        return name
    spelled = [leaf for leaf in leaves if _loose(leaf) == _loose(name) and leaf not in cell_types]
    # Naive and memory B cells both belong at a leaf B, but neither at the other's leaf.
    broad = [leaf for leaf in leaves if not re.search("nv|naive|mem|treg", leaf.lower())]
    kind = _blood_type(name)
    found = spelled or [leaf for leaf in broad if kind and _blood_type(leaf) == kind]
    return found[0] if len(found) == 1 else None


def _loose(name: str) -> str:
    """Programs that write Newick turn the spaces in a name into underscores."""
    return name.replace(" ", "_").casefold()


def _tokens(text: str) -> list[tuple[str, str]]:
    tokens = []
    for match in _TOKEN.finditer(text):
        kind, token = match.lastgroup or "", match[0]
        if kind == "stray":
            raise InputError(
                f"the lineage is not Newick: unexpected {token!r} at character {match.end()}. "
                "Put names that hold punctuation in single quotes."
            )
        if kind == "quoted":
            tokens.append((kind, token[1:-1].replace(token[0] * 2, token[0])))
        elif kind != "ignored":
            tokens.append((kind, token.strip()))
    return tokens


def _parse(tokens: list[tuple[str, str]], depth: int) -> Lineage:
    """Take one node off `tokens`, which are in reverse order."""
    if depth > MAX_DEPTH:
        raise InputError(f"the lineage is nested over {MAX_DEPTH} deep.")
    children: list[Lineage] = []
    if tokens and tokens[-1] == ("mark", "("):
        while not children or tokens[-1:] == [("mark", ",")]:
            tokens.pop()
            children.append(_parse(tokens, depth + 1))
        if tokens[-1:] != [("mark", ")")]:
            found = repr(tokens[-1][1]) if tokens else "the end"
            raise InputError(f"the lineage is not Newick: expected ',' or ')' but found {found}.")
        tokens.pop()
    kind, label = tokens.pop() if tokens and tokens[-1][0] != "mark" else ("", "")
    if children and kind == "bare" and _SUPPORT_VALUE.fullmatch(label):
        label = ""
    if not children and not label:
        raise InputError("the lineage has a leaf without a name; look for a stray comma.")
    return Lineage(label, tuple(children))


_BLOOD = (
    "((B,((CD4T,CD8T,T)PanT,NK)LymphocyteII,Lymph)LymphocyteI,"
    "(Mono,(Neu,Eos,Baso)Granulocyte)Myeloid);"
)
_STATE = "(?:nv|naive|mem|memory)?"
_BLOOD_NAMES = {
    "B": f"{_STATE}(?:b|cd19b?|cd20b?){_STATE}",
    "CD4T": f"{_STATE}(?:t?cd4t?|th|thelper){_STATE}|tregs?",
    "CD8T": f"{_STATE}t?cd8t?{_STATE}",
    "T": "t|pant|cd3t?",
    "NK": "nk|cd56(?:nk)?|naturalkiller",
    "Lymph": "lym|lymph|lympho|lymphocytes?|lymphoid",
    "Mono": "(?:cd14)?(?:mo|mon|monos?|monocytes?)|cd14",
    "Neu": "neu|nue|neut|neutro|neutrophils?|grans?|granulo|granulocytes?|cd15|cd16",
    "Eos": "eo|eos|eosin|eosino|eosinophils?",
    "Baso": "bas|baso|basophils?",
}


def _blood_type(name: str) -> str | None:
    plain = re.sub(r"[\W_]|cells?", "", name.lower())
    return next((leaf for leaf, names in _BLOOD_NAMES.items() if re.fullmatch(names, plain)), None)


def blood_lineage(cell_types: Sequence[str]) -> Lineage | None:
    """The blood tree with these names as its leaves, or None if one is no usual blood name."""
    at_leaf: dict[str, list[str]] = {leaf: [] for leaf in _BLOOD_NAMES}
    for name in sorted(cell_types):
        if (leaf := _blood_type(name)) is None:
            return None
        at_leaf[leaf].append(name)
    return Lineage.from_newick(_BLOOD)._regrown(at_leaf.__getitem__)[0]
