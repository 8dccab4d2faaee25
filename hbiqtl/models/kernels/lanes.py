"""Unrolled vector code from plain Python arithmetic.

A few-by-few solve is too short for a loop to vectorise, so we run many side by side, one in each
lane of a vector. `unrolled` runs a Python function once, at compile time, on stand-ins that
record its arithmetic. Its loops and lists vanish, and its numbers stay in registers.

EM-IWLS with six cell types takes 0.2 us a pair so, and 2.9 us as numba loops over one pair at a
time (AVX2). That is worth using numba's code generator, and the upper pin that this needs.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from hbiqtl.models.kernels.tiles import Tile, tile

WIDTH = 16
"""Wider than a register, so that one half computes while the other waits for a division."""

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_TAIL_SHIFT = 4.0


class Lanes:
    """Stands for WIDTH doubles."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self._builder, self.value = builder, value

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._apply("fadd", self, other)

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self._apply("fsub", self, other)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._apply("fmul", self, other)

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return self._apply("fdiv", self, other)

    def __rtruediv__(self, other: float) -> "Lanes":
        return self._apply("fdiv", other, self)

    def __abs__(self) -> "Lanes":
        return self._call("fabs")

    def sqrt(self) -> "Lanes":
        return self._call("sqrt")

    def exp(self) -> "Lanes":
        """To a relative 1e-11, for values up to 700. Below -600 it stays at exp(-600)."""
        x = self.at_least(-600)
        whole = (x * (1 / math.log(2)) + 0.5)._call("floor")
        series = (x - whole * math.log(2))._polynomial([1 / math.factorial(k) for k in range(10)])
        # Adding 2^52 leaves an integer in the low bits; shifted up, it is a double's exponent.
        bits = self._builder.bitcast((whole + (2**52 + 1023)).value, _INTEGERS)
        power = self._builder.bitcast(self._builder.shl(bits, _INTEGERS([52] * WIDTH)), _VECTOR)
        return series * Lanes(self._builder, power)

    def normal_tail(self) -> "Lanes":
        """P(Z > self) to a relative 1e-8, for values from 0 to 34."""
        t = _TAIL_SHIFT / (self + _TAIL_SHIFT)
        return (self * self * -0.5).exp() * t * t._polynomial(_tail_coefficients())

    def if_above(
        self, bound: "Lanes | float", then: "Lanes | float", otherwise: "Lanes | float"
    ) -> "Lanes":
        above = self._builder.fcmp_ordered(">", self.value, _value(bound))
        return Lanes(self._builder, self._builder.select(above, _value(then), _value(otherwise)))

    def at_least(self, bound: "Lanes | float") -> "Lanes":
        return self.if_above(bound, self, bound)

    def _apply(self, name: str, left: "Lanes | float", right: "Lanes | float") -> "Lanes":
        operation = getattr(self._builder, name)
        return Lanes(self._builder, operation(_value(left), _value(right), flags=["contract"]))

    def _polynomial(self, coefficients: list[float]) -> "Lanes":
        total = self * coefficients[-1] + coefficients[-2]
        for coefficient in coefficients[-3::-1]:
            total = total * self + coefficient
        return total

    def _call(self, name: str) -> "Lanes":
        function = self._builder.module.declare_intrinsic(
            f"llvm.{name}.v{WIDTH}f64", fnty=ir.FunctionType(_VECTOR, [_VECTOR])
        )
        return Lanes(self._builder, self._builder.call(function, [self.value]))


class Rows:
    """Stands for a C-ordered (rows, WIDTH) array of doubles."""

    def __init__(self, builder: ir.IRBuilder, data: ir.Value) -> None:
        self._builder, self._data = builder, builder.bitcast(data, _VECTOR.as_pointer())

    def __getitem__(self, row: int) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._place(row), align=8))

    def __setitem__(self, row: int, lanes: Lanes) -> None:
        self._builder.store(lanes.value, self._place(row), align=8)

    def _place(self, row: int | ir.Value) -> ir.Value:
        index = row if isinstance(row, ir.Value) else ir.IntType(64)(int(row))
        return self._builder.gep(self._data, [index])


def sweep(m: dict[tuple[int, int], Lanes], rank: int) -> list[Lanes]:
    """Turn [[M, .], [t', q]] into [[-M^-1, .], [(M^-1 t)', q - t'M^-1 t]], in its lower triangle.

    Returns the pivots' inverses, whose product is 1 / det M.
    """
    inverses = []
    for j in range(rank):
        inverses.append(1 / m[j, j])
        column = {i: m[max(i, j), min(i, j)] for i in range(rank + 1) if i != j}
        for i in column:
            m[max(i, j), min(i, j)] = scaled = column[i] * inverses[j]
            for k in column:
                if k <= i:
                    m[i, k] -= scaled * column[k]
        m[j, j] = inverses[j] * -1
    return inverses


def unrolled(function: Callable[..., Any]) -> Any:
    """Make `function(rows, size)` callable from a kernel as `f(array, a_tuple_of_that_size)`.

    A tuple's length is part of its type, so numba compiles and caches one version a size. Any
    further arguments are passed on: an integer can name a row, and a float fills every lane.
    """

    def code(own: Tile) -> None:
        (kind, array), sized, *numbers = own.arguments
        assert kind == types.float64[:, ::1]
        given = (
            Lanes(own.builder, own.repeat(one, WIDTH)) if one.type == ir.DoubleType() else one
            for one in numbers
        )
        function(Rows(own.builder, array.data), len(sized.type), *given)

    return tile(code)


@functools.cache
def _tail_coefficients() -> list[float]:
    """With its Gaussian factor and 1 / z taken out, the tail is nearly a polynomial in t."""

    def smooth_part(t: float) -> float:
        z = _TAIL_SHIFT / t - _TAIL_SHIFT
        return math.erfc(z / math.sqrt(2)) / 2 * math.exp(z * z / 2) / t

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth_part), 11, [0.1, 1])
    return [float(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef]


def _value(item: Lanes | float) -> ir.Value:
    return item.value if isinstance(item, Lanes) else _VECTOR([float(item)] * WIDTH)
