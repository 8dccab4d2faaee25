"""All that the scan needs from a batch of CpGs, worked out once for their many variants."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import (
    add_product,
    add_related,
    aligned_zeros,
    column_squares,
    copy_rows,
    dots,
    gram_matrix,
    product,
    scale_columns,
    sum_squares,
    whitener,
    zero_columns,
)
from hbiqtl.models.scan.design import Design, padded_design, relationship_scale

STATUSES = ("tested", "constant", "too_few_samples", "singular")
TESTED, CONSTANT, TOO_FEW_SAMPLES, SINGULAR = range(4)
JOINT_CAP, BULK_CAP, CAP_ROUNDS = 4.0, 9.0, 4


class Responses(NamedTuple):
    """One entry a CpG. Residuals are complete-case, with 0 at the gaps."""

    status: np.ndarray
    """Index into STATUSES. Only tested CpGs have the arrays below filled."""
    residuals: np.ndarray
    """(cpgs, 2, n): of the M-values, and of the values on the mixing scale."""
    rows: np.ndarray
    """(cpgs, 2 types + 1, padded n): the joint test's basis, the bulk test's, then W * r."""
    screen_rows: np.ndarray
    """(cpgs, types + 1, n): the two bases again, in single precision."""
    sum_squares: np.ndarray
    n: np.ndarray
    rank: np.ndarray
    """Of C among the observed samples."""
    gap_start: np.ndarray
    gaps: np.ndarray
    """CpG j lacks the samples gaps[gap_start[j]:gap_start[j + 1]]."""
    gap_whitener: np.ndarray
    """(cpgs, rank, rank): makes the design's basis orthonormal again without the gaps."""


def bytes_per_cpg(design: Design) -> int:
    return design.n_samples * (20 * design.n_types + 76) + 8 * len(design.basis) ** 2


def make_responses(design: Design, m_scale: np.ndarray, mixing_scale: np.ndarray) -> Responses:
    """Both arrays are (cpgs, n), with NaN at the same places."""
    values = np.empty((len(m_scale), 2, design.n_samples))
    values[:, 0], values[:, 1] = m_scale, mixing_scale
    return responses_of(padded_design(design), design, values)


@register_jitable
def responses_of(padded: Design, design: Design, values: np.ndarray) -> Responses:
    """values: (cpgs, 2, n), which become the residuals. Padding only makes it faster."""
    responses = _blank(values, len(design.proportions), len(design.basis))
    _residualise(design, responses)
    _fill_rows(padded, relationship_scale(design), responses)
    return responses


@kernel
def _blank(values: np.ndarray, types: int, rank: int) -> Responses:
    count, _, n = values.shape
    status, observed = np.empty(count, np.int64), np.empty(count, np.int64)
    ranks, gap_start = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    for j in range(count):
        missing = 0
        for t in range(n):
            missing += values[j, 0, t] != values[j, 0, t]
        status[j], observed[j], ranks[j] = TESTED, n - missing, rank
        gap_start[j + 1] = gap_start[j] + missing
    gaps, found = np.empty(gap_start[count], np.int64), 0
    for j in range(count):
        for t in range(n if observed[j] < n else 0):
            if values[j, 0, t] != values[j, 0, t]:
                gaps[found], found = t, found + 1
    rows = aligned_zeros(count * (2 * types + 1), n)
    return Responses(
        status=status,
        residuals=values,
        rows=rows.reshape(count, 2 * types + 1, rows.shape[1]),
        screen_rows=np.empty((count, types + 1, n), np.float32),
        sum_squares=np.empty(count),
        n=observed,
        rank=ranks,
        gap_start=gap_start,
        gaps=gaps,
        gap_whitener=np.empty((count, rank, rank)),
    )


@kernel
def _residualise(design: Design, out: Responses) -> None:
    basis = design.basis
    rank, n = basis.shape
    gram, column, identity = np.empty((rank, rank)), np.empty(rank), np.zeros((rank, rank))
    for a in range(rank):
        identity[a, a] = 1.0
    fitted, whitened = np.empty((2, rank)), np.empty((2, rank))
    for j in range(len(out.status)):
        y, gaps = out.residuals[j], out.gaps[out.gap_start[j] : out.gap_start[j + 1]]
        zero_columns(y, gaps)
        raw_squares = sum_squares(y[0])
        for row in y:
            mean = row.sum() / out.n[j]
            for t in range(n):
                row[t] -= mean
        zero_columns(y, gaps)
        dots(y, basis, fitted)
        if len(gaps):
            copy_rows(identity, gram)
            for gap in gaps:
                for a in range(rank):
                    column[a] = basis[a, gap]
                for a in range(rank):
                    for b in range(rank):
                        gram[a, b] -= column[a] * column[b]
            out.rank[j] = whitener(gram, identity, out.gap_whitener[j])
            dots(fitted, out.gap_whitener[j], whitened)
            product(whitened, out.gap_whitener[j], fitted)
        add_product(y, -1.0, fitted, basis)
        zero_columns(y, gaps)
        out.sum_squares[j] = sum_squares(y[0])
        if out.n[j] - out.rank[j] <= len(design.proportions):
            out.status[j] = TOO_FEW_SAMPLES
        elif not out.sum_squares[j] > 1e-22 * raw_squares:
            out.status[j] = CONSTANT


@kernel
def _fill_rows(design: Design, scale: float, out: Responses) -> None:
    types, n = len(design.proportions), out.residuals.shape[2]
    spare, residual, leverage = aligned_zeros(types, n), aligned_zeros(1, n), aligned_zeros(1, n)[0]
    for j in range(len(out.status)):
        rows = out.rows[j]
        if out.status[j] == TESTED:
            copy_rows(out.residuals[j, :1], residual)
            # Only the span of r * W matters, so the better conditioned basis stands in for W.
            scale_columns(design.basis[:types], residual[0], spare)
            _cap_leverage(spare, JOINT_CAP / n, rows[:types], leverage)
            joint = _orthonormal_residual(design, scale, spare, rows[:types])
            copy_rows(residual, spare[:1])
            _cap_leverage(spare[:1], BULK_CAP / n, rows[types : types + 1], leverage)
            bulk = _orthonormal_residual(design, scale, spare[:1], rows[types : types + 1])
            scale_columns(design.proportions, residual[0], rows[types + 1 :])
            if not (joint and bulk):
                out.status[j] = SINGULAR
        screen_rows = out.screen_rows[j]
        for k in range(types + 1):
            for t in range(n):
                screen_rows[k, t] = rows[k, t]


@kernel
def _cap_leverage(terms: np.ndarray, cap: float, spare: np.ndarray, leverage: np.ndarray) -> None:
    """Scale down the samples whose leverage exceeds `cap` for each of the terms."""
    d, n = terms.shape
    gram, factor = np.empty((d, d)), np.empty((d, d))
    limit = cap * d
    for _ in range(CAP_ROUNDS):
        gram_matrix(terms, None, gram)
        whitener(gram, gram, factor)
        product(factor, terms, spare)
        column_squares(spare, leverage)
        for t in range(n):
            leverage[t] = np.sqrt(limit / max(leverage[t], limit))
        for k in range(d):
            for t in range(n):
                terms[k, t] *= leverage[t]


@kernel
def _orthonormal_residual(design: Design, scale: float, terms: np.ndarray, out: np.ndarray) -> bool:
    """A basis O of the residual of `terms`, with O Phi O' = I. False if it is singular.

    scale: the `relationship_scale`.
    """
    d = len(terms)
    fitted, gram, factor = np.empty((d, len(design.basis))), np.empty((d, d)), np.empty((d, d))
    dots(terms, design.basis, fitted)
    add_product(terms, -1.0, fitted, design.basis)
    gram_matrix(terms, None, gram)
    add_related(terms, design.related, design.relationship, out, gram)
    for a in range(d):
        for b in range(d):
            gram[a, b] *= scale
    rank = whitener(gram, gram, factor)
    product(factor, terms, out)
    return rank == d
