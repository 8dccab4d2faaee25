"""Are some signals unlike the others of their strength and allele frequency?

Strong signals have sharper `pip` and surer cell types, so a comparison with all signals would find
only strength. Signals are therefore put in strata, and compared within them.
"""

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from hbiqtl.models.downstream.lead_enrichment import LeadTest

MIN_STRATUM = 40
MAX_STRENGTHS, MAX_FREQUENCIES = 50, 5


def loci_of(members: sparse.csr_array) -> np.ndarray:
    """members: (signals, variants). Signals that share a variant get the same number."""
    graph = sparse.block_array([[None, members], [members.T, None]])
    return connected_components(graph, directed=False)[1][: members.shape[0]]


def locus_weights(locus: np.ndarray) -> np.ndarray:
    """They add up to 1 in each locus."""
    return 1 / np.bincount(locus)[locus]


def strata_of(strength: np.ndarray, af: np.ndarray) -> np.ndarray:
    """Equal classes of strength, each cut into equal classes of minor allele frequency."""
    room = max(len(af) // MIN_STRATUM, 1)
    frequencies = min(round(room ** (1 / 3)), MAX_FREQUENCIES)
    strengths = min(room // frequencies, MAX_STRENGTHS)
    by_strength = np.argsort(np.argsort(strength, kind="stable")) * strengths // max(len(af), 1)
    order, sizes = np.lexsort((np.minimum(af, 1 - af), by_strength)), np.bincount(by_strength)
    rank = np.argsort(order) - (np.cumsum(sizes) - sizes)[by_strength]
    return by_strength * frequencies + rank * frequencies // sizes[by_strength]


class Matched:
    """Values from 0 to 1 for all signals, with their first three cumulants in each stratum."""

    def __init__(self, values: sparse.csr_array, stratum: np.ndarray, weight: np.ndarray) -> None:
        """values: (signals, values). weight: see `locus_weights`."""
        self._values, self._stratum = values, np.unique(stratum, return_inverse=True)[1]
        share = weight / np.bincount(self._stratum, weight)[self._stratum]
        shape = self._stratum.max(initial=-1) + 1, len(share)
        average = sparse.csr_array((share, (self._stratum, np.arange(len(share)))), shape)
        one, two, three = ((average @ values.power(k)).toarray() for k in (1, 2, 3))
        self._cumulants = np.array([one, two - one**2, three - 3 * one * two + 2 * one**3])

    def compare(self, weight: np.ndarray) -> LeadTest:
        """The weighted sum over some signals, against as many drawn from the same strata."""
        counts = np.bincount(self._stratum, weight, self._cumulants.shape[1])
        observed, (mean, variance, third) = weight @ self._values, counts @ self._cumulants
        tails = (
            _tail(sign * (observed - mean), np.maximum(variance, 1e-12), sign * third, counts.sum())
            for sign in (1, -1)
        )
        return LeadTest(observed, mean, *tails)

    def support(self, weight: np.ndarray) -> np.ndarray:
        """For values that are probabilities of a class: the log likelihood ratio that some share of
        these signals was drawn from that class, at the best share.
        """
        rows = np.flatnonzero(weight)
        ratio = self._values[rows].toarray() / (self._cumulants[0][self._stratum[rows]] + 1e-12)
        shares = np.linspace(0, 0.95, 20)[:, None, None]
        return (weight[rows] @ np.log1p(shares * (ratio - 1))).max(axis=0)


def _tail(excess: np.ndarray, variance: np.ndarray, third: np.ndarray, n: float) -> np.ndarray:
    """That of a scaled Poisson count with these cumulants, since most values are near 0.

    Its step is at least one signal's SD, which errs on the safe side where the skew is not.
    """
    if not n:
        return np.full(len(excess), np.nan)
    step = np.maximum(third / variance, np.sqrt(variance / n))
    rate = variance / step**2
    count = rate + excess / step
    return np.where(count > 0, special.gammainc(count, rate), 1)
