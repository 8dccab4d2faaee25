"""The columns that name a table's CpGs, and say where they lie."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, shown
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs.fields import is_fraction, is_missing, is_number, parse_number
from hbiqtl.inputs.streams import TableStream
from hbiqtl.inputs.tables import are_row_numbers, map_labels

PROBE_NAMES = ["ilmnid", "probe", "probe_id", "probeid", "cpg", "cpg_id", "cpgid", "targetid"]
_ID_NAMES = [*PROBE_NAMES, "id_ref", "phenotype_id", "pid", "id", "name", "geneid", "site"]
CHROM_NAMES = ["chr", "chrom", "chromosome", "chrm", "chm", "seqnames", "cpg_chrm", "contig"]
POS_NAMES = ["mapinfo", "pos", "position", "bp", "cpg_pos", "base", "coordinate"]
START_NAMES = ["start", "chromstart", "cpg_beg", "beg", "begin", "spos", "left", "start_position"]
END_NAMES = ["end", "chromend", "cpg_end", "stop", "epos", "right", "end_position"]


class Layout(NamedTuple):
    """The headings that place a CpG, and the number that they give a chromosome's first base."""

    chrom: list[str]
    pos: list[str]
    first_base: int | None
    """None where only the intervals' lengths can tell."""
    leading: bool = False
    """Whether chromosome, start and end must be the first three columns."""


LAYOUTS = {
    "Bioconductor ranges": Layout(["seqnames"], ["start"], 1),
    "BED": Layout(CHROM_NAMES, START_NAMES, 0, leading=True),
    "Positions": Layout(CHROM_NAMES, POS_NAMES, 1),
    "UCSC, SeSAMe": Layout(CHROM_NAMES, ["chromstart", "cpg_beg"], 0),
    "Matrix eQTL": Layout(CHROM_NAMES, ["left"], 1),
    "Other intervals": Layout(CHROM_NAMES, START_NAMES, None),
}
"""The first that fits a header is taken."""


@dataclass(frozen=True)
class SiteColumns:
    """Which columns of a table name and place its rows."""

    id: int | None
    chrom: int | None = None
    pos: int | None = None
    end: int | None = None
    first_base: int = 1

    @property
    def numbers(self) -> list[int]:
        return [column for column in (self.pos, self.end) if column is not None]

    def positions(self, path: Path, chrom: pa.Array, numbers: np.ndarray) -> np.ndarray:
        """1-based positions, -1 where unknown, from the values of the columns `numbers`."""
        pos = whole_positions(path, numbers[:, 0])
        if self.first_base == 0:
            # An empty interval is a 1-based position written twice.
            pos = pos + (1 if self.end is None else numbers[:, 1] != pos)
        placed = map_labels(chrom, _is_placed, bool)
        return np.where(placed & (pos >= 1), pos, -1)


def whole_positions(path: Path, numbers: np.ndarray) -> np.ndarray:
    """As integers, -1 where missing."""
    pos = np.where(np.isnan(numbers), -1, numbers)
    for value in pos[(pos != np.floor(pos)) | (np.abs(pos) >= 2**31)][:1]:
        raise InputError(f"{path}: {value:.12g} is not a position in base pairs.")
    return pos.astype(np.int64)


def _is_placed(chrom: str) -> bool:
    # Manifests put unmapped probes on chromosome 0.
    return not is_missing(chrom) and contig_key(chrom) not in ("0", "*")


def site_columns(table: TableStream, first_base: int | None) -> SiteColumns:
    """first_base: --first-base, for a layout that does not show it."""
    if not table.has_header:
        return _unnamed_site_columns(table)
    sites = _named_site_columns(table, first_base)
    for column in (sites.id, sites.chrom):
        if column and not table.columns[0] and _is_misnamed(table, column, column == sites.id):
            raise InputError(
                f"{table.path}: column {shown(table.columns[column])} holds values such as "
                f"{shown(table.head[0][column])}. Is a name missing from the header?"
            )
    if sites.id is not None and table.head and all(map(is_fraction, table.first_cells(sites.id))):
        raise InputError(f"{table.path}: has no column of CpG IDs. Put them in the first column.")
    return sites


def _is_misnamed(table: TableStream, column: int, names_rows: bool) -> bool:
    """A header that lost a name looks like R's, which has none for the first column."""
    cells = table.first_cells(column)
    if not cells or not all(is_number(cell) or is_missing(cell) for cell in cells):
        return False
    if names_rows:
        return _holds_names(table, 0) or is_fraction(cells[0])
    return is_number(cells[0]) and len(contig_key(cells[0])) > 2


def _named_site_columns(table: TableStream, first_base: int | None) -> SiteColumns:
    named, end = table.find(*_ID_NAMES), table.find(*END_NAMES)
    # R and pandas may have numbered the rows.
    first = int(not table.columns[0] and are_row_numbers(table.first_cells(0)))
    sites = SiteColumns(None)
    for layout in LAYOUTS.values():
        chrom, pos = table.find(*layout.chrom), table.find(*layout.pos)
        leads = (chrom, pos, end) == (first, first + 1, first + 2)
        if chrom is not None and pos is not None and (leads or not layout.leading):
            if (base := layout.first_base) is None:
                base = _first_base(table, pos, end, first_base)
            sites = SiteColumns(None, chrom, pos, None if base else end, base)
            break
    if named is None:
        leading = range(min(len(table.columns), first + 4))
        free = [i for i in leading if i not in (sites.chrom, sites.pos, end)]
        named = next((i for i in free if _holds_names(table, i)), 0 if 0 in free else None)
    return replace(sites, id=named)


def _first_base(table: TableStream, start: int, end: int | None, given: int | None) -> int:
    """A CpG has two bases: an end 2 past the start counts from 0, but 1 past could be either."""
    pairs = [] if end is None else [(row[start], row[end]) for row in table.head]
    numbers = np.array([[parse_number(c, table.decimal) for c in pair] for pair in pairs], float)
    lengths = set(np.diff(numbers.reshape(-1, 2)).ravel().tolist())
    lengths = {length for length in lengths if not np.isnan(length)}
    if lengths == {0}:
        return 1
    # Probes for SNPs and other cytosines have one base, and unmapped ones none.
    if 2 in lengths and lengths <= {0, 1, 2}:
        return 0
    if given is not None:
        return given
    raise InputError(
        f"{table.path}: nothing shows whether {shown(table.columns[start])} counts from 0 or from "
        "1. Say which with --first-base, or head it chromStart (from 0) or pos (from 1)."
    )


def _holds_names(table: TableStream, column: int) -> bool:
    cells = table.first_cells(column)
    words = {cell for cell in cells if not is_number(cell) and not is_missing(cell)}
    return 2 * len(words) > len(cells) and not words <= set("+-*")


def _unnamed_site_columns(table: TableStream) -> SiteColumns:
    first = table.head[0] if table.head else []
    if len(first) >= 4 and is_number(first[1]) and is_number(first[2]) and not is_number(first[3]):
        return SiteColumns(3, 0, 1, 2, first_base=0)
    raise InputError(
        f"{table.path}: has no header, and is not a BED file of chromosome, start, end and CpG "
        "ID. Add a header such as: cpg, chr, pos."
    )
