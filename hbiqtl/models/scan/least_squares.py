"""Complete-case least squares for chosen pairs, per ALT allele.

With Z the residual of proportions * dosage, a pair's Gram matrix is A = Z'Z. Its evidence is
b = A^-1 Z'y on the mixing scale, with covariance V = A^-1 Z' diag(e^2 + h s^2) Z A^-1.
"""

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
    padded,
    product,
    row_dots,
    scale_columns,
    sum_squares,
    whitener,
    zero_columns,
)
from hbiqtl.models.scan.design import Design, padded_design
from hbiqtl.models.scan.dosages import Dosages, centre
from hbiqtl.models.scan.responses import Responses


class LeastSquares(NamedTuple):
    grams: np.ndarray
    """(distinct, types, types). A variant has one A for all the CpGs without gaps."""
    gram_of: np.ndarray
    singular: np.ndarray
    beta: np.ndarray
    """(pairs with evidence, types); NaN where singular."""
    covariance: np.ndarray


class _Terms(NamedTuple):
    """One variant's K terms, for one set of gaps. Reused, so that no pair allocates."""

    raw: np.ndarray
    unit: np.ndarray
    """Orthonormal rows that span Z: factor @ Z."""
    leverage: np.ndarray
    raw_gram: np.ndarray
    gram: np.ndarray
    factor: np.ndarray
    raw_fitted: np.ndarray
    fitted: np.ndarray
    whitened: np.ndarray
    spare: np.ndarray
    square: np.ndarray
    ones: np.ndarray
    """One for each pair of relatives."""


def least_squares(
    design: Design,
    responses: Responses,
    dosages: Dosages,
    cpg: np.ndarray,
    variant: np.ndarray,
    wants_evidence: np.ndarray,
) -> LeastSquares:
    types, count = design.n_types, np.count_nonzero(wants_evidence)
    out = LeastSquares(
        np.empty((len(cpg), types, types)),
        np.empty(len(cpg), np.int64),
        np.empty(len(cpg), bool),
        np.empty((count, types)),
        np.empty((count, types, types)),
    )
    design = padded_design(design)
    slot, leverage = _slots(design.basis, responses, cpg, wants_evidence)
    order, terms = by_variant(variant), _blank_terms(design)
    distinct = _fit(design, responses, dosages, cpg, variant, order, slot, leverage, terms, out)
    if len(singular := out.singular[wants_evidence].nonzero()[0]):
        out.beta[singular] = out.covariance[singular] = np.nan
    return LeastSquares(out.grams[:distinct], *out[1:])


@kernel
def _blank_terms(design: Design) -> _Terms:
    types, (rank, n) = len(design.proportions), design.basis.shape
    return _Terms(
        raw=aligned_zeros(types, n),
        unit=aligned_zeros(types, n),
        leverage=aligned_zeros(1, n)[0],
        raw_gram=np.empty((types, types)),
        gram=np.empty((types, types)),
        factor=np.empty((types, types)),
        raw_fitted=np.empty((types, rank)),
        fitted=np.empty((types, rank)),
        whitened=np.empty((types, rank)),
        spare=aligned_zeros(2 * types + 3, n),
        square=np.empty((4, types, types)),
        ones=np.ones(len(design.related)),
    )


@kernel
def _slots(
    basis: np.ndarray, responses: Responses, cpg: np.ndarray, wants_evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's row of evidence, or -1. For their CpGs, each sample's leverage from C."""
    slot, needed, count = np.empty(len(cpg), np.int64), np.zeros(len(responses.n), np.int64), 0
    for pair in range(len(cpg)):
        slot[pair] = count if wants_evidence[pair] else -1
        needed[cpg[pair]] += wants_evidence[pair]
        count += wants_evidence[pair]
    out, unit = np.empty((len(needed), basis.shape[1])), padded(basis)
    complete = np.empty((1, basis.shape[1]))
    column_squares(basis, complete[0])
    for j in range(len(needed)):
        if not needed[j]:
            continue
        gaps = responses.gaps[responses.gap_start[j] : responses.gap_start[j + 1]]
        if len(gaps):
            product(responses.gap_whitener[j], basis, unit)
            zero_columns(unit, gaps)
            column_squares(unit, out[j])
        else:
            copy_rows(complete, out[j : j + 1])
    return slot, out


@kernel
def by_variant(variant: np.ndarray) -> np.ndarray:
    """A stable order, by counting."""
    order = np.empty(len(variant), np.int64)
    if len(variant):
        lowest = highest = variant[0]
        for v in variant:
            lowest, highest = min(lowest, v), max(highest, v)
        place = np.zeros(highest - lowest + 2, np.int64)
        for v in variant:
            place[v - lowest + 1] += 1
        for v in range(1, len(place)):
            place[v] += place[v - 1]
        for i in range(len(variant)):
            order[place[variant[i] - lowest]] = i
            place[variant[i] - lowest] += 1
    return order


@kernel
def _fit(
    design: Design,
    responses: Responses,
    dosages: Dosages,
    cpg: np.ndarray,
    variant: np.ndarray,
    order: np.ndarray,
    slot: np.ndarray,
    design_leverage: np.ndarray,
    terms: _Terms,
    out: LeastSquares,
) -> int:
    """Go variant by variant, so that all its CpGs without gaps share one decomposition.

    A pair that is repeated is fitted once. Returns the number of Gram matrices.
    """
    types = len(design.proportions)
    dosage, beta, covariance = terms.spare[types + 2], out.beta, out.covariance
    gap_start, gram_of, is_singular = responses.gap_start, out.gram_of, out.singular
    distinct, current, without_gaps, singular, has_unit = 0, -1, False, False, False
    fitted_cpg, fitted_slot = -1, -1
    for pair in order:
        j, v = cpg[pair], variant[pair]
        if v != current:
            centre(dosages.values[v], dosages.mean[v], dosage)
            scale_columns(design.proportions, dosage, terms.raw)
            gram_matrix(terms.raw, None, terms.raw_gram)
            dots(terms.raw, design.basis, terms.raw_fitted)
            current, without_gaps, fitted_cpg = v, False, -1
        low, high = gap_start[j], gap_start[j + 1]
        if low < high or not without_gaps:
            gaps = responses.gaps[low:high]
            singular = _decompose(design.basis, gaps, responses.gap_whitener[j], terms) < types
            copy_rows(terms.gram, out.grams[distinct])
            distinct, without_gaps, has_unit = distinct + 1, low == high, False
        gram_of[pair], is_singular[pair] = distinct - 1, singular
        if slot[pair] < 0 or singular:
            continue
        if j == fitted_cpg:
            for a in range(types):
                beta[slot[pair], a] = beta[fitted_slot, a]
            copy_rows(covariance[fitted_slot], covariance[slot[pair]])
            continue
        if not has_unit:
            product(terms.factor, terms.raw, terms.unit)
            product(terms.factor, terms.fitted, terms.whitened)
            add_product(terms.unit, -1.0, terms.whitened, design.basis)
            zero_columns(terms.unit, responses.gaps[low:high])
            column_squares(terms.unit, terms.leverage)
            has_unit = True
        degrees = responses.n[j] - responses.rank[j] - types
        y = responses.residuals[j, 1:]
        _meat(design, y, design_leverage[j], degrees, terms)
        _unwhiten(terms.factor, terms.square, beta[slot[pair]], covariance[slot[pair]])
        fitted_cpg, fitted_slot = j, slot[pair]
    return distinct


@kernel
def _unwhiten(factor: np.ndarray, square: np.ndarray, beta: np.ndarray, out: np.ndarray) -> None:
    """From the orthonormal terms back to the cell types: b = F't and V = F'MF."""
    types = len(factor)
    for a in range(types):
        beta[a] = 0.0
        for k in range(a, types):
            beta[a] += factor[k, a] * square[0, 0, k]
        for b in range(types):
            total = 0.0
            for k in range(a, types):
                total += factor[k, a] * square[1, k, b]
            square[2, a, b] = total
        for b in range(a + 1):
            total = 0.0
            for k in range(b, types):
                total += square[2, a, k] * factor[k, b]
            out[a, b] = out[b, a] = total


@kernel
def _decompose(basis: np.ndarray, gaps: np.ndarray, gap_whitener: np.ndarray, terms: _Terms) -> int:
    """Take the gaps and C out of the raw terms' Gram matrix, and return its rank."""
    types = len(terms.raw)
    copy_rows(terms.raw_fitted, terms.fitted)
    if len(gaps):
        for gap in gaps:
            for c in range(len(basis)):
                for a in range(types):
                    terms.fitted[a, c] -= terms.raw[a, gap] * basis[c, gap]
        dots(terms.fitted, gap_whitener, terms.whitened)
        product(terms.whitened, gap_whitener, terms.fitted)
        gram_matrix(terms.whitened, None, terms.gram)
    else:
        gram_matrix(terms.fitted, None, terms.gram)
    for a in range(types):
        for b in range(a + 1):
            total = terms.raw_gram[a, b] - terms.gram[a, b]
            for gap in gaps:
                total -= terms.raw[a, gap] * terms.raw[b, gap]
            terms.gram[a, b] = terms.gram[b, a] = total
    return whitener(terms.gram, terms.raw_gram, terms.factor)


@kernel
def _meat(
    design: Design,
    y: np.ndarray,
    design_leverage: np.ndarray,
    degrees: int,
    terms: _Terms,
) -> None:
    """On the orthonormal terms: the estimate in square[0, 0], its covariance in square[1]."""
    (types, n), spare, square = terms.unit.shape, terms.spare, terms.square
    weighted, error, weight = spare[:types], spare[types : types + 1], spare[types + 1]
    copy_rows(y, error)
    row_dots(error[0], terms.unit, square[0, 0])
    add_product(error, -1.0, square[0], terms.unit)
    variance = sum_squares(error[0]) / degrees
    for t in range(n):
        weight[t] = error[0, t] ** 2 + (design_leverage[t] + terms.leverage[t]) * variance
    gram_matrix(terms.unit, weight, square[1])
    if len(design.related):
        # Relatives' errors go together, as in a cluster-robust variance. A chain of relatives
        # is no cluster and can spoil the matrix; then it stays as for unrelated people.
        scale_columns(terms.unit, error[0], weighted)
        copy_rows(square[1], square[2])
        add_related(weighted, design.related, terms.ones, spare[types + 3 :], square[2])
        if whitener(square[2], square[1], square[3]) == types:
            copy_rows(square[2], square[1])
