"""The scan's test and estimates, with other variants' K terms among the covariates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import (
    add_product,
    column_squares,
    copy_rows,
    dots,
    gram_matrix,
    last_largest,
    product,
    row_dots,
    sum_squares,
    whitener,
)
from hbiqtl.models.scan.association import associate
from hbiqtl.models.scan.bulk import bulk_effects
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages, centre, make_dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.scan.responses import TESTED, Responses, make_responses
from hbiqtl.models.scan.screen import least_r2
from hbiqtl.models.signals.window import Window

MIN_OWN_SHARE = 0.01
"""A variant with less of its variance left than this is one of the given ones in all but name."""

HINT_R2, HINT_CHI_SQUARE = 0.15, 7.0
"""A hint's least R2 on the given variants, and its least bulk chi-square beside them."""

NEAR_CUT = 0.6
"""Only variants this near a cut have all the given terms taken out, and not just the dosages. The
others explain a share of about (types - 1) / carriers."""

FIRST_TESTED = 8
"""The exact test takes so many of the best variants first, as one of them mostly passes."""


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
def orthonormal_terms(
    values: np.ndarray, variants: np.ndarray, weights: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Each variant's dosages times each row of `weights`, less what `basis` and the earlier terms
    explain. A term has a length of 1, or else 0.
    """
    count, (rank, n) = len(variants) * len(weights), basis.shape
    terms, out, squares = np.empty((count, n)), np.empty((count, n)), np.empty((3, count, count))
    raw_gram, gram, factor, fitted = squares[0], squares[1], squares[2], np.empty((count, rank))
    for i in range(count):
        v, k = variants[i // len(weights)], i % len(weights)
        for t in range(n):
            terms[i, t] = values[v, t] * weights[k, t]
        raw_gram[i, i] = sum_squares(terms[i])
    dots(terms, basis, fitted)
    add_product(terms, -1.0, fitted, basis)
    gram_matrix(terms, None, gram)
    whitener(gram, raw_gram, factor)
    product(factor, terms, out)
    return out


def design_given(design: Design, dosages: Dosages, variants: Sequence[int]) -> Design:
    proportions, basis, *relatives = design
    # Only the span matters, so the better conditioned basis stands in for the proportions.
    weights = basis[: len(proportions)]
    terms = orthonormal_terms(dosages.values, np.array(variants, np.int64), weights, basis)
    return Design(proportions, _extended(basis, terms), *relatives)


@kernel
def _extended(basis: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The basis with those terms that are not zero."""
    out, rank = np.empty((len(basis) + len(terms), basis.shape[1])), len(basis)
    copy_rows(basis, out)
    for i in range(len(terms)):
        copy_rows(terms[i : i + 1], out[rank:])
        rank += sum_squares(terms[i]) > 0
    return out[:rank]


def next_variant(
    window: Window, mixing: np.ndarray, given: Sequence[int], log_level: float
) -> tuple[int | None, bool]:
    """A variant among the best whose `p_any` passes the level, with `given` allowed for, and True.

    Failing that, a hint if there is one: a variant in LD with the given that they do not explain.

    The test is on the mixing scale, where effects add up. On the M scale a strong effect bends,
    and variants in LD with it would take up the bend.
    """
    design = design_given(window.design, window.dosages, given)
    responses = make_responses(design, mixing[None], mixing[None])
    if responses.status[0] != TESTED:
        return None, False
    values, basis, ones = window.dosages.values, window.design.basis, np.ones((1, len(mixing)))
    dosage_terms = orthonormal_terms(values, np.array(given, np.int64), ones, basis)
    cross = window.products(responses.screen_rows[0], dosage_terms)
    own = values[window.first : window.stop], window.residual_squares, design.basis[len(basis) :]
    near, excess, hint, hint_r2 = _screen(cross, *own, design.n_types, *least_r2(design, log_level))
    if len(near):
        near = window.first + near[(-excess).argsort(kind="stable")]
    for variants in filter(len, (near[:FIRST_TESTED], near[FIRST_TESTED:])):
        pairs = np.zeros(len(variants), np.int64), np.arange(len(variants))
        dosages = make_dosages(design, values[variants])
        log_p = associate(design, responses, dosages, *pairs).log_p_any
        if log_p[best := log_p.argmin()] <= log_level:
            return int(variants[best]), True
    if hint_r2 * design.residual_df < HINT_CHI_SQUARE:
        return None, False
    return window.first + hint, False


@kernel
def _screen(
    cross: np.ndarray,
    values: np.ndarray,
    before: np.ndarray,
    added: np.ndarray,
    types: int,
    joint_cut: float,
    bulk_cut: float,
) -> tuple[np.ndarray, np.ndarray, int, float]:
    """The variants that may pass a cut, and their R2 over it; the best hint, and its bulk R2.

    cross: with the joint test's rows, the bulk test's, and the given variants' dosages.
    added: all the terms of the given variants.
    """
    count = len(before)
    excess, hints = np.empty(count, np.float32), np.empty(count, np.float32)
    joint, given = np.empty(count, np.float32), np.empty(count, np.float32)
    column_squares(cross[:types], joint)
    column_squares(cross[types + 1 :], given)
    per_joint, per_bulk = 1 / max(joint_cut, 1e-20), 1 / max(bulk_cut, 1e-20)
    for v in range(count):
        left, bulk = before[v] - given[v], cross[types, v] ** 2
        scale = 1 / left if left > MIN_OWN_SHARE * before[v] else 0.0
        joint[v] = max(joint[v] * per_joint, bulk * per_bulk)
        excess[v] = joint[v] * scale
        hints[v] = bulk * scale if given[v] > HINT_R2 * before[v] else 0.0
    near, found = np.empty(count, np.int64), 0
    dosage, along = np.empty(values.shape[1]), np.empty(len(added))
    for v in range(count):
        if excess[v] > NEAR_CUT:
            centre(values[v], 0.0, dosage)
            row_dots(dosage, added, along)
            left = before[v] - sum_squares(along)
            # Correcting for skew only lowers an R2, so no variant below the cuts can pass.
            if MIN_OWN_SHARE * before[v] < left < joint[v] * 1.02:
                near[found], excess[found], found = v, joint[v] / left, found + 1
    hint = last_largest(hints)
    return near[:found], excess[:found], hint, hints[hint]


def estimate(
    design: Design, responses: Responses, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> Estimates:
    tests = associate(design, responses, dosages, cpg, variant)
    fit = least_squares(design, responses, dosages, cpg, variant, np.ones(len(cpg), bool))
    explained = (fit.beta[:, None] @ fit.grams[fit.gram_of] @ fit.beta[:, :, None])[:, 0, 0]
    unexplained = (responses.residuals[cpg, 1] ** 2).sum(axis=1) - explained
    chance = unexplained * design.n_types / ((responses.n - responses.rank)[cpg] - design.n_types)
    bulk = bulk_effects(design, responses, dosages, tests, fit)
    return Estimates(tests.log_p_any, *bulk, fit.beta, fit.covariance, explained - chance)


def estimate_given(
    window: Window, m_scale: np.ndarray, mixing: np.ndarray, variant: int, given: Sequence[int]
) -> Estimates:
    """A variant's part of the fit of all these variants together."""
    design = design_given(window.design, window.dosages, given)
    responses = make_responses(design, m_scale[None], mixing[None])
    dosages = make_dosages(design, window.dosages.values[variant : variant + 1])
    return estimate(design, responses, dosages, *np.zeros((2, 1), np.int64))
