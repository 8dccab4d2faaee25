"""`hbiqtl coloc`: which meQTLs share a causal variant with a trait, and in which cell types."""

import functools
from typing import Any

import pyarrow as pa

from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.gwas import Trait, check_start
from hbiqtl.inputs.traits import read_traits
from hbiqtl.result import Result, text_table
from hbiqtl.scan.calls import CalledPairs
from hbiqtl.scan.mapping import map_stage
from hbiqtl.scan.run import OpenRun, read_variants
from hbiqtl.settings.downstream import Coloc
from hbiqtl.stages.coloc import on_clumps, on_signals
from hbiqtl.stages.coloc.traits import Gwas, prepare_traits, read_trait
from hbiqtl.store.additions import Additions, Entry
from hbiqtl.store.chunks import ChunkedTables
from hbiqtl.store.folder import Draft
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import read_parquet, write_parquet

_SHARED = ("calls", "region", "flank", "meqtl_prior_sd")


def run(settings: Coloc) -> Result:
    run = OpenRun.of(settings.run, settings)
    calls, traits = CalledPairs(run.folder, settings.calls), read_traits(settings)
    method = on_signals if settings.calls == "calibrated" else on_clumps
    added = Additions(run.folder, "coloc", settings, [*map(_entry, traits)], _SHARED, ["leave_out"])

    @functools.cache
    def prepared(tables: ChunkedTables) -> list[Gwas]:
        return prepare_traits(run.folder, traits, tables.cache, settings)

    work = method.work(run, settings, prepared)

    def finish(tables: ChunkedTables, draft: Draft) -> None:
        totals, found = tables.totals(), []
        for number, gwas in enumerate(prepared(tables)):
            counted = {
                f"{method.UNIT}_tested": totals.get("tested", {}).get(str(number), 0),
                "colocalized": totals.get(str(number), {}),
            }
            found.append(gwas.trait.to_json() | gwas.notes() | counted)
        added.record(draft, found)
        added.write(draft, "coloc.parquet", work.schemas["coloc"], tables.rows("coloc"))
        tests = method.enrichment(run, settings, draft)
        write_parquet(draft.path("coloc_enrichment.parquet"), tests)

    def summary(notes: dict[str, Any]) -> str:
        tests = read_parquet(run.path / "coloc_enrichment.parquet")
        return _summary(notes["traits"], method.UNIT, tests) + calls.caveat

    return map_stage(
        work,
        run.folder,
        "coloc",
        settings,
        [method.SOURCE],
        finish,
        summary,
        listed=[path for one in traits if one.name not in settings.gwas for path in one.files],
        extends=added.extends,
    )


def check_inputs(settings: Coloc) -> None:
    """New clumps delete the earlier colocalizations, which a bad file must not cost."""
    folder = RunFolder(settings.run)
    tested = RunVariants(read_variants(folder), folder.autosomes)
    for trait in read_traits(settings):
        (read_trait if folder.record("coloc") else check_start)(trait, tested)


def _entry(trait: Trait) -> Entry:
    own = {name: getattr(trait, name) for name in ("columns", "match", "binary", "prior_sd")}
    return {"kind": "trait", "name": trait.name, "inputs": trait.files} | own


def _summary(traits: list[Entry], unit: str, tests: pa.Table) -> str:
    rows, enrichment = [], tests.to_pylist()
    for one in traits:
        own = [row for row in enrichment if row["trait"] == one["name"]]
        named = ", ".join(row["cell_type"] for row in own if row.get("best", row["significant"]))
        counts = one["variants"]["used"], one[f"{unit}_tested"], sum(one["colocalized"].values())
        rows.append([one["name"], *counts, named or ("none" if own else "too few to test")])
    header = ["Trait", "Variants used", f"{unit.capitalize()} tested", "Colocalized", "Enriched in"]
    return text_table(header, rows)
