"""One file's records by position, through its index."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs.genotypes.filters import is_well_imputed
from hbiqtl.inputs.genotypes.records import Alleles, RecordFile, Records
from hbiqtl.inputs.genotypes.tabix import Stretch
from hbiqtl.inputs.genotypes.variants import Calls

_BATCH_VALUES = 1 << 20


@dataclass
class RegionReader:
    """Contigs are named by key."""

    file: RecordFile
    stretches: list[Stretch]
    mismatch: str
    """What to tell the user if the records are not where the index says."""
    decode: Callable[[Alleles, np.ndarray], tuple[np.ndarray, np.ndarray]]
    """`Calls.values` and `Calls.haploid` for the wanted rows."""

    def __post_init__(self) -> None:
        self._by_contig: dict[str, list[Stretch]] = {}
        for stretch in self.stretches:
            self._by_contig.setdefault(contig_key(stretch.name), []).append(stretch)
        self.contigs = {key: parts[0].name for key, parts in self._by_contig.items()}

    def cumulative(self, contig: str, positions: np.ndarray) -> np.ndarray:
        parts = (np.interp(positions - 1, s.positions, s.counts) for s in self._by_contig[contig])
        return sum(parts, np.zeros(np.shape(positions)))

    def ends(self, contig: str) -> Iterator[int]:
        """Positions of records, with the contig's first and last among them."""
        for stretch in self._by_contig[contig]:
            yield int(next(self._records_from(stretch, 0)).pos[0])
            last = np.searchsorted(stretch.offsets, stretch.offsets[-1]) - 1
            yield from (int(records.pos[-1]) for records in self._records_from(stretch, last))

    def region(self, contig: str, start: int, end: int) -> Iterator[Records]:
        for stretch in self._by_contig[contig]:
            # Starting a landmark early lets the records themselves prove that none was missed.
            offset = stretch.offsets[stretch.landmark_before(start)]
            early = max(0, int(np.searchsorted(stretch.offsets, offset)) - 1)
            yield from self._between(stretch, early, start, end, prove=True)

    def leading(self, contig: str, start: int, end: int, count: int) -> Iterator[Records]:
        """Enough of a region to hold its first `count` records, and any at the same position."""
        for stretch in self._by_contig[contig]:
            left, last = count, end
            for records in self._between(stretch, stretch.landmark_before(start), start, end):
                yield records
                if 0 < left <= len(records):
                    last = records.pos[left - 1]
                left -= len(records)
                if records.pos[-1] > last:
                    break

    def calls(self, records: Records, n_samples: int, min_r2: float) -> Iterator[Calls]:
        size = max(1, _BATCH_VALUES // n_samples)
        for first in range(0, len(records), size):
            alleles = self.file.alleles(records.take(slice(first, first + size)))
            pos, wanted = alleles.records.pos, is_well_imputed(alleles.quality, min_r2)
            yield Calls(pos[alleles.record], alleles.labels, wanted, *self.decode(alleles, wanted))

    def _between(
        self, stretch: Stretch, landmark: int, start: int, end: int, prove: bool = False
    ) -> Iterator[Records]:
        if stretch.positions[0] >= end:
            return
        must_precede = prove and stretch.offsets[landmark] > stretch.offsets[0]
        for records in self._records_from(stretch, landmark):
            if must_precede and records.pos[0] >= start:
                raise InputError(self.mismatch)
            must_precede = False
            first, last = np.searchsorted(records.pos, (start, end + 1))
            if first < last:
                yield records.take(slice(first, last))
            if last < len(records):
                break

    def _records_from(self, stretch: Stretch, landmark: int) -> Iterator[Records]:
        begin, end = int(stretch.offsets[landmark]), int(stretch.offsets[-1])
        previous = -1
        for records in self.file.split(self.file.blocks.content(begin, end)):
            pos = records.pos
            if records.names != [stretch.name] or pos[0] < previous or (pos[1:] < pos[:-1]).any():
                raise InputError(self.mismatch)
            previous = pos[-1]
            yield records
        if previous < 0 and begin == stretch.offsets[0]:
            raise InputError(self.mismatch)
