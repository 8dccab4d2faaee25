"""`finemap`'s tables, for the stages that build on them. They need no raw data and no cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import matrix_of, read_parquet, row_groups


@dataclass(frozen=True)
class Signals:
    """store/signals.py has the columns."""

    run: RunFolder

    def __post_init__(self) -> None:
        self.run.require("finemap")

    def path(self, table: str) -> Path:
        return self.run.path / f"{table}.parquet"

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        return read_parquet(self.path("signals"), columns)

    def within(self) -> tuple[list[str], np.ndarray]:
        """The lineage's nodes, smallest first, and (signals, nodes) P(pattern lies within)."""
        table = read_parquet(self.path("signal_nodes"))
        names = table.column_names[2:]
        values = matrix_of(table, names) if names else np.empty((len(table), 0))
        return [name.removeprefix("within_") for name in names], values

    def variants(self) -> Iterator[pa.Table]:
        """signal_variants.parquet in parts that fit in memory, each of whole signals."""
        groups = row_groups(self.path("signal_variants"))
        waiting = next(groups)
        for group in groups:
            waiting = pa.concat_tables([waiting, group])
            rows = waiting["row"].to_numpy()
            if len(rows) and (whole := int(np.searchsorted(rows, rows[-1]))):
                yield waiting[:whole]
                waiting = waiting[whole:]
        if len(waiting):
            yield waiting
