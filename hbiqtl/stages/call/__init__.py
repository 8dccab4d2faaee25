"""`hbiqtl call`: significant meQTLs and their cell types."""

import functools
import logging
from collections import Counter
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError
from hbiqtl.inputs.newick import read_newick
from hbiqtl.models.attribution.mixture import MIN_LEADS_FOR_PATTERNS
from hbiqtl.models.lineage import Lineage, blood_lineage
from hbiqtl.models.scan.multiple_testing import published_threshold
from hbiqtl.result import Result, text_table
from hbiqtl.scan.completion import require_complete
from hbiqtl.scan.effects import MODEL_FILE, EffectModel
from hbiqtl.scan.mapping import Work, map_stage
from hbiqtl.settings.scan import Call
from hbiqtl.stages.call.chunk import Rules, call_chunk, table_schemas
from hbiqtl.stages.call.discovery import Discovery, discover, type_profiles, write_cpgs
from hbiqtl.store.chunks import ChunkedTables, Join
from hbiqtl.store.folder import Draft
from hbiqtl.store.run import RunFolder

log = logging.getLogger(__name__)

MIN_LEADS_FOR_RELIABILITY = 200


def run(settings: Call) -> Result:
    folder = RunFolder(settings.run)
    require_complete(folder)
    types = folder.cell_types
    found = discover(folder, settings.fdr)
    lineage, source = _lineage(settings, folder, found)
    log.info("Lineage (%s): %s", source, lineage.to_newick())
    published_p = float(published_threshold(folder.scan["counts"]["pairs"], len(types)))

    def learned(tables: ChunkedTables) -> EffectModel:
        """By the first shard that asks, so that all have the very same."""

        def learn(place: Path) -> None:
            EffectModel.learn(folder, lineage, found.q <= found.fdr).write(place / MODEL_FILE)

        return EffectModel.read(tables.cache.entry("model", tables.id, learn) / MODEL_FILE)

    def prepare(tables: ChunkedTables) -> tuple[Path, Rules]:
        rules = Rules(found.pair_level, found.bulk_level, published_p, learned(tables))
        return folder.path.absolute(), rules

    schemas, costs = table_schemas(types), folder.scan["chunk_costs"]
    work = Work("Call", call_chunk, prepare, schemas, costs, joins=list(map(Join, schemas)))

    def finish(tables: ChunkedTables, draft: Draft) -> None:
        write_cpgs(folder, found, draft.path("cpgs.parquet"))
        model = learned(tables)
        model.write(draft.path(MODEL_FILE))
        draft.notes = {
            "cpgs_tested": int((found.q >= 0).sum()),
            "cpgs_significant": int((found.q <= found.fdr).sum()),
            "cpgs_significant_bulk": int((found.q_bulk <= found.fdr).sum()),
            "pair_level": found.pair_level,
            "published_threshold": published_p,
            "lineage": lineage.to_newick(),
            "lineage_source": source,
            "sorted_cells": model.platform.describe() if model.platform else None,
            "reliability": _reliability(model),
            "verdicts": {},
            "confined_to": {},
        } | tables.totals()

    summary = functools.partial(_summary, settings, folder)
    return map_stage(work, folder, "call", settings, ["fit"], finish, summary)


def _lineage(settings: Call, folder: RunFolder, found: Discovery) -> tuple[Lineage, str]:
    types = folder.cell_types
    if settings.lineage is not None:
        text = read_newick(settings.lineage)
        try:
            return Lineage.from_newick(text).pruned(types), "given"
        except InputError as error:
            raise InputError(f"{settings.lineage}: {error}") from None
    if (blood := blood_lineage(types)) is not None:
        return blood, "blood"
    return Lineage.cluster(types, type_profiles(folder, found)), "clustered"


def _reliability(model: EffectModel) -> dict[str, list[float]] | None:
    """Of each type's proportions, with its standard error."""
    if model.attribution is None or model.leads < MIN_LEADS_FOR_RELIABILITY:
        return None
    rows = zip(model.cell_types, *model.attribution.leakage.reliability(), strict=True)
    return {name: [float(share), float(error)] for name, share, error in rows}


def _summary(settings: Call, folder: RunFolder, notes: dict[str, Any]) -> str:
    head = (
        f"{notes['cpgs_significant']:,} of {notes['cpgs_tested']:,} tested CpGs have a meQTL at "
        f"FDR {settings.fdr:g} ({notes['rows']['meqtls']:,} pairs)."
    )
    keys = ("calibrated_cpgs", "calibrated_pairs", "published_cpgs", "published_pairs")
    header = ["Cell type", "CpGs called", "Pairs called", "CpGs, published", "Pairs, published"]
    rows = [[name, *(notes[key][name] for key in keys)] for name in folder.cell_types]
    if reliability := notes.get("reliability"):
        header.append("Reliability")
        for row in rows:
            row.append("{:.2f} +/- {:.2f}".format(*reliability[row[0]]))
    blocks = [head, text_table(header, rows)]
    if reliability:
        blocks[-1] += (
            "\nReliability is the share of a type's own effects that errors in the proportions "
            "leave in it."
        )
    if not folder.settings.covers_published():
        blocks[-1] += (
            "\nThe published rule saw the kept pairs only; `fit --keep published` sees all."
        )
    if notes.get("verdicts"):
        blocks.append(_verdict_table(notes))
    if 0 < notes["cpgs_significant"] < MIN_LEADS_FOR_PATTERNS:
        blocks.append(f"Verdicts need {MIN_LEADS_FOR_PATTERNS} significant CpGs.")
    if notes["sorted_cells"]:
        blocks.append(notes["sorted_cells"]["summary"])
    return "\n\n".join(blocks)


def _verdict_table(notes: dict[str, Any]) -> str:
    counts, nodes = Counter(notes["verdicts"]), Counter(notes["confined_to"]).most_common()
    rows = [
        ("shared by all types", counts["shared"]),
        *((f"confined to {node}", count) for node, count in nodes),
        ("confined, but the other types are saturated", counts["saturated"]),
        ("unresolved", counts["unresolved"]),
    ]
    return text_table([f"Verdict on the lead ({notes['lineage_source']} lineage)", "CpGs"], rows)
