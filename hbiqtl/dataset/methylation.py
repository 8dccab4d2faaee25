"""A methylation matrix in the cache: binary rows, and an index of them sorted by position."""

import functools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs.matrix import Block, Matrix, distinct_rows
from hbiqtl.inputs.positions import read_positions
from hbiqtl.inputs.value_range import ValueRange
from hbiqtl.store.atomic import read_json, write_json
from hbiqtl.store.cache import Cache
from hbiqtl.store.tables import read_arrow, write_arrow

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    """What is known of a matrix apart from its values."""

    index: pa.Table
    """cpg_id, chrom, contig (its key), pos, row, n_missing, constant; unplaced CpGs last."""
    n_samples: int
    value_range: ValueRange


@dataclass(frozen=True)
class Methylation(Survey):
    folder: Path

    @classmethod
    def open(cls, folder: Path, n_samples: int) -> "Methylation":
        value_range = ValueRange(**read_json(folder / "range.json"))
        return cls(read_arrow(folder / "index.arrow"), n_samples, value_range, folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel to a worker as a path: the index grows with the genome, and so do the tasks."""
        return self.open, (self.folder, self.n_samples)

    def values(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), samples) as the file gave them, with NaN for gaps."""
        out = np.empty((len(rows), self.n_samples))
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        with (self.folder / "values.f64").open("rb") as file:
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
                file.seek(int(rows[start]) * self.n_samples * 8)
                if file.readinto(out[start:stop].data) != out[start:stop].nbytes:
                    raise InputError(f"{self.folder}: the cache is cut short. Delete it and rerun.")
        return out


def require_positions(matrix: Matrix, positions: Path | None) -> None:
    if positions is None and not matrix.has_positions:
        raise InputError(
            f"{matrix.path}: no chromosome and position columns. Give the CpGs' positions with "
            "--positions (a table, BED or array manifest)."
        )


def cached_methylation(
    cache: Cache, matrix: Matrix, samples: list[str], positions: Path | None, key: Any, threads: int
) -> Methylation:
    """Parse `samples` of a matrix once. key: the digests of its files and of `positions`."""
    require_positions(matrix, positions)
    build = functools.partial(_build, matrix, samples, positions, threads)
    folder = cache.entry("methylation", [key, samples], build)
    # Arrow would keep what sorting the index took, on top of all that follows.
    pa.default_memory_pool().release_unused()
    return Methylation.open(folder, len(samples))


def _build(
    matrix: Matrix, samples: list[str], positions: Path | None, threads: int, folder: Path
) -> None:
    def saved_blocks() -> Iterator[Block]:
        with (folder / "values.f64").open("wb") as file:
            for block in matrix.blocks(samples, threads):
                file.write(block.values.data)
                yield block

    log.info("Reading %s", matrix.path)
    found = survey(matrix.path, saved_blocks(), len(samples), positions)
    write_arrow(folder / "index.arrow", found.index)
    write_json(folder / "range.json", vars(found.value_range))


def survey(path: Path, blocks: Iterable[Block], n_samples: int, positions: Path | None) -> Survey:
    known_positions = read_positions(positions) if positions else None
    value_range, pieces = ValueRange(), []
    for block in blocks:
        low, high, n_missing = value_range.add(block.values)
        piece = {"cpg_id": block.ids, "n_missing": n_missing, "constant": ~(low < high)}
        piece["checksum"] = block.checksums()
        if known_positions is None:
            piece |= {"chrom": block.chrom, "pos": block.pos}
        pieces.append(pa.table(piece))
    if not pieces:
        raise InputError(f"{path}: no CpGs below the header.")
    index = pa.concat_tables(pieces).combine_chunks()
    pieces.clear()
    keep = distinct_rows(path, index["cpg_id"], index["checksum"].to_numpy())
    index = index.drop_columns("checksum").append_column("row", pa.array(np.arange(len(index))))
    index = index if keep.all() else index.filter(keep)
    if known_positions is not None:
        chrom, pos = known_positions.locate(index["cpg_id"].chunk(0))
        index = index.append_column("chrom", chrom).append_column("pos", pa.array(pos))
    return Survey(_sorted(index), n_samples, value_range)


def _sorted(index: pa.Table) -> pa.Table:
    """By contig, position and ID, so that the order of the file's rows does not matter."""
    chrom = pc.if_else(pc.greater_equal(index["pos"], 0), index["chrom"], None)
    names = pc.unique(chrom.drop_null())
    keys = [contig_key(name) for name in names.to_pylist()]
    natural = sorted(set(keys), key=lambda key: (not key.isdecimal(), key.zfill(20)))
    rank_of = {key: rank for rank, key in enumerate(natural)}
    ranks = pa.array([rank_of[key] for key in keys], pa.int32()).take(pc.index_in(chrom, names))
    index = index.append_column("rank", ranks)
    index = index.append_column("contig", pa.array(natural, pa.string()).take(ranks))
    order = [(name, "ascending") for name in ("rank", "pos", "cpg_id")]
    return index.sort_by(order).drop_columns("rank")
