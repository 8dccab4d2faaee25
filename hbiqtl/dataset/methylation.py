"""A methylation matrix in the cache: rows in single precision, and an index of them by position."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import HUMAN_AUTOSOMES, contig_key, natural_order
from hbiqtl.inputs.bisulfite import Bisulfite
from hbiqtl.inputs.manifest import read_positions
from hbiqtl.inputs.matrix import Block, Matrix, distinct_rows
from hbiqtl.inputs.value_range import ValueRange
from hbiqtl.store.atomic import read_json, write_json
from hbiqtl.store.cache import Cache, is_whole
from hbiqtl.store.tables import read_arrow, write_arrow

log = logging.getLogger(__name__)

BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class Methylation:
    """Some samples of a stored matrix."""

    folder: Path
    width: int
    columns: np.ndarray

    def values(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), samples) as the file gave them, with NaN for gaps."""
        return self._read(rows).astype(np.float64)

    def blocks(self) -> Iterator[Block]:
        """Every row, in the file's order."""
        labels, size = read_arrow(self.folder / "rows.arrow"), max(1, BLOCK_VALUES // self.width)
        for start in range(0, len(labels), size):
            own = {
                name: labels[name].chunk(0)[start : start + size] for name in labels.column_names
            }
            pos = own["pos"].to_numpy() if "pos" in own else None
            values = self._read(start + np.arange(len(own["cpg_id"])))
            yield Block(own["cpg_id"], own.get("chrom"), pos, values)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        # Mapping the file would count every page that was touched as this process's memory.
        out = np.empty((len(rows), self.width), np.float32)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        with (self.folder / "values.f32").open("rb") as file:
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
                file.seek(int(rows[start]) * self.width * 4)
                if file.readinto(out[start:stop].data) != out[start:stop].nbytes:
                    raise InputError(f"{self.folder}: was cut short while in use. Run again.")
        in_order = np.array_equal(self.columns, np.arange(self.width))
        return out if in_order else out.take(self.columns, axis=1)


def stored_methylation(
    cache: Cache,
    key: Any,
    samples: list[str],
    open_file: Callable[[], Matrix | Bisulfite],
    threads: int,
) -> Methylation:
    """Parse `samples` of a matrix, unless an entry has them among its own. key: its digest."""
    name = cache.place("methylation", key).name
    entries = (folder for folder in sorted(cache.path.glob(f"{name}-*")) if is_whole(folder))
    folder = next(
        (one for one in entries if {*read_json(one / "samples.json")} >= {*samples}), None
    )
    if folder is None:
        folder = cache.entry(name, samples, functools.partial(_parse, open_file, samples, threads))
    column_of = {sample: i for i, sample in enumerate(read_json(folder / "samples.json"))}
    return Methylation(folder, len(column_of), np.array([column_of[one] for one in samples]))


def _parse(
    open_file: Callable[[], Matrix | Bisulfite], samples: list[str], threads: int, folder: Path
) -> None:
    matrix, labels = open_file(), []
    log.info("Reading %s", matrix.path)
    with (folder / "values.f32").open("wb") as file:
        for block in matrix.blocks(samples, threads):
            file.write(block.values.astype(np.float32).data)
            place = {} if block.chrom is None else {"chrom": block.chrom, "pos": block.pos}
            labels.append(pa.table({"cpg_id": block.ids} | place))
    if not labels:
        raise InputError(f"{matrix.path}: no CpGs below the header.")
    write_arrow(folder / "rows.arrow", pa.concat_tables(labels))
    write_json(folder / "samples.json", samples)
    open_file()  # It checks that the file has not changed meanwhile.


@dataclass(frozen=True)
class Survey:
    """What is known of a matrix apart from its values."""

    index: pa.Table
    """cpg_id, chrom, contig (its key), pos, row, n_missing, constant; unplaced CpGs last."""
    n_samples: int
    value_range: ValueRange

    def for_species(self, autosomes: int) -> "Survey":
        """With the keys of a study that has this many autosomes."""
        if autosomes == HUMAN_AUTOSOMES:
            return self
        index = _sorted(self.index.drop_columns("contig"), autosomes)
        return Survey(index, self.n_samples, self.value_range)

    def save(self, folder: Path) -> None:
        write_arrow(folder / "index.arrow", self.index)
        write_json(folder / "survey.json", [self.n_samples, vars(self.value_range)])

    @classmethod
    def load(cls, folder: Path) -> "Survey":
        n_samples, value_range = read_json(folder / "survey.json")
        return cls(read_arrow(folder / "index.arrow"), n_samples, ValueRange(**value_range))


def require_positions(matrix: Matrix | Bisulfite, positions: Path | None) -> None:
    if positions is None and not matrix.has_positions:
        raise InputError(
            f"{matrix.path}: no chromosome and position columns. Give the CpGs' positions with "
            "--positions (a table, BED or array manifest)."
        )


def survey(
    path: Path,
    blocks: Iterable[Block],
    n_samples: int,
    positions: Path | None,
    first_base: int | None,
) -> Survey:
    known_positions = read_positions(positions, first_base) if positions else None
    value_range, tables = ValueRange(), []
    for block in blocks:
        low, high, n_missing = value_range.add(block.values)
        columns = {"cpg_id": block.ids, "n_missing": n_missing, "constant": ~(low < high)}
        columns["checksum"] = block.checksums()
        if known_positions is None:
            columns |= {"chrom": block.chrom, "pos": block.pos}
        tables.append(pa.table(columns))
    if not tables:
        raise InputError(f"{path}: no CpGs below the header.")
    index = pa.concat_tables(tables).combine_chunks()
    tables.clear()
    keep = distinct_rows(path, index["cpg_id"], index["checksum"].to_numpy())
    index = index.drop_columns("checksum").append_column("row", pa.array(np.arange(len(index))))
    index = index if keep.all() else index.filter(keep)
    if known_positions is not None:
        found = known_positions.at(index["cpg_id"].chunk(0))
        index = index.append_column("chrom", found.chrom).append_column("pos", pa.array(found.pos))
    return Survey(_sorted(index), n_samples, value_range)


def _sorted(index: pa.Table, autosomes: int = HUMAN_AUTOSOMES) -> pa.Table:
    """By contig, position and ID, so that the order of the file's rows does not matter."""
    chrom = pc.if_else(pc.greater_equal(index["pos"], 0), index["chrom"], None)
    names = pc.unique(chrom.drop_null())
    keys = [contig_key(name, autosomes) for name in names.to_pylist()]
    natural = sorted(set(keys), key=natural_order)
    rank_of = {key: rank for rank, key in enumerate(natural)}
    ranks = pa.array([rank_of[key] for key in keys], pa.int32()).take(pc.index_in(chrom, names))
    index = index.append_column("rank", ranks)
    index = index.append_column("contig", pa.array(natural, pa.string()).take(ranks))
    order = [(name, "ascending") for name in ("rank", "pos", "cpg_id")]
    return index.sort_by(order).drop_columns("rank")
