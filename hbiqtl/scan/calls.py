"""Findings in one form: a row for each significant pair or signal, in a cell type or in bulk."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.models.attribution import CALL_LFSR
from hbiqtl.scan.chunk_rows import ChunkRows
from hbiqtl.scan.completion import require_calls
from hbiqtl.store.downstream import BULK
from hbiqtl.store.run import RunFolder
from hbiqtl.store.schemas import PAIR_IDENTITY, per_type
from hbiqtl.store.tables import columns_of, matrix_of, row_groups

IDENTITY = [name for name, _ in PAIR_IDENTITY]
_PER_TYPE = ("lfsr", "beta", "ls_beta", "ls_se")


@dataclass(frozen=True)
class CalledPairs:
    """Rows have the columns that identify a pair, and `category`, `beta`, `z` and `evidence`.

    category counts along `categories`. beta is the effect that the table of calls reports. z is
    unshrunk, except for published calls, which have HBI's own. evidence ranks a CpG's variants: it
    is |z|, except that a calibrated call has the test of all types, which has far more power.
    """

    run: RunFolder
    rule: str
    """calibrated or published."""

    def __post_init__(self) -> None:
        require_calls(self.run)

    @property
    def categories(self) -> list[str]:
        return [*self.run.cell_types, BULK]

    @property
    def tables(self) -> list[str]:
        return ["meqtls" if self.rule == "calibrated" else "meqtls_published", "meqtls_bulk"]

    @property
    def caveat(self) -> str:
        """To end a summary with; empty if there is none."""
        if self.rule != "published" or self.run.settings.covers_published():
            return ""
        return "\n\nThese published calls cover the kept pairs only; see `fit --keep published`."

    def stream(self) -> Iterator[pa.Table]:
        """All of them, a row group at a time."""
        for table in self.tables:
            for rows in row_groups(self.run.path / f"{table}.parquet", self._columns(table)):
                yield self._long(table, rows)

    def of(self, own: ChunkRows) -> pa.Table:
        """One chunk's."""
        parts = (self._long(name, own.read(name, self._columns(name))) for name in self.tables)
        return pa.concat_tables(parts).combine_chunks()

    def _columns(self, table: str) -> list[str]:
        if table == "meqtls":
            typed = [c for p in _PER_TYPE for c in per_type(p, self.run.cell_types)]
            return [*IDENTITY, "neg_log10_p", *typed]
        if table == "meqtls_bulk":
            return [*IDENTITY, "beta_bulk", "se_bulk"]
        return [*IDENTITY, "cell_type", "hbi_beta", "hbi_se"]

    def _long(self, table: str, rows: pa.Table) -> pa.Table:
        types, pairs = self.run.cell_types, rows.select(IDENTITY)
        if table == "meqtls":
            lfsr, *wide = (matrix_of(rows, per_type(prefix, types)) for prefix in _PER_TYPE)
            row, category = np.nonzero(lfsr < CALL_LFSR)
            beta, unshrunk, se = (values[row, category] for values in wide)
            pairs = pairs.take(row)
        else:
            unshrunk, se = matrix_of(rows, self._columns(table)[-2:]).T
            beta, category = unshrunk, np.full(len(rows), len(types))
            if table == "meqtls_published":
                category = pc.index_in(rows["cell_type"], pa.array(types)).to_numpy()
        with np.errstate(divide="ignore", invalid="ignore"):
            added = {"category": category.astype(np.int64), "beta": beta, "z": unshrunk / se}
        added["evidence"] = abs(added["z"])
        if table == "meqtls":
            added["evidence"] = rows["neg_log10_p"].to_numpy()[row]
        return pa.table(columns_of(pairs) | added)


class CalledSignals(CalledPairs):
    """Each signal at its lead: in bulk, and in each type where it is called.

    Rows have `signal` in place of `beta` and `z`.
    """

    @property
    def tables(self) -> list[str]:
        return ["signals"]

    def _columns(self, table: str) -> list[str]:
        return [*IDENTITY, "signal", *per_type("lfsr", self.run.cell_types)]

    def _long(self, table: str, rows: pa.Table) -> pa.Table:
        lfsr = matrix_of(rows, per_type("lfsr", self.run.cell_types))
        row, category = np.nonzero(np.c_[lfsr < CALL_LFSR, np.ones(len(rows), bool)])
        signals = rows.select([*IDENTITY, "signal"]).take(row)
        added = {"category": category, "evidence": 1 / signals["signal"].to_numpy()}
        return pa.table(columns_of(signals) | added)


def findings(run: RunFolder, rule: str) -> CalledPairs:
    return (CalledSignals if rule == "calibrated" else CalledPairs)(run, rule)


def strength(calls: pa.Table) -> np.ndarray:
    """`evidence` less its last digits, in which variants in perfect LD differ; they must tie."""
    fraction, exponent = np.frexp(np.nan_to_num(calls["evidence"].to_numpy(), posinf=1e300))
    return np.ldexp(fraction.round(9), exponent)


def strongest(group: np.ndarray, calls: pa.Table) -> np.ndarray:
    """The best row of each group. Ties go to the variant nearest the CpG, then to the lower."""
    distance = calls["distance"].to_numpy()
    order = np.lexsort((distance, np.abs(distance), -strength(calls), group))
    return order[np.diff(group[order], prepend=-1) != 0]
