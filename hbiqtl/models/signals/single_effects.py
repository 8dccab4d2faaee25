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
    column_squares,
    copy_rows,
    scale_columns,
    sum_squares,
    times_related,
)
from hbiqtl.models.scan.design import Design, relationship_scale
from hbiqtl.models.scan.responses import Responses
from hbiqtl.models.signals.bayes_factors import (
    Prior,
    RoughPrior,
    log_bayes_factors,
    log_sums,
    quadratics,
)
from hbiqtl.models.signals.conditional import orthonormal_terms
from hbiqtl.models.signals.normal_equations import normal_equations
from hbiqtl.models.signals.outliers import without_outliers
from hbiqtl.models.signals.window import Window, WindowColumns, window_products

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


class SignalPriors(NamedTuple):
    rough: RoughPrior
    exact: Prior
    weights: np.ndarray
    """(types, n): what a residual is multiplied by, to give `rough`'s z."""
    to_bulk: np.ndarray
    """What that z is multiplied by, to give the bulk's u."""

    @classmethod
    def of(cls, prior: Prior, design: Design) -> "SignalPriors":
        rough = RoughPrior.of(prior.reduced(0), design.proportions @ design.proportions.T)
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


class SingleEffects:
    """One CpG, on the mixing scale. Arrays over people are 0 at its gaps."""

    def __init__(
        self,
        window: Window,
        responses: Responses,
        cpg: int,
        grams: np.ndarray,
        priors: SignalPriors,
    ) -> None:
        self.window, self._exact = window, priors.exact
        design, observed = window.design, int(responses.n[cpg])
        # Only the span of a variant's terms matters, so the dosage itself can be the first.
        weights, proportions, basis = design.basis[: design.n_types].copy(), *design[:2]
        weights[0] = 1
        if observed < design.n_samples:
            gaps = responses.gaps[slice(*responses.gap_start[cpg : cpg + 2])]
            basis, proportions = responses.gap_whitener[cpg] @ basis, proportions.copy()
            basis[:, gaps] = weights[:, gaps] = proportions[:, gaps] = 0
            grams = grams[:0]
        self._cpg = responses.residuals[cpg, 1], basis, weights, observed, int(responses.rank[cpg])
        scale = relationship_scale(design) if len(design.related) else 1.0
        self._relatives = design.related, design.relationship, scale
        self._rough = priors.weights, priors.to_bulk, *priors.rough[1:]
        self._model = *window.dosages[:3], proportions, basis, grams

    def fit(self, lead: int, others: Sequence[int]) -> Effect:
        """lead: where the effect is thought to be so far, which decides who is an outlier."""
        window, variants = self.window, np.array([*others, lead])
        first, places, column = window.first, window.places, int(window.places[lead - window.first])
        given, r, variance, rivals, beta, largest, each = _rough_fit(
            window.columns, self._cpg, self._relatives, self._rough, variants, column
        )
        values = log_sums(largest, each)
        near, near_variants, rough = _near(values, rivals, window.columns[4], column)
        grams, u = normal_equations(*self._model, near_variants, given, r)
        exact = log_bayes_factors(grams, u, variance, self._exact)
        log_bf, pip, beta, log_mean_bf, best = _posterior(
            rivals, values, rough, near, exact, beta, places
        )
        gain = log_bf[best] - log_bf[lead - first]
        return Effect(log_bf, pip, beta, log_mean_bf, first + best, gain)


@kernel
def _rough_fit(
    window: WindowColumns,
    cpg: tuple,
    relatives: tuple,
    prior: tuple,
    variants: np.ndarray,
    lead: int,
) -> tuple:
    """Of the last of `variants`, whose column is `lead`, given the others.

    The tuples are those of `SingleEffects`.

    Returns the others' terms, the clipped residual and its variance; the lead's rivals, all the
    bulk effects, and the rivals' `quadratics`.
    """
    values, _, _, _, _, squares = window
    (y, basis, weights, observed, rank), (to_z, to_bulk, log_weights, spreads, axes) = cpg, prior
    types, n = weights.shape
    terms = orthonormal_terms(values, variants, weights, basis)
    given, own = terms[:-types], terms[-types:]
    r, error = without_outliers(y, observed, basis, given, own, squares[lead])
    # Relatives widen the error as they do the bulk effect's variance.
    (related, relationship, scale), left = relatives, sum_squares(error)
    among = times_related(error, related, relationship, np.empty(n)) if len(related) else 0.0
    left = max(left, (left + among) * scale, 1e-8 * sum_squares(y))
    variance = left / max(observed - rank - len(terms), 1)

    rows = np.empty((types + len(variants) - 1, n), np.float32)
    scale_columns(to_z, r, rows)
    for k in range(len(variants) - 1):
        copy_rows(given[k * types : k * types + 1], rows[types + k :])
    cross = window_products(rows, window)
    rivals, z, beta_bulk = _rivals(cross, squares, to_bulk, observed, n, variance, lead)
    largest, each = quadratics(z, variance, log_weights, spreads, axes)
    return given, r, variance, rivals, beta_bulk, largest, each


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

    cross: the window's columns' products with the weighted residual, then with the given variants.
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
        found += (joint[v] >= cut) & (squares[v] < np.inf)
    z = np.empty((types, found), np.float32)
    for k in range(types):
        for i in range(found):
            rival = np.uint64(rivals[i])
            z[k, i] = cross[k, rival] * scale[rival]
    return rivals[:found], z, beta_bulk


@kernel
def _near(
    values: np.ndarray, rivals: np.ndarray, variant_of: np.ndarray, lead: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The rivals that need an exact value, their variants, and the lead's rough value."""
    rough, found = 0.0, 0
    for i in range(len(rivals)):
        rough += values[i] if rivals[i] == lead else 0.0
    cut = min(max(NEAR_SHARE * rough - NEAR_LOG_BF, MIN_NEAR_LOG_BF), rough)
    near, variants = np.empty(len(rivals), np.int64), np.empty(len(rivals), np.int64)
    for i in range(len(rivals)):
        if values[i] >= cut:
            near[found], variants[found], found = rivals[i], variant_of[rivals[i]], found + 1
    return near[:found], variants[:found], rough


@kernel
def _posterior(
    rivals: np.ndarray,
    values: np.ndarray,
    rough: float,
    near: np.ndarray,
    exact: np.ndarray,
    beta: np.ndarray,
    places: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, int]:
    """From columns to variants: the first fields of an `Effect`, with the best one's place."""
    of_column, shares = np.full(len(beta), -np.inf), np.zeros(len(beta))
    # Where the rough values run high, the far variants must not gain by it.
    excess, top = math.inf, -math.inf
    for i in range(len(exact)):
        excess = min(excess, max(rough - exact[i], 0.0))
    for i in range(len(rivals)):
        of_column[rivals[i]] = values[i] - excess
    for i in range(len(near)):
        of_column[near[i]] = exact[i]
    for column in rivals:
        top = max(top, of_column[column])
    for column in rivals:
        if of_column[column] > top - NEGLIGIBLE_LOG_BF:
            shares[column] = math.exp(of_column[column] - top)
    count, best, total = len(places), 0, 0.0
    log_bf, pip, beta_bulk = np.empty(count), np.empty(count), np.empty(count, np.float32)
    for v in range(count - 1, -1, -1):
        log_bf[v], pip[v], beta_bulk[v] = of_column[places[v]], shares[places[v]], beta[places[v]]
        total += float(pip[v])
        best = v if log_bf[v] == top else best
    for v in range(count):
        pip[v] *= 1 / total
    return log_bf, pip, beta_bulk, top + math.log(total / count), best
