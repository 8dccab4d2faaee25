"""A study's inputs, opened through the cache. Whatever is not cached yet is built on first use."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs, named
from hbiqtl.dataset.genotypes import cached_genotypes
from hbiqtl.dataset.inspection import inspect_inputs
from hbiqtl.dataset.methylation import Methylation, cached_methylation
from hbiqtl.dataset.relatives import load_relatives, save_relatives
from hbiqtl.dataset.selection import select_cpgs
from hbiqtl.errors import InputError
from hbiqtl.inputs.genotypes import Genotypes
from hbiqtl.models.cohort.relatives import Relatives
from hbiqtl.models.scan.design import Design
from hbiqtl.scan.plan import Chunk, plan_chunks
from hbiqtl.settings.common import MovedInputs, VariantFilters
from hbiqtl.settings.scan import Scan
from hbiqtl.store.atomic import read_json, write_json
from hbiqtl.store.cache import Cache
from hbiqtl.store.fingerprints import digests
from hbiqtl.store.run import RunFolder, relocate
from hbiqtl.store.tables import read_arrow, write_arrow

log = logging.getLogger(__name__)


class Dataset:
    def __init__(self, settings: Scan, cache: Cache, threads: int = 1) -> None:
        self.inspection = inspect_inputs(settings)
        self.settings, self.cohort = self.inspection.settings, self.inspection.cohort
        self.cell_types = self.cohort.cell_types
        self.cache, self.threads = cache, threads
        files = settings.input_files() | {"genotypes": list(self.inspection.genotype_files.files)}
        self.inputs = {name: list(map(cache.fingerprint, paths)) for name, paths in files.items()}

    @functools.cached_property
    def genotypes(self) -> Genotypes:
        files, samples = self.inspection.genotype_files, self.cohort.genotype_ids
        return cached_genotypes(self.cache, files, samples, self.settings)

    @functools.cached_property
    def methylation(self) -> Methylation:
        return cached_methylation(
            self.cache,
            self.inspection.matrix,
            self.cohort.methylation_ids,
            self.settings.positions,
            [digests(self.inputs).get(name) for name in ("methylation", "positions")],
            self.threads,
        )

    @functools.cached_property
    def scale(self) -> str:
        """beta, m or as-is."""
        return self.methylation.value_range.scale(self.settings.methylation, self.settings.scale)

    @functools.cached_property
    def design(self) -> Design:
        """With relatives, but without local covariates."""
        relatives = self.relatives
        return self.inspection.design.with_relatives(relatives.pairs, relatives.relationship)

    @functools.cached_property
    def relatives(self) -> Relatives:
        if self.cohort.kinship is not None:
            first, second, relationship = self.cohort.kinship
            return Relatives(np.c_[first, second], relationship, 0)
        # The user's filters may let in rare variants, which say little about kinship.
        filters = VariantFilters(dosage_field=self.settings.dosage_field, min_carriers=0)
        files, samples = self.inspection.genotype_files, self.cohort.genotype_ids

        def build(folder: Path) -> None:
            genotypes = cached_genotypes(self.cache, files, samples, filters)
            save_relatives(genotypes, len(samples), folder)

        key = [digests(self.inputs)["genotypes"], samples, filters.dosage_field]
        return load_relatives(self.cache.entry("relatives", key, build))

    @functools.cached_property
    def chunks(self) -> list[Chunk]:
        return [Chunk(*fields) for fields in read_json(self._plan / "chunks.json")]

    @functools.cached_property
    def planned(self) -> pa.Table:
        """The rows of the methylation index that are scanned, in the order of the genome."""
        return read_arrow(self._plan / "planned.arrow")

    def skipped(self) -> pa.Table:
        """The other rows of the index, each with its `status`."""
        return read_arrow(self._plan / "skipped.arrow")

    def find_cpgs(self, ids: list[str]) -> list[Cpgs]:
        """Those of these CpGs that were scanned, by contig."""
        return list(Cpgs.by_contig(self.planned.filter(named(self.planned, ids))))

    def identity(self) -> list[Any]:
        return [Scan.from_json(self.settings.to_json()).result_settings(), digests(self.inputs)]

    @functools.cached_property
    def _plan(self) -> Path:
        return self.cache.entry("plan", self.identity(), self._build_plan)

    def _build_plan(self, folder: Path) -> None:
        selection = select_cpgs(self.inspection, self.methylation, self.genotypes.contigs)
        selection.require_any()
        chunks = plan_chunks(
            Cpgs.by_contig(selection.planned),
            self.genotypes.cumulative_variants,
            self.settings.window,
            self.methylation.n_samples,
            self.settings.chunk_pairs,
        )
        write_arrow(folder / "planned.arrow", selection.planned)
        write_arrow(folder / "skipped.arrow", selection.skipped)
        write_json(folder / "chunks.json", chunks)


def reopen_dataset(run: RunFolder, moved: MovedInputs) -> Dataset:
    """The study that a run scanned. Its inputs may have moved, but must not have changed."""
    scan = run.scan
    settings = Scan.from_json(scan["settings"])

    def now(path: Path) -> Path:
        found = relocate(path, moved.moved, Path(scan["path"]), run.path)
        if not found.exists():
            raise InputError(
                f"{found}: this input of {run.path} is not there. Say where it went with "
                "--moved OLD=NEW."
            )
        return found

    paths: dict[str, Any] = {}
    for name, files in settings.input_files().items():
        repeats = isinstance(getattr(settings, name), tuple)
        paths[name] = tuple(map(now, files)) if repeats else now(files[0])
    dataset = Dataset(dataclasses.replace(settings, **paths), _cache_of(run, moved))
    for name, recorded in digests(scan["inputs"]).items():
        if digests(dataset.inputs)[name] != recorded:
            raise InputError(
                f"{dataset.inputs[name][0]['path']}: this input has changed since the scan in "
                f"{run.path}. Restore it, or run `fit` again with --overwrite."
            )
    return dataset


def _cache_of(run: RunFolder, moved: MovedInputs) -> Cache:
    """A recorded cache that is gone is not made again there: that place may be another's now."""
    if moved.cache is not None:
        return Cache(moved.cache)
    if recorded := run.scan["settings"]["cache"]:
        found = relocate(Path(recorded), moved.moved, Path(run.scan["path"]), run.path)
        if found.is_dir():
            return Cache(found)
    return Cache.beside(run.path)
