"""`hbiqtl coloc`: which meQTLs share a causal variant with a trait, and in which cell types."""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.gwas import Trait, check_start
from hbiqtl.inputs.traits import read_traits
from hbiqtl.models.downstream.enrichment import cell_type_enrichment
from hbiqtl.result import Result, text_table
from hbiqtl.scan.calls import CalledPairs
from hbiqtl.scan.chunk_rows import find_row_groups
from hbiqtl.scan.mapping import Work, map_stage
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Coloc
from hbiqtl.stages.coloc.chunk import Shared, colocalize
from hbiqtl.stages.coloc.traits import Gwas, prepare_traits, read_trait
from hbiqtl.store.additions import Additions, Entry, entries_of, new_entry
from hbiqtl.store.chunks import ChunkedTables
from hbiqtl.store.downstream import COLOC, COLOC_ENRICHMENT
from hbiqtl.store.folder import Draft
from hbiqtl.store.tables import write_parquet

log = logging.getLogger(__name__)

MIN_COLOCALIZED = 10
"""A trait with fewer takes no part in the cell-type enrichment."""
_SHARED = ("calls", "region", "flank", "meqtl_prior_sd")


def run(settings: Coloc) -> Result:
    run = OpenRun.of(settings.run, settings)
    calls, traits = CalledPairs(run.folder, settings.calls), _traits(settings)
    left_out, entries = _left_out(settings, calls.categories), _entries(run, traits)
    extends = _additions(run, settings, entries).extends

    @functools.cache
    def prepare(tables: ChunkedTables) -> Shared:
        groups = find_row_groups(run, ["clumps", "clump_members"])
        return Shared(run, groups, settings, prepare_traits(run, traits, tables.cache, settings))

    def finish(tables: ChunkedTables, draft: Draft) -> None:
        additions, totals = _additions(run, settings, entries), tables.totals()
        found = (
            _findings(entry, gwas, totals, number)
            for number, (entry, gwas) in enumerate(
                zip(entries, prepare(tables).traits, strict=True)
            )
        )
        additions.record(draft, found)
        clumps = run.folder.require("clump")["notes"]["clumps"]
        additions.write(draft, "coloc.parquet", COLOC, tables.rows("coloc"))
        draft.notes |= {"clumps": clumps, "left_out": left_out}
        table = pa.Table.from_pylist(list(_enrichment(draft.notes)), COLOC_ENRICHMENT)
        write_parquet(draft.path("coloc_enrichment.parquet"), table)

    return map_stage(
        Work("Coloc", colocalize, prepare, {"coloc": COLOC}, run.costs, run.worker_bytes),
        run.folder,
        "coloc",
        settings,
        ["clump"],
        finish,
        lambda notes: _summary(notes) + calls.caveat,
        listed=[path for one in traits if one.name not in settings.gwas for path in one.files],
        extends=extends,
    )


def check_inputs(settings: Coloc) -> None:
    """New clumps delete the earlier colocalizations, which a bad file must not cost."""
    run = OpenRun.of(settings.run, settings)
    for trait in read_traits(settings):
        (read_trait if run.folder.record("coloc") else check_start)(trait, run.variants)


def _traits(settings: Coloc) -> list[Trait]:
    """With absolute paths, for the workers."""
    return [Trait.from_json(trait.to_json()) for trait in read_traits(settings)]


def _entries(run: OpenRun, traits: list[Trait]) -> list[Entry]:
    known, entries = entries_of("coloc", run.folder.record("coloc")), []
    for trait in traits:
        own = trait.to_json()
        del own["assumes_sd_units"]
        entries.append(
            new_entry("trait", own.pop("name"), map(Path, own.pop("files")), known, **own)
        )
    return entries


def _additions(run: OpenRun, settings: Coloc, entries: list[Entry]) -> Additions:
    return Additions(run.folder, "coloc", settings, entries, _SHARED, ["leave_out"])


def _findings(entry: Entry, gwas: Gwas, totals: dict[str, Any], number: int) -> Entry:
    counted = {
        "clumps_tested": totals.get("tested", {}).get(str(number), 0),
        "colocalized": totals.get(str(number), {}),
    }
    return entry | gwas.trait.to_json() | gwas.notes() | counted


def _left_out(settings: Coloc, categories: list[str]) -> list[str]:
    names = [
        n
        for item in settings.leave_out
        for n in ([item] if item in categories else item.split(","))
    ]
    for name in set(names) - set(categories):
        raise InputError(
            f"--leave-out names {shown(name)}; choose from {examples(categories, 21)}."
        )
    return names


def _enrichment(notes: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Over all the traits, whichever command added them."""
    results = notes["traits"]
    clumps = {name: n for name, n in notes["clumps"].items() if n and name not in notes["left_out"]}
    found = {one["name"]: [one["colocalized"].get(name, 0) for name in clumps] for one in results}
    found = {trait: counts for trait, counts in found.items() if sum(counts) >= MIN_COLOCALIZED}
    for trait, counts in found.items():
        threshold = 0.05 / (len(found) * len(clumps))
        tests = cell_type_enrichment(np.array(counts), np.array(list(clumps.values())))
        for name, count, score, p_prop, p_exact in zip(clumps, counts, *tests, strict=True):
            yield {
                "trait": trait,
                "cell_type": name,
                "colocalized": count,
                "all_colocalized": sum(counts),
                "clumps": clumps[name],
                "all_clumps": sum(clumps.values()),
                "score": score,
                "p_prop": None if np.isnan(p_prop) else p_prop,
                "p_exact": p_exact,
                "threshold": threshold,
                "significant": bool(p_exact < threshold),
            }


def _summary(notes: dict[str, Any]) -> str:
    rows, enrichment = [], list(_enrichment(notes))
    for one in notes["traits"]:
        tests = [row for row in enrichment if row["trait"] == one["name"]]
        enriched = ", ".join(row["cell_type"] for row in tests if row["significant"])
        counts = one["variants"]["used"], one["clumps_tested"], sum(one["colocalized"].values())
        rows.append([one["name"], *counts, enriched or ("none" if tests else "too few to test")])
    return text_table(
        ["Trait", "Variants used", "Clumps tested", "Colocalized", "Enriched in"], rows
    )
