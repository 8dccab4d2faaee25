"""`hbiqtl enrich`: meQTLs or markers in annotations and gene sets."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from hbiqtl.errors import InputError
from hbiqtl.inputs.annotations import Intervals, is_bed, read_annotation, read_gene_intervals
from hbiqtl.inputs.gene_sets import read_gene_sets
from hbiqtl.inputs.manifest import Manifest, read_manifest
from hbiqtl.result import text_table
from hbiqtl.settings.downstream import Enrich
from hbiqtl.stages.enrich.tables import Columns, annotation_rows, gene_set_rows
from hbiqtl.stages.enrich.universe import marker_universes, run_universe
from hbiqtl.store import markers
from hbiqtl.store.downstream import annotation_enrichment, gene_set_enrichment
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import table_of, write_parquet

SHOWN = 10


def run(settings: Enrich) -> str:
    folder = RunFolder(settings.run)
    of_markers = folder.record(markers.STAGE) is not None
    if not of_markers and folder.stored_scan() is None:
        raise InputError(f"{settings.run}: is not a folder from `fit` or `select-models`.")
    if of_markers and settings.calls != "calibrated":
        raise InputError(f"{settings.run}: holds markers, which have no --calls to choose from.")
    if not of_markers and settings.positions:
        raise InputError(f"{settings.run}: is a run, which knows its positions. Drop --positions.")
    annotations = [
        (path, read_annotation(name, path)) for name, path in settings.annotation.items()
    ]
    sets = {path: read_gene_sets(path) for path in settings.gene_sets}
    genes = _read_genes(settings.genes) if settings.genes else None
    keys = ["group", "model"] if of_markers else ["cell_type"]

    with folder.stage("enrich", settings, after=[markers.STAGE if of_markers else "call"]) as draft:
        if of_markers:
            manifest = genes if isinstance(genes, Manifest) else None
            universes = list(marker_universes(settings.run, settings.positions, manifest))
        else:
            universes = [run_universe(folder, settings.calls)]
        tables = {}
        if annotations:
            rows = (one for u in universes for one in annotation_rows(u, annotations))
            tables["annotation"] = _table(annotation_enrichment(keys), rows)
        if genes is not None and settings.genes:
            rows = (one for u in universes for one in gene_set_rows(u, genes, settings.genes, sets))
            tables["gene_set"] = _table(gene_set_enrichment(keys), rows)
        for kind, table in tables.items():
            write_parquet(draft.path(f"enrichment_{kind}s.parquet"), table)
        draft.notes = {
            "keys": keys,
            "universes": [
                {"units": len(u.places), "without_position": int((u.places < 0).sum())}
                for u in universes
            ],
            "gene_sets_read": sum(map(len, sets.values())),
        }
    return "\n\n".join(_summary(kind, table, keys) for kind, table in tables.items())


def _read_genes(path: Path) -> Intervals | Manifest:
    if {".gtf", ".gff", ".gff3"} & set(path.suffixes):
        raise InputError(f"{path}: --genes takes no GTF or GFF; give a BED with gene names.")
    if is_bed(path):
        return read_gene_intervals(path)
    manifest = read_manifest(path)
    if "genes" not in manifest.annotations:
        raise InputError(f"{path}: --genes is a BED with names, or a manifest with a gene column.")
    return manifest


def _table(schema: pa.Schema, pieces: Iterable[Columns]) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *(table_of(schema, one) for one in pieces)])


def _summary(kind: str, table: pa.Table, keys: list[str]) -> str:
    found, title = table.filter(table["significant"]).sort_by("p_value"), kind.replace("_", " ")
    head = f"{len(found):,} of {len(table):,} {title} tests are significant at FDR 0.05."
    rows = [
        [
            row[kind],
            " ".join(row[key] for key in keys),
            row["leads_inside"],
            row["fold"],
            row["p_value"],
        ]
        for row in found.slice(0, SHOWN).to_pylist()
    ]
    header = [title.capitalize(), "Hits of", "Leads", "Fold", "p"]
    return f"{head}\n{text_table(header, rows)}" if rows else head
