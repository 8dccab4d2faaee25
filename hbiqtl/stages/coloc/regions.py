"""The meQTL side of every clump's region. It is cached, so that a new trait need only be read."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.dataset import Dataset
from hbiqtl.genome.places import CONTIG_SPAN, between, ranges
from hbiqtl.models.downstream.coloc import M_VALUE_PRIOR_SD, log_bayes_factors
from hbiqtl.scan.dense import estimates_at
from hbiqtl.scan.finished import ChunkRows, FinishedRun, shares
from hbiqtl.settings.downstream import Coloc
from hbiqtl.store.downstream import BULK


class Regions(NamedTuple):
    """One chunk's clumps, in their order."""

    clump_id: np.ndarray
    other_index: np.ndarray
    first: np.ndarray
    starts: np.ndarray
    """Entries starts[c]:starts[c + 1] are the run's variants from first[c] on."""
    log_bf: np.ndarray
    """NaN for a variant that takes no part."""
    beta: np.ndarray

    @classmethod
    def load(cls, path: Path) -> "Regions":
        with np.load(path) as arrays:
            return cls(**arrays)

    def variants(self) -> np.ndarray:
        """Each entry's row among the run's variants."""
        shift = np.repeat(self.first - self.starts[:-1], np.diff(self.starts))
        return shift + np.arange(len(shift))


def cached_regions(visit: FinishedRun, settings: Coloc) -> list[Path]:
    """Files of `Regions`, in the order of the clumps."""
    key = [
        visit.folder.require("clump")["id"],
        settings.region,
        settings.flank,
        settings.meqtl_prior_sd,
    ]
    folder = visit.cache.entry("regions", key, functools.partial(_build, visit, settings))
    return sorted(folder.glob("*.npz"))


def _build(visit: FinishedRun, settings: Coloc, folder: Path) -> None:
    tables = ["clumps", "clump_members"] if settings.region == "clump" else ["clumps"]
    tasks = [
        (share, settings, folder / f"{share.chunk:06d}.npz") for share in shares(visit, tables)
    ]
    for _ in visit.work(_write_regions, tasks, settings, "meQTL regions"):
        pass


def _write_regions(task: tuple[ChunkRows, Coloc, Path]) -> None:
    share, settings, path = task
    clumps, dataset, tested = share.read("clumps"), share.visit.dataset, share.visit.variants
    if not len(clumps):  # A neighbouring chunk has a CpG at the same position.
        return
    cpg, pos = share.rows_of(clumps), clumps["pos"].to_numpy()
    names, clump_id = [*dataset.cell_types, BULK], clumps["clump_id"].to_numpy()
    category = pc.index_in(clumps["cell_type"], pa.array(names)).to_numpy()
    low, high = clumps["start"].to_numpy(), clumps["end"].to_numpy()
    if settings.region == "window":
        cpg_pos, window = pos - clumps["distance"].to_numpy(), dataset.window
        low = np.maximum(pos - settings.flank, cpg_pos - window).clip(0)
        high = np.minimum(pos + settings.flank, cpg_pos + window).clip(max=2**31)
    origin = tested.genome.start(share.contig)
    first, stop = between(tested.places, origin + low, origin + high)
    starts = np.r_[0, np.cumsum(stop - first)]
    if settings.region == "window":
        clump, variant = ranges(first, stop)
    else:
        members = share.read("clump_members")
        clump = np.searchsorted(clump_id, members["clump_id"].to_numpy())
        variant = tested.rows_of(members)

    effect, se = estimates_at(share.visit, cpg[clump], variant, category[clump])
    log_bf, beta = np.full(starts[-1], np.nan), np.full(starts[-1], np.nan, np.float32)
    entry = (starts[:-1] - first)[clump] + variant
    log_bf[entry] = log_bayes_factors(effect, se, _prior_sd(dataset, cpg, settings)[clump])
    beta[entry] = effect

    group = (cpg * len(names) + category) * CONTIG_SPAN
    first_index, stop_index = between(np.sort(group + pos), group + low, group + high)
    regions = Regions(clump_id, stop_index - first_index > 1, first, starts, log_bf, beta)
    np.savez(path, **regions._asdict())


def _prior_sd(dataset: Dataset, cpg: np.ndarray, settings: Coloc) -> np.ndarray:
    """An as-is phenotype has units of its own, in which no fixed prior could be right."""
    if settings.meqtl_prior_sd is None and dataset.scale == "as-is":
        values = dataset.methylation.values(dataset.planned["row"].take(cpg).to_numpy())
        return np.nanstd(values, axis=1, ddof=1)
    return np.full(len(cpg), settings.meqtl_prior_sd or M_VALUE_PRIOR_SD)
