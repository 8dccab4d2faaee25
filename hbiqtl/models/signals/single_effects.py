"""Which variant has one of a CpG's effects, given the variants that have the others.

An effect is one variant's, as in SuSiE (Wang et al. 2020), and has a value in each cell type. The
other effects' terms are projected out, of the CpG and of every variant, so that their sizes are
free to change with it. Variants are counted among the locus's, unless it says otherwise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hbiqtl.models.kernels.small_matrices import padded
from hbiqtl.models.scan.association import pair_products
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.scan.responses import Responses
from hbiqtl.models.signals.bayes_factors import Prior, RoughPrior, log_bayes_factors
from hbiqtl.models.signals.conditional import Window, orthonormal

CLIP_SDS = 3.5
SD_PER_MAD = 1.4826
EXACT_COMPONENTS = 20
NEAR_SHARE, NEAR_LOG_BF, MIN_NEAR_LOG_BF = 0.9, 7.0, 1.0
"""A variant is near the lead if its rough log Bayes factor is within that of this share of the
lead's. One below the minimum is noise, of which only the sum matters."""
RIVAL_SHARE, RIVAL_LOG_BF = 0.8, 30.0
"""The same for half the chi-square. A variant that is further off gets no Bayes factor."""
MIN_ROUGH_SHARE = 0.05
"""Where the other effects leave a variant less of its variance, the rough share is unsure."""
RIDGE = 1e-9
"""For each person. It lets a variant compete whose terms are not all its own."""


class Priors(NamedTuple):
    rough: RoughPrior
    exact: Prior

    @classmethod
    def of(cls, prior: Prior, design: Design) -> "Priors":
        usual = design.proportions @ design.proportions.T
        return cls(RoughPrior(prior.reduced(0), usual), prior.reduced(EXACT_COMPONENTS))


class Effect(NamedTuple):
    """The arrays have an entry for each variant of the window."""

    log_bf: np.ndarray
    pip: np.ndarray
    beta_bulk: np.ndarray
    log_mean_bf: float
    best: int
    gain: float
    """How far the best variant's log Bayes factor is above the lead's."""


class Grams:
    """Variants' A per SD of the dosage, worked out when first needed, for CpGs with like gaps."""

    def __init__(self, design: Design, responses: Responses, dosages: Dosages) -> None:
        self._model = design, responses, dosages
        self._known: dict[int, np.ndarray] = {}
        self._ridge = RIDGE * design.n_samples * np.eye(design.n_types)

    def of(self, cpg: int, variants: np.ndarray) -> np.ndarray:
        numbers = variants.tolist()
        if new := [v for v in numbers if v not in self._known]:
            rows = np.array(new)
            fit = least_squares(*self._model, np.full_like(rows, cpg), rows, rows < 0)
            grams = fit.grams[fit.gram_of] / self._model[2].sd[rows, None, None] ** 2
            self._known.update(zip(new, grams + self._ridge, strict=True))
        return np.array([self._known[v] for v in numbers])


class SingleEffects:
    """One CpG, on the mixing scale. Arrays over people are 0 at its gaps."""

    def __init__(
        self, window: Window, responses: Responses, cpg: int, grams: Grams, priors: Priors
    ) -> None:
        self.window, self._cpg, self._grams, self._priors = window, cpg, grams, priors
        design, gaps = window.design, responses.gaps[slice(*responses.gap_start[cpg : cpg + 2])]
        self._y, self._basis = responses.residuals[cpg, 1], design.basis
        self._n, self._rank = int(responses.n[cpg]), int(responses.rank[cpg])
        # Only the span of a variant's terms matters, so the dosage itself can be the first.
        self._weights = np.vstack([np.ones(design.n_samples), design.basis[1 : design.n_types]])
        if len(gaps):
            self._basis = responses.gap_whitener[cpg] @ design.basis
            self._basis[:, gaps] = self._weights[:, gaps] = 0

    def fit(self, lead: int, others: Sequence[int]) -> Effect:
        """lead: where the effect is thought to be so far, which decides who is an outlier."""
        window, types = self.window, len(self._weights)
        terms = (window.dosages.values[[*others, lead], None] * self._weights).reshape(
            -1, len(self._y)
        )
        terms = orthonormal(terms, self._basis)
        given, own = terms[:-types], terms[-types:]
        r, variance = self._without_outliers(given, own, window.dosages.residual_squares[lead])

        place = lead - window.first
        log_bf, beta_bulk = self._rough(r, variance, given[::types], place)
        rough = log_bf[place]
        cut = min(max(NEAR_SHARE * rough - NEAR_LOG_BF, MIN_NEAR_LOG_BF), rough)
        near = np.flatnonzero(log_bf >= cut)
        exact = self._exact(r, variance, given, window.first + near)
        # Where the rough values run high, the far variants must not gain by it.
        log_bf -= max(rough - exact.max(), 0)
        log_bf[near] = exact

        best = int(log_bf.argmax())
        pip = np.exp(np.maximum(log_bf - log_bf[best], -50))
        log_mean_bf, gain = log_bf[best] + np.log(pip.mean()), log_bf[best] - log_bf[place]
        return Effect(log_bf, pip / pip.sum(), beta_bulk, log_mean_bf, window.first + best, gain)

    def _without_outliers(
        self, given: np.ndarray, own: np.ndarray, squares: float
    ) -> tuple[np.ndarray, float]:
        """The CpG's residual, with its errors about the lead's fit clipped, and their variance.

        The first fit is the bulk's, because an outlier who is rich in a rare type would draw the
        K terms to itself. An error of one allele's size is let be: that person may be what tells
        two variants apart.
        """
        basis = np.vstack([self._basis, given])
        y = r = self._y - (given @ self._y) @ given
        allele, middle = abs(own[0] @ y) / np.sqrt(squares), len(y) - (self._n + 1) // 2
        for terms in (own[:1], own):
            fitted = (terms @ r) @ terms
            error = y - fitted
            limit = max(CLIP_SDS * SD_PER_MAD * np.partition(np.abs(error), middle)[middle], allele)
            error = np.minimum(np.maximum(error, -limit), limit)
            r = fitted + error - (basis @ error) @ basis
        design, error = self.window.design, r - (own @ r) @ own
        squares = error @ error
        if len(design.related):
            # Relatives widen it as they do the bulk effect's.
            among = 2 * error[design.related].prod(axis=1) @ design.relationship
            squares = max(squares, (squares + among) * design.relationship_scale())
        degrees = max(self._n - self._rank - len(given) - len(own), 1)
        return r, max(squares, 1e-8 * self._y @ self._y) / degrees

    def _rough(
        self, r: np.ndarray, variance: float, given: np.ndarray, lead: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Log Bayes factors with the A that each variant's variance suggests, and bulk effects.

        given: orthonormal rows for the other variants' dosages. lead: within the window.
        """
        window, rough, types = self.window, self._priors.rough, len(self._weights)
        terms = rough.whitener @ window.design.proportions * r
        cross = window.products(np.vstack([terms, r, given]))
        before = window.dosages.residual_squares[window.first : window.stop] * (self._n / len(r))
        left = np.maximum(before - (cross[types + 1 :] ** 2).sum(axis=0), MIN_ROUGH_SHARE * before)
        z = cross[:types] * np.sqrt(len(r) / left).astype(np.float32)
        # Half the chi-square bounds a log Bayes factor, which rules most out beside a strong lead.
        bound, log_bf = np.einsum("kv,kv->v", z, z) / (2 * variance), np.full(len(left), -np.inf)
        rivals = np.flatnonzero(bound >= RIVAL_SHARE * bound[lead] - RIVAL_LOG_BF)
        log_bf[rivals] = rough.log_bayes_factors(z.take(rivals, axis=1), variance)
        return log_bf, cross[types] / left

    def _exact(
        self, r: np.ndarray, variance: float, given: np.ndarray, variants: np.ndarray
    ) -> np.ndarray:
        dosages, proportions = self.window.dosages, self.window.design.proportions
        rows = padded((proportions[:, None] * np.vstack([r, given])).reshape(-1, len(r)))
        cross = pair_products(rows[None], 0, dosages, np.zeros_like(variants), variants)
        cross = (
            cross.reshape(len(variants), len(proportions), -1) / dosages.sd[variants, None, None]
        )
        grams = self._grams.of(self._cpg, variants)
        if len(given):
            grams -= cross[:, :, 1:] @ cross[:, :, 1:].mT
        return log_bayes_factors(grams, cross[:, :, 0], variance, self._priors.exact)
