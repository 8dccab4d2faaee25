"""An array manifest, or any table that gives CpGs a position, genes or genomic features."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.genome.contigs import contig_key
from hbiqtl.genome.places import index_in
from hbiqtl.inputs.annotations import Intervals
from hbiqtl.inputs.fields import MISSING_WORDS
from hbiqtl.inputs.positions import SiteColumns, site_columns
from hbiqtl.inputs.probes import base_ids
from hbiqtl.inputs.streams import TableStream
from hbiqtl.inputs.tables import map_labels, stream_table

_COLUMNS = {
    "genes": "ucsc_refgene_name gene genes gene_name gene_symbol symbol genesuniq gene_hgnc",
    "gene_regions": "ucsc_refgene_group gene_region gene_group feature",
    "island_relation": "relation_to_ucsc_cpg_island island_relation relation_to_island cgiposition",
}
_SIDES = {
    "mapflag_a": {"0": -1, "16": 1},
    "probe_strand": {"+": -1, "-": 1},
    "strand": {"R": -1, "F": 1},
}
"""Whether a probe lies before or after its CpG: twice in SeSAMe's words, then in Illumina's."""
_DESIGN_NAMES = ("infinium_design_type", "designtype", "type")
OPEN_SEA = "OpenSea"
MAX_PROBE_GAP = 10**6
"""Probes of one gene that are further apart lie in different copies of it."""


@dataclass(frozen=True)
class Manifest:
    path: Path
    ids: pa.StringArray
    chrom: pa.StringArray
    """Null where unknown."""
    pos: np.ndarray
    """1-based, -1 where unknown."""
    annotations: dict[str, pa.StringArray]
    """Those of `genes`, `gene_regions` and `island_relation` that the file has, as written."""
    sides: np.ndarray
    """-1 where the probe lies before its CpG, 1 where after, and 0 where that is unknown."""
    designs: np.ndarray
    """The Infinium type, 1 or 2; 0 where unknown."""

    def take(self, rows: np.ndarray) -> "Manifest":
        """Nothing is known of row -1."""
        known, indices = rows >= 0, pa.array(rows, mask=rows < 0)
        annotations = {name: cells.take(indices) for name, cells in self.annotations.items()}
        place = self.chrom.take(indices), np.where(known, self.pos[rows], -1)
        probes = self.sides[rows] * known, self.designs[rows] * known
        return Manifest(self.path, self.ids.take(indices), *place, annotations, *probes)

    def at(self, ids: pa.Array) -> "Manifest":
        """The rows of these CpGs. A call hashes the whole file's IDs, so ask for many at once."""
        rows = index_in(ids, self.ids)
        listed = rows >= 0
        if not listed.all():
            rows = np.where(listed, rows, index_in(base_ids(ids), base_ids(self.ids)))
        found = self.take(rows)
        # Replicates of an EPICv2 probe share its site, but need not share its strand or design.
        return replace(found, ids=ids, sides=found.sides * listed, designs=found.designs * listed)

    def labels(self, annotation: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Each distinct pair of a row and one of its labels, in row order.

        Returns the rows, indices into the labels, and the labels. Manifests repeat a gene for
        each of its transcripts, and leave the island relation empty in the open sea.
        """
        lists = pc.split_pattern(pc.replace_substring(self.annotations[annotation], ",", ";"), ";")
        words = pc.utf8_trim_whitespace(lists.flatten()).dictionary_encode()
        blank = OPEN_SEA if annotation == "island_relation" else ""
        spelled = [blank if w.lower() in MISSING_WORDS else w for w in words.dictionary.to_pylist()]
        labels, codes = np.unique(["", *spelled], return_inverse=True)
        codes = codes[1:][words.indices.to_numpy()]
        pairs = pc.list_parent_indices(lists).to_numpy().astype(np.int64) * len(labels) + codes
        rows, codes = np.divmod(np.unique(pairs[codes > 0]), len(labels))
        return rows, codes - 1, labels[1:].tolist()

    def gene_spans(self) -> Intervals:
        """Each gene from its first probe to its last."""
        row, gene, names = self.labels("genes")
        probes = Intervals(self.chrom.take(row), self.pos[row] - 1, self.pos[row], gene, names)
        return probes.take(np.flatnonzero(probes.end > 0)).merged(MAX_PROBE_GAP)


def has_annotations(path: Path, first_base: int | None) -> bool:
    table = stream_table(path, header=None)
    return bool(_annotation_columns(table, site_columns(table, first_base)) or _side_column(table))


def _side_column(table: TableStream) -> tuple[int, dict[str, int]] | None:
    # Illumina's later arrays also have probes on the opposite strand, and F means otherwise there.
    for name, sides in _SIDES.items() if table.find("strand_co") is None else ():
        column = table.find(name)
        if column is not None and any(row[column] in sides for row in table.head):
            return column, sides
    return None


def _annotation_columns(table: TableStream, sites: SiteColumns) -> dict[str, int]:
    found = {name: table.find(*aliases.split()) for name, aliases in _COLUMNS.items()}
    return {name: at for name, at in found.items() if at is not None and at != sites.id}


def read_manifest(path: Path, first_base: int | None = None) -> Manifest:
    table = stream_table(path, header=None)
    sites = site_columns(table, first_base)
    wanted = _annotation_columns(table, sites)
    if sites.id is None or (sites.chrom is None and not wanted):
        raise InputError(
            f"{path}: needs columns for the CpG and its place, such as cpg, chr, pos, or for its "
            f"gene, gene_region or island_relation; it has {examples(table.columns, 12)}."
        )
    coded = [_side_column(table) or (None, {}), (table.find(*_DESIGN_NAMES), {"I": 1, "II": 2})]
    columns = (sites.id, sites.chrom, *wanted.values(), *(column for column, _ in coded))
    text = list(dict.fromkeys(column for column in columns if column is not None))
    strings, numbers = table.whole(text, sites.numbers)
    cells = dict(zip(text, strings, strict=True))
    ids = cells[sites.id]
    chrom, pos = pa.nulls(len(ids), pa.string()), np.full(len(ids), -1)
    if sites.chrom is not None:
        pos = sites.positions(path, cells[sites.chrom], numbers)
        chrom = pc.if_else(pos > 0, cells[sites.chrom], chrom)
    sides, designs = (
        np.zeros(len(ids), np.int8)
        if column is None
        else map_labels(cells[column], defaultdict(int, codes).__getitem__, np.int8)
        for column, codes in coded
    )
    annotations = {name: cells[column] for name, column in wanted.items()}
    return Manifest(path, ids, chrom, pos, annotations, sides, designs)


def read_positions(path: Path, first_base: int | None = None) -> Manifest:
    """The rows of a manifest that place a CpG, which must lie in one place only."""
    manifest = read_manifest(path, first_base)
    placed = manifest.take(np.flatnonzero(manifest.pos > 0))
    ids, chrom, pos = placed.ids, placed.chrom, placed.pos
    if not len(ids):
        raise InputError(f"{path}: gives no CpG a position, under headings such as chr and pos.")
    first = index_in(ids, ids)
    for row in np.flatnonzero(first != np.arange(len(first))):
        one, other = (f"{contig_key(chrom[i].as_py())}:{pos[i]}" for i in (first[row], row))
        if one != other:
            raise InputError(
                f"{path}: puts {shown(ids[row].as_py())} at both {one} and {other}. Keep one row "
                "for each CpG."
            )
    return placed
