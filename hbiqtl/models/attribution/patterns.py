"""The sets of cell types that an effect may lie in, and the verdicts that they allow."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

VERDICTS = ("shared", "confined", "unresolved")
SHARED, CONFINED, UNRESOLVED = range(3)
SURE = 0.9
MAX_BRANCHES = 7

Members = tuple[int, ...]


class Verdicts(NamedTuple):
    verdict: np.ndarray
    """An index into VERDICTS."""
    node: np.ndarray
    """The smallest that surely holds the effect."""
    probability: np.ndarray
    """NaN if unresolved."""


class Patterns(NamedTuple):
    members: np.ndarray
    """(patterns, types) flags. The last has all types."""
    families: np.ndarray
    """Of each pattern. Those of a family are too many to tell apart, and share their weights."""
    nodes: np.ndarray
    """(nodes, types) flags of the lineage's types and clades, smallest first; last, the root."""

    @classmethod
    def of(cls, n_types: int, clades: Iterable[Sequence[int]]) -> "Patterns":
        """Each type, each two, each clade and all types are a family of one. Any other set of
        branches is of the family of its size: without those, it would pass for all types.

        An empty clade is a null pattern, for effects that were not selected as significant.
        """
        types = range(n_types)
        nodes = _distinct([*itertools.combinations(types, 1), *clades, types])
        named, branches = _distinct([*nodes, *itertools.combinations(types, 2)]), _branches(nodes)
        others = {
            group: size
            for size in range(2, len(branches))
            for chosen in itertools.combinations(branches, size)
            if (group := tuple(sorted(itertools.chain(*chosen)))) not in named
        }
        families = np.unique(
            [*others.values(), *n_types + np.arange(len(named))], return_inverse=True
        )[1]
        return cls(_flags([*others, *named], n_types), families, _flags(nodes, n_types))

    def within(self, probabilities: np.ndarray) -> np.ndarray:
        """(pairs, nodes), from (pairs, patterns)."""
        return probabilities @ (self.members @ ~self.nodes.T == 0).astype(float)


def judge(within: np.ndarray, everywhere: np.ndarray) -> Verdicts:
    """From P(the pattern lies within a node), as (pairs, nodes), and P(it has all types)."""
    node = (within >= SURE).argmax(axis=1)
    held = within[np.arange(len(node)), node]
    sure = [(held >= SURE) & (node < within.shape[1] - 1), everywhere >= SURE]
    return Verdicts(
        np.select(sure, [CONFINED, SHARED], UNRESOLVED),
        node,
        np.select(sure, [held, everywhere], np.nan).clip(max=1),
    )


def _distinct(groups: Iterable[Sequence[int]]) -> list[Members]:
    return sorted(dict.fromkeys(tuple(sorted(group)) for group in groups), key=len)


def _branches(nodes: list[Members]) -> list[Members]:
    """The types; if they are too many, the smallest clades stand for theirs."""
    branches: list[Members] = [node for node in nodes if len(node) == 1]
    for node in nodes[len(branches) : -1]:
        if len(branches) > MAX_BRANCHES:
            branches = [node, *(branch for branch in branches if branch[0] not in node)]
    if len(branches) > MAX_BRANCHES:
        branches[MAX_BRANCHES - 1 :] = [sum(branches[MAX_BRANCHES - 1 :], ())]
    return branches


def _flags(groups: Sequence[Members], n_types: int) -> np.ndarray:
    return np.array([[k in group for k in range(n_types)] for group in groups])
