"""Filtered dosages by region, whatever the files' format."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hbiqtl.genome.contigs import HUMAN_AUTOSOMES, MAX_AUTOSOMES, PARTLY_HAPLOID, contig_key
from hbiqtl.inputs.genotypes.calls import MAX_POSITION, Reader, Record, batches
from hbiqtl.inputs.genotypes.files import GenotypeFiles, index_stem
from hbiqtl.inputs.genotypes.ploidy import Ploidy
from hbiqtl.inputs.genotypes.spread import Span, divide, extent
from hbiqtl.inputs.genotypes.variants import Variants, collect
from hbiqtl.settings.common import VariantFilters

# Neighbours are in LD, so a spread wants many places; but each place costs a block or two.
_PLACES, _PILOT_SHARE = 2000, 1 / 8
_MIN_PASS_RATE = 0.02
_SPREAD_VALUES = 1 << 22
# Where a person's 25 (the ends of X) and 26 (MT) have nothing, but an autosome of that number has.
_NOT_IN_PEOPLE = {"25": (10_000_000, 80_000_000), "26": (20_000, MAX_POSITION)}


@dataclass(frozen=True)
class _Part:
    """A contig as one file has it."""

    reader: Reader
    name: str
    ploidy: Ploidy


class Genotypes:
    def __init__(
        self, files: GenotypeFiles, readers: list[Reader], n_samples: int, filters: VariantFilters
    ) -> None:
        self.field = files.field(filters.dosage_field)
        self.autosomes = _count_autosomes(files, readers)
        """The number with which `contig_key` gives this study's keys."""
        self._n_samples, self._filters = n_samples, filters
        self._parts: dict[str, list[_Part]] = {}
        for source, reader in zip(files.sources, readers, strict=True):
            for name in reader.contigs:
                key = contig_key(name, self.autosomes)
                infer_males = filters.x_dosages == "auto" and not self._is_end_of_x(name)
                ploidy = Ploidy(source.path, reader, name, key, n_samples, infer_males)
                self._parts.setdefault(key, []).append(_Part(reader, name, ploidy))
        self.contigs = {key: self._name(key) for key in self._parts}
        """The file's name for each contig that has records, by key."""

    def read(self, contig: str, start: int, end: int) -> Variants:
        """The variants whose POS lies from `start` to `end`, inclusive."""
        # POS 0 marks a telomere or an unplaced variant.
        start, end = max(1, int(start)), min(int(end), MAX_POSITION)
        parts = self._parts.get(contig, []) if start <= end else []
        return self._collect(contig, [(p, p.reader.records(p.name, start, end)) for p in parts])

    def spread(self, count: int) -> Iterator[Variants]:
        """About `count` variants from all over the autosomes, in parts of one contig each.

        They are the first few after evenly spaced positions. A pilot round learns how many pass;
        later ones make up for places that had too few.
        """
        keys = self.contigs.keys() - {"0", *PARTLY_HAPLOID}
        unread = self.spans(sorted(filter(str.isdecimal, keys), key=int) or sorted(keys))
        share, passed, seen = _PILOT_SHARE, 0, 0
        while unread and passed < 0.9 * count and seen < count / _MIN_PASS_RATE:
            spans, unread = divide(unread, share * min(_PLACES, max(count / 4, 8))), []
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

    def _name(self, key: str) -> str:
        return next((p.name for p in self._parts[key] if not self._is_end_of_x(p.name)), key)

    def _is_end_of_x(self, name: str) -> bool:
        ends = ("XY", "PAR1", "PAR2", str(self.autosomes + 3))
        return name.upper().removeprefix("CHR") in ends

    def spans(self, keys: Iterable[str]) -> list[Span]:
        """From the first record to the last, for those of these contigs that have any."""
        ends = {
            key: [pos for p in self._parts[key] for pos in extent(p.reader, p.name) or ()]
            for key in keys
        }
        return [Span(key, min(pos), max(pos)) for key, pos in ends.items() if pos]

    def _leading(self, spans: list[Span], quota: int) -> tuple[Variants, list[Span]]:
        """The first `quota` records of each span, and the parts of the spans that are left."""
        parts, rests = self._parts[spans[0].contig], []
        found: list[list[Record]] = [[] for _ in parts]
        for span in spans:
            streams = (
                zip(part.reader.records(part.name, span.start, span.end), itertools.repeat(taken))
                for part, taken in zip(parts, found, strict=True)
            )
            last = 0
            for count, (record, taken) in enumerate(heapq.merge(*streams, key=lambda x: x[0][0])):
                # Files order the records at one position differently, so all or none are taken.
                if count >= quota and record[0] > last:
                    rests.append(span._replace(start=last + 1))
                    break
                taken.append(record)
                last = record[0]
        return self._collect(spans[0].contig, zip(parts, found, strict=True)), rests

    def _collect(self, contig: str, found: Iterable[tuple[_Part, Iterable[Record]]]) -> Variants:
        calls = (
            part.ploidy.settle(part.reader.decode(part.name, batch))
            for part, records in found
            for batch in batches(records, part.reader.width)
        )
        name = self.contigs.get(contig, contig)
        return collect(calls, contig, name, self._n_samples, self._filters)


def _count_autosomes(files: GenotypeFiles, readers: list[Reader]) -> int:
    """Sheep have 26 autosomes, so that their contigs' names can be just like a person's."""
    autosomes = files.count_autosomes(reader.contigs for reader in readers)
    for reader in readers if autosomes == HUMAN_AUTOSOMES else ():
        for name in reader.contigs:
            region = _NOT_IN_PEOPLE.get(contig_key(name, MAX_AUTOSOMES))
            if region and any(reader.records(name, *region)):
                return MAX_AUTOSOMES
    return autosomes


def open_genotypes(
    files: GenotypeFiles, index_folder: Path | None, samples: Sequence[str], filters: VariantFilters
) -> Genotypes:
    """Read the indexes. `index_folder` is where `build_index` wrote, if it was needed."""
    assert len(set(samples)) == len(samples), "a sample is asked for twice"
    readers: list[Reader] = []
    for number, source in enumerate(files.sources):
        places = {sample: place for place, sample in enumerate(source.samples)}
        columns = np.array([places[sample] for sample in samples], np.uint32)
        stem = index_stem(index_folder, number) if index_folder else None
        readers.append(source.open(stem, columns, filters))
    return Genotypes(files, readers, len(samples), filters)
