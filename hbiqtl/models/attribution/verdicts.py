"""What may be said of an effect: that it is shared, that it is confined, or neither."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

VERDICTS = ("shared", "confined", "unresolved")
SHARED, CONFINED, UNRESOLVED = range(3)
SURE = 0.9
SATURATED = 0.1
"""A type whose level is this near 0 or 1 has little room for an effect."""


class Verdicts(NamedTuple):
    verdict: np.ndarray
    """An index into VERDICTS."""
    node: np.ndarray
    """The smallest that surely holds the effect; it means nothing unless that is confined."""
    probability: np.ndarray
    """NaN if unresolved."""


def membership(groups: Sequence[Sequence[int]], n_types: int) -> np.ndarray:
    """(groups, types) flags."""
    return np.array([[k in group for k in range(n_types)] for group in groups], bool)


def judge(within: np.ndarray, everywhere: np.ndarray) -> Verdicts:
    """From P(pattern lies within a node), as (pairs, nodes) smallest first, and P(all types)."""
    node = (within >= SURE).argmax(axis=1)
    confined = within[np.arange(len(node)), node]
    sure = [confined >= SURE, everywhere >= SURE]
    return Verdicts(
        np.select(sure, [CONFINED, SHARED], UNRESOLVED),
        node,
        np.select(sure, [confined, everywhere], np.nan).clip(max=1),
    )


def is_saturated(levels: np.ndarray) -> np.ndarray:
    return (levels < SATURATED) | (levels > 1 - SATURATED)


def heterogeneity(b: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The Wald test's p-value that unshrunk (pairs, types) effects are equal."""
    differences = b[:, 1:] - b[:, :1]
    covariance = v[:, 1:, 1:] - v[:, 1:, :1] - v[:, :1, 1:] + v[:, :1, :1]
    solved = np.linalg.solve(covariance, differences[:, :, None])[:, :, 0]
    return chdtrc(b.shape[1] - 1, (differences * solved).sum(axis=1))
