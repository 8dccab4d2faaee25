"""Sorted cells' summary statistics in the HBI authors' layout: a row a pair, two columns a type."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key, first_repeat
from hbiqtl.inputs.tables import stream_table

_LABELS = {
    "cpg_id": ("probe", "cpg_id", "cpg", "probe_id"),
    "variant_id": ("snp", "variant_id", "rsid"),
    "ref": ("REF",),
    "alt": ("ALT",),
}
_POSITION_IN_ID = r"^(?:chr)?(?:\d+|[XYM]|MT)[:_](?P<pos>\d{1,10})(?:[:_].*)?$"


@dataclass(frozen=True)
class PriorRows:
    labels: dict[str, pa.Array]
    """cpg_id, variant_id, ref, alt, and the variant's pos (-1 where it is not known)."""
    beta: np.ndarray
    p: np.ndarray
    """(rows, types), NaN where a type lacks either number."""


class PriorTable:
    def __init__(self, path: Path) -> None:
        self.path, self._table = path, stream_table(path)
        columns, find = self._table.columns, self._table.find
        if repeated := first_repeat(key for key in map(column_key, columns) if key):
            raise InputError(f"{path}: has two columns named {shown(repeated)}.")
        self.cell_types = [
            name[5:]
            for name in columns
            if name.lower().startswith("beta_") and not name.lower().startswith("beta_adj_")
        ]
        if not self.cell_types:
            raise self._lacks("beta_<type>")
        self._text = [self._require(*names) for names in _LABELS.values()]
        self._numbers = [self._require(f"{s}_{t}") for s in ("beta", "p") for t in self.cell_types]
        position = find("pos", "snp_pos", "variant_pos")
        self._numbers += [] if position is None else [position]

    def _require(self, *names: str) -> int:
        column = self._table.find(*names)
        if column is None:
            raise self._lacks(names[0])
        return column

    def _lacks(self, name: str) -> InputError:
        return InputError(
            f"{self.path}: has no column {name}; its columns are "
            f"{examples(self._table.columns, 12)}. It needs probe, snp, REF, ALT, and p_<type> "
            "with beta_<type> for each cell type."
        )

    def estimated_rows(self) -> int:
        return self._table.estimated_rows()

    def blocks(self, threads: int) -> Iterator[PriorRows]:
        for piece in self._table.pieces(self._text, self._numbers, threads):
            labels = dict(zip(_LABELS, piece.text, strict=True))
            count = len(self.cell_types)
            beta, p, pos = np.split(piece.numbers, [count, 2 * count], axis=1)
            for row, k in np.argwhere((p < 0) | (p > 1) | np.isinf(beta))[:1]:
                raise InputError(
                    f"{self.path}: {shown(labels['cpg_id'][row].as_py())} with "
                    f"{shown(labels['variant_id'][row].as_py())} has beta {beta[row, k]:g} and p "
                    f"{p[row, k]:g} in {self.cell_types[k]}; they must be a finite effect and a "
                    "p-value from 0 to 1."
                )
            labels["pos"] = _positions(labels["variant_id"], pos)
            yield PriorRows(labels, beta, np.where(np.isnan(beta), np.nan, p))


def _positions(ids: pa.Array, column: np.ndarray) -> pa.Array:
    if column.size:
        return pa.array(np.where(np.abs(column[:, 0]) < 2**31, column[:, 0], -1).astype(np.int64))
    found = pc.struct_field(pc.extract_regex(ids, _POSITION_IN_ID), "pos")
    return found.cast(pa.int64()).fill_null(-1)
