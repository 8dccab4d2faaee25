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
from hbiqtl.models.scan.responses import TESTED, Responses, responses_of
from hbiqtl.models.scan.screen import least_r2
from hbiqtl.models.signals.window import Window, WindowColumns, window_products

MIN_OWN_SHARE = 0.01
"""A variant with less of its variance left than this is one of the given ones in all but name."""

HINT_R2, HINT_CHI_SQUARE = 0.15, 7.0
"""A hint's least R2 on the given variants, and its least bulk chi-square beside them."""

NEAR_CUT = 0.6
"""Only variants this near a cut have all the given terms taken out, and not just the dosages. The
others explain a share of about (types - 1) / carriers."""

FIRST_TESTED = 8
"""The exact test takes so many of the best variants first, as one of them mostly passes."""


class SignalEstimates(NamedTuple):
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


@kernel
def design_given(design: Design, values: np.ndarray, variants: np.ndarray) -> Design:
    basis, rank = design.basis, len(design.basis)
    # Only the span matters, so the better conditioned basis stands in for the proportions.
    terms = orthonormal_terms(values, variants, basis[: len(design.proportions)], basis)
    out = np.empty((rank + len(terms), basis.shape[1]))
    copy_rows(basis, out)
    for i in range(len(terms)):
        copy_rows(terms[i : i + 1], out[rank:])
        rank += sum_squares(terms[i]) > 0
    return Design(design.proportions, out[:rank], design.related, design.relationship)


@kernel
def _model_given(
    design: Design, values: np.ndarray, given: np.ndarray, m_scale: np.ndarray, mixing: np.ndarray
) -> tuple[Design, Responses]:
    design, both = design_given(design, values, given), np.empty((1, 2, len(mixing)))
    for t in range(len(mixing)):
        both[0, 0, t], both[0, 1, t] = m_scale[t], mixing[t]
    return design, responses_of(design, design, both)


def next_variant(
    window: Window, mixing: np.ndarray, given: Sequence[int], log_level: float
) -> tuple[int | None, bool]:
    """A variant among the best whose `p_any` passes the level, with `given` allowed for, and True.

    Failing that, a hint if there is one: a variant in LD with the given that they do not explain.

    The test is on the mixing scale, where effects add up. On the M scale a strong effect bends,
    and variants in LD with it would take up the bend.
    """
    values, others, basis = window.dosages.values, np.array(given, np.int64), window.design.basis
    design, responses = _model_given(window.design, values, others, mixing, mixing)
    if responses.status[0] != TESTED:
        return None, False
    rows, cuts = responses.screen_rows, least_r2(design, log_level)
    near, excess, hint, hint_r2 = _screen(
        window.columns, others, design.basis, len(basis), rows, *cuts
    )
    if len(near):
        near = near[(-excess).argsort(kind="stable")]
    for variants in filter(len, (near[:FIRST_TESTED], near[FIRST_TESTED:])):
        pairs = np.zeros(len(variants), np.int64), np.arange(len(variants))
        dosages = make_dosages(design, values[variants])
        log_p = associate(design, responses, dosages, *pairs).log_p_any
        if log_p[best := log_p.argmin()] <= log_level:
            return int(variants[best]), True
    if hint_r2 * design.residual_df < HINT_CHI_SQUARE:
        return None, False
    return hint, False


@kernel
def _screen(
    window: WindowColumns,
    variants: np.ndarray,
    basis: np.ndarray,
    rank: int,
    screen_rows: np.ndarray,
    joint_cut: float,
    bulk_cut: float,
) -> tuple[np.ndarray, np.ndarray, int, float]:
    """The variants that may pass a cut, and their R2 over it; the best hint, and its bulk R2.

    basis: the design's `rank` rows, and then the terms of the given `variants`.
    """
    values, _, _, _, variant_of, before = window
    count, n, types, added = len(before), basis.shape[1], screen_rows.shape[1] - 1, basis[rank:]
    rows = np.empty((types + 1 + len(variants), n), np.float32)
    copy_rows(screen_rows[0], rows)
    copy_rows(orthonormal_terms(values, variants, np.ones((1, n)), basis[:rank]), rows[types + 1 :])
    cross = window_products(rows, window)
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
            centre(values[variant_of[v]], 0.0, dosage)
            row_dots(dosage, added, along)
            left = before[v] - sum_squares(along)
            # Correcting for skew only lowers an R2, so no variant below the cuts can pass.
            if MIN_OWN_SHARE * before[v] < left < joint[v] * 1.02:
                near[found], excess[found], found = variant_of[v], joint[v] / left, found + 1
    hint = last_largest(hints)
    return near[:found], excess[:found], variant_of[hint], hints[hint]


def estimate(
    design: Design, responses: Responses, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> SignalEstimates:
    tests = associate(design, responses, dosages, cpg, variant)
    fit = least_squares(design, responses, dosages, cpg, variant, np.ones(len(cpg), bool))
    bulk = bulk_effects(design, responses, dosages, tests, fit)
    explained = _explained(
        *fit[:2], fit.beta, responses.residuals, responses.n - responses.rank, cpg
    )
    return SignalEstimates(tests.log_p_any, *bulk, fit.beta, fit.covariance, explained)


@kernel
def _explained(
    grams: np.ndarray,
    gram_of: np.ndarray,
    beta: np.ndarray,
    residuals: np.ndarray,
    degrees: np.ndarray,
    cpg: np.ndarray,
) -> np.ndarray:
    out, types = np.empty(len(cpg)), beta.shape[1]
    for pair in range(len(cpg)):
        explained = 0.0
        for a in range(types):
            for b in range(types):
                explained += beta[pair, a] * grams[gram_of[pair], a, b] * beta[pair, b]
        unexplained = sum_squares(residuals[cpg[pair], 1]) - explained
        out[pair] = explained - unexplained * types / (degrees[cpg[pair]] - types)
    return out


def estimate_given(
    window: Window, m_scale: np.ndarray, mixing: np.ndarray, variant: int, given: Sequence[int]
) -> SignalEstimates:
    """A variant's part of the fit of all these variants together."""
    values, others = window.dosages.values, np.array(given, np.int64)
    design, responses = _model_given(window.design, values, others, m_scale, mixing)
    dosages = make_dosages(design, values[variant : variant + 1])
    return estimate(design, responses, dosages, *np.zeros((2, 1), np.int64))
