"""`hbiqtl coloc`: which meQTLs share a causal variant with a trait, and in which cell types."""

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
from hbiqtl.result import text_table
from hbiqtl.scan.calls import Calls
from hbiqtl.scan.finished import FinishedRun
from hbiqtl.settings.downstream import Coloc
from hbiqtl.stages.coloc.regions import cached_regions
from hbiqtl.stages.coloc.trait import colocalize, read_trait
from hbiqtl.store.downstream import COLOC, COLOC_ENRICHMENT
from hbiqtl.store.tables import RowWriter, row_groups, write_parquet

log = logging.getLogger(__name__)

MIN_COLOCALIZED = 10
"""A trait with fewer takes no part in the cell-type enrichment."""


def check_inputs(settings: Coloc) -> None:
    """New clumps delete the earlier colocalizations, which a bad file must not cost."""
    visit = FinishedRun.of(settings.run, settings)
    for trait in read_traits(settings):
        (read_trait if visit.folder.record("coloc") else check_start)(trait, visit.variants)


def run(settings: Coloc) -> str:
    visit = FinishedRun.of(settings.run, settings)
    folder, left_out = (
        visit.folder,
        _left_out(settings, Calls(visit.folder, settings.calls).categories),
    )
    traits = [Trait.from_json(trait.to_json()) for trait in read_traits(settings)]
    for trait in traits:
        check_start(trait, visit.variants)
    regions, clumps = cached_regions(visit, settings), folder.require("clump")["notes"]["clumps"]
    listed = [path for trait in traits if trait.name not in settings.gwas for path in trait.files]
    with folder.stage("coloc", settings, after=["clump"], listed=listed) as draft:
        results = _test_traits(visit, traits, regions, settings, draft.path("coloc.parquet"))
        included = {name: n for name, n in clumps.items() if n and name not in left_out}
        enrichment = list(_enrichment(results, included))
        table = pa.Table.from_pylist(enrichment, COLOC_ENRICHMENT)
        write_parquet(draft.path("coloc_enrichment.parquet"), table)
        draft.notes = {"traits": results, "clumps": clumps, "left_out": left_out}
    return _summary(results, enrichment)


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


def _test_traits(
    visit: FinishedRun, traits: list[Trait], regions: list[Path], settings: Coloc, out: Path
) -> list[dict[str, Any]]:
    tasks = [(visit, trait, regions, out.with_name(f"trait-{i}")) for i, trait in enumerate(traits)]
    results = {}
    for result in visit.work(colocalize, tasks, settings, "Traits"):
        results[result["name"]] = result
        counts = ", ".join(f"{n:,} {why}" for why, n in result["variants"].items() if n)
        log.info("%s: %s", result["name"], counts.replace("_", " "))
        if not result["binary"] and (result["median_se"] or 0) > result["prior_sd"]:
            log.warning(
                "%s: standard errors (median %.3g) exceed the prior SD (%g), so little can "
                "colocalize. If its units are not SDs, set --prior-sd to 0.15 of the trait's SD.",
                *(result[key] for key in ("name", "median_se", "prior_sd")),
            )
    with RowWriter(out, COLOC) as writer:
        for *_, part in tasks:
            for rows in row_groups(part):
                writer.add(rows)
            part.unlink()
    return [results[trait.name] for trait in traits]


def _enrichment(results: list[dict[str, Any]], clumps: dict[str, int]) -> Iterator[dict[str, Any]]:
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


def _summary(results: list[dict[str, Any]], enrichment: list[dict[str, Any]]) -> str:
    rows = []
    for one in results:
        tests = [row for row in enrichment if row["trait"] == one["name"]]
        enriched = ", ".join(row["cell_type"] for row in tests if row["significant"])
        counts = one["variants"]["used"], one["clumps_tested"], sum(one["colocalized"].values())
        rows.append([one["name"], *counts, enriched or ("none" if tests else "too few to test")])
    return text_table(
        ["Trait", "Variants used", "Clumps tested", "Colocalized", "Enriched in"], rows
    )
