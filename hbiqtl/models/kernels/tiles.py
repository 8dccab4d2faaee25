"""The inner loops of small matrix products, as vector code.

Left to itself, LLVM runs out of registers on these with AVX2, and they take twice as long. It
would also optimise them anew in every kernel that calls them.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CONFIG: Any = numba.config
_FEATURES = _CONFIG.CPU_FEATURES or binding.get_host_cpu_features().flatten()
REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
STRIP = 16
"""Columns that a step of `add_strip` covers."""


class Tile:
    """What a tile's code is written with. Its arrays are C-ordered."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        self._context, self.builder = context, builder
        self.arguments: list[Any] = [
            (kind, context.make_array(kind)(context, builder, value))
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def at(self, array: Any, *index: Any) -> Any:
        places = [cgutils.intp_t(i) if isinstance(i, int) else i for i in index]
        return cgutils.get_item_pointer(self._context, self.builder, array[0], array[1], places)

    def size(self, array: Any, axis: int) -> Any:
        return self.builder.extract_value(array[1].shape, axis)

    def plus(self, index: Any, step: int) -> Any:
        return self.builder.add(index, cgutils.intp_t(step))

    def rows(self, array: Any, first: Any, count: int) -> list[Any]:
        """Their numbers, none past the last."""
        last = self.plus(self.size(array, 0), -1)
        return [self.least(self.plus(first, k), last) for k in range(count)]

    def least(self, one: Any, other: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", one, other), one, other)

    def total(self, vector: Any) -> Any:
        b = self.builder
        while half := vector.type.count // 2:
            halves = (list(range(start, start + half)) for start in (0, half))
            index = ir.VectorType(cgutils.int32_t, half)
            vector = b.fadd(*(b.shuffle_vector(vector, vector, index(own)) for own in halves))
        return b.extract_element(vector, cgutils.int32_t(0))

    def repeat(self, value: Any, lanes: int) -> Any:
        first = ir.VectorType(value.type, lanes)(None)
        first = self.builder.insert_element(first, value, cgutils.int32_t(0))
        zeros = ir.VectorType(cgutils.int32_t, lanes)(None)
        return self.builder.shuffle_vector(first, first, zeros)

    def first_lanes(self, count: Any, lanes: int) -> Any:
        """A mask."""
        numbers = ir.VectorType(cgutils.intp_t, lanes)(list(range(lanes)))
        return self.builder.icmp_signed("<", numbers, self.repeat(count, lanes))

    def load(self, pointer: Any, lanes: int, mask: Any = None) -> Any:
        """Lanes outside the mask are 0, and their memory is not touched."""
        kind = ir.VectorType(pointer.type.pointee, lanes)
        pointer = self.builder.bitcast(pointer, kind.as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=4)
        return self._call(f"masked.load.v{lanes}f64.p0", kind, pointer, _ALIGN, mask, kind(None))

    def store(self, value: Any, pointer: Any, mask: Any = None) -> None:
        pointer = self.builder.bitcast(pointer, value.type.as_pointer())
        if mask is None:
            self.builder.store(value, pointer, align=4)
        else:
            name = f"masked.store.v{value.type.count}f64.p0"
            self._call(name, ir.VoidType(), value, pointer, _ALIGN, mask)

    def add_product(self, total: Any, a: Any, b: Any) -> None:
        """total: a pointer to a sum, which LLVM keeps in a register."""
        name = f"fmuladd.v{a.type.count}f64"
        self.builder.store(self._call(name, a.type, a, b, self.builder.load(total)), total)

    def _call(self, name: str, result: ir.Type, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)


_ALIGN = cgutils.int32_t(8)


def tile(code: Callable[..., None], *options: Any) -> Any:
    """Make `code(tile, *options)` callable from a kernel, with any arguments."""

    def typed(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
            given = cgutils.unpack_tuple(builder, values[0])
            code(Tile(context, builder, types.none(*kinds), given), *options)

        assert all(kind.layout == "C" for kind in kinds if isinstance(kind, types.Array))
        return types.none(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typed)


def _strip_code(tile: Tile, height: int, masked: bool) -> None:
    """out = keep * out + sign * weights @ rows, in `height` rows from i and the strip from t."""
    b, (out, keep, sign, weights, rows, i, t, n) = tile.builder, tile.arguments
    mask = tile.first_lanes(b.sub(n, t), STRIP) if masked else None
    zeros = ir.VectorType(ir.DoubleType(), STRIP)(None)
    sums = [cgutils.alloca_once_value(b, zeros) for _ in range(height)]
    with cgutils.for_range(b, tile.size(rows, 0)) as loop:
        row = tile.load(tile.at(rows, loop.index, t), STRIP, mask)
        for k, total in enumerate(sums):
            weight = b.load(tile.at(weights, tile.plus(i, k), loop.index))
            tile.add_product(total, tile.repeat(weight, STRIP), row)
    for k, total in enumerate(sums):
        place = tile.at(out, tile.plus(i, k), t)
        result = cgutils.alloca_once_value(b, b.select(keep, tile.load(place, STRIP, mask), zeros))
        tile.add_product(result, tile.repeat(sign, STRIP), b.load(total))
        tile.store(b.load(result), place, mask)


def _dots_code(tile: Tile, height: int, diagonal: bool) -> None:
    """out = a diag(weight) b', for `height` rows from i and three from j. Past its end, a matrix
    repeats its last row. diagonal: the rows of a meet one another instead, each pair once.
    """
    b, (left, right, weight, out, i, j) = tile.builder, tile.arguments
    lanes, rows = REGISTER_BYTES // 8, tile.rows(left, i, height)
    n = tile.least(tile.size(left, 1), tile.size(right, 1))
    columns = rows if diagonal else tile.rows(right, j, 3)
    zeros = ir.VectorType(ir.DoubleType(), lanes)(None)
    cells = [(r, c) for r in range(height) for c in range(r + 1 if diagonal else 3)]
    sums = [cgutils.alloca_once_value(b, zeros) for _ in cells]

    def step(t: Any, mask: Any = None) -> None:
        ys = [tile.load(tile.at(right, column, t), lanes, mask) for column in columns]
        if isinstance(weight, tuple):
            ys = [b.fmul(y, tile.load(tile.at(weight, t), lanes, mask)) for y in ys]
        for (r, c), total in zip(cells, sums, strict=True):
            tile.add_product(total, tile.load(tile.at(left, rows[r], t), lanes, mask), ys[c])

    whole = b.and_(n, cgutils.intp_t(-lanes))
    with cgutils.for_range_slice(b, cgutils.intp_t(0), whole, cgutils.intp_t(lanes)) as (t, _):
        step(t)
    with b.if_then(b.icmp_signed("<", whole, n)):
        step(whole, tile.first_lanes(b.sub(n, whole), lanes))
    for (r, c), total in zip(cells, sums, strict=True):
        b.store(tile.total(b.load(total)), tile.at(out, rows[r], columns[c]))


dots_3, dots_4, gram_3, gram_4 = (tile(_dots_code, h, own) for own in (False, True) for h in (3, 4))
add_strip, add_two_strips = tile(_strip_code, 1, False), tile(_strip_code, 2, False)
add_last_strip = tile(_strip_code, 1, True)
