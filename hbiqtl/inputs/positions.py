"""Where CpGs lie: the columns that say so, and files of positions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs import arrow
from hbiqtl.inputs.fields import column_key, is_missing, is_number
from hbiqtl.inputs.probes import ProbeIndex, base_ids
from hbiqtl.inputs.tables import TableStream, stream_table

_PROBE_NAMES = ["ilmnid", "probe", "probe_id", "probeid", "cpg", "cpg_id", "cpgid", "targetid"]
_ID_NAMES = [*_PROBE_NAMES, "id_ref", "phenotype_id", "pid", "id", "name", "geneid", "site"]
CHROM_NAMES = ["chr", "chrom", "chromosome", "chrm", "chm", "seqnames", "cpg_chrm", "contig"]
_POS_NAMES = ["mapinfo", "pos", "position", "bp", "cpg_pos", "base", "coordinate"]
START_NAMES = ["start", "chromstart", "cpg_beg", "beg", "begin", "spos", "left", "start_position"]
END_NAMES = ["end", "chromend", "cpg_end", "stop", "epos", "right", "end_position"]


@dataclass(frozen=True)
class SiteColumns:
    """Which columns of a table name and place its rows."""

    id: int | None
    chrom: int | None = None
    pos: int | None = None
    bed_end: int | None = None
    """Set where `pos` is a BED start, which counts from 0."""

    @property
    def numbers(self) -> list[int]:
        return [column for column in (self.pos, self.bed_end) if column is not None]

    def positions(self, path: Path, chrom: pa.Array, numbers: np.ndarray) -> np.ndarray:
        """1-based positions, -1 where unknown, from the values of the columns `numbers`."""
        pos = numbers[:, 0]
        bad = ~np.isnan(pos) & ((pos != np.floor(pos)) | (np.abs(pos) >= 2**31))
        if bad.any():
            raise InputError(f"{path}: {pos[bad][0]:.12g} is not a position in base pairs.")
        if self.bed_end is not None:
            # An empty interval is a 1-based position written twice.
            pos = np.where(numbers[:, 1] == pos, pos, pos + 1)
        placed = arrow.map_labels(chrom, _is_placed, bool)
        return np.where(placed & (pos >= 1), pos, -1).astype(np.int64)


def _is_placed(chrom: str) -> bool:
    # Manifests put unmapped probes on chromosome 0.
    return not is_missing(chrom) and contig_key(chrom) not in ("0", "*")


def site_columns(table: TableStream) -> SiteColumns:
    if not table.has_header:
        return _unnamed_site_columns(table)
    sites = _named_site_columns(table)
    for column in (sites.id, sites.chrom):
        if column and not table.columns[0] and _is_misnamed(table, column, column == sites.id):
            raise InputError(
                f"{table.path}: column {shown(table.columns[column])} holds values such as "
                f"{shown(table.head[0][column])}. Is a name missing from the header?"
            )
    if (
        sites.id is not None
        and table.head
        and all(_is_fraction(row[sites.id]) for row in table.head)
    ):
        raise InputError(f"{table.path}: has no column of CpG IDs. Put them in the first column.")
    return sites


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not cell.isdigit()


def _is_misnamed(table: TableStream, column: int, names_rows: bool) -> bool:
    """A header that lost a name looks like R's, which has none for the first column."""
    cells = [row[column] for row in table.head]
    if not cells or not all(is_number(cell) or is_missing(cell) for cell in cells):
        return False
    if names_rows:
        return _holds_names(table, 0) or _is_fraction(cells[0])
    return is_number(cells[0]) and len(contig_key(cells[0])) > 2


def _named_site_columns(table: TableStream) -> SiteColumns:
    chrom, pos = table.find(*CHROM_NAMES), table.find(*_POS_NAMES)
    start, end = table.find(*START_NAMES), table.find(*END_NAMES)
    named = table.find(*_ID_NAMES)
    # Bioconductor's ranges look like BED, but count from 1.
    if (chrom, start, end) == (0, 1, 2) and column_key(table.columns[0]) != "seqnames":
        if named is None and len(table.columns) > 3 and _holds_names(table, 3):
            named = 3
        return SiteColumns(named, chrom, start, end)
    pos = start if pos is None else pos
    if chrom is None or pos is None:
        chrom = pos = None
    if named is None:
        free = [i for i in range(min(len(table.columns), 4)) if i not in (chrom, pos, end)]
        named = next((i for i in free if _holds_names(table, i)), 0 if 0 in free else None)
    return SiteColumns(named, chrom, pos)


def _holds_names(table: TableStream, column: int) -> bool:
    cells = [row[column] for row in table.head]
    words = {cell for cell in cells if not is_number(cell) and not is_missing(cell)}
    return 2 * len(words) > len(cells) and not words <= set("+-*")


def _unnamed_site_columns(table: TableStream) -> SiteColumns:
    first = table.head[0] if table.head else []
    if len(first) >= 4 and is_number(first[1]) and is_number(first[2]) and not is_number(first[3]):
        return SiteColumns(3, 0, 1, 2)
    raise InputError(
        f"{table.path}: has no header, and is not a BED file of chromosome, start, end and CpG "
        "ID. Add a header such as: cpg, chr, pos."
    )


@dataclass(frozen=True)
class Positions:
    path: Path
    ids: pa.StringArray
    chrom: pa.StringArray
    pos: np.ndarray

    def locate(self, ids: pa.Array) -> tuple[pa.StringArray, np.ndarray]:
        """Each CpG's chromosome (null if unknown) and 1-based position (-1 if unknown).

        A call hashes the whole file's IDs, so ask for many CpGs at once.
        """
        found = ProbeIndex(self.ids).find(ids)
        if (found < 0).any():
            # Replicates of an EPICv2 probe share its site.
            found = np.where(found < 0, ProbeIndex(base_ids(self.ids)).find(base_ids(ids)), found)
        known = arrow.from_numpy(found >= 0)
        places = pc.if_else(known, arrow.from_numpy(found), pa.nulls(len(found), pa.int64()))
        return self.chrom.take(places), np.where(found >= 0, self.pos[found], -1)


def read_positions(path: Path) -> Positions:
    """A table with ID, chromosome and position columns, a BED file or an array manifest."""
    table = stream_table(path, header=None)
    sites = site_columns(table)
    if sites.id is None or sites.chrom is None:
        raise InputError(
            f"{path}: needs columns for the CpG, its chromosome and its position, such as cpg, "
            f"chr, pos; it has {examples(table.columns, 12)}."
        )
    ids, chroms, positions = [], [], []
    for piece in table.pieces([sites.id, sites.chrom], sites.numbers):
        pos = sites.positions(path, piece.text[1], piece.numbers)
        placed = arrow.from_numpy(pos > 0)
        ids.append(piece.text[0].filter(placed))
        chroms.append(piece.text[1].filter(placed))
        positions.append(pos[pos > 0])
    if not sum(map(len, positions)):
        raise InputError(f"{path}: gives no CpG a position.")
    result = Positions(
        path, pa.concat_arrays(ids), pa.concat_arrays(chroms), np.concatenate(positions)
    )
    _require_one_place_each(result)
    return result


def _require_one_place_each(positions: Positions) -> None:
    ids, chrom, pos = positions.ids, positions.chrom, positions.pos
    first = ProbeIndex(ids).find(ids)
    for row in np.flatnonzero(first != np.arange(len(first))):
        places = [f"{contig_key(chrom[i].as_py())}:{pos[i]}" for i in (first[row], row)]
        if places[0] != places[1]:
            raise InputError(
                f"{positions.path}: puts {shown(ids[row].as_py())} at both {places[0]} and "
                f"{places[1]}. Keep one row for each CpG."
            )
