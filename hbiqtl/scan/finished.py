"""Going over a finished run again, chunk by chunk, with its raw inputs at hand."""

import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.dataset import Dataset, reopen_dataset
from hbiqtl.genome.places import Genome, RunVariants, locate
from hbiqtl.inputs.genotypes import Variants
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.scan.locus import read_windows
from hbiqtl.scan.plan import worker_bytes
from hbiqtl.settings.common import MovedInputs, Resources
from hbiqtl.store.downstream import row_groups
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import read_arrow, read_parquet, write_arrow

Task = TypeVar("Task")
Result = TypeVar("Result")

READ_ACROSS = 10_000
"""Reading this many bp either side of a variant costs about as much as seeking to the next."""


@dataclass(frozen=True)
class FinishedRun:
    """A small handle on a run, for tasks to carry. Each process opens the study once."""

    path: Path
    moved: MovedInputs = field(compare=False)
    token: str
    """New for each command, so that a worker that outlives one does not reuse its open files."""

    @classmethod
    def of(cls, path: Path, settings: MovedInputs) -> "FinishedRun":
        moves = {str(Path(old).absolute()): new.absolute() for old, new in settings.moved.items()}
        cache = settings.cache and settings.cache.absolute()
        return cls(path.absolute(), MovedInputs(moved=moves, cache=cache), uuid.uuid4().hex)

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def dataset(self) -> Dataset:
        return _dataset(self)

    @property
    def variants(self) -> RunVariants:
        return _variants(self)

    def work(
        self,
        work: Callable[[Task], Result],
        tasks: Sequence[Task],
        resources: Resources,
        label: str,
    ) -> Iterator[Result]:
        """`run_tasks`, for tasks that need about as much memory as a chunk of the scan."""
        needed = worker_bytes(self.dataset.chunks, len(self.dataset.cohort.samples))
        return run_tasks(work, tasks, resources, label, needed)

    def cpgs(self, rows: np.ndarray) -> Iterator[Cpgs]:
        """Ascending rows of the study's `planned`, by contig."""
        return Cpgs.by_contig(self.dataset.planned.take(rows))

    def read(self, contig: str, pos: np.ndarray, ids: pa.Array) -> tuple[Variants, np.ndarray]:
        """The genotypes of one or more tested variants, each once, and where each is among them."""
        variants = read_windows(self.dataset.genotypes, contig, np.unique(pos), READ_ACROSS)
        rows = locate(variants.pos, variants.ids, pos, ids)
        assert (rows >= 0).all(), "a tested variant is not among the genotypes"
        rows, place = np.unique(rows, return_inverse=True)
        return variants.take(rows), place


@functools.lru_cache(maxsize=2)
def _dataset(visit: FinishedRun) -> Dataset:
    return reopen_dataset(visit.run, visit.moved)


@functools.lru_cache(maxsize=2)
def _variants(visit: FinishedRun) -> RunVariants:
    def build(folder: Path) -> None:
        write_arrow(folder / "variants.arrow", read_variants(visit.run))

    folder = visit.dataset.cache.entry("variants", visit.run.scan["id"], build)
    return RunVariants(read_arrow(folder / "variants.arrow"))


def read_variants(run: RunFolder) -> pa.Table:
    return pa.concat_tables(map(read_parquet, run.parts("variants")))


def cpg_places(genome: Genome, pairs: pa.Table) -> np.ndarray:
    return genome.places(pairs["chrom"], pairs["pos"].to_numpy() - pairs["distance"].to_numpy())


@dataclass(frozen=True)
class ChunkRows:
    """One chunk's part of some tables of pairs."""

    visit: FinishedRun
    chunk: int
    groups: dict[str, list[int]]
    """By table, the row groups that may hold this chunk's CpGs."""

    @property
    def planned(self) -> pa.Table:
        dataset = self.visit.dataset
        chunk = dataset.chunks[self.chunk]
        return dataset.planned.slice(chunk.start, chunk.stop - chunk.start)

    def read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        path, ids = self.visit.path / f"{table}.parquet", self.planned["cpg_id"].combine_chunks()
        groups = row_groups(path, columns, self.groups.get(table, []))
        return pa.concat_tables(group.filter(pc.is_in(group["cpg_id"], ids)) for group in groups)

    def rows_of(self, pairs: pa.Table) -> np.ndarray:
        """Each pair's CpG, as a row of the study's `planned`."""
        ids, start = (
            self.planned["cpg_id"].combine_chunks(),
            self.visit.dataset.chunks[self.chunk].start,
        )
        return pc.index_in(pairs["cpg_id"], ids).to_numpy().astype(np.int64) + start

    @property
    def contig(self) -> str:
        return self.planned["contig"][0].as_py()


def shares(visit: FinishedRun, tables: Sequence[str]) -> list[ChunkRows]:
    """The chunks that may have rows in these tables, in the order of the genome."""
    planned, chunks = visit.dataset.planned, visit.dataset.chunks
    genome = Genome(planned["contig"].unique().to_pylist())
    places = genome.places(planned["contig"], planned["pos"].to_numpy())
    first, last = places[[c.start for c in chunks]], places[[c.stop - 1 for c in chunks]]
    found: dict[int, dict[str, list[int]]] = {}
    for table in tables:
        groups = row_groups(visit.path / f"{table}.parquet", ["chrom", "pos", "distance"])
        for number, group in enumerate(itertools.islice(groups, 1, None)):
            held = np.unique(cpg_places(genome, group))
            reached = np.searchsorted(held, first) < np.searchsorted(held, last, "right")
            for chunk in np.flatnonzero(reached).tolist():
                found.setdefault(chunk, {}).setdefault(table, []).append(number)
    return [ChunkRows(visit, chunk, found[chunk]) for chunk in sorted(found)]
