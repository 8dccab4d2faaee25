"""One chunk's rows of a stage's tables, which are in the order of the genome."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.places import Genome
from hbiqtl.scan.run import OpenRun, cpg_places
from hbiqtl.store.tables import row_groups

RowGroups = dict[str, np.ndarray]
"""By table, (chunks, 2): the first and stop of the row groups that may hold a chunk's CpGs."""


def find_row_groups(run: OpenRun, tables: Sequence[str]) -> RowGroups:
    planned, chunks = run.dataset.planned, run.folder.chunks
    genome = Genome(planned["contig"].unique().to_pylist(), run.folder.autosomes)
    places = genome.places(planned["contig"], planned["pos"].to_numpy())
    first, last = places[[c.start for c in chunks]], places[[c.stop - 1 for c in chunks]]
    found = {}
    for table in tables:
        groups = row_groups(run.path / f"{table}.parquet", ["cpg_chrom", "cpg_pos"])
        held = (cpg_places(genome, group) for group in itertools.islice(groups, 1, None))
        low, high = np.reshape([(one.min(), one.max()) for one in held], (-1, 2)).T
        found[table] = np.c_[np.searchsorted(high, first), np.searchsorted(low, last, "right")]
    return found


@dataclass(frozen=True)
class ChunkRows:
    run: OpenRun
    groups: RowGroups
    chunk: int

    @property
    def start(self) -> int:
        """Its first row of the dataset's `planned`."""
        return self.run.folder.chunks[self.chunk].start

    @property
    def planned(self) -> pa.Table:
        return self.run.dataset.planned[self.start : self.run.folder.chunks[self.chunk].stop]

    @property
    def contig(self) -> str:
        return self.planned["contig"][0].as_py()

    def read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        path, ids = self.run.path / f"{table}.parquet", self.planned["cpg_id"].combine_chunks()
        groups = row_groups(path, columns, range(*self.groups[table][self.chunk]))
        return pa.concat_tables(group.filter(pc.is_in(group["cpg_id"], ids)) for group in groups)

    def rows_of(self, pairs: pa.Table) -> np.ndarray:
        """Each pair's CpG, as a row of the dataset's `planned`."""
        ids = self.planned["cpg_id"].combine_chunks()
        return pc.index_in(pairs["cpg_id"], ids).to_numpy().astype(np.int64) + self.start
