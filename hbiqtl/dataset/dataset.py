"""A study as every stage reads it: people, design, CpGs, methylation and dosages."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs, named
from hbiqtl.dataset.genotypes import StoredGenotypes
from hbiqtl.dataset.methylation import Methylation, stored_methylation
from hbiqtl.dataset.sources import Sources
from hbiqtl.inputs.matrix import open_matrix
from hbiqtl.models.scan.design import Design
from hbiqtl.settings.scan import Scan
from hbiqtl.store.atomic import read_json
from hbiqtl.store.tables import read_arrow


class Dataset:
    """An entry of the cache, which `build.open_dataset` writes. Arrays follow `samples`."""

    def __init__(self, folder: Path, sources: Sources, settings: Scan) -> None:
        self.folder = folder
        self.record: dict[str, Any] = read_json(folder / "dataset.json")
        """All that is not an array; `build._describe` has its keys."""
        self.samples: list[str] = self.record["samples"]
        self.cell_types: list[str] = self.record["cell_types"]
        self.scale: str = self.record["scale"]
        """beta, m or as-is."""
        self.contigs: dict[str, str] = self.record["contigs"]
        """The genotypes' name for each contig, by key."""
        self.window = settings.reach()
        self.genotypes = StoredGenotypes(sources, settings, self.samples)
        self._sources, self._settings = sources, settings

    @functools.cached_property
    def methylation(self) -> Methylation:
        return methylation_of(self._sources, self._settings, self.record["methylation_ids"], 1)

    @functools.cached_property
    def design(self) -> Design:
        """With relatives, but without local covariates."""
        return Design(*(np.load(self.folder / f"{name}.npy") for name in Design._fields))

    @functools.cached_property
    def covariates(self) -> np.ndarray:
        """(samples, the record's `covariates`)."""
        return np.load(self.folder / "covariates.npy")

    @functools.cached_property
    def local_covariates(self) -> np.ndarray:
        """(segments, samples, the record's `local_covariates`); see `Cpgs.segment`."""
        return np.load(self.folder / "local_covariates.npy", mmap_mode="r")

    @functools.cached_property
    def planned(self) -> pa.Table:
        """The CpGs that are scanned, in the order of the genome.

        They are rows of the methylation's index. A CpG's window holds variants `first`:`stop`
        of those decoded on its contig.
        """
        return read_arrow(self.folder / "planned.arrow")

    @functools.cached_property
    def skipped(self) -> pa.Table:
        """The other rows of the index, each with its `status`."""
        return read_arrow(self.folder / "skipped.arrow")

    def windows(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """`first` and `stop` of the planned CpGs, by contig."""
        ends = np.cumsum([len(cpgs) for cpgs in Cpgs.by_contig(self.planned)])[:-1]
        first, stop = (np.split(self.planned[name].to_numpy(), ends) for name in ("first", "stop"))
        return zip(first, stop, strict=True)

    def find_cpgs(self, ids: list[str]) -> list[Cpgs]:
        """Those of these CpGs that are scanned, by contig."""
        return list(Cpgs.by_contig(self.planned.filter(named(self.planned, ids))))

    def entries(self) -> list[str]:
        """The entries of the cache that it lies in."""
        folders = (self.folder, self.methylation.folder, self.genotypes.folder)
        return [*self.record["built_from"], *(folder.name for folder in folders)]


def methylation_of(sources: Sources, settings: Scan, ids: list[str], threads: int) -> Methylation:
    return stored_methylation(
        sources.cache,
        [sources.digests("methylation"), settings.first_base],
        ids,
        lambda: open_matrix(
            sources.current(settings, "methylation").methylation, settings.first_base
        ),
        threads,
    )
