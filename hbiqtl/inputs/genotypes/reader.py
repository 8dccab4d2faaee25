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
from hbiqtl.inputs.genotypes.spread import Region, divide, extent
from hbiqtl.inputs.genotypes.variants import Variants, collect
from hbiqtl.settings.common import VariantFilters

# Neighbours are in LD, so a spread wants many places; but each place costs a block or two.
_PLACES, _PILOT_EFFORT = 2000, 1 / 8
_MIN_PASS_RATE = 0.02
_SPREAD_VALUES = 1 << 22
# Where a person's 25 (the ends of X) and 26 (MT) have nothing, but an autosome of that number has.
_NOT_IN_PEOPLE = {"25": (10_000_000, 80_000_000), "26": (20_000, MAX_POSITION)}


@dataclass(frozen=True)
class _Source:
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
        self._sources: dict[str, list[_Source]] = {}
        for source, reader in zip(files.sources, readers, strict=True):
            for name in reader.contigs:
                key = contig_key(name, self.autosomes)
                infer_males = filters.x_dosages == "auto" and not self._is_end_of_x(name)
                ploidy = Ploidy(source.path, reader, name, key, n_samples, infer_males)
                self._sources.setdefault(key, []).append(_Source(reader, name, ploidy))
        self.contigs = {key: self._name(key) for key in self._sources}
        """The file's name for each contig that has records, by key."""

    def read(self, contig: str, start: int, end: int) -> Variants:
        """The variants whose POS lies from `start` to `end`, inclusive."""
        # POS 0 marks a telomere or an unplaced variant.
        start, end = max(1, int(start)), min(int(end), MAX_POSITION)
        sources = self._sources.get(contig, []) if start <= end else []
        return self._collect(contig, [(s, s.reader.records(s.name, start, end)) for s in sources])

    def spread(self, count: int) -> Iterator[Variants]:
        """About `count` variants from all over the autosomes, some of one contig at a time.

        They are the first few after evenly spaced positions. A pilot round learns how many pass;
        later ones make up for places that had too few.
        """
        keys = self.contigs.keys() - {"0", *PARTLY_HAPLOID}
        unread = self.spans(sorted(filter(str.isdecimal, keys), key=int) or sorted(keys))
        effort, passed, seen = _PILOT_EFFORT, 0, 0
        while unread and passed < 0.9 * count and seen < count / _MIN_PASS_RATE:
            regions, unread = divide(unread, effort * min(_PLACES, max(count / 4, 8))), []
            rate = max(passed / seen, _MIN_PASS_RATE) if seen else 1
            quota = math.ceil(effort * (count - passed) / rate / len(regions))
            size = max(1, _SPREAD_VALUES // (quota * self._n_samples))
            for _, on_contig in itertools.groupby(regions, lambda region: region.contig):
                while group := list(itertools.islice(on_contig, size)):
                    variants, rests = self._leading(group, quota)
                    unread += rests
                    passed += len(variants)
                    seen += len(variants) + sum(map(len, variants.dropped.values()))
                    if len(variants) or variants.dropped:
                        yield variants
            effort = 1

    def _name(self, key: str) -> str:
        return next((s.name for s in self._sources[key] if not self._is_end_of_x(s.name)), key)

    def _is_end_of_x(self, name: str) -> bool:
        ends = ("XY", "PAR1", "PAR2", str(self.autosomes + 3))
        return name.upper().removeprefix("CHR") in ends

    def spans(self, keys: Iterable[str]) -> list[Region]:
        """From the first record to the last, for those of these contigs that have any."""
        ends = {
            key: [pos for s in self._sources[key] for pos in extent(s.reader, s.name) or ()]
            for key in keys
        }
        return [Region(key, min(pos), max(pos)) for key, pos in ends.items() if pos]

    def _leading(self, regions: list[Region], quota: int) -> tuple[Variants, list[Region]]:
        """The first `quota` records of each region, and what is left of the regions."""
        sources, rests = self._sources[regions[0].contig], []
        found: list[list[Record]] = [[] for _ in sources]
        for region in regions:
            streams = (
                zip(one.reader.records(one.name, region.start, region.end), itertools.repeat(taken))
                for one, taken in zip(sources, found, strict=True)
            )
            last = 0
            for count, (record, taken) in enumerate(heapq.merge(*streams, key=lambda x: x[0][0])):
                # Files order the records at one position differently, so all or none are taken.
                if count >= quota and record[0] > last:
                    rests.append(region._replace(start=last + 1))
                    break
                taken.append(record)
                last = record[0]
        return self._collect(regions[0].contig, zip(sources, found, strict=True)), rests

    def _collect(self, contig: str, found: Iterable[tuple[_Source, Iterable[Record]]]) -> Variants:
        calls = (
            one.ploidy.settle(one.reader.decode(one.name, batch))
            for one, records in found
            for batch in batches(records, one.reader.width)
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
