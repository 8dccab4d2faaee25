"""Where genes lie: a BED with names, a GTF or GFF3, or an array manifest."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs import files
from hbiqtl.inputs.annotations import Intervals, is_bed, read_gene_intervals
from hbiqtl.inputs.manifest import Manifest, read_manifest
from hbiqtl.inputs.tables import form_of

_RECORD = r"^[^\t]+\t[^\t]*\t[^\t]+\t[0-9]{1,10}\t[0-9]{1,10}\t[^\t]*\t[-+.?]\t[012.]\t"
_NAME_KEYS = ("gene_name", "gene", "Name", "gene_id", "ID")
"""A gene goes by the first of these attributes that it has."""


def read_genes(path: Path, first_base: int | None = None) -> Intervals | Manifest:
    if form_of(path) == "text" and _is_gtf(path):
        return _read_gtf(path)
    if is_bed(path):
        return read_gene_intervals(path)
    manifest = read_manifest(path, first_base)
    if "genes" not in manifest.annotations:
        raise InputError(
            f"{path}: --genes is a GTF, a BED with names, or a manifest with a gene column."
        )
    return manifest


def _is_gtf(path: Path) -> bool:
    records = (line for line in files.lines(path) if not re.match(r"#|track |browser |\s*$", line))
    return bool(re.match(_RECORD, next(records, "")))


def _read_gtf(path: Path) -> Intervals:
    """The `gene` records. UCSC's files have none, and there a transcript spans its exons."""
    genes, transcripts = [], []
    for block in files.text_blocks(path, files.BLOCK_BYTES):
        fields = _fields(path, block)
        kind = pc.list_element(fields, 2)
        if len(own := fields.filter(pc.ends_with(kind, "gene"))):
            genes.append(_extents(own, _NAME_KEYS, ("gene_id", "ID")))
        elif not genes:
            transcripts.append(
                _extents(fields, ("gene_name", "gene", "gene_id"), ("transcript_id",))
            )
    extents = _joined(pa.concat_tables(genes or transcripts))
    if not len(extents):
        raise InputError(f"{path}: names no genes; its records need a gene_name or a gene_id.")
    chrom, strand, name = (extents[key].combine_chunks() for key in ("chrom", "strand", "name"))
    start = extents["start"].to_numpy()
    end = extents["end"].to_numpy()
    names = name.dictionary_encode()
    for row in np.flatnonzero((start < 1) | (start > end) | (end >= 2**31))[:1]:
        raise InputError(
            f"{path}: {shown(name[row].as_py())} runs from {start[row]} to {end[row]}."
        )
    group = names.indices.to_numpy()
    return Intervals(chrom, start - 1, end, group, names.dictionary.to_pylist(), strand)


def _fields(path: Path, block: str) -> pa.ListArray:
    lines = pc.split_pattern(pa.array([block]), "\n").flatten()
    lines = lines.filter(pc.invert(pc.match_substring_regex(lines, r"^(#|track |browser |\s*$)")))
    for line in lines.filter(pc.invert(pc.match_substring_regex(lines, _RECORD)))[:1].to_pylist():
        raise InputError(f"{path}: {shown(line)} is not a GTF record. Is the file cut short?")
    return pc.split_pattern(lines, "\t", max_splits=8)


def _extents(fields: pa.ListArray, names: tuple[str, ...], ids: tuple[str, ...]) -> pa.Table:
    chrom, start, end, strand, attributes = (pc.list_element(fields, i) for i in (0, 3, 4, 6, 8))
    columns = {
        "name": _attribute(attributes, names),
        "id": _attribute(attributes, ids),
        "chrom": chrom,
        "strand": strand,
        "start": start.cast(pa.int64()),
        "end": end.cast(pa.int64()),
    }
    return _joined(pa.table(columns).filter(columns["name"].is_valid()))


def _attribute(attributes: pa.Array, keys: tuple[str, ...]) -> pa.Array:
    """GTF writes `key "value"`, and GFF3 `key=value`."""
    values = pa.nulls(len(attributes), pa.string())
    for key in keys:
        if values.null_count:
            found = pc.extract_regex(attributes, rf'(?:^|;) *{key}[ =]"?(?P<value>[^";]+)')
            values = pc.coalesce(values, pc.struct_field(found, "value"))
    return values


def _joined(extents: pa.Table) -> pa.Table:
    """One row for each gene or transcript."""
    groups = extents.group_by(["name", "id", "chrom", "strand"], use_threads=False)
    joined = groups.aggregate([("start", "min"), ("end", "max")])
    return joined.rename_columns({"start_min": "start", "end_max": "end"})
