"""A chromosome and a position as one number, so that a genome sorts and searches as one array."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.contigs import HUMAN_AUTOSOMES, contig_key

CONTIG_SPAN = 2**32
"""Twice the longest position, so no distance reaches from one contig into the next."""


class Genome:
    """The contigs of one study, in its order and under any of their spellings."""

    def __init__(self, contigs: Iterable[str], autosomes: int = HUMAN_AUTOSOMES) -> None:
        keys = dict.fromkeys(contig_key(name, autosomes) for name in contigs)
        self._ranks, self._autosomes = {key: rank for rank, key in enumerate(keys)}, autosomes

    def start(self, contig: str) -> int:
        """The place of position 0; negative for a contig that the study lacks."""
        return self._ranks.get(contig_key(contig, self._autosomes), -1) * CONTIG_SPAN

    def places(self, chrom: pa.Array | pa.ChunkedArray, pos: np.ndarray) -> np.ndarray:
        """Negative where the contig is not the study's, or the position is negative."""
        if isinstance(chrom, pa.ChunkedArray):
            chrom = chrom.combine_chunks()
        names = chrom.fill_null("").dictionary_encode()
        starts = np.array([self.start(name) for name in names.dictionary.to_pylist()], np.int64)
        return np.where(pos >= 0, starts[names.indices.to_numpy()] + pos, -1)


def ranges(first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every number of every first[i]:stop[i], its i and the number itself."""
    sizes = stop - first
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) + (first - np.cumsum(sizes) + sizes)[owner]


def between(places: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """first and stop of the ascending `places` from each low to each high, both included."""
    return np.searchsorted(places, low), np.searchsorted(places, high, "right")


def equal_pairs(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with a[i] == b[j], sorted by i and then j."""
    order = np.argsort(b, kind="stable")
    i, place = ranges(*between(b[order], a, a))
    return i, order[place]


def index_in(names: pa.Array | pa.ChunkedArray, among: pa.Array) -> np.ndarray:
    """Each name's first place among the others, or -1."""
    return np.asarray(pc.index_in(names, among).fill_null(-1), np.int64)


def window_bounds(
    variant_pos: np.ndarray, cpg_pos: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray]:
    return between(variant_pos, cpg_pos - window, cpg_pos + window)


def locate(places: np.ndarray, ids: pa.Array, at: np.ndarray, named: pa.Array) -> np.ndarray:
    """Where each variant (at, named) is among (places, ids), or -1. IDs are unique at one place."""
    owner, candidate = ranges(*between(places, at, at))
    same = pc.equal(ids.take(candidate), named.take(owner)).to_numpy(zero_copy_only=False)
    found = np.full(len(at), -1)
    found[owner[same]] = candidate[same]
    return found


class RunVariants:
    """A run's tested variants, each once, in the order of its genome."""

    def __init__(self, table: pa.Table, autosomes: int = HUMAN_AUTOSOMES) -> None:
        """table: variant_id, chrom, pos, ref, alt, af."""
        batches = table.combine_chunks().to_batches()
        self.table = batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema)
        self.genome = Genome(self.table["chrom"].unique().to_pylist(), autosomes)
        self.places = self.genome.places(self.table["chrom"], self.table["pos"].to_numpy())

    def __len__(self) -> int:
        return len(self.table)

    def rows_of(self, table: pa.Table) -> np.ndarray:
        """For a table of the same run with chrom, pos and variant_id."""
        at = self.genome.places(table["chrom"], table["pos"].to_numpy())
        return locate(self.places, self.table["variant_id"], at, table["variant_id"])
