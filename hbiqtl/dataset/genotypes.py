"""Filtered dosages in the cache, decoded a bin of the genome at a time, when first wanted.

A bin's file holds its variants and then the dropped ones. A hard call takes a byte, a dosage two.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.sources import Sources
from hbiqtl.genome.contigs import natural_order
from hbiqtl.genome.places import between, ranges
from hbiqtl.inputs.genotypes import (
    Genotypes,
    Variants,
    build_index,
    inspect_genotypes,
    open_genotypes,
)
from hbiqtl.parallel.tasks import run_tasks, worker_count
from hbiqtl.settings.common import Resources, VariantFilters
from hbiqtl.settings.priors import Priors
from hbiqtl.settings.scan import Scan
from hbiqtl.store.fingerprints import digest_of
from hbiqtl.store.tables import read_checked, rows_column, rows_of, write_checked

STEPS, BELOW_ZERO = 30_000, 1_500
"""Steps to an allele, so that four decimals are exact; and room for a dosage just below 0."""
MIN_BIN_BITS, MAX_BIN_BITS, BIN_BITS_BY_SAMPLES = 15, 22, 32
"""Bins of 32 kb to 4 Mb, narrower with more samples, so that one is tens of megabytes."""
DECODER_BYTES = 600 * 2**20
TASKS_PER_WORKER = 8


@dataclass(frozen=True)
class StoredGenotypes:
    sources: Sources
    settings: Scan | Priors
    samples: list[str]

    @functools.cached_property
    def folder(self) -> Path:
        filters = VariantFilters.from_json(self.settings.to_json()).result_settings()
        key = [self.sources.digests("genotypes"), self.samples, filters]
        return self.sources.cache.place("dosages", key)

    @functools.cached_property
    def reader(self) -> Genotypes:
        return self.open_files(self.settings)

    def open_files(self, filters: VariantFilters) -> Genotypes:
        """Whatever index the user's files need is kept in the cache, never beside them."""
        files = inspect_genotypes(self.sources.current(self.settings, "genotypes").genotypes)
        index = None
        if files.needs_index:
            build = functools.partial(build_index, files)
            index = self.sources.cache.entry("index", self.sources.digests("genotypes"), build)
        return open_genotypes(files, index, self.samples, filters)

    def decode(
        self, contigs: Iterable[Cpgs], window: int, resources: Resources
    ) -> dict[str, np.ndarray]:
        """Decode the CpGs' windows in parallel. Returns the variants' positions, by contig."""
        bins = [
            (cpgs.contig, number)
            for cpgs in contigs
            for number in self._bins(*_merged_windows(cpgs.pos, window))
        ]
        found = self._decode_bins(bins, ["pos"], resources)
        return {contig: table["pos"].to_numpy() for contig, table in found.items()}

    def everywhere(self, resources: Resources) -> pa.Table:
        """Decode the whole genome. Returns each variant's pos, variant_id and contig."""
        # Contig 0 holds the variants that have no known place.
        keys = sorted(self.reader.contigs.keys() - {"0"}, key=natural_order)
        bins = [
            (span.contig, number)
            for span in self.reader.spans(keys)
            for number in self._bins(np.array([span.start]), np.array([span.end]))
        ]
        return pa.concat_tables(
            table.append_column("contig", pa.repeat(contig, len(table)))
            for contig, table in self._decode_bins(bins, ["pos", "variant_id"], resources).items()
        )

    def _decode_bins(
        self, bins: list[tuple[str, int]], columns: list[str], resources: Resources
    ) -> dict[str, pa.Table]:
        count = min(len(bins), TASKS_PER_WORKER * worker_count(resources))
        bounds = pairwise(np.linspace(0, len(bins), count + 1).astype(int).tolist())
        work = functools.partial(_labels, replace(self), columns)
        tasks = [bins[a:b] for a, b in bounds]
        found: dict[tuple[str, int], pa.Table] = {}
        for labels in run_tasks(work, tasks, resources, "Genotypes", DECODER_BYTES):
            found |= labels
        by_contig: dict[str, list[pa.Table]] = {}
        for contig, number in bins:
            by_contig.setdefault(contig, []).append(found[contig, number])
        return {contig: pa.concat_tables(parts) for contig, parts in by_contig.items()}

    def read(self, contig: str, start: int, end: int) -> Variants:
        """The variants whose POS lies from `start` to `end`, inclusive."""
        return self._read(contig, np.array([max(start, 0)]), np.array([end]))

    def near(self, contig: str, pos: np.ndarray, window: int) -> Variants:
        """The variants within `window` of any of these sorted positions, each once."""
        return self._read(contig, *_merged_windows(pos, window))

    def bin(self, contig: str, number: int) -> list[pa.Table]:
        """A bin that is absent or damaged is decoded from the user's files."""
        path = self.folder / f"{digest_of(contig)}-{number}.arrow"
        tables = read_checked(path)
        if tables is None:
            start = number << self._bits
            tables = _encode(self.reader.read(contig, start, start + (1 << self._bits) - 1))
            # A file that changed while it was read must not spoil the cache.
            self.sources.current(self.settings, "genotypes")
            self.sources.cache.create(self.folder)
            write_checked(path, tables)
        return tables

    @property
    def _bits(self) -> int:
        bits = BIN_BITS_BY_SAMPLES - len(self.samples).bit_length()
        return min(max(bits, MIN_BIN_BITS), MAX_BIN_BITS)

    def _bins(self, low: np.ndarray, high: np.ndarray) -> list[int]:
        return np.unique(ranges(low >> self._bits, (high >> self._bits) + 1)[1]).tolist()

    def _read(self, contig: str, low: np.ndarray, high: np.ndarray) -> Variants:
        """The variants of sorted spans that do not overlap."""

        def inside(table: pa.Table) -> pa.Table:
            rows = ranges(*between(table["pos"].to_numpy(), low, high))[1]
            is_run = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
            return table.slice(rows[0], len(rows)) if is_run else table.take(rows)

        bins = [map(inside, self.bin(contig, number)) for number in self._bins(low, high)]
        kept, others = zip(*bins, strict=True)
        dosages, start = np.empty((sum(map(len, kept)), len(self.samples)), np.float32), 0
        for table in kept:
            _decode(table, dosages[start : start + len(table)])
            start += len(table)
        labels = pa.concat_tables(table.drop_columns("codes") for table in kept)
        pos, ids, ref, alt, af = (column.combine_chunks() for column in labels.columns)
        dropped = dict(_by_reason(pa.concat_tables(others)))
        return Variants(pos.to_numpy(), ids, ref, alt, af.to_numpy(), dosages, dropped, contig)


def _labels(
    genotypes: StoredGenotypes, columns: list[str], bins: list[tuple[str, int]]
) -> dict[tuple[str, int], pa.Table]:
    tables = (genotypes.bin(*place)[0].select(columns) for place in bins)
    # Taking copies the columns, so that the rest of a bin is freed.
    return {place: one.take(np.arange(len(one))) for place, one in zip(bins, tables, strict=True)}


def _merged_windows(pos: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    last = np.flatnonzero(np.diff(pos) > 2 * window + 1)
    return np.maximum(pos[np.r_[0, last + 1]] - window, 0), pos[np.r_[last, -1]] + window


def _encode(variants: Variants) -> list[pa.Table]:
    """A gap, which the reader filled with the mean, gets the largest code."""
    dosages = variants.dosages
    codes: np.ndarray = dosages.astype(np.int8).view(np.uint8)
    inexact = codes != dosages
    if inexact.any():
        gaps = inexact & (dosages == (2 * variants.af).astype(np.float32)[:, None])
        if (inexact != gaps).any():
            codes = (dosages * np.float32(STEPS) + np.float32(BELOW_ZERO + 0.5)).astype(np.uint16)
        codes[gaps] = np.iinfo(codes.dtype).max
    labels = {"variant_id": variants.ids, "ref": variants.ref, "alt": variants.alt}
    kept = {"pos": variants.pos, **labels, "af": variants.af, "codes": rows_column(codes)}
    pos = np.concatenate([np.empty(0, np.int64), *variants.dropped.values()])
    sizes = [len(at) for at in variants.dropped.values()]
    reason = pa.DictionaryArray.from_arrays(
        np.repeat(np.arange(len(sizes), dtype=np.int8), sizes),
        pa.array(list(variants.dropped), pa.string()),
    )
    return [pa.table(kept), pa.table({"pos": pos, "reason": reason}).sort_by("pos")]


def _decode(table: pa.Table, out: np.ndarray) -> None:
    codes = rows_of(table, "codes")
    out[:] = codes
    if codes.dtype == np.uint16:
        out -= BELOW_ZERO
        out /= STEPS
    gap = np.iinfo(codes.dtype).max
    if codes.max(initial=0) == gap:
        np.copyto(out, 2 * table["af"].to_numpy()[:, None], "same_kind", codes == gap)


def _by_reason(dropped: pa.Table) -> Iterator[tuple[str, np.ndarray]]:
    reasons = dropped["reason"].combine_chunks()
    pos, codes = dropped["pos"].to_numpy(), reasons.indices.to_numpy()
    for code in np.unique(codes).tolist():
        yield reasons.dictionary[code].as_py(), pos[codes == code]
