"""A CpG's variants, and their products with a few vectors at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.products import (
    TILE_COLUMNS,
    TILE_ROWS,
    Rounded,
    products,
    rounded_columns,
    rounded_rows,
)
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages


class LocusColumns(NamedTuple):
    """A locus's variants, for products. Those with the same dosages share a column."""

    rounded: Rounded
    of_variant: np.ndarray

    @classmethod
    def of(cls, dosages: Dosages) -> "LocusColumns":
        distinct, of_variant = np.unique(dosages.first_copies(), return_inverse=True)
        return cls(rounded_columns(dosages.values[distinct], dosages.mean[distinct]), of_variant)


WindowColumns = tuple[np.ndarray, np.ndarray, np.ndarray, int, np.ndarray, np.ndarray]
"""The locus's dosages and `Rounded` columns; the window's first column; and for each column from
there on, its first variant in the window and that one's residual squares, or else -1 and infinity.
A plain tuple, because a kernel takes several times as long to unpack a named one."""


class Window:
    """A CpG's variants: first:stop of a locus's."""

    def __init__(
        self, design: Design, dosages: Dosages, columns: LocusColumns, first: int, stop: int
    ) -> None:
        self.design, self.dosages, self.first, self.stop = design, dosages, first, stop
        low, variants, squares, self.places = _own_columns(
            columns.of_variant, dosages.residual_squares, first, stop
        )
        self.columns: WindowColumns = (dosages.values, *columns.rounded, low, variants, squares)


@kernel
def _own_columns(
    of_variant: np.ndarray, residual_squares: np.ndarray, first: int, stop: int
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Whole tiles of them. Last comes each variant's place among them."""
    low = high = of_variant[first]
    for v in range(first, stop):
        low, high = min(low, of_variant[v]), max(high, of_variant[v])
    low -= low % TILE_COLUMNS
    count = high - high % TILE_COLUMNS + TILE_COLUMNS - low
    variants, squares = np.full(count, -1), np.full(count, np.inf)
    places = np.empty(stop - first, np.uint64)
    for v in range(stop - 1, first - 1, -1):
        place = places[v - first] = np.uint64(of_variant[v] - low)
        variants[place], squares[place] = v, residual_squares[v]
    return low, variants, squares, places


@register_jitable
def window_products(rows: np.ndarray, window: WindowColumns) -> np.ndarray:
    """Rows of singles that sum to zero times the window's columns, to about five digits."""
    _, values, unit, low, variants, _ = window
    columns, high = Rounded(values, unit), low + len(variants)
    return products(rounded_rows(rows), np.int64(0), len(rows), columns, low, high)[0]


def lead_correlations(
    windows: Sequence[Window], columns: LocusColumns, leads: Sequence[int], steps: int
) -> Iterator[np.ndarray]:
    """Each lead's correlation with the variants of its window, in bytes with `steps` for 1."""
    for start in range(0, len(leads), TILE_ROWS):
        # Neighbours' windows are much the same, and a tile of rows costs little more than one.
        some, own = windows[start : start + TILE_ROWS], list(leads[start : start + TILE_ROWS])
        first, stop = min(w.first for w in some), max(w.stop for w in some)
        dosages = some[0].dosages
        whole = Window(some[0].design, dosages, columns, first, stop)
        scale = steps / dosages.sd[own, None] / (dosages.values.shape[1] - 1)
        rows = ((dosages.values[own] - dosages.mean[own, None]) * scale).astype(np.float32)
        sd = dosages.sd[whole.columns[4]].astype(np.float32)
        r = np.rint(window_products(rows, whole.columns) / sd).clip(-steps, steps).astype(np.int8)
        r = r.take(whole.places.view(np.int64), axis=1)
        for row, window in zip(r, some, strict=True):
            yield row[window.first - first : window.stop - first]
