"""The meQTL side of every clump's region. It is cached, so that a new trait need only be read."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hbiqtl.dataset.dataset import Dataset
from hbiqtl.genome.places import CONTIG_SPAN, between, ranges
from hbiqtl.models.downstream.coloc import M_VALUE_PRIOR_SD, log_bayes_factors
from hbiqtl.scan.chunk_rows import ChunkRows
from hbiqtl.scan.dense import estimates_at
from hbiqtl.settings.downstream import Coloc
from hbiqtl.store.downstream import BULK

BLOCK_ENTRIES = 250_000
"""Clumps times their variants. Memory follows this, however many of the CpGs are significant."""


class Regions(NamedTuple):
    """A block of clumps, in their order."""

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


def regions_of(own: ChunkRows, settings: Coloc) -> Iterator[tuple[pa.Table, Regions]]:
    """A chunk's clumps, a block at a time."""
    clumps, run, tested = own.read("clumps"), own.run, own.run.variants
    if not len(clumps):
        return
    cpg, pos, names = own.rows_of(clumps), clumps["pos"].to_numpy(), [*run.folder.cell_types, BULK]
    category = pc.index_in(clumps["cell_type"], pa.array(names)).to_numpy()
    low, high = clumps["start"].to_numpy(), clumps["end"].to_numpy()
    owner = member = np.empty(0, np.int64)
    if settings.region == "window":
        cpg_pos, window = clumps["cpg_pos"].to_numpy(), run.dataset.window
        low = np.maximum(pos - settings.flank, cpg_pos - window).clip(0)
        high = np.minimum(pos + settings.flank, cpg_pos + window).clip(max=2**31)
    else:
        members = own.read("clump_members")
        owner = members["clump_id"].to_numpy() - clumps["clump_id"][0].as_py()
        member = tested.rows_of(members)
    origin = tested.genome.start(own.contig)
    first, stop = between(tested.places, origin + low, origin + high)
    group = (cpg * len(names) + category) * CONTIG_SPAN
    first_index, stop_index = between(np.sort(group + pos), group + low, group + high)
    other_index = stop_index - first_index > 1

    def block(a: int, b: int) -> Regions:
        if settings.region == "window":
            clump, variant = ranges(first[a:b], stop[a:b])
        else:
            inside = (owner >= a) & (owner < b)
            clump, variant = owner[inside] - a, member[inside]
        starts = np.r_[0, np.cumsum(stop[a:b] - first[a:b])]
        effect, se = estimates_at(run, cpg[a:b][clump], variant, category[a:b][clump])
        log_bf, beta = np.full(starts[-1], np.nan), np.full(starts[-1], np.nan, np.float32)
        entry = (starts[:-1] - first[a:b])[clump] + variant
        prior_sd = _prior_sd(run.dataset, cpg[a:b], settings)
        log_bf[entry], beta[entry] = log_bayes_factors(effect, se, prior_sd[clump]), effect
        return Regions(other_index[a:b], first[a:b], starts, log_bf, beta)

    # A CpG's clumps stay in one block, where they share their fits.
    before = (np.cumsum(stop - first) - (stop - first))[np.searchsorted(cpg, cpg)]
    cuts = np.r_[np.flatnonzero(np.diff(before // BLOCK_ENTRIES, prepend=-1)), len(clumps)]

    def build(folder: Path) -> None:
        for a, b in pairwise(cuts):
            np.savez(folder / f"{a}.npz", **block(a, b)._asdict())

    # Keyed by what was read, so that a `clump` that runs meanwhile cannot spoil an entry.
    content = np.concatenate([cuts, cpg, category, first, stop, other_index, owner, member])
    key = [run.folder.scan["id"], settings.meqtl_prior_sd, xxhash.xxh3_128_hexdigest(content.data)]
    folder = run.cache.entry("regions", key, build)
    for a, b in pairwise(cuts):
        yield clumps[a:b], Regions.load(folder / f"{a}.npz")


def _prior_sd(dataset: Dataset, cpg: np.ndarray, settings: Coloc) -> np.ndarray:
    """An as-is phenotype has units of its own, in which no fixed prior could be right."""
    if settings.meqtl_prior_sd is None and dataset.scale == "as-is":
        values = dataset.methylation.values(dataset.planned["row"].take(cpg).to_numpy())
        return np.nanstd(values, axis=1, ddof=1)
    return np.full(len(cpg), settings.meqtl_prior_sd or M_VALUE_PRIOR_SD)
