"""A run with its dataset at hand, for the tasks of the scan and of every later stage."""

import functools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.build import open_dataset
from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.dataset.sources import Sources
from hbiqtl.errors import InputError
from hbiqtl.genome.places import Genome, RunVariants, locate
from hbiqtl.inputs.genotypes import Variants
from hbiqtl.scan.pairs import Options
from hbiqtl.scan.plan import worker_bytes
from hbiqtl.settings.common import MovedInputs, Resources
from hbiqtl.store.cache import Cache
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import read_arrow, read_parquet, write_arrow


@dataclass(frozen=True)
class OpenRun:
    """It travels to a worker as a few paths, and is opened there once."""

    path: Path
    moved: MovedInputs = field(compare=False)
    token: str
    """New for each command, so that a worker that outlives one does not reuse its open files."""
    resources: Resources = field(compare=False, default=Resources(jobs=1))
    """For building the dataset again, if the cache has lost it."""

    @classmethod
    def of(cls, path: Path, settings: MovedInputs) -> "OpenRun":
        moves = {str(Path(old).absolute()): new.absolute() for old, new in settings.moved.items()}
        moved = MovedInputs(moved=moves, cache=settings.cache and settings.cache.absolute())
        resources = settings if isinstance(settings, Resources) else Resources()
        return cls(path.absolute(), moved, uuid.uuid4().hex, resources)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.path, self.moved, self.token)

    @functools.cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    @functools.cached_property
    def options(self) -> Options:
        settings, shrinkage = self.folder.settings, np.array(self.folder.scan["shrinkage"])
        return Options(
            settings.keep_p(), settings.keep == "published", shrinkage, settings.tolerance
        )

    @functools.cached_property
    def sources(self) -> Sources:
        scan, moves = self.folder.scan, self.folder.moves(self.moved.moved)
        # A recorded cache that is gone is not made again there: that place may be another's now.
        recorded = (
            moves.places(Path(scan["settings"]["cache"])) if scan["settings"]["cache"] else []
        )
        path = self.moved.cache or next(filter(Path.is_dir, recorded), None)
        return Sources(Cache(path) if path else Cache.beside(self.path), scan["inputs"], moves)

    @functools.cached_property
    def dataset(self) -> Dataset:
        folder = self.folder
        dataset = open_dataset(self.sources, folder.settings, self.resources)
        alike = all(
            dataset.record[n] == folder.scan[n] for n in ("samples", "cell_types", "covariates")
        )
        if not alike or len(dataset.planned) != folder.chunks[-1].stop:
            raise InputError(
                f"{self.path}: hbiqtl {folder.scan['versions']['hbiqtl']} took other samples, "
                "cell types, covariates or CpGs from these inputs than this version does. Run "
                "`fit` again with --overwrite."
            )
        return dataset

    @functools.cached_property
    def cache(self) -> Cache:
        """For what later stages keep. It is evicted with the dataset."""
        return Cache(self.dataset.folder / "later")

    @functools.cached_property
    def variants(self) -> RunVariants:
        return RunVariants(mapped_variants(self.folder, self.cache), self.folder.autosomes)

    @property
    def costs(self) -> list[int]:
        return [chunk.cost for chunk in self.folder.chunks]

    @property
    def worker_bytes(self) -> int:
        """What a task needs that holds one chunk's dosages."""
        return worker_bytes(self.folder.chunks, len(self.dataset.samples))

    def chunk_cpgs(self, chunk: int) -> Cpgs:
        start, stop, *_ = self.folder.chunks[chunk]
        return next(Cpgs.by_contig(self.dataset.planned[start:stop]))

    def cpgs(self, rows: np.ndarray) -> Iterator[Cpgs]:
        """Ascending rows of the dataset's `planned`, by contig."""
        return Cpgs.by_contig(self.dataset.planned.take(rows))

    def read(self, contig: str, pos: np.ndarray, ids: pa.Array) -> tuple[Variants, np.ndarray]:
        """The genotypes of one or more tested variants, each once, and where each is among them."""
        variants = self.dataset.genotypes.near(contig, np.unique(pos), 0)
        rows, place = np.unique(self.find(variants, pos, ids), return_inverse=True)
        return variants.take(rows), place

    def find(self, variants: Variants, pos: np.ndarray, ids: pa.Array) -> np.ndarray:
        """Where some tested variants are among `variants`."""
        rows = locate(variants.pos, variants.ids, pos, ids)
        if (rows < 0).any():
            raise InputError(
                f"{self.path}: this version's filters drop variants that the scan tested. Run "
                "`fit` again with --overwrite."
            )
        return rows


def _arrive(path: Path, moved: MovedInputs, token: str) -> OpenRun:
    return _first_copy(OpenRun(path, moved, token))


@functools.lru_cache(maxsize=2)
def _first_copy(run: OpenRun) -> OpenRun:
    """It keeps what it has opened. `replicate` has two runs."""
    return run


def read_variants(run: RunFolder) -> pa.Table:
    return pa.concat_tables(map(read_parquet, run.parts("variants")))


def mapped_variants(run: RunFolder, cache: Cache) -> pa.Table:
    """The tested variants, which the workers then share."""

    def build(folder: Path) -> None:
        write_arrow(folder / "variants.arrow", read_variants(run))

    return read_arrow(cache.entry("variants", run.scan["id"], build) / "variants.arrow")


def cpg_places(genome: Genome, pairs: pa.Table) -> np.ndarray:
    return genome.places(pairs["cpg_chrom"], pairs["cpg_pos"].to_numpy())
