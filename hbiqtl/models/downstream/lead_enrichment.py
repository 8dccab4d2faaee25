"""An enrichment test that LD and the placing of probes do not inflate.

A signal in long LD makes hundreds of variants significant, so counting variants favours the
annotations that lie in long LD, and shifting the labels along the genome does not undo that.
Here each finding counts once: a CpG at its lead variant, or a signal spread over its credible set.
The number expected in an annotation comes from the probes around its variants. Neighbouring CpGs
share signals, so the binomial test of observed against expected uses an effective sample size,
estimated from blocks of the genome.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

BLOCK_BP = 250_000
_DISTANCES = (500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000)
_BACKGROUND_ROWS = 100_000


class LeadTest(NamedTuple):
    """Per annotation or node. The p-values are NaN where there is nothing to compare."""

    observed: np.ndarray
    expected: np.ndarray
    p_more: np.ndarray
    p_fewer: np.ndarray

    def fold(self) -> np.ndarray:
        return self.observed / np.where(self.expected > 0, self.expected, np.nan)

    def p_either(self) -> np.ndarray:
        return np.minimum(1, 2 * np.minimum(self.p_more, self.p_fewer))


def exposure_covariates(
    places: np.ndarray, af: np.ndarray, cpg_places: np.ndarray, distances: np.ndarray, window: int
) -> np.ndarray:
    """What makes a variant likely to be a lead, annotations aside: (variants, covariates).

    places, cpg_places: ascending bp, with contigs more than a window apart.
    distances: from the leads to their CpGs, which tell how far a CpG's pull reaches.
    """
    reach = np.array([*(bp for bp in _DISTANCES if bp < window), window])
    ring_leads = np.bincount(np.searchsorted(reach, np.abs(distances)), minlength=len(reach))
    first = np.searchsorted(places, cpg_places - reach[:, None])
    last = np.searchsorted(places, cpg_places + reach[:, None], "right")
    ring_variants = np.diff(last - first, axis=0, prepend=0)
    rate = (ring_leads + 0.5) / np.maximum(ring_variants.sum(axis=1), 1)
    steps = rate - np.append(rate[1:], 0)

    def summed_over_cpgs(weight: np.ndarray) -> np.ndarray:
        heights, size = np.outer(steps, weight).ravel(), len(places) + 1
        edges = np.bincount(first.ravel(), heights, size) - np.bincount(last.ravel(), heights, size)
        return np.log(np.maximum(np.cumsum(edges[:-1]), 1e-3 * rate.min() * weight.min()))

    covariates = np.empty((len(places), 4), np.float32)
    # Either every pair has the same chance at its distance, or every CpG has.
    covariates[:, 0] = summed_over_cpgs(np.ones(len(cpg_places)))
    covariates[:, 1] = summed_over_cpgs(1 / np.maximum(rate @ ring_variants, rate.min()))
    covariates[:, 2] = np.minimum(af, 1 - af)
    covariates[:, 3] = np.log(np.maximum(af * (1 - af), 1e-6))
    return covariates


def expected_leads(leads: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Poisson regression of each unit's leads on its covariates; the total stays the same.

    Newton's method, with a ridge that keeps slopes finite when leads are few.
    """
    total = leads.sum(dtype=float)
    if total == 0:
        return np.zeros(len(leads))
    background = covariates[:: max(1, len(leads) // _BACKGROUND_ROWS)].astype(np.float64)
    centre, spread = background.mean(axis=0), background.std(axis=0)
    spread[spread < 1e-4] = np.inf
    x = (background - centre) / spread
    hit = np.flatnonzero(leads)
    observed = leads[hit] @ ((covariates[hit] - centre) / spread)
    slopes = np.zeros(x.shape[1])
    for _ in range(100):
        share = special.softmax(x @ slopes)
        mean = share @ x
        curvature = total * ((x.T * share) @ x - np.outer(mean, mean)) + np.eye(len(slopes))
        step = np.linalg.solve(curvature, observed - total * mean - slopes)
        slopes += step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    linear = covariates @ (slopes / spread).astype(covariates.dtype)
    return total * special.softmax(linear.astype(np.float64))


class LeadNull:
    """One set of leads, ready to be tested against many annotations.

    The effective sample size is that of survey sampling (Korn and Graubard 1998), with blocks of
    the genome as the clusters.
    """

    def __init__(self, leads: np.ndarray, expected: np.ndarray, places: np.ndarray) -> None:
        """All three are per unit (a variant, CpG or gene); places are bp and ascend."""
        steps = np.diff(places // BLOCK_BP, prepend=places[:1] // BLOCK_BP) > 0
        block, rows = np.cumsum(steps, dtype=np.int32), np.arange(len(places) + 1, dtype=np.int32)
        shape, hit = (len(places), steps.sum() + 1), np.flatnonzero(leads).astype(np.int32)
        self._leads = sparse.csr_array((leads[hit].astype(float), (hit, block[hit])), shape)
        self._expected = sparse.csr_array((expected, block, rows), shape)
        self._totals = np.column_stack([self._leads.sum(axis=0), self._expected.sum(axis=0)])
        self._squares = ((leads - expected) ** 2).sum()

    def test(self, inside: sparse.csr_array) -> LeadTest:
        """inside: (annotations, units), 1 for a member."""
        x_b, m_b, totals = inside @ self._leads, inside @ self._expected, self._totals
        n, x, m = totals[:, 0].sum(), x_b.sum(axis=1), m_b.sum(axis=1)
        blocks = np.count_nonzero(totals[:, 0])
        with np.errstate(divide="ignore", invalid="ignore"):
            # A block's residual, with the enrichment itself taken out, is a sparse part that
            # depends on its members plus a part that depends on its totals.
            share, fold_in, fold_out = x / n, x / m, (n - x) / (n - m)
            weight = np.nan_to_num((1 - share) * fold_in + share * fold_out, posinf=0, neginf=0)
            own = x_b - sparse.diags_array(weight) @ m_b
            common = np.column_stack([-share, share * fold_out])
            squares = own.power(2).sum(axis=1)
            squares += (common * (2 * (own @ totals) + common @ (totals.T @ totals))).sum(axis=1)
            between_blocks = squares * blocks / (blocks - 1) / (n * share * (1 - share))
            between_blocks[(x == 0) | (x >= n * (1 - 1e-9))] = 1
            # Taking the enrichment out hides one that rests on a few blocks; each is one event.
            concentrated = (x_b - m_b).maximum(0).power(2).sum(axis=1) / x
            inflation = np.fmax(np.fmax(between_blocks, concentrated), max(1, self._squares / n))
            inflation *= (special.stdtrit(blocks - 1, 0.975) / special.ndtri(0.975)) ** 2
            hits, misses, chance = x / inflation, (n - x) / inflation, m / n
        testable = (chance > 0) & (chance < 1 - 1e-9) & (blocks > 1)
        more = np.where(x > 0, special.betainc(hits, misses + 1, chance), 1)
        fewer = np.where(x < n, special.betaincc(hits + 1, misses, chance), 1)
        return LeadTest(x, m, np.where(testable, more, np.nan), np.where(testable, fewer, np.nan))
