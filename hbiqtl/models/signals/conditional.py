"""The scan's test and estimates, with other variants' K terms among the covariates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainccinv

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.products import Rounded, products, rounded_rows
from hbiqtl.models.kernels.small_matrices import (
    add_product,
    column_squares,
    dots,
    gram_matrix,
    product,
    sum_squares,
    whitener,
)
from hbiqtl.models.scan.association import associate
from hbiqtl.models.scan.bulk import bulk_effects
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages, make_dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.scan.responses import TESTED, Responses, make_responses

MIN_OWN_SHARE = 0.01
"""A variant with less of its variance left than this is one of the given ones in all but name."""

HINT_R2, HINT_CHI_SQUARE = 0.15, 7.0
"""A hint's least R2 on the given variants, and its least bulk chi-square beside them."""

FIRST_TESTED = 8
"""The exact test takes so many of the best variants first, as one of them mostly passes."""


class Window(NamedTuple):
    """A CpG's variants: first:stop of a locus's."""

    design: Design
    dosages: Dosages
    rounded: Rounded
    first: int
    stop: int

    @property
    def residual_squares(self) -> np.ndarray:
        return self.dosages.residual_squares[self.first : self.stop]

    def products(self, *rows: np.ndarray) -> np.ndarray:
        """Stacks of rows that sum to zero times every variant, to about five digits."""
        stacked = np.concatenate(rows, dtype=np.float32)
        rounded = rounded_rows(stacked)
        out, start = products(rounded, 0, len(stacked), self.rounded, self.first, self.stop)
        return out[:, start : start + self.stop - self.first].copy()


class Estimates(NamedTuple):
    """One entry a pair. Effects are per ALT allele."""

    log_p_any: np.ndarray
    beta_bulk: np.ndarray
    se_bulk: np.ndarray
    b: np.ndarray
    v: np.ndarray
    """Least squares on the mixing scale, as `LeastSquares` has it."""
    explained: np.ndarray
    """The sum of squares that b explains, less what chance would."""


@kernel
def orthonormal_terms(dosages: np.ndarray, weights: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Each dosage times each row of `weights`, less what `basis` and the earlier terms explain.

    A term has a length of 1, or else 0.
    """
    count, (rank, n) = len(dosages) * len(weights), basis.shape
    terms, out, squares = np.empty((count, n)), np.empty((count, n)), np.empty((3, count, count))
    raw_gram, gram, factor, fitted = squares[0], squares[1], squares[2], np.empty((count, rank))
    for i in range(count):
        v, k = divmod(i, len(weights))
        for t in range(n):
            terms[i, t] = dosages[v, t] * weights[k, t]
        raw_gram[i, i] = sum_squares(terms[i])
    dots(terms, basis, fitted)
    add_product(terms, -1.0, fitted, basis)
    gram_matrix(terms, None, gram)
    whitener(gram, raw_gram, factor)
    product(factor, terms, out)
    return out


def design_given(window: Window, variants: Sequence[int]) -> Design:
    design, dosages = window.design, window.dosages.values.take(variants, axis=0)
    # Only the span matters, so the better conditioned basis stands in for the proportions.
    terms = orthonormal_terms(dosages, design.basis[: design.n_types], design.basis)
    return design._replace(basis=np.concatenate([design.basis, terms[terms.any(axis=1)]]))


def next_variant(
    window: Window, mixing: np.ndarray, given: Sequence[int], log_level: float
) -> tuple[int | None, bool]:
    """A variant among the best whose `p_any` passes the level, with `given` allowed for, and True.

    Failing that, a hint if there is one: a variant in LD with the given that they do not explain.

    The test is on the mixing scale, where effects add up. On the M scale a strong effect bends,
    and variants in LD with it would take up the bend.
    """
    design = design_given(window, given)
    responses = make_responses(design, mixing[None], mixing[None])
    if responses.status[0] != TESTED:
        return None, False
    types, added = design.n_types, design.basis[len(window.design.basis) :]
    cross = window.products(responses.screen_rows[0], added)
    terms = np.array([types, 1])
    cuts = betainccinv(terms / 2, (design.residual_df - terms) / 2, math.exp(log_level) / 2)
    excess, hints = _screen(cross, window.residual_squares, types, cuts)
    # Correcting for skew only lowers an R2, so no variant below these cuts can pass.
    near = (excess > 0.98).nonzero()[0]
    near = window.first + near[(-excess[near]).argsort(kind="stable")]
    for variants in filter(len, (near[:FIRST_TESTED], near[FIRST_TESTED:])):
        dosages = make_dosages(design, window.dosages.values[variants])
        pairs = np.zeros_like(variants), np.arange(len(variants))
        log_p = associate(design, responses, dosages, *pairs).log_p_any
        if log_p.min() <= log_level:
            return int(variants[log_p.argmin()]), True
    hint = int(hints.argmax())
    if hints[hint] * design.residual_df < HINT_CHI_SQUARE:
        return None, False
    return window.first + hint, False


@kernel
def _screen(
    cross: np.ndarray, before: np.ndarray, types: int, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's greater R2 over its cut, and its bulk R2 if it could be a hint.

    cross: with the joint test's rows, the bulk test's, and the given variants' terms.
    """
    count = len(before)
    excess, hints = np.empty(count), np.empty(count)
    joint, given = np.empty(count, np.float32), np.empty(count, np.float32)
    column_squares(cross[:types], joint)
    column_squares(cross[types + 1 :], given)
    per_joint, per_bulk = 1 / cuts[0], 1 / cuts[1]
    for v in range(count):
        left, bulk = before[v] - given[v], cross[types, v] ** 2
        scale = 1 / left if left > MIN_OWN_SHARE * before[v] else 0.0
        excess[v] = max(joint[v] * per_joint, bulk * per_bulk) * scale
        hints[v] = bulk * scale if given[v] > HINT_R2 * before[v] else 0.0
    return excess, hints


def estimate(
    design: Design, responses: Responses, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> Estimates:
    tests = associate(design, responses, dosages, cpg, variant)
    fit = least_squares(design, responses, dosages, cpg, variant, np.ones(len(cpg), bool))
    explained = np.einsum("pi,pij,pj->p", fit.beta, fit.grams[fit.gram_of], fit.beta)
    unexplained = (responses.residuals[cpg, 1] ** 2).sum(axis=1) - explained
    chance = unexplained * design.n_types / ((responses.n - responses.rank)[cpg] - design.n_types)
    bulk = bulk_effects(design, responses, dosages, tests, fit)
    return Estimates(tests.log_p_any, *bulk, fit.beta, fit.covariance, explained - chance)


def estimate_given(
    window: Window, m_scale: np.ndarray, mixing: np.ndarray, variant: int, given: Sequence[int]
) -> Estimates:
    """A variant's part of the fit of all these variants together."""
    design = design_given(window, given)
    responses = make_responses(design, m_scale[None], mixing[None])
    dosages = make_dosages(design, window.dosages.values[variant : variant + 1])
    return estimate(design, responses, dosages, *np.zeros((2, 1), np.int64))
