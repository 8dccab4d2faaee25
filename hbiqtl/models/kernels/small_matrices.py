"""Kernels for matrices with a few rows.

At these sizes BLAS spends most of its time packing. These loops also sum each entry in one
fixed order, so a pair's result does not depend on which pairs share its block.
"""

import numpy as np

from hbiqtl.accelerate import kernel

SINGULAR = 1e-10
"""A pivot below this share of its reference counts as zero."""


@kernel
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
    """out[i, j] = a[i] . b[j]."""
    _dots(a, b, None, False, out)


@kernel
def gram_matrix(rows: np.ndarray, weight: np.ndarray | None, out: np.ndarray) -> None:
    """out = rows diag(weight) rows'."""
    _dots(rows, rows, weight, True, out)
    for i in range(len(rows)):
        for j in range(i):
            out[j, i] = out[i, j]


@kernel
def _dots(
    a: np.ndarray, b: np.ndarray, weight: np.ndarray | None, lower: bool, out: np.ndarray
) -> None:
    """Three rows meet three, so that nine sums stay in registers."""
    last_a, last_b = len(a) - 1, len(b) - 1
    for j in range(0, len(b), 3):
        j1, j2 = min(j + 1, last_b), min(j + 2, last_b)
        for i in range(j if lower else 0, len(a), 3):
            i1, i2 = min(i + 1, last_a), min(i + 2, last_a)
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for t in range(a.shape[1]):
                x0, x1, x2 = a[i, t], a[i1, t], a[i2, t]
                y0, y1, y2 = b[j, t], b[j1, t], b[j2, t]
                if weight is not None:
                    x0, x1, x2 = x0 * weight[t], x1 * weight[t], x2 * weight[t]
                s00, s01, s02 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2
                s10, s11, s12 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2
                s20, s21, s22 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2
            out[i, j], out[i, j1], out[i, j2] = s00, s01, s02
            out[i1, j], out[i1, j1], out[i1, j2] = s10, s11, s12
            out[i2, j], out[i2, j1], out[i2, j2] = s20, s21, s22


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
def _six_weights(weights: np.ndarray, i: int, j: int, count: int, sign: float) -> tuple:
    """weights[i, j:j + 6] times `sign`, with zeros from column `count` on."""
    return (
        sign * weights[i, j],
        sign * weights[i, j + 1] if j + 1 < count else 0.0,
        sign * weights[i, j + 2] if j + 2 < count else 0.0,
        sign * weights[i, j + 3] if j + 3 < count else 0.0,
        sign * weights[i, j + 4] if j + 4 < count else 0.0,
        sign * weights[i, j + 5] if j + 5 < count else 0.0,
    )


@kernel
def add_product(out: np.ndarray, sign: float, weights: np.ndarray, rows: np.ndarray) -> None:
    """out += sign * weights @ rows. Six rows go into two, so that little is loaded or stored."""
    count = len(rows)
    for j in range(0, count, 6):
        j1, j2, j3 = min(j + 1, count - 1), min(j + 2, count - 1), min(j + 3, count - 1)
        j4, j5 = min(j + 4, count - 1), min(j + 5, count - 1)
        for i in range(0, len(out), 2):
            a0, a1, a2, a3, a4, a5 = _six_weights(weights, i, j, count, sign)
            if i + 1 == len(out):
                for t in range(out.shape[1]):
                    first = a0 * rows[j, t] + a1 * rows[j1, t] + a2 * rows[j2, t]
                    out[i, t] += first + a3 * rows[j3, t] + a4 * rows[j4, t] + a5 * rows[j5, t]
                continue
            b0, b1, b2, b3, b4, b5 = _six_weights(weights, i + 1, j, count, sign)
            for t in range(out.shape[1]):
                x0, x1, x2 = rows[j, t], rows[j1, t], rows[j2, t]
                x3, x4, x5 = rows[j3, t], rows[j4, t], rows[j5, t]
                out[i, t] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3 + a4 * x4 + a5 * x5
                out[i + 1, t] += b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3 + b4 * x4 + b5 * x5


@kernel
def product(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = weights @ rows."""
    for i in range(len(out)):
        for t in range(out.shape[1]):
            out[i, t] = 0.0
    add_product(out, 1.0, weights, rows)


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
