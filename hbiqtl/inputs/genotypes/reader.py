"""Filtered dosages by region, whatever the files' format."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hbiqtl.inputs.genotypes.files import GenotypeFiles, index_stem
from hbiqtl.inputs.genotypes.records import Records
from hbiqtl.inputs.genotypes.regions import RegionReader
from hbiqtl.inputs.genotypes.variants import Variants, collect
from hbiqtl.settings.common import VariantFilters

_BEYOND_ANY_POSITION = 1 << 60
_NOT_AUTOSOMES = {"0", "25", "X", "Y", "XY", "MT", "Z", "W"}
# Neighbours are in LD, so a spread wants many places; but each place costs a block or two.
_PLACES, _PILOT_SHARE = 2000, 1 / 8
_MIN_PASS_RATE = 0.02
_SMALLEST_BIN = 1 << 14
_SPREAD_VALUES = 1 << 24


class _Span(NamedTuple):
    contig: str
    start: int
    end: int


class Genotypes:
    def __init__(
        self, readers: Sequence[RegionReader], field: str, n_samples: int, filters: VariantFilters
    ) -> None:
        self.field = field
        self.contigs: dict[str, str] = {}
        """The file's name for each contig that has records, by key."""
        self._readers: dict[str, list[RegionReader]] = {}
        self._n_samples, self._filters = n_samples, filters
        for reader in readers:
            for key, name in reader.contigs.items():
                self.contigs.setdefault(key, name)
                self._readers.setdefault(key, []).append(reader)

    def read(self, contig: str, start: int, end: int) -> Variants:
        """The variants whose POS lies from `start` to `end`, inclusive."""
        # POS 0 marks a telomere or an unplaced variant.
        start, end = max(1, int(start)), min(int(end), _BEYOND_ANY_POSITION)
        readers = self._readers.get(contig, [])
        return self._collect(contig, ((r, r.region(contig, start, end)) for r in readers))

    def cumulative_variants(self, contig: str, positions: np.ndarray) -> np.ndarray:
        """About how many records lie before each position, from the index alone."""
        positions = np.asarray(positions, np.float64)
        parts = (reader.cumulative(contig, positions) for reader in self._readers.get(contig, []))
        return sum(parts, np.zeros(positions.shape))

    def spread(self, count: int) -> Iterator[Variants]:
        """About `count` variants from all over the autosomes, in parts of one contig each.

        They are the first few after evenly spaced positions, so the files' format does not
        matter. A pilot round learns how many pass; later ones make up for empty stretches.
        """
        unread, share = self._autosomes(), _PILOT_SHARE
        passed = seen = 0
        while unread and passed < 0.9 * count and seen < count / _MIN_PASS_RATE:
            spans, unread = _divide(unread, share * min(_PLACES, max(count / 4, 8))), []
            rate = max(passed / seen, _MIN_PASS_RATE) if seen else 1
            quota = math.ceil(share * (count - passed) / rate / len(spans))
            size = max(1, _SPREAD_VALUES // (quota * self._n_samples))
            for _, on_contig in itertools.groupby(spans, lambda span: span.contig):
                while group := list(itertools.islice(on_contig, size)):
                    variants, rests = self._leading(group, quota)
                    unread += rests
                    passed += len(variants)
                    seen += len(variants) + sum(map(len, variants.dropped.values()))
                    if len(variants) or variants.dropped:
                        yield variants
            share = 1

    def _autosomes(self) -> list[_Span]:
        keys = self.contigs.keys() - _NOT_AUTOSOMES
        spans = []
        for key in sorted(filter(str.isdecimal, keys), key=int) or sorted(keys):
            ends = [pos for reader in self._readers[key] for pos in reader.ends(key)]
            spans.append(_Span(key, max(1, min(ends)), max(1, *ends)))
        return spans

    def _leading(self, spans: list[_Span], quota: int) -> tuple[Variants, list[_Span]]:
        """The first `quota` records of each span, and the parts of the spans that are left."""
        contig, rests = spans[0].contig, []
        readers = self._readers[contig]
        content: list[list[bytes]] = [[] for _ in readers]
        for span in spans:
            found = [list(reader.leading(*span, quota)) for reader in readers]
            pos = sorted(p for part in found for records in part for p in records.pos.tolist())
            last = pos[quota - 1] if len(pos) > quota else span.end
            if pos and pos[-1] > last:
                rests.append(span._replace(start=last + 1))
            for pieces, part in zip(content, found, strict=True):
                pieces += (records.content_to(last) for records in part)
        batches = (r.file.split([b"".join(c)]) for r, c in zip(readers, content, strict=True))
        return self._collect(contig, zip(readers, batches, strict=True)), rests

    def _collect(
        self, contig: str, found: Iterable[tuple[RegionReader, Iterable[Records]]]
    ) -> Variants:
        n_samples, filters = self._n_samples, self._filters
        batches = (
            calls
            for reader, part in found
            for records in part
            for calls in reader.calls(records, n_samples, filters.min_r2)
        )
        return collect(batches, contig, self.contigs.get(contig, contig), n_samples, filters)


def _divide(spans: list[_Span], places: float) -> list[_Span]:
    """About this many spans, cut at the edges of an index's bins, where reading starts quickest."""
    step = sum(span.end - span.start + 1 for span in spans) / places
    unit = _SMALLEST_BIN
    while unit * 8 <= 1.5 * step:
        unit *= 8
    step = max(1, round(step / unit)) * unit
    return [
        _Span(contig, max(start, edge + 1), min(end, edge + step))
        for contig, start, end in spans
        for edge in range((start - 1) // unit * unit, end, step)
    ]


def open_genotypes(
    files: GenotypeFiles, index_folder: Path | None, samples: Sequence[str], filters: VariantFilters
) -> Genotypes:
    """Read the indexes. `index_folder` is where `build_index` wrote, if it was needed."""
    assert len(set(samples)) == len(samples), "a sample is asked for twice"
    field = files.field(filters.dosage_field)
    readers = []
    for number, source in enumerate(files.sources):
        places = {sample: place for place, sample in enumerate(source.samples)}
        columns = np.array([places[sample] for sample in samples], np.uint32)
        stem = index_stem(index_folder, number) if index_folder else None
        readers.append(source.open(stem, columns, filters.dosage_field))
    return Genotypes(readers, field, len(samples), filters)
