"""Records from all along a contig, found by position alone, so that the format does not matter."""

import bisect
from typing import NamedTuple

from hbiqtl.inputs.genotypes.calls import MAX_POSITION, Reader

_SMALLEST_BIN = 1 << 14


class Region(NamedTuple):
    contig: str
    start: int
    end: int


def extent(
    reader: Reader, contig: str, start: int = 1, end: int = MAX_POSITION
) -> tuple[int, int] | None:
    """The first and last position of a record in a region, if it has any."""

    def is_past(pos: int) -> bool:
        return not any(reader.records(contig, pos, end))

    for first, _ in reader.records(contig, start, end):
        return first, bisect.bisect(range(end + 1), False, first, key=is_past) - 1
    return None


def divide(regions: list[Region], places: float) -> list[Region]:
    """About this many regions, cut at the edges of an index's bins, where reading is quickest."""
    step = sum(region.end - region.start + 1 for region in regions) / places
    unit = _SMALLEST_BIN
    while unit * 8 <= 1.5 * step:
        unit *= 8
    step = max(1, round(step / unit)) * unit
    return [
        Region(contig, max(start, edge + 1), min(end, edge + step))
        for contig, start, end in regions
        for edge in range((start - 1) // unit * unit, end, step)
    ]
