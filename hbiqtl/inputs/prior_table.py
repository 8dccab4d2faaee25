"""Sorted cells' summary statistics in the HBI authors' layout: a row a pair, two columns a type."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.summary_statistics import NAMES
from hbiqtl.inputs.tables import stream_table
from hbiqtl.inputs.variant_ids import any_holds, parse_ids

_LABELS = {
    "cpg_id": ("probe", "cpg_id", "cpg", "probe_id"),
    "variant_id": ("snp", "variant_id", "rsid"),
    "ref": ("REF",),
    "alt": ("ALT",),
}
_POS_NAMES = ("pos", "snp_pos", "variant_pos")
MIN_IDS_TO_JUDGE = 20
_ALLELE_NAMES = f"{NAMES['effect_allele']} {NAMES['other_allele']}".split()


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
        columns, find, require = self._table.columns, self._table.find, self._table.require
        self.cell_types = [
            name[5:]
            for name in columns
            if name.lower().startswith("beta_") and not name.lower().startswith("beta_adj_")
        ]
        if not self.cell_types:
            raise InputError(
                f"{path}: has no column beta_<type>; its columns are {examples(columns, 12)}. It "
                "needs probe, snp, REF, ALT, and p_<type> with beta_<type> for each cell type."
            )
        self._text = {role: require(*_LABELS[role]) for role in ("cpg_id", "variant_id")}
        ids = self._table.first_cells(self._text["variant_id"])
        # Any column of alleles may be the one that the effects count, whatever the IDs say.
        if find(*_ALLELE_NAMES) is not None or not any_holds(ids, "second"):
            self._text |= {role: require(*_LABELS[role]) for role in ("ref", "alt")}
        self._numbers = [require(f"{s}_{t}") for s in ("beta", "p") for t in self.cell_types]
        self._numbers += [] if find(*_POS_NAMES) is None else [require(*_POS_NAMES)]

    def estimated_rows(self) -> int:
        return self._table.estimated_rows()

    def blocks(self, threads: int) -> Iterator[PriorRows]:
        for block in self._table.blocks(list(self._text.values()), self._numbers, threads):
            labels = dict(zip(self._text, block.text, strict=True))
            count = len(self.cell_types)
            beta, p, pos = np.split(block.numbers, [count, 2 * count], axis=1)
            for row, k in np.argwhere((p < 0) | (p > 1) | np.isinf(beta))[:1]:
                raise InputError(
                    f"{self.path}: {shown(labels['cpg_id'][row].as_py())} with "
                    f"{shown(labels['variant_id'][row].as_py())} has beta {beta[row, k]:g} and p "
                    f"{p[row, k]:g} in {self.cell_types[k]}; they must be a finite effect and a "
                    "p-value from 0 to 1."
                )
            if "alt" not in labels or not pos.size:
                parts = parse_ids(labels["variant_id"])
                if "alt" not in labels:
                    self._require_ref_first(labels["variant_id"])
                    labels |= {"ref": parts["first"], "alt": parts["second"]}
            labels["pos"] = _positions(pos[:, 0] if pos.size else parts["pos"].to_numpy())
            yield PriorRows(labels, beta, np.where(np.isnan(beta), np.nan, p))

    def _require_ref_first(self, ids: pa.Array) -> None:
        """PLINK can write an ID's alleles in alphabetical order, which does not tell REF."""
        parts = parse_ids(ids.unique())
        first, second = parts["first"], parts["second"]
        varied = len(second.unique()) > 2 and pc.less(first, second).true_count >= MIN_IDS_TO_JUDGE
        if varied and not pc.greater(first, second).true_count:
            raise InputError(
                f"{self.path}: the alleles in its IDs are in alphabetical order, so they do not "
                "say which one the effects count. Add the columns REF and ALT."
            )


def _positions(values: np.ndarray) -> pa.Array:
    return pa.array(np.where(np.abs(values) < 2**31, values, -1).astype(np.int64))
