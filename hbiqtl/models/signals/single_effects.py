"""Which variant has one of a CpG's effects, given the variants that have the others.

An effect is one variant's, as in SuSiE (Wang et al. 2020), and has a value in each cell type. The
other effects' terms are projected out, of the CpG and of every variant, so that their sizes are
free to change with it. Variants are counted among the locus's, unless it says otherwise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import column_squares, dots, gram_matrix, row_dots
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.responses import Responses
from hbiqtl.models.signals.bayes_factors import Prior, RoughPrior, log_bayes_factors
from hbiqtl.models.signals.conditional import Window, orthonormal_terms
from hbiqtl.models.signals.outliers import without_outliers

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
    weights: np.ndarray
    """(types + 1, n): what a residual is multiplied by, to give `rough`'s z and the bulk's u."""

    @classmethod
    def of(cls, prior: Prior, design: Design) -> "Priors":
        rough = RoughPrior(prior.reduced(0), design.proportions @ design.proportions.T)
        weights = np.vstack([rough.whitener @ design.proportions, np.ones(design.n_samples)])
        return cls(rough, prior.reduced(EXACT_COMPONENTS), weights)


class Effect(NamedTuple):
    """The arrays have an entry for each variant of the window."""

    log_bf: np.ndarray
    pip: np.ndarray
    beta_bulk: np.ndarray
    log_mean_bf: float
    best: int
    gain: float
    """How far the best variant's log Bayes factor is above the lead's."""


def unknown_grams(design: Design, dosages: Dosages) -> np.ndarray:
    """Room for each variant's A per SD of the dosage, which the CpGs without gaps share."""
    return np.zeros((len(dosages.values), design.n_types, design.n_types))


class SingleEffects:
    """One CpG, on the mixing scale. Arrays over people are 0 at its gaps."""

    def __init__(
        self, window: Window, responses: Responses, cpg: int, grams: np.ndarray, priors: Priors
    ) -> None:
        self.window, self._grams, self._priors = window, grams, priors
        design, gaps = window.design, responses.gaps[slice(*responses.gap_start[cpg : cpg + 2])]
        self._y, self._basis = responses.residuals[cpg, 1], design.basis
        self._n, self._rank = int(responses.n[cpg]), int(responses.rank[cpg])
        # Only the span of a variant's terms matters, so the dosage itself can be the first.
        self._weights, self._proportions = design.basis[: design.n_types].copy(), design.proportions
        self._weights[0] = 1
        if len(gaps):
            self._basis = responses.gap_whitener[cpg] @ design.basis
            self._proportions, self._grams = design.proportions.copy(), grams[:0]
            self._basis[:, gaps] = self._weights[:, gaps] = self._proportions[:, gaps] = 0

    def fit(self, lead: int, others: Sequence[int]) -> Effect:
        """lead: where the effect is thought to be so far, which decides who is an outlier."""
        window, priors, types = self.window, self._priors, len(self._weights)
        dosages, basis, place = window.dosages, self._basis, lead - window.first
        terms = orthonormal_terms(dosages.values.take([*others, lead], 0), self._weights, basis)
        given, own = terms[:-types], terms[-types:]
        squares = dosages.residual_squares[lead]
        r, error = without_outliers(self._y, self._n, basis, given, own, squares)
        variance = self._variance(error, len(terms))

        cross = window.products(priors.weights * r, given[::types])
        before = window.residual_squares * (self._n / len(r))
        rivals, z, beta_bulk = _rivals(cross, before, types, len(r), variance, place)
        values = priors.rough.log_bayes_factors(z, variance)
        rough = float(values[rivals.searchsorted(place)])
        cut = min(max(NEAR_SHARE * rough - NEAR_LOG_BF, MIN_NEAR_LOG_BF), rough)
        near = (values >= cut).nonzero()[0]
        variants, known = window.first + rivals[near], self._grams
        grams, u = _normal_equations(dosages, variants, self._proportions, basis, given, r, known)
        exact = log_bayes_factors(grams, u, variance, priors.exact)
        # Where the rough values run high, the far variants must not gain by it.
        values -= max(rough - exact[exact.argmax()], 0)
        values[near] = exact

        top = values.argmax()
        shares = np.exp(np.maximum(values - values[top], -50))
        log_bf, pip, total = np.full(len(before), -np.inf), np.zeros(len(before)), shares.sum()
        log_bf[rivals], pip[rivals] = values, shares / total
        log_mean_bf, gain = values[top] + math.log(total / len(pip)), values[top] - log_bf[place]
        return Effect(log_bf, pip, beta_bulk, log_mean_bf, window.first + int(rivals[top]), gain)

    def _variance(self, error: np.ndarray, terms: int) -> float:
        design, squares = self.window.design, error.dot(error)
        if len(design.related):
            # Relatives widen it as they do the bulk effect's.
            among = 2 * error[design.related].prod(axis=1) @ design.relationship
            squares = max(squares, (squares + among) * design.relationship_scale())
        return max(squares, 1e-8 * self._y.dot(self._y)) / max(self._n - self._rank - terms, 1)


@kernel
def _rivals(
    cross: np.ndarray, before: np.ndarray, types: int, n: int, variance: float, lead: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lead's rivals, their z with the A that their variance suggests, and all bulk effects.

    cross: the window's products with the weighted residual, then with the given variants.
    """
    count = len(before)
    joint, given = np.empty(count, np.float32), np.empty(count, np.float32)
    column_squares(cross[:types], joint)
    column_squares(cross[types + 1 :], given)
    bound, scale, beta_bulk = np.empty(count), np.empty(count), np.empty(count)
    for v in range(count):
        inverse = 1 / max(before[v] - given[v], MIN_ROUGH_SHARE * before[v])
        beta_bulk[v], scale[v] = cross[types, v] * inverse, math.sqrt(n * inverse)
        bound[v] = joint[v] * inverse * (n / (2 * variance))
    # Half the chi-square bounds a log Bayes factor, which rules most out beside a strong lead.
    rivals, found, cut = np.empty(count, np.int64), 0, RIVAL_SHARE * bound[lead] - RIVAL_LOG_BF
    for v in range(count):
        rivals[found] = v
        found += bound[v] >= cut
    z = np.empty((types, found), np.float32)
    for k in range(types):
        for i in range(found):
            rival = np.uint64(rivals[i])
            z[k, i] = cross[k, rival] * scale[rival]
    return rivals[:found], z, beta_bulk


@kernel
def _normal_equations(
    dosages: Dosages,
    variants: np.ndarray,
    proportions: np.ndarray,
    basis: np.ndarray,
    given: np.ndarray,
    r: np.ndarray,
    known: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Some variants' A and u, per SD of the dosage. known: from `unknown_grams`, or empty."""
    (types, n), values = proportions.shape, dosages.values
    grams, cross = np.empty((len(variants), types, types)), np.empty((len(variants), types))
    terms, explained = np.empty((types, n)), np.empty((types, types))
    fitted, along = np.empty((types, len(basis))), np.empty((types, len(given)))
    for i in range(len(variants)):
        v = variants[i]
        mean, scale, gram = dosages.mean[v], 1 / dosages.sd[v], known[v] if len(known) else grams[i]
        for a in range(types):
            for t in range(n):
                terms[a, t] = proportions[a, t] * ((values[v, t] - mean) * scale)
        if not len(known) or gram[0, 0] == 0:
            gram_matrix(terms, None, gram)
            dots(terms, basis, fitted)
            gram_matrix(fitted, None, explained)
            for a in range(types):
                gram[a, a] += RIDGE * n
                for b in range(types):
                    gram[a, b] -= explained[a, b]
        dots(terms, given, along)
        row_dots(r, terms, cross[i])
        for a in range(types):
            for b in range(types):
                grams[i, a, b] = gram[a, b]
                for k in range(len(given)):
                    grams[i, a, b] -= along[a, k] * along[b, k]
    return grams, cross
