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
from hbiqtl.models.kernels.small_matrices import (
    aligned_zeros,
    column_squares,
    dots,
    gram_matrix,
    scale_columns,
)
from hbiqtl.models.scan.design import Design, relationship_scale
from hbiqtl.models.scan.dosages import Dosages, centre
from hbiqtl.models.scan.responses import Responses
from hbiqtl.models.signals.bayes_factors import Prior, RoughPrior, log_bayes_factors
from hbiqtl.models.signals.conditional import orthonormal_terms
from hbiqtl.models.signals.outliers import without_outliers
from hbiqtl.models.signals.window import Window

EXACT_COMPONENTS = 20
NEAR_SHARE, NEAR_LOG_BF, MIN_NEAR_LOG_BF = 0.9, 7.0, 1.0
"""A variant is near the lead if its rough log Bayes factor is within that of this share of the
lead's. One below the minimum is noise, of which only the sum matters."""
RIVAL_SHARE, RIVAL_LOG_BF = 0.8, 30.0
"""The same for half the chi-square. A variant that is further off gets no Bayes factor."""
MIN_ROUGH_SHARE = 0.05
"""Where the other effects leave a variant less of its variance, the rough share is unsure."""
NEGLIGIBLE_LOG_BF = 20.0
"""A variant this far below the best has a pip of 0."""
RIDGE = 1e-9
"""For each person. It lets a variant compete whose terms are not all its own."""


class Priors(NamedTuple):
    rough: RoughPrior
    exact: Prior
    weights: np.ndarray
    """(types, n): what a residual is multiplied by, to give `rough`'s z."""
    to_bulk: np.ndarray
    """What that z is multiplied by, to give the bulk's u."""

    @classmethod
    def of(cls, prior: Prior, design: Design) -> "Priors":
        rough = RoughPrior(prior.reduced(0), design.proportions @ design.proportions.T)
        weights, to_bulk = rough.whitener @ design.proportions, np.linalg.inv(rough.whitener).sum(0)
        return cls(rough, prior.reduced(EXACT_COMPONENTS), weights, to_bulk)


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
    """Room for each variant's A, which the CpGs without gaps share."""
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
        terms = orthonormal_terms(dosages.values, np.array([*others, lead]), self._weights, basis)
        given, own = terms[:-types], terms[-types:]
        squares = dosages.residual_squares[lead]
        r, error = without_outliers(self._y, self._n, basis, given, own, squares)
        variance = self._variance(error, len(terms))

        cross = window.products(priors.weights * r, given[::types])
        sizes = self._n, len(r), variance, place
        rivals, z, beta_bulk = _rivals(cross, window.residual_squares, priors.to_bulk, *sizes)
        values = priors.rough.log_bayes_factors(z, variance)
        columns = window.columns.of_variant[window.first : window.stop]
        exact_of, variants, rough = _near(values, rivals, columns, place)
        model = dosages, window.first + variants, self._proportions, basis, given, r, self._grams
        grams, u = _normal_equations(*model)
        exact = log_bayes_factors(grams, u, variance, priors.exact)
        both = values, rough, exact, exact_of
        log_bf, pip, log_mean_bf, best = _posterior(rivals, *both, len(columns))
        gain = log_bf[best] - log_bf[place]
        return Effect(log_bf, pip, beta_bulk, log_mean_bf, window.first + best, gain)

    def _variance(self, error: np.ndarray, terms: int) -> float:
        design, squares = self.window.design, error.dot(error)
        if len(design.related):
            # Relatives widen it as they do the bulk effect's.
            among = 2 * error[design.related].prod(axis=1) @ design.relationship
            squares = max(squares, (squares + among) * relationship_scale(design))
        return max(squares, 1e-8 * self._y.dot(self._y)) / max(self._n - self._rank - terms, 1)


@kernel
def _rivals(
    cross: np.ndarray,
    squares: np.ndarray,
    to_bulk: np.ndarray,
    observed: int,
    n: int,
    variance: float,
    lead: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lead's rivals, their z with the A that their variance suggests, and all bulk effects.

    cross: the window's products with the weighted residual, then with the given variants.
    """
    count, types, share = len(squares), len(to_bulk), np.float32(observed / n)
    joint, given = np.empty(count, np.float32), np.empty(count, np.float32)
    column_squares(cross[:types], joint)
    column_squares(cross[types:], given)
    scale, beta_bulk = np.empty(count, np.float32), np.zeros(count, np.float32)
    for k in range(types):
        weight = np.float32(to_bulk[k])
        for v in range(count):
            beta_bulk[v] += weight * cross[k, v]
    for v in range(count):
        before = np.float32(squares[v]) * share
        inverse = np.float32(1) / max(before - given[v], np.float32(MIN_ROUGH_SHARE) * before)
        beta_bulk[v], scale[v] = beta_bulk[v] * inverse, np.sqrt(np.float32(n) * inverse)
        joint[v] *= inverse * np.float32(n / (2 * variance))
    # Half the chi-square bounds a log Bayes factor, which rules most out beside a strong lead.
    rivals, found, cut = np.empty(count, np.int64), 0, RIVAL_SHARE * joint[lead] - RIVAL_LOG_BF
    for v in range(count):
        rivals[found] = v
        found += joint[v] >= cut
    z = np.empty((types, found), np.float32)
    for k in range(types):
        if found == count:
            for v in range(count):
                z[k, v] = cross[k, v] * scale[v]
            continue
        for i in range(found):
            rival = np.uint64(rivals[i])
            z[k, i] = cross[k, rival] * scale[rival]
    return rivals[:found], z, beta_bulk


@kernel
def _near(
    values: np.ndarray, rivals: np.ndarray, columns: np.ndarray, lead: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each rival's place among the variants that need an exact value, or -1; those variants; and
    the lead's rough value. Variants that share a column share a place.
    """
    rough, found = 0.0, 0
    for i in range(len(rivals)):
        rough += values[i] if rivals[i] == lead else 0.0
    cut = min(max(NEAR_SHARE * rough - NEAR_LOG_BF, MIN_NEAR_LOG_BF), rough)
    places, variants = np.full(len(rivals), -1), np.empty(len(rivals), np.int64)
    for i in range(len(rivals)):
        if values[i] >= cut:
            # Copies lie close together, and one that is missed only costs time.
            for earlier in range(max(found - 32, 0), found):
                if columns[variants[earlier]] == columns[rivals[i]]:
                    places[i] = earlier
            if places[i] < 0:
                places[i], variants[found], found = found, rivals[i], found + 1
    return places, variants[:found], rough


@kernel
def _posterior(
    rivals: np.ndarray,
    values: np.ndarray,
    rough: float,
    exact: np.ndarray,
    exact_of: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray, float, int]:
    """Every variant's log Bayes factor and pip, the log of their mean, and the best variant."""
    log_bf, pip = np.full(count, -np.inf), np.zeros(count)
    excess = math.inf
    # Where the rough values run high, the far variants must not gain by it.
    for i in range(len(exact)):
        excess = min(excess, max(rough - exact[i], 0.0))
    for i in range(len(rivals)):
        log_bf[rivals[i]] = values[i] - excess if exact_of[i] < 0 else exact[exact_of[i]]
    best, top, total = 0, -math.inf, 0.0
    for v in rivals:
        if log_bf[v] > top:
            best, top = int(v), float(log_bf[v])
    for v in rivals:
        if log_bf[v] > top - NEGLIGIBLE_LOG_BF:
            pip[v] = math.exp(log_bf[v] - top)
            total += float(pip[v])
    for v in range(count):
        pip[v] *= 1 / total
    return log_bf, pip, top + math.log(total / count), best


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
    (types, n), values, count = proportions.shape, dosages.values, len(variants)
    grams, cross = np.empty((count, types, types)), np.empty((count, types))
    terms, fitted = aligned_zeros(types, n), np.empty((len(basis), types))
    rows = aligned_zeros(types * (len(given) + 1), n)
    scale_columns(proportions, r, rows)
    for k in range(len(given)):
        scale_columns(proportions, given[k], rows[types * (k + 1) :])
    centred, along = aligned_zeros(3, n), np.empty((3, len(rows)))
    for i in range(count):
        v, own = variants[i], i % 3
        if own == 0:
            for k, one in enumerate(variants[i : i + 3]):
                centre(values[one], dosages.mean[one], centred[k])
            dots(centred, rows, along)
        gram, scale = known[v] if len(known) else grams[i], 1 / dosages.sd[v]
        if not len(known) or gram[0, 0] == 0:
            scale_columns(proportions, centred[own], terms)
            gram_matrix(terms, None, gram)
            dots(basis, terms, fitted)
            _take_out(gram, fitted.ravel(), gram)
        _take_out(gram, along[own, types:], grams[i])
        for a in range(types):
            cross[i, a] = along[own, a] * scale
            for b in range(types):
                grams[i, a, b] *= scale * scale
            grams[i, a, a] += RIDGE * n
    return grams, cross


@kernel
def _take_out(gram: np.ndarray, along: np.ndarray, out: np.ndarray) -> None:
    """along: the terms' products with each of some orthonormal rows, end to end."""
    types = len(gram)
    for a in range(types):
        for b in range(a + 1):
            total = gram[a, b]
            for k in range(0, len(along), types):
                total -= along[k + a] * along[k + b]
            out[a, b] = out[b, a] = total
