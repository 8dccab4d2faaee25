"""`hbiqtl enrich`: meQTLs or markers in annotations and gene sets."""

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.annotations import read_annotation
from hbiqtl.inputs.gene_sets import read_gene_sets
from hbiqtl.inputs.genes import read_genes
from hbiqtl.inputs.manifest import Manifest, read_positions
from hbiqtl.result import Result, text_table
from hbiqtl.scan.calls import CalledPairs
from hbiqtl.settings.downstream import Enrich
from hbiqtl.stages.enrich.tables import LEVEL, annotation_rows, gene_set_rows, with_q_values
from hbiqtl.stages.enrich.universe import marker_universes, published_universe, signal_universe
from hbiqtl.store import markers
from hbiqtl.store.additions import Additions, Entry
from hbiqtl.store.downstream import annotation_enrichment, gene_set_enrichment
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import Columns, read_parquet, table_of, write_parquet

SHOWN = 10


def run(settings: Enrich) -> Result:
    folder = RunFolder(settings.run)
    of_markers = folder.holds_markers(settings.calls)
    if not of_markers and settings.positions:
        raise InputError(f"{settings.run}: is a run, which knows its positions. Drop --positions.")
    annotations = [
        (path, read_annotation(name, path)) for name, path in settings.annotation.items()
    ]
    sets = {path: read_gene_sets(path) for path in settings.gene_sets}
    genes = read_genes(settings.genes, settings.first_base) if settings.genes else None
    keys = ["group", "model"] if of_markers else ["cell_type"]

    calls = None if of_markers else CalledPairs(folder, settings.calls)
    of_signals = not of_markers and settings.calls == "calibrated"
    after = [markers.STAGE if of_markers else "finemap" if of_signals else "call"]
    with folder.turn("enrich"):
        additions = Additions(folder, "enrich", settings, _entries(settings))
        with folder.stage("enrich", settings, after, extends=additions.extends) as draft:
            if of_markers:
                manifest = genes if isinstance(genes, Manifest) else None
                path = settings.positions
                positions = read_positions(path, settings.first_base) if path else None
                universes = list(marker_universes(settings.run, positions, manifest))
            else:
                universes = [(signal_universe if of_signals else published_universe)(folder)]
            found: dict[str, list[Columns]] = {"annotation": [], "gene_set": []}
            for universe in universes:
                if annotations:
                    found["annotation"] += annotation_rows(universe, annotations)
                if genes is not None and settings.genes:
                    found["gene_set"] += gene_set_rows(universe, genes, settings.genes, sets)
            kinds = {entry["kind"] for entry in additions.record(draft)}
            tables = {
                kind: _table(kind, keys, of_signals, found[kind], additions)
                for kind in sorted(kinds)
            }
            for kind, table in tables.items():
                write_parquet(draft.path(f"enrichment_{kind}s.parquet"), table)
            draft.notes |= {
                "keys": keys,
                "universes": [
                    {"units": len(u.places), "without_position": int((u.places < 0).sum())}
                    for u in universes
                ],
            }
    summary = "\n\n".join(_summary(kind, table, keys) for kind, table in tables.items())
    return Result(summary + (calls.caveat if calls else ""), folder.path, draft.notes)


def _entries(settings: Enrich) -> list[Entry]:
    """Gene-set files go by their names, as in the table's `file`."""
    genes, positions = ([path] if path else [] for path in (settings.genes, settings.positions))
    files = {("annotation", name): [path] for name, path in settings.annotation.items()}
    for path in settings.gene_sets:
        files.setdefault(("gene_set", path.name), [*genes]).append(path)
    return [
        {"kind": kind, "name": name, "inputs": own + positions, "first_base": settings.first_base}
        for (kind, name), own in files.items()
    ]


def _table(
    kind: str, keys: list[str], of_signals: bool, found: list[Columns], additions: Additions
) -> pa.Table:
    """The rows that are kept, and the new ones."""
    schema = (annotation_enrichment if kind == "annotation" else gene_set_enrichment)(
        keys, of_signals
    )
    unknown = ("q_value", "q_contrast", "q_hypergeometric", "significant")
    parts = [schema.empty_table()]
    if kept := [entry["name"] for entry in additions.kept if entry["kind"] == kind]:
        rows = read_parquet(additions.folder.path / f"enrichment_{kind}s.parquet", schema.names)
        names = [entry["name"] for entry in additions.earlier if entry["kind"] == kind]
        labels = rows["annotation" if kind == "annotation" else "file"].to_pylist()
        is_kept = {label: _owner(label, names) in kept for label in set(labels)}
        parts.append(rows.filter(pa.array(map(is_kept.get, labels), pa.bool_())).cast(schema))
    parts += [table_of(schema, dict.fromkeys(unknown) | one) for one in found]
    rows = with_q_values(pa.concat_tables(parts).to_pandas(), keys)
    return pa.Table.from_pandas(rows, schema, preserve_index=False).replace_schema_metadata()


def _owner(label: str, names: list[str]) -> str:
    """An annotation's rows are called NAME or NAME:label, and a NAME may have a colon itself."""
    return max((name for name in names if f"{label}:".startswith(f"{name}:")), key=len)


def _summary(kind: str, table: pa.Table, keys: list[str]) -> str:
    found, title = table.filter(table["significant"]).sort_by("p_value"), kind.replace("_", " ")
    head = f"{len(found):,} of {len(table):,} {title} tests are significant at FDR 0.05."
    if "q_contrast" in table.column_names:
        differing = table.filter(pc.less(table["q_contrast"], LEVEL))[kind].unique().to_pylist()
        head += f" Cell types differ in {examples(differing, SHOWN) if differing else 'none'}."
    rows = [
        [
            row[kind],
            " ".join(row[key] for key in keys),
            round(row["leads_inside"]),
            row["fold"],
            row["p_value"],
        ]
        for row in found.slice(0, SHOWN).to_pylist()
    ]
    header = [title.capitalize(), "Hits of", "Leads", "Fold", "p"]
    return f"{head}\n{text_table(header, rows)}" if rows else head
