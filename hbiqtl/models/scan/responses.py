"""All that the scan needs from a batch of CpGs, worked out once for their many variants."""

from typing import NamedTuple

import numpy as np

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
from hbiqtl.models.scan.design import Design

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
    n_cpgs, n = m_scale.shape
    types, rank = design.n_types, len(design.basis)
    cpg_of_gap, gaps = np.divmod(np.flatnonzero(np.isnan(m_scale)), n)
    gap_start = np.searchsorted(cpg_of_gap, np.arange(n_cpgs + 1))
    rows = aligned_zeros(n_cpgs * (2 * types + 1), n)
    responses = Responses(
        status=np.zeros(n_cpgs, np.int64),
        residuals=np.stack([m_scale, mixing_scale], axis=1),
        rows=rows.reshape(n_cpgs, 2 * types + 1, rows.shape[1]),
        screen_rows=np.empty((n_cpgs, types + 1, n), np.float32),
        sum_squares=np.empty(n_cpgs),
        n=n - np.diff(gap_start),
        rank=np.full(n_cpgs, rank),
        gap_start=gap_start,
        gaps=gaps,
        gap_whitener=np.empty((n_cpgs, rank, rank)),
    )
    _residualise(design, responses, np.eye(rank))
    _fill_rows(design.padded(), design.relationship_scale(), responses)
    return responses


@kernel
def _residualise(design: Design, out: Responses, identity: np.ndarray) -> None:
    basis = design.basis
    rank, n = basis.shape
    gram, column = np.empty((rank, rank)), np.empty(rank)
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
def _fill_rows(design: Design, relationship_scale: float, out: Responses) -> None:
    types, n = len(design.proportions), out.residuals.shape[2]
    spare, residual, leverage = aligned_zeros(types, n), aligned_zeros(1, n), aligned_zeros(1, n)[0]
    for j in range(len(out.status)):
        rows = out.rows[j]
        if out.status[j] == TESTED:
            copy_rows(out.residuals[j, :1], residual)
            # Only the span of r * W matters, so the better conditioned basis stands in for W.
            scale_columns(design.basis[:types], residual[0], spare)
            _cap_leverage(spare, JOINT_CAP / n, rows[:types], leverage)
            joint = _orthonormal_residual(design, relationship_scale, spare, rows[:types])
            copy_rows(residual, spare[:1])
            _cap_leverage(spare[:1], BULK_CAP / n, rows[types : types + 1], leverage)
            bulk = _orthonormal_residual(
                design, relationship_scale, spare[:1], rows[types : types + 1]
            )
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
def _orthonormal_residual(
    design: Design, relationship_scale: float, terms: np.ndarray, out: np.ndarray
) -> bool:
    """A basis O of the residual of `terms`, with O Phi O' = I. False if it is singular."""
    d = len(terms)
    fitted, gram, factor = np.empty((d, len(design.basis))), np.empty((d, d)), np.empty((d, d))
    dots(terms, design.basis, fitted)
    add_product(terms, -1.0, fitted, design.basis)
    gram_matrix(terms, None, gram)
    add_related(terms, design.related, design.relationship, out, gram)
    for a in range(d):
        for b in range(d):
            gram[a, b] *= relationship_scale
    rank = whitener(gram, gram, factor)
    product(factor, terms, out)
    return rank == d
