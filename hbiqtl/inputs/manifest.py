"""An array manifest, or any table that gives CpGs a position, genes or genomic features."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.annotations import Intervals
from hbiqtl.inputs.fields import MISSING_WORDS
from hbiqtl.inputs.positions import site_columns
from hbiqtl.inputs.probes import ProbeIndex, base_ids
from hbiqtl.inputs.tables import TableStream, stream_table

_COLUMNS = {
    "genes": "ucsc_refgene_name gene genes gene_name gene_symbol symbol genesuniq gene_hgnc",
    "gene_regions": "ucsc_refgene_group gene_region gene_group feature",
    "island_relation": "relation_to_ucsc_cpg_island island_relation relation_to_island cgiposition",
}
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

    def at(self, ids: pa.Array) -> "Manifest":
        """The rows of these CpGs, in their order; null for a CpG that is not listed."""
        # Replicates of an EPICv2 probe share its site.
        found = ProbeIndex(base_ids(self.ids)).find(base_ids(ids))
        rows = pa.array(found, mask=found < 0)
        annotations = {name: cells.take(rows) for name, cells in self.annotations.items()}
        pos = np.where(found < 0, -1, self.pos[found])
        return Manifest(self.path, ids, self.chrom.take(rows), pos, annotations)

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


def has_annotations(path: Path) -> bool:
    return bool(_annotation_columns(stream_table(path, header=None)))


def _annotation_columns(table: TableStream) -> dict[str, int]:
    found = {name: table.find(*aliases.split()) for name, aliases in _COLUMNS.items()}
    ids = site_columns(table).id
    return {name: column for name, column in found.items() if column is not None and column != ids}


def read_manifest(path: Path) -> Manifest:
    table = stream_table(path, header=None)
    sites, wanted = site_columns(table), _annotation_columns(table)
    if sites.id is None or (sites.chrom is None and not wanted):
        raise InputError(
            f"{path}: needs a column of CpGs, and chr and pos, gene, gene_region or "
            f"island_relation; it has {examples(table.columns, 12)}."
        )
    text = [c for c in (sites.id, *wanted.values(), sites.chrom) if c is not None]
    blocks = list(table.blocks(text, sites.numbers))
    if not blocks:
        raise InputError(f"{path}: has a header but no rows.")
    ids, *cells = (pa.concat_arrays(parts) for parts in zip(*(p.text for p in blocks), strict=True))
    chrom, pos = pa.nulls(len(ids), pa.string()), np.full(len(ids), -1)
    if sites.chrom is not None:
        written = cells.pop()
        pos = sites.positions(path, written, np.concatenate([p.numbers for p in blocks]))
        chrom = pc.if_else(pos > 0, written, chrom)
    return Manifest(path, ids, chrom, pos, dict(zip(wanted, cells, strict=True)))
