"""Approximate products of many vectors, in 16-bit integers.

Each vector is scaled to a length of 2^15 and rounded, so no sum overflows 32 bits. A CPU multiplies
and adds twice as many such numbers at once as it does floats, and the sums are exact, so a product
depends on neither its block nor the machine. With 431 samples this is 1.9 times as fast as
OpenBLAS's single precision with AVX2, and 2.5 times with AVX-512 (`scripts.benchmarks.products`).
"""

import itertools
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import register_jitable

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.tiles import REGISTER_BYTES, Tile, tile

LENGTH = 2**15 - 2
ROUNDING_ERROR = 2e-4
"""A generous bound on a product's error, relative to the two lengths. Its SD is 1.3e-5."""

# A tile is as many sums as the CPU has registers for. Each lane holds two samples.
LANES, VECTORS = REGISTER_BYTES // 4, 4 if REGISTER_BYTES == 64 else 2
TILE_ROWS, TILE_COLUMNS = 6, LANES * VECTORS


class Rounded(NamedTuple):
    """Vectors as integers, with some of zeros after them to fill the last tile."""

    values: np.ndarray
    """int32, each two samples. Rows are (vectors, n / 2); columns (strips, n / 2, TILE_COLUMNS)."""
    unit: np.ndarray
    """float32: what a step of each vector stands for."""


@register_jitable
def rounded_rows(vectors: np.ndarray) -> Rounded:
    """vectors: (count, n), float32, each with a mean of zero."""
    count, n = vectors.shape
    out = Rounded(
        np.zeros((count + TILE_ROWS, (n + 1) // 2), np.int32),
        np.zeros(count + TILE_ROWS, np.float32),
    )
    _round(vectors, np.zeros(count), out.values.view(np.int16), out.unit)
    return out


def rounded_columns(vectors: np.ndarray, means: np.ndarray) -> Rounded:
    """The same less their means, laid out so that a tile reads memory in order."""
    shape = -(-len(vectors) // TILE_COLUMNS), (vectors.shape[1] + 1) // 2, TILE_COLUMNS
    spare = np.empty(np.prod(shape) + 15, np.int32)
    start = -spare.ctypes.data % 64 // 4
    values = spare[start : start + np.prod(shape)].reshape(shape)
    unit = np.zeros((len(values), TILE_COLUMNS), np.float32)
    rows = np.zeros(shape[:0:-1], np.int32)
    for strip, first in enumerate(range(0, len(vectors), TILE_COLUMNS)):
        own = slice(first, first + TILE_COLUMNS)
        _round(vectors[own], means[own], rows.view(np.int16), unit[strip])
        values[strip] = rows.T
    return Rounded(values, unit.ravel())


@kernel
def _round(vectors: np.ndarray, means: np.ndarray, out: np.ndarray, unit: np.ndarray) -> None:
    for i in range(len(vectors)):
        vector, mean, squares = vectors[i], np.float32(means[i]), np.float32(0)
        for t in range(len(vector)):
            squares += (vector[t] - mean) * (vector[t] - mean)
        if 0 < squares < np.inf:
            steps = np.float32(LENGTH) / np.sqrt(squares)
            # Whole steps keep hard calls exact. Their roundings would be alike, and add up.
            steps = np.floor(steps) if steps > 32 else steps
            unit[i], centre = 1 / steps, np.rint(mean * steps)
            for t in range(len(vector)):
                out[i, t] = np.int32(np.rint(vector[t] * steps) - centre)


@kernel
def products(
    rows: Rounded, first_row: int, stop_row: int, columns: Rounded, first: int, stop: int
) -> tuple[np.ndarray, int]:
    """Some rows times columns first:stop, among others. Also gives the first one's place."""
    low, high, count = first // TILE_COLUMNS, -(-stop // TILE_COLUMNS), stop_row - first_row
    out = np.empty((count + TILE_ROWS, (high - low) * TILE_COLUMNS), np.float32)
    (a, a_unit), (b, b_unit) = rows, columns
    for strip in range(low, high):
        row, t = 0, (strip - low) * TILE_COLUMNS
        while row < count:
            # Seven rows are four and three, and eight are twice four.
            left = count - row
            if left <= 3:
                _three_rows(a, a_unit, b, b_unit, out, first_row + row, strip, row, t)
                row += 3
            elif left in (4, 7, 8):
                _four_rows(a, a_unit, b, b_unit, out, first_row + row, strip, row, t)
                row += 4
            else:
                _six_rows(a, a_unit, b, b_unit, out, first_row + row, strip, row, t)
                row += TILE_ROWS
    return out[:count], first - low * TILE_COLUMNS


def _tile_code(tile: Tile, height: int) -> None:
    """`height` rows times one strip of columns. LLVM makes each step one instruction."""
    b, (rows, row_unit, columns, column_unit, out, row, strip, i, t) = tile.builder, tile.arguments
    integers, floats = (ir.VectorType(kind, LANES) for kind in (ir.IntType(32), ir.FloatType()))
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    cells = list(itertools.product(range(height), range(0, TILE_COLUMNS, LANES)))
    sums = [cgutils.alloca_once_value(b, integers(None)) for _ in cells]
    with cgutils.for_range(b, tile.size(columns, 1)) as loop:
        for (r, c), total in zip(cells, sums, strict=True):
            pair = (
                tile.repeat(b.load(tile.at(rows, tile.plus(row, r), loop.index)), LANES),
                tile.load(tile.at(columns, strip, loop.index, c), LANES),
            )
            terms = b.mul(*(b.sext(b.bitcast(side, narrow), wide) for side in pair))
            halves = (integers(list(range(start, 2 * LANES, 2))) for start in (0, 1))
            both = b.add(*(b.shuffle_vector(terms, terms, half) for half in halves))
            b.store(b.add(b.load(total), both), total)
    column = b.mul(strip, cgutils.intp_t(TILE_COLUMNS))
    for (r, c), total in zip(cells, sums, strict=True):
        unit = b.fmul(
            tile.repeat(b.load(tile.at(row_unit, tile.plus(row, r))), LANES),
            tile.load(tile.at(column_unit, tile.plus(column, c)), LANES),
        )
        value = b.fmul(b.sitofp(b.load(total), floats), unit)
        tile.store(value, tile.at(out, tile.plus(i, r), tile.plus(t, c)))


_three_rows, _four_rows, _six_rows = (tile(_tile_code, height) for height in (3, 4, TILE_ROWS))
