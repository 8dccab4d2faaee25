"""BED files of annotations and of genes."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.fields import is_missing, is_number
from hbiqtl.inputs.positions import CHROM_NAMES, END_NAMES, PROBE_NAMES, START_NAMES
from hbiqtl.inputs.streams import TableStream
from hbiqtl.inputs.tables import stream_table

MIN_INTERVALS_A_NAME = 2
"""Fewer on average, and the fourth column names single peaks rather than kinds of interval."""
MAX_NAMES = 2000
MAX_STATES = 200
_NUMBERED = re.compile(r"(\D*)([0-9]{1,18})")


@dataclass(frozen=True)
class Intervals:
    """1-based position q is inside when start < q <= end."""

    chrom: pa.Array
    start: np.ndarray
    end: np.ndarray
    group: np.ndarray
    """Each interval's place in `names`."""
    names: list[str]
    strand: pa.Array | None = None
    """As written, where the file has it."""

    def take(self, rows: np.ndarray) -> "Intervals":
        strand = None if self.strand is None else self.strand.take(rows)
        arrays = self.start[rows], self.end[rows], self.group[rows]
        return Intervals(self.chrom.take(rows), *arrays, self.names, strand)

    def merged(self, gap: int = 0) -> "Intervals":
        """With those of one name and strand joined, where at most `gap` bp lie between them."""
        text = [column for column in (self.chrom, self.strand) if column is not None]
        keys = np.array([self.group, *(c.dictionary_encode().indices.to_numpy() for c in text)])
        order = np.lexsort((self.start, *keys))
        # Each key gets a range of its own, so that one running maximum serves them all.
        offset = np.cumsum(np.diff(keys[:, order], prepend=-1).any(axis=0)) << 33
        reach = np.maximum.accumulate(offset + self.end[order])
        first = np.flatnonzero(offset + self.start[order] > np.r_[0, reach[:-1]] + gap)
        return replace(self.take(order[first]), end=np.maximum.reduceat(self.end[order], first))


def read_annotation(name: str, path: Path) -> Intervals:
    """One annotation called `name`, or one called `name:label` for each label of the intervals."""
    bed = _read_bed(path, "name", "state", "type")
    labels = [label for label in bed.names if not is_missing(label)]
    numbered_apart = len(bed.names) * MIN_INTERVALS_A_NAME > len(bed.start)
    if len(bed.names) == 1 or _are_scores(labels) or (numbered_apart and not _few_words(labels)):
        return Intervals(bed.chrom, bed.start, bed.end, np.zeros_like(bed.group), [name])
    if len(labels) > MAX_NAMES:
        raise InputError(
            f"{path}: its intervals have {len(labels):,} names, and the limit is {MAX_NAMES:,} "
            "annotations a file. Keep only the first three columns to test them as one."
        )
    names = [f"{name}:{'unnamed' if is_missing(label) else label}" for label in bed.names]
    return Intervals(bed.chrom, bed.start, bed.end, bed.group, names)


def _are_scores(labels: list[str]) -> bool:
    """`0.5`, `850` or UCSC's `CpG: 212`, as against states, which are numbered from 1."""
    if all(map(is_number, labels)) and not all(map(str.isdigit, labels)):
        return True
    numbered = [(found[1], int(found[2])) for found in map(_NUMBERED.fullmatch, labels) if found]
    if len(numbered) < len(labels) or len({stem for stem, _ in numbered}) > 1:
        return False
    return max(number for _, number in numbered) > MAX_STATES


def _few_words(labels: list[str]) -> bool:
    """A short file of `promoter` and `enhancer`, as against `peak_1` and `peak_2`."""
    stems = {label.translate(str.maketrans("", "", "0123456789")) for label in labels}
    return len(labels) <= 25 and 2 * len(stems) > len(labels)


def is_bed(path: Path) -> bool:
    """As against a manifest, whose rows are probes."""
    table = stream_table(path, header=None, is_bed=True)
    return table.find(*PROBE_NAMES) is None and _bed_columns(table) is not None


def read_gene_intervals(path: Path) -> Intervals:
    """A gene may have several rows, such as its transcripts."""
    bed = _read_bed(path, "gene_name", "symbol", "gene", "name2", "name", "gene_id")
    named = ~np.array([is_missing(name) for name in bed.names])[bed.group]
    if not named.any():
        raise InputError(f"{path}: --genes needs each gene's name in the fourth column.")
    return bed.take(np.flatnonzero(named))


def _bed_columns(table: TableStream) -> tuple[int, ...] | None:
    named = (table.find(*names) for names in (CHROM_NAMES, START_NAMES, END_NAMES))
    found = tuple(column for column in named if column is not None)
    if len(found) == 3:
        return found
    if len(table.columns) < 3 or table.find(*CHROM_NAMES) not in (None, 0):
        return None
    return (0, 1, 2) if all(is_number(cell) for row in table.head for cell in row[1:3]) else None


def _read_bed(path: Path, *label_names: str) -> Intervals:
    table = stream_table(path, header=None, is_bed=True)
    columns = _bed_columns(table)
    if columns is None:
        raise InputError(
            f"{path}: is not a BED file of chromosome, start and end; its first row is "
            f"{examples((table.head or [table.columns])[0])}."
        )
    chrom, start, end = columns
    label = table.find(*label_names)
    if label is None and columns == (0, 1, 2) and len(table.columns) > 3:
        # Where columns have names, the fourth may as well be a width or a strand.
        label = None if table.find("width", "length", "strand", "score") == 3 else 3
    strand = table.find("strand") if table.has_header or len(table.columns) < 6 else 5
    text = [column for column in (chrom, label, strand) if column is not None]
    (chroms, *others), bounds = table.whole(text, [start, end])
    valid = ((bounds >= 0) & (bounds < 2**31) & (bounds == np.floor(bounds))).all(axis=1)
    valid &= bounds[:, 0] <= bounds[:, 1]
    if not valid.all():
        row = int(valid.argmin())
        raise InputError(
            f"{path}: interval {row + 1:,} runs from {bounds[row, 0]:.12g} to "
            f"{bounds[row, 1]:.12g}; give whole base pairs, the start first."
        )
    starts, ends = bounds.astype(np.int64).T
    if table.find("seqnames") is not None:  # Bioconductor's ranges count from 1.
        starts = np.maximum(starts - 1, 0)
    if label is None:
        return Intervals(chroms, starts, ends, np.zeros(len(starts), np.int64), [""])
    labels, strands = others[0].dictionary_encode(), None if strand is None else others[1]
    group, names = labels.indices.to_numpy(), labels.dictionary.to_pylist()
    return Intervals(chroms, starts, ends, group, names, strands)
