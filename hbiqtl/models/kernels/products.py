"""Approximate products of many vectors, in 16-bit integers.

Each vector is scaled to a length of 2^15 and rounded, so no sum overflows 32 bits. A CPU multiplies
and adds twice as many such numbers at once as it does floats, and the sums are exact, so a product
depends on neither its block nor the machine. With 431 samples this is 1.9 times as fast as
OpenBLAS's single precision with AVX2, and 2.5 times with AVX-512 (`scripts.benchmarks.products`).
"""

import itertools
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from hbiqtl.accelerate import kernel

LENGTH = 2**15 - 2
ROUNDING_ERROR = 2e-4
"""A generous bound on a product's error, relative to the two lengths. Its SD is 1.3e-5."""

# A tile is as many sums as the CPU has registers for. Each lane holds two samples.
_CONFIG: Any = numba.config
_FEATURES = _CONFIG.CPU_FEATURES or binding.get_host_cpu_features().flatten()
LANES, VECTORS = (16, 4) if "+avx512bw" in _FEATURES else (8 if "+avx2" in _FEATURES else 4, 2)
TILE_ROWS, TILE_COLUMNS = 6, LANES * VECTORS


class Rounded(NamedTuple):
    """Vectors as integers, with some of zeros after them to fill the last tile."""

    values: np.ndarray
    """int32, each two samples. Rows are (vectors, n / 2); columns (tiles, n / 2, TILE_COLUMNS)."""
    unit: np.ndarray
    """float32: what a step of each vector stands for."""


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
    for tile, first in enumerate(range(0, len(vectors), TILE_COLUMNS)):
        own = slice(first, first + TILE_COLUMNS)
        _round(vectors[own], means[own], rows.view(np.int16), unit[tile])
        values[tile] = rows.T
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
    for tile in range(low, high):
        for row in range(first_row, stop_row, TILE_ROWS):
            _tile(
                rows.values[row:],
                rows.unit[row:],
                columns.values[tile],
                columns.unit[tile * TILE_COLUMNS :],
                out[row - first_row :, (tile - low) * TILE_COLUMNS :],
            )
    return out[:count], first - low * TILE_COLUMNS


def _tile_code(
    typer: Any, rows: Any, row_unit: Any, columns: Any, column_unit: Any, out: Any
) -> Any:
    """The top left TILE_ROWS by TILE_COLUMNS of `out`. LLVM makes each step one instruction."""
    integers, floats = (ir.VectorType(kind, LANES) for kind in (ir.IntType(32), ir.FloatType()))
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    cells = list(itertools.product(range(TILE_ROWS), range(0, TILE_COLUMNS, LANES)))

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        typed = zip(signature.args, arguments, strict=True)
        arrays = [(kind, context.make_array(kind)(context, b, value)) for kind, value in typed]
        rows, row_unit, columns, column_unit, out = arrays

        def at(array: Any, *index: Any) -> Any:
            places = [cgutils.intp_t(i) if isinstance(i, int) else i for i in index]
            return cgutils.get_item_pointer(context, b, array[0], array[1], places)

        def load(kind: ir.VectorType, pointer: Any) -> Any:
            return b.load(b.bitcast(pointer, kind.as_pointer()), align=4)

        def lanes(vector: Any, chosen: Any) -> Any:
            return b.shuffle_vector(vector, vector, integers(list(chosen)))

        def repeat(kind: ir.VectorType, pointer: Any) -> Any:
            first = b.insert_element(kind(None), b.load(pointer), cgutils.int32_t(0))
            return lanes(first, [0] * LANES)

        sums = [cgutils.alloca_once_value(b, integers(None)) for _ in cells]
        with cgutils.for_range(b, b.extract_value(columns[1].shape, 0)) as loop:
            for (i, j), total in zip(cells, sums, strict=True):
                pair = (
                    repeat(integers, at(rows, i, loop.index)),
                    load(integers, at(columns, loop.index, j)),
                )
                terms = b.mul(*(b.sext(b.bitcast(side, narrow), wide) for side in pair))
                both = b.add(*(lanes(terms, range(start, 2 * LANES, 2)) for start in (0, 1)))
                b.store(b.add(b.load(total), both), total)
        for (i, j), total in zip(cells, sums, strict=True):
            unit = b.fmul(repeat(floats, at(row_unit, i)), load(floats, at(column_unit, j)))
            value = b.fmul(b.sitofp(b.load(total), floats), unit)
            b.store(value, b.bitcast(at(out, i, j), floats.as_pointer()), align=4)

    return numba.void(rows, row_unit, columns, column_unit, out), generate


_tile: Any = intrinsic(_tile_code)
