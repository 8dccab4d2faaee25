"""Matrices of CpGs by samples, with or without positions."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs import arrow
from hbiqtl.inputs.fields import column_key, first_repeat, only_words
from hbiqtl.inputs.limits import MAX_CPGS, MAX_SAMPLES, require_within
from hbiqtl.inputs.positions import CHROM_NAMES, END_NAMES, START_NAMES, site_columns
from hbiqtl.inputs.probes import base_ids
from hbiqtl.inputs.tables import TableStream, stream_table

logger = logging.getLogger(__name__)

# Columns that describe a CpG, and could pass for a sample because they hold numbers or nothing.
_ANNOTATION = re.compile(
    "|".join([*CHROM_NAMES, *START_NAMES, *END_NAMES])
    + "|pos|position|bp|mapinfo|strand|strd|length|width|score|gid|group_id|gene|index"
    + r"|genome_build|unnamed:_\d+|.*detection[._]?p.*|.*[._]pval(ue)?"
)
_PROBE = re.compile(r"cg\d{8}")


@dataclass(frozen=True)
class Block:
    ids: pa.StringArray
    chrom: pa.StringArray | None
    pos: np.ndarray | None
    """1-based, -1 where unknown."""
    values: np.ndarray
    """(CpGs, samples), float64 in C order, NaN where missing or infinite."""

    def select(self, keep: np.ndarray) -> "Block":
        mask = arrow.from_numpy(keep)
        chrom = None if self.chrom is None else self.chrom.filter(mask)
        pos = None if self.pos is None else self.pos[keep]
        return Block(self.ids.filter(mask), chrom, pos, self.values[keep])


class Matrix:
    def __init__(self, table: TableStream) -> None:
        self.path, self._table = table.path, table
        self._sites = sites = site_columns(table)
        self.has_positions = sites.chrom is not None
        taken = {sites.id, sites.chrom, *sites.numbers}
        # QTLtools has a group and a strand after the ID, under any names.
        if sites.bed_end and all(row[5:6] in (["+"], ["-"]) for row in table.head):
            taken |= {4, 5}
        self._columns = sample_columns(table, taken)
        self.samples = list(self._columns)

    def estimated_rows(self) -> int:
        return self._table.estimated_rows()

    def blocks(
        self,
        samples: Sequence[str] | None = None,
        threads: int = 1,
        only: Collection[str] | None = None,
    ) -> Iterator[Block]:
        """The rows in file order. `only` keeps the CpGs with those IDs or base IDs."""
        return restricted(self._blocks(self.samples if samples is None else samples, threads), only)

    def _blocks(self, samples: Sequence[str], threads: int) -> Iterator[Block]:
        if absent := [sample for sample in samples if sample not in self._columns]:
            raise InputError(f"{self.path}: has no column for {examples(absent)}.")
        sites, rows = self._sites, 0
        text = [column for column in (sites.id, sites.chrom) if column is not None]
        numbers = [*(self._columns[sample] for sample in samples), *sites.numbers]
        for piece in self._table.pieces(text, numbers, threads):
            ids, chrom, pos = piece.text[0], None, None
            values = np.ascontiguousarray(piece.numbers[:, : len(samples)])
            if (infinite := np.isinf(values)).any():
                values[infinite] = np.nan
            if self.has_positions:
                chrom = piece.text[-1]
                pos = sites.positions(self.path, chrom, piece.numbers[:, len(samples) :])
                ids = site_ids(chrom, pos) if sites.id is None else ids
            lengths = arrow.to_numpy(pc.binary_length(ids), np.int32)
            if not lengths.all():
                raise InputError(f"{self.path}: row {rows + lengths.argmin() + 1} has no CpG ID.")
            if (last := ids[-1].as_py()).lower() in ("total", "sum", "mean", "average"):
                raise InputError(f"{self.path}: row {shown(last)} is not a CpG. Remove it.")
            rows += len(ids)
            require_within(self.path, rows, MAX_CPGS, "CpGs or more", "Split it by chromosome.")
            yield Block(ids, chrom, pos, values)


def open_matrix(path: Path) -> Matrix:
    """Find the samples and the layout from the head of the file."""
    table = stream_table(path)
    if 2 * sum(bool(_PROBE.match(name)) for name in table.columns[:100]) > len(table.columns[:100]):
        raise InputError(f"{path}: has CpGs in columns. Transpose it, so that each row is a CpG.")
    if not table.head:
        raise InputError(f"{path}: has a header but no rows.")
    matrix = Matrix(table)
    require_within(path, len(matrix.samples), MAX_SAMPLES, "samples", "Split the cohort.")
    # Only a file of at least a byte a value can be over the limit. The estimate is rough, so a
    # near case waits for the exact count.
    if path.stat().st_size > MAX_CPGS and (rows := matrix.estimated_rows()) > 1.2 * MAX_CPGS:
        require_within(path, rows, MAX_CPGS, "CpGs, by its size", "Split it by chromosome.")
    return matrix


def sample_columns(table: TableStream, taken: Collection[int | None]) -> dict[str, int]:
    """The columns that hold a sample's values, by name."""
    samples, others = [], []
    for column, name in enumerate(table.columns):
        if column in taken:
            continue
        if (
            only_words(row[column] for row in table.head)
            or _ANNOTATION.fullmatch(column_key(name))
            or not (name or column)
        ):
            others.append(name)
        elif not name:
            raise InputError(f"{table.path}: column {column + 1} has values but no sample ID.")
        else:
            samples.append((name, column))
    if not samples:
        raise InputError(
            f"{table.path}: has no columns of numbers, one for each sample; "
            f"its columns are {examples(table.columns)}."
        )
    if repeated := first_repeat(name for name, _ in samples):
        raise InputError(f"{table.path}: has two columns for sample {shown(repeated)}. Keep one.")
    if any(others):
        logger.info("%s: not read as samples: %s.", table.path, examples(others))
    return dict(samples)


def site_ids(chrom: pa.Array, pos: np.ndarray) -> pa.StringArray:
    """chrom:pos, for CpGs that have no name."""
    colon = arrow.from_strings([":"])[0]
    return pc.binary_join_element_wise(chrom, arrow.from_numpy(pos).cast(pa.string()), colon)


def restricted(blocks: Iterator[Block], only: Collection[str] | None) -> Iterator[Block]:
    if only is None:
        yield from blocks
        return
    # A Python set is built once; Arrow would hash the whole list again for every block.
    wanted = set(only)
    bases = set(base_ids(arrow.from_strings(wanted)).to_pylist())
    for block in blocks:
        pairs = zip(block.ids.to_pylist(), base_ids(block.ids).to_pylist(), strict=True)
        keep = np.array([name in wanted or name in bases or base in wanted for name, base in pairs])
        if keep.any():
            yield block.select(keep)
