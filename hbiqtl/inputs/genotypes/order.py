"""An index for the formats that need not be sorted: their records in order of position."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hbiqtl.genome.places import CONTIG_SPAN
from hbiqtl.inputs.genotypes.calls import Record


class RecordOrder:
    """A record is a number by which its file can find it."""

    def __init__(self, stem: Path) -> None:
        self.contigs: list[str] = json.loads(stem.with_suffix(".json").read_text())
        self._ranks = {name: rank for rank, name in enumerate(self.contigs)}
        self._places, self._numbers = np.asarray(np.load(stem.with_suffix(".npy"), "r"))

    @staticmethod
    def save(stem: Path, contigs: list[str], places: np.ndarray, numbers: np.ndarray) -> None:
        """places: each record's position, plus CONTIG_SPAN times its contig's place in the list."""
        order = np.argsort(places, kind="stable")
        np.save(stem.with_suffix(".npy"), [places[order], numbers[order]])
        stem.with_suffix(".json").write_text(json.dumps(contigs))

    def records(self, contig: str, start: int, end: int) -> Iterator[Record]:
        origin = self._ranks[contig] * CONTIG_SPAN
        first, stop = self._places.searchsorted((origin + start, origin + end + 1))
        # A few at first, as a spread wants no more.
        size = 16
        while first < stop:
            rows = slice(first, min(first + size, stop))
            pos, numbers = self._places[rows] - origin, self._numbers[rows]
            yield from zip(pos.tolist(), numbers.tolist(), strict=True)
            first, size = rows.stop, min(4 * size, 1 << 14)
