"""A priors folder.

    stages/priors.json    types, donors' IDs, counts, and where each chunk lies (`parts`)
    priors/               readable by its owner only
        types.npz         per type, the covariates' basis and the adjustment
        N.sites.arrow     a chunk's CpGs: each type's M-values, and R
        N.variants.arrow  the variants in their windows, with the donors' dosages
        N.strong.arrow    the pairs with a weight of at least a half
        pairs.arrow, probes.arrow    instead of all those, from summary statistics

The files are mapped rather than read, so a worker pays only for the rows that it touches.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from hbiqtl.errors import InputError
from hbiqtl.genome.places import between
from hbiqtl.store.folder import Folder
from hbiqtl.store.tables import column_of, read_arrow, write_arrow

DATA = "priors"


def integers_of(table: pa.Table, name: str) -> np.ndarray:
    return np.asarray(column_of(table, name), np.int64)


def probe_keys(names: list[str]) -> np.ndarray:
    """Keys that spread probes evenly, whatever their names."""
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) >> 1 for name in names], np.int64)


@dataclass(frozen=True)
class PriorsData:
    """The files in DATA."""

    path: Path

    def write(self, name: str, columns: dict[str, pa.Array]) -> None:
        write_arrow(self.file(name), pa.table(columns))

    def read(self, name: str) -> pa.Table:
        try:
            return read_arrow(self.file(name))
        except pa.ArrowInvalid as error:
            raise InputError(f"{self.file(name)}: the file is damaged ({error}).") from None

    def file(self, name: str) -> Path:
        return self.path / f"{name}.arrow"

    def sizes(self) -> dict[str, int]:
        return {file.name: file.stat().st_size for file in sorted(self.path.iterdir())}

    def write_types(self, arrays: dict[str, Any]) -> None:
        np.savez(self.path / "types.npz", **arrays)

    def read_types(self) -> dict[str, np.ndarray]:
        with np.load(self.path / "types.npz") as arrays:
            return dict(arrays)

    def find_probes(self, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each name's rows in `pairs`, as first and stop."""
        index, keys = self._probes, probe_keys(names)
        low, high = between(integers_of(index, "key"), keys, keys)
        # The last row is a sentinel that holds the number of pairs.
        starts = integers_of(index, "start")
        return starts[low], starts[np.minimum(high, len(starts) - 1)]

    @functools.cached_property
    def _probes(self) -> pa.Table:
        return self.read("probes")


def is_intact(folder: Folder) -> bool:
    data, sizes = PriorsData(folder.path / DATA), folder.require("priors")["notes"]["sizes"]
    return data.path.is_dir() and sizes.items() <= data.sizes().items()


class PriorsFolder:
    """Finished priors."""

    def __init__(self, path: Path) -> None:
        self.path, self.data = path, PriorsData(path / DATA)
        self.notes: dict[str, Any] = Folder(path).require("priors")["notes"]
        if not is_intact(Folder(path)):
            raise InputError(f"{path}: some files are absent or cut short. Run `priors` again.")

    def chunks_near(self, contig: str, low: int, high: int) -> Iterator[int]:
        """The chunks with a CpG's window between these positions."""
        window = self.notes["window"]
        for number, (own_contig, first, last) in enumerate(self.notes["parts"]):
            if own_contig == contig and first - window <= high and low <= last + window:
                yield number
