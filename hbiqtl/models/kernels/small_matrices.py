"""Kernels for matrices with a few rows.

At these sizes BLAS spends most of its time packing. These loops also sum each entry in one
fixed order, so a pair's result does not depend on which pairs share its block. Where only one of
two matrices is padded with zeros, a product leaves those columns alone.
"""

import numpy as np
from numba.extending import register_jitable

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.tiles import (
    STRIP,
    add_last_strip,
    add_strip,
    add_two_strips,
    dots_3,
    dots_4,
    gram_3,
    gram_4,
)

SINGULAR = 1e-10
"""A pivot below this share of its reference counts as zero."""


# A kernel would be compiled again for each literal argument.
@register_jitable
def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """Each row starts a cache line, and is padded to whole vectors: loops run a third faster."""
    width = (columns + 7) // 8 * 8
    spare = np.zeros(rows * width + 7)
    start = (64 - np.int64(spare.ctypes.data % 64)) % 64 // 8
    return spare[start : start + rows * width].reshape(rows, width)


@kernel
def padded(rows: np.ndarray) -> np.ndarray:
    out = aligned_zeros(len(rows), rows.shape[1])
    copy_rows(rows, out)
    return out


@kernel
def dots(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out[i, j] = a[i] . b[j]. Rows go by threes, and one that is left over joins the last."""
    for j in range(0, len(b), 3):
        for i in range(0, max(len(a) - 1, min(len(a), 1)), 3):
            if len(a) - i == 4:
                dots_4(a, b, None, out, i, j)
            else:
                dots_3(a, b, None, out, i, j)


@kernel
def gram_matrix(rows: np.ndarray, weight: np.ndarray | None, out: np.ndarray) -> None:
    """out = rows diag(weight) rows'."""
    count = len(rows)
    for i in range(0, max(count - 1, min(count, 1)), 3):
        if count - i == 4:
            for j in range(0, i, 3):
                dots_4(rows, rows, weight, out, i, j)
            gram_4(rows, rows, weight, out, i, i)
        else:
            for j in range(0, i, 3):
                dots_3(rows, rows, weight, out, i, j)
            gram_3(rows, rows, weight, out, i, i)
    for i in range(count):
        for j in range(i):
            out[j, i] = out[i, j]


@kernel
def row_dots(vector: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = rows @ vector, for which `dots` would work out every sum three times."""
    last = len(rows) - 1
    for j in range(0, len(rows), 3):
        j1, j2 = min(j + 1, last), min(j + 2, last)
        s0 = s1 = s2 = 0.0
        for t in range(len(vector)):
            s0 += vector[t] * rows[j, t]
            s1 += vector[t] * rows[j1, t]
            s2 += vector[t] * rows[j2, t]
        out[j], out[j1], out[j2] = s0, s1, s2


@kernel
def paired_dots(a: np.ndarray, i: np.ndarray, b: np.ndarray, j: np.ndarray) -> np.ndarray:
    """a[i[k]] . b[j[k]] for each k."""
    out = np.empty(len(i))
    for k in range(len(i)):
        x, y, total = a[i[k]], b[j[k]], 0.0
        for t in range(len(x)):
            total += x[t] * y[t]
        out[k] = total
    return out


@kernel
def add_product(out: np.ndarray, sign: float, weights: np.ndarray, rows: np.ndarray) -> None:
    """out += sign * weights @ rows."""
    _product(out, np.bool_(True), sign, weights, rows)


@kernel
def product(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = weights @ rows."""
    _product(out, np.bool_(False), 1.0, weights, rows)


@kernel
def _product(
    out: np.ndarray, keep: bool, sign: float, weights: np.ndarray, rows: np.ndarray
) -> None:
    count, n = len(out), min(out.shape[1], rows.shape[1])
    for t in range(0, n - STRIP + 1, STRIP):
        for i in range(0, count - 1, 2):
            add_two_strips(out, keep, sign, weights, rows, i, t, n)
        if count % 2:
            add_strip(out, keep, sign, weights, rows, count - 1, t, n)
    for i in range(count if n % STRIP else 0):
        add_last_strip(out, keep, sign, weights, rows, i, n - n % STRIP, n)


@kernel
def copy_rows(rows: np.ndarray, out: np.ndarray) -> None:
    """out[:] = rows, without the overlap checks and compile time of slice assignment."""
    for i in range(len(rows)):
        for t in range(rows.shape[1]):
            out[i, t] = rows[i, t]


@kernel
def scale_columns(rows: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        for t in range(rows.shape[1]):
            out[i, t] = rows[i, t] * scales[t]


@kernel
def column_squares(rows: np.ndarray, out: np.ndarray) -> None:
    """Each column's sum of squares: the leverages, if the rows are orthonormal."""
    for t in range(len(out)):
        out[t] = 0.0
    for i in range(len(rows)):
        for t in range(len(out)):
            out[t] += rows[i, t] * rows[i, t]


@kernel
def whitener(gram: np.ndarray, reference: np.ndarray, out: np.ndarray) -> int:
    """Fill `out` with the lower triangular F for which F gram F' = I, and return the rank.

    F'F is the inverse of `gram`. A term that earlier ones determine, judged against the
    diagonal of `reference`, gets a row of zeros.
    """
    size, rank = len(gram), 0
    for j in range(size):
        for k in range(size):
            out[j, k] = 0.0
        out[j, j] = 1.0
        pivot = gram[j, j]
        for i in range(j):
            overlap = 0.0
            for k in range(i + 1):
                overlap += out[i, k] * gram[j, k]
            pivot -= overlap * overlap
            for k in range(i + 1):
                out[j, k] -= overlap * out[i, k]
        scale = 0.0
        if pivot > SINGULAR * reference[j, j]:
            scale = 1 / np.sqrt(pivot)
            rank += 1
        for k in range(j + 1):
            out[j, k] *= scale
    return rank


@kernel
def add_related(
    a: np.ndarray, pairs: np.ndarray, weights: np.ndarray, spare: np.ndarray, gram: np.ndarray
) -> None:
    """Add the off-diagonal terms of a Phi a', for a sparse symmetric Phi given as pairs.

    Large families have many more pairs than people, so each row meets the pairs only once.
    """
    if not len(pairs):
        return
    for i in range(len(a)):
        for t in range(a.shape[1]):
            spare[i, t] = 0.0
    # Three rows' sums stay in registers over a person's relatives. Unsigned indices spare a test.
    for i in range(0, len(a), 3):
        i1, i2, p = min(i + 1, len(a) - 1), min(i + 2, len(a) - 1), 0
        while p < len(pairs):
            one = np.uint64(pairs[p, 0])
            s0, s1, s2 = spare[i, one], spare[i1, one], spare[i2, one]
            while p < len(pairs) and np.uint64(pairs[p, 0]) == one:
                other, weight = np.uint64(pairs[p, 1]), weights[p]
                s0 += weight * a[i, other]
                s1 += weight * a[i1, other]
                s2 += weight * a[i2, other]
                p += 1
            spare[i, one], spare[i1, one], spare[i2, one] = s0, s1, s2
    for i in range(len(a)):
        for j in range(i + 1):
            total = 0.0
            for t in range(a.shape[1]):
                total += a[i, t] * spare[j, t] + spare[i, t] * a[j, t]
            gram[i, j] += total
            gram[j, i] = gram[i, j]


@kernel
def times_related(x: np.ndarray, pairs: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
    """Fill `out` with Px, for P the off-diagonal part of that Phi, and return x'Px."""
    for t in range(len(out)):
        out[t] = 0.0
    total = 0.0
    for p in range(len(pairs)):
        one, other, weight = np.uint64(pairs[p, 0]), np.uint64(pairs[p, 1]), weights[p]
        out[one] += weight * x[other]
        out[other] += weight * x[one]
        total += 2 * weight * x[one] * x[other]
    return total


@kernel
def zero_columns(rows: np.ndarray, columns: np.ndarray) -> None:
    for row in rows:
        for column in columns:
            row[column] = 0.0


@kernel
def sum_squares(values: np.ndarray) -> float:
    total = 0.0
    for t in range(len(values)):
        total += values[t] * values[t]
    return total


@kernel
def last_largest(values: np.ndarray) -> int:
    """The place of the largest of float32 values that are not negative."""
    # Such floats sort as their bits do, and a maximum of integers is one that vectorises.
    best = 0
    for t in range(len(values)):
        best = max(best, int(np.float32(values[t]).view(np.int32)) << 32 | t)
    return best & 0xFFFFFFFF
