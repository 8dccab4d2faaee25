"""Matrices of CpGs by samples, with or without positions."""

import logging
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key, first_repeat, only_words
from hbiqtl.inputs.limits import MAX_CPGS, MAX_SAMPLES, require_within
from hbiqtl.inputs.positions import CHROM_NAMES, END_NAMES, POS_NAMES, START_NAMES, site_columns
from hbiqtl.inputs.probes import base_ids
from hbiqtl.inputs.streams import TableStream
from hbiqtl.inputs.tables import stream_table

logger = logging.getLogger(__name__)

# Columns that describe a CpG, and could pass for a sample because they hold numbers or nothing.
_ANNOTATION = re.compile(
    "|".join([*CHROM_NAMES, *POS_NAMES, *START_NAMES, *END_NAMES])
    + "|strand|strd|length|width|score|gid|group_id|gene|index|genome_build"
    + r"|probeid_[ab]|address_?[ab](_id)?|unnamed:_\d+"
)
MEASURES = {
    "AVG_Beta": r"avg[\W_]?beta",
    "Beta": r"beta([\W_]?values?)?",
    "Detection Pval": r"detection[\W_]?p.*|det[\W_]?p|p[\W_]?val(ue)?",
    "Signal": r"(un)?methylated([\W_]?(signal|intensity))?|signal([\W_]?[ab])?|intensity",
    "Beads": r"(avg[\W_])?n?beads([\W_][ab])?|bead[\W_]stderr[\W_][ab]",
    "Coverage": r"coverage|cov|depth",
}
"""What a heading can have after a sample's ID. The first two mark the sample's values."""
_MEASURE = re.compile(
    r"(?P<sample>.*?)(^|[\W_]+)("
    + "|".join(f"(?P<m{i}>{pattern})" for i, pattern in enumerate(MEASURES.values()))
    # R numbers a heading that repeats.
    + r")(\.\d+)?",
    re.IGNORECASE,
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
        mask = pa.array(keep)
        chrom = None if self.chrom is None else self.chrom.filter(mask)
        pos = None if self.pos is None else self.pos[keep]
        return Block(self.ids.filter(mask), chrom, pos, self.values[keep])

    def checksums(self) -> np.ndarray:
        """Of each row's position and values, for `distinct_rows`."""
        starts = [0] * len(self.ids) if self.pos is None else (self.pos + 1).tolist()
        return np.fromiter(map(zlib.crc32, self.values, starts), np.uint32, len(starts))


class Matrix:
    def __init__(self, table: TableStream, first_base: int | None) -> None:
        self.path, self._table = table.path, table
        self._sites = sites = site_columns(table, first_base)
        self.has_positions = sites.chrom is not None
        taken = {sites.id, sites.chrom, *sites.numbers}
        # QTLtools has a group and a strand after the ID, under any names.
        if sites.end == 2 and all(row[5:6] in (["+"], ["-"]) for row in table.head):
            taken |= {4, 5}
        self._columns = sample_columns(table, taken)
        self.samples = list(self._columns)
        others = len(table.columns) - len(taken - {None}) - len(self.samples)
        self.notes = [f"{self.path}: {others:,} columns are not samples' values."] * bool(others)
        """The log has their headings, which can name people."""

    def estimated_rows(self) -> int:
        return self._table.estimated_rows()

    def blocks(self, samples: Sequence[str] | None = None, threads: int = 1) -> Iterator[Block]:
        """The rows in file order."""
        samples = self.samples if samples is None else samples
        if absent := [sample for sample in samples if sample not in self._columns]:
            raise InputError(f"{self.path}: has no column for {examples(absent)}.")
        sites, rows = self._sites, 0
        text = [column for column in (sites.id, sites.chrom) if column is not None]
        numbers = [*(self._columns[sample] for sample in samples), *sites.numbers]
        for block in self._table.blocks(text, numbers, threads):
            ids, chrom, pos = block.text[0], None, None
            values = np.ascontiguousarray(block.numbers[:, : len(samples)])
            if (infinite := np.isinf(values)).any():
                values[infinite] = np.nan
            if self.has_positions:
                chrom = block.text[-1]
                pos = sites.positions(self.path, chrom, block.numbers[:, len(samples) :])
                ids = site_ids(chrom, pos) if sites.id is None else ids
            lengths = np.asarray(pc.binary_length(ids), np.int32)
            if not lengths.all():
                raise InputError(f"{self.path}: row {rows + lengths.argmin() + 1} has no CpG ID.")
            if (last := ids[-1].as_py()).lower() in ("total", "sum", "mean", "average"):
                raise InputError(f"{self.path}: row {shown(last)} is not a CpG. Remove it.")
            rows += len(ids)
            require_within(self.path, rows, MAX_CPGS, "CpGs or more", "Split it by chromosome.")
            yield Block(ids, chrom, pos, values)


def open_matrix(path: Path, first_base: int | None = None) -> Matrix:
    """Find the samples and the layout from the head of the file."""
    table = stream_table(path)
    if 2 * sum(bool(_PROBE.match(name)) for name in table.columns[:100]) > len(table.columns[:100]):
        raise InputError(f"{path}: has CpGs in columns. Transpose it, so that each row is a CpG.")
    if not table.head:
        raise InputError(f"{path}: has a header but no rows.")
    matrix = Matrix(table, first_base)
    require_within(path, len(matrix.samples), MAX_SAMPLES, "samples", "Split the cohort.")
    # Only a file of at least a byte a value can be over the limit. The estimate is rough, so a
    # near case waits for the exact count.
    if path.stat().st_size > MAX_CPGS and (rows := matrix.estimated_rows()) > 1.2 * MAX_CPGS:
        require_within(path, rows, MAX_CPGS, "CpGs, by its size", "Split it by chromosome.")
    return matrix


def sample_columns(table: TableStream, taken: Collection[int | None]) -> dict[str, int]:
    """The columns that hold a sample's values, by name."""
    by_measure: dict[str | None, list[tuple[str, int]]] = {m: [] for m in (None, *MEASURES)}
    rest = [column for column in range(len(table.columns)) if column not in taken]
    for column in rest:
        name = table.columns[column]
        if only_words(table.first_cells(column)) or not (name or column):
            continue
        if not name:
            raise InputError(f"{table.path}: column {column + 1} has values but no sample ID.")
        if not _ANNOTATION.fullmatch(column_key(name)):
            sample, measure = _measure(name)
            by_measure[measure].append((sample, column))
    samples = _values(table, by_measure)
    if repeated := first_repeat(name for name, _ in samples):
        raise InputError(f"{table.path}: has two columns for sample {shown(repeated)}. Keep one.")
    used = {column for _, column in samples}
    others = [table.columns[column] for column in rest if column not in used]
    if any(others):
        logger.info("%s: not read as samples: %s.", table.path, examples(others, 20))
    return dict(samples)


def _measure(heading: str) -> tuple[str, str | None]:
    """The sample that a heading names, and what is measured, if it says."""
    if match := _MEASURE.fullmatch(heading):
        return match["sample"], next(m for i, m in enumerate(MEASURES) if match[f"m{i}"])
    return heading, None


def _values(
    table: TableStream, by_measure: dict[str | None, list[tuple[str, int]]]
) -> list[tuple[str, int]]:
    """Of the columns of numbers, those with the samples' values."""
    plain, signals = by_measure[None], by_measure["Signal"]
    for named in (by_measure["AVG_Beta"], [] if plain else by_measure["Beta"]):
        if named and all(sample for sample, _ in named):
            return named
    if len(signals) > 2 * len(plain):
        raise InputError(
            f"{table.path}: holds signal intensities or read counts, such as "
            f"{shown(table.columns[signals[0][1]])}. Make beta values from them, one column a "
            "sample; for arrays, minfi and SeSAMe do that."
        )
    # Among plain names, Pancreas_beta is a cell type, and 100_methylated a control.
    names = {name for name, _ in plain}
    odd = [c for sample, c in by_measure["Beta"] + signals if sample not in names]
    if not plain + by_measure["Beta"] + by_measure["AVG_Beta"]:
        raise InputError(
            f"{table.path}: has no columns of numbers, one for each sample; "
            f"its columns are {examples(table.columns)}."
        )
    columns = sorted([*odd, *(column for _, column in plain + by_measure["AVG_Beta"])])
    return [(table.columns[column], column) for column in columns]


def distinct_rows(path: Path, ids: pa.Array | pa.ChunkedArray, checksums: np.ndarray) -> np.ndarray:
    """Which rows to keep: one that repeats an earlier row exactly counts once."""
    # Sorting needs a quarter of the memory that hashing does, and this sort is stable.
    order = np.asarray(pc.sort_indices(ids))
    ids, keep = ids.take(order), np.ones(len(order), bool)
    repeats = np.flatnonzero(np.asarray(pc.equal(ids[1:], ids[:-1]))) + 1
    differing = ids.take(repeats[checksums[order[repeats]] != checksums[order[repeats - 1]]])
    if len(differing):
        raise InputError(
            f"{path}: has two rows for {examples(differing.unique().to_pylist(), 3)}, with "
            "different values or positions. Keep one, or give each row its own ID."
        )
    if len(repeats):
        named = examples(ids.take(repeats).to_pylist())
        logger.info("%s: %d exact repeats of a row were left out: %s.", path, len(repeats), named)
    keep[order[repeats]] = False
    return keep


def site_ids(chrom: pa.Array, pos: np.ndarray) -> pa.StringArray:
    """chrom:pos, for CpGs that have no name."""
    return pc.binary_join_element_wise(chrom, pa.array(pos).cast(pa.string()), ":")


def restricted(blocks: Iterator[Block], only: Collection[str]) -> Iterator[Block]:
    """Only the CpGs with these IDs or base IDs."""
    # A Python set is built once; Arrow would hash the whole list again for every block.
    wanted = set(only)
    bases = set(base_ids(pa.array(wanted, pa.string())).to_pylist())
    for block in blocks:
        pairs = zip(block.ids.to_pylist(), base_ids(block.ids).to_pylist(), strict=True)
        keep = np.array([name in wanted or name in bases or base in wanted for name, base in pairs])
        if keep.any():
            yield block.select(keep)
