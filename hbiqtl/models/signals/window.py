"""A CpG's variants, and their products with a few vectors at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.products import (
    TILE_ROWS,
    Rounded,
    products,
    rounded_columns,
    rounded_rows,
)
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages


class Columns(NamedTuple):
    """A locus's variants, for products. Those with the same dosages share a column."""

    rounded: Rounded
    of_variant: np.ndarray

    @classmethod
    def of(cls, dosages: Dosages) -> "Columns":
        distinct, of_variant = np.unique(dosages.first_copies(), return_inverse=True)
        return cls(rounded_columns(dosages.values[distinct], dosages.mean[distinct]), of_variant)


class Window(NamedTuple):
    """A CpG's variants: first:stop of a locus's."""

    design: Design
    dosages: Dosages
    columns: Columns
    first: int
    stop: int

    @property
    def residual_squares(self) -> np.ndarray:
        return self.dosages.residual_squares[self.first : self.stop]

    def products(self, *rows: np.ndarray) -> np.ndarray:
        """Stacks of rows that sum to zero times every variant, to about five digits."""
        rounded, of_variant = self.columns
        stacked = np.concatenate(rows, dtype=np.float32)
        return _products(stacked, rounded, of_variant[self.first : self.stop])


@kernel
def _products(rows: np.ndarray, columns: Rounded, wanted: np.ndarray) -> np.ndarray:
    low = high = wanted[0]
    for v in range(len(wanted)):
        low, high = min(low, wanted[v]), max(high, wanted[v])
    each, start = products(rounded_rows(rows), np.int64(0), len(rows), columns, low, high + 1)
    out = np.empty((len(rows), len(wanted)), np.float32)
    for i in range(len(rows)):
        for v in range(len(wanted)):
            out[i, v] = each[i, np.uint64(wanted[v] - low + start)]
    return out


def lead_correlations(windows: Sequence[Window], leads: Sequence[int]) -> Iterator[np.ndarray]:
    """Each lead's correlation with the variants of its window. All are of one locus."""
    for start in range(0, len(leads), TILE_ROWS):
        # Neighbours' windows are much the same, and a tile of rows costs little more than one.
        some, own = windows[start : start + TILE_ROWS], list(leads[start : start + TILE_ROWS])
        whole = some[0]._replace(first=min(w.first for w in some), stop=max(w.stop for w in some))
        dosages = whole.dosages
        scale = 1 / dosages.sd[own, None] / (dosages.values.shape[1] - 1)
        r = whole.products((dosages.values[own] - dosages.mean[own, None]) * scale)
        r /= dosages.sd[whole.first : whole.stop].astype(np.float32)
        for row, window in zip(r, some, strict=True):
            yield row[window.first - whole.first : window.stop - whole.first]
