"""`hbiqtl call`: significant meQTLs and their cell types."""

import logging
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError
from hbiqtl.inputs.newick import read_newick
from hbiqtl.models.attribution import mixture as attribution
from hbiqtl.models.lineage import Lineage, blood_lineage
from hbiqtl.models.scan.emiwls import PUBLISHED_LEVEL
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.result import text_table
from hbiqtl.scan.completion import require_complete
from hbiqtl.scan.plan import WORKER_BASE_BYTES
from hbiqtl.settings.scan import Call
from hbiqtl.stages.call.chunk import Rules, call_chunk, part_path, table_schemas
from hbiqtl.stages.call.discovery import Discovery, discover, type_profiles, write_cpgs
from hbiqtl.stages.call.evidence import Evidence
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import RowWriter, read_parquet

log = logging.getLogger(__name__)

MAX_LEADS = 20_000
SHOWN_PATTERNS = 10


def run(settings: Call) -> str:
    folder = RunFolder(settings.run)
    require_complete(folder)
    types = folder.cell_types
    found = discover(folder, settings.fdr)
    lineage, source = _lineage(settings, folder, found)
    log.info("Lineage (%s): %s", source, lineage.to_newick())
    rules = _learn_rules(folder, found, lineage)
    with folder.stage("call", settings, after=["fit"]) as draft:
        write_cpgs(folder, found, draft.path("cpgs.parquet"))
        counts = _write_calls(folder, settings, rules, draft.scratch)
        draft.notes = {
            "cpgs_tested": int((found.q >= 0).sum()),
            "cpgs_significant": int((found.q <= found.fdr).sum()),
            "cpgs_significant_bulk": int((found.q_bulk <= found.fdr).sum()),
            "pair_level": rules.pair_level,
            "published_threshold": rules.published_p,
            "lineage": lineage.to_newick(),
            "lineage_source": source,
            "sorted_cells": rules.platform.describe() if rules.platform else None,
            "rows": {name: counts["rows", name] for name in table_schemas(types)},
            "patterns": {
                name: count for (what, name), count in sorted(counts.items()) if what == "patterns"
            },
        } | {
            f"{rule}_{unit}": {name: counts[f"{rule}_{unit}", name] for name in types}
            for rule in ("calibrated", "published")
            for unit in ("cpgs", "pairs")
        }
    return _summary(settings, types, draft.notes)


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


def _learn_rules(folder: RunFolder, found: Discovery, lineage: Lineage) -> Rules:
    types, leads = folder.cell_types, _significant_leads(folder, found)
    clades = [[types.index(leaf) for leaf in leaves] for _, leaves in lineage.clades()]
    patterns = attribution.lineage_patterns(len(types), clades)
    platform = leads.platform()
    mixture = None
    if len(leads.b):
        mixture = attribution.learn_mixture(*leads.likelihood(platform), patterns)
    names = ["all" if len(p) == len(types) else "+".join(types[k] for k in p) for p in patterns]
    return Rules(
        found.pair_level,
        found.bulk_level,
        PUBLISHED_LEVEL / max(folder.scan["counts"]["pairs"], 1) / len(types),
        mixture,
        names if len(leads.b) >= attribution.MIN_LEADS_FOR_PATTERNS else None,
        platform,
    )


def _significant_leads(folder: RunFolder, found: Discovery) -> Evidence:
    """An even sample along the genome, so that memory does not grow with it."""
    step = int((found.q <= found.fdr).sum()) // MAX_LEADS + 1
    tables, before = [], 0
    for chunk, path in enumerate(folder.parts("evidence")):
        significant = found.significant_in(chunk)
        chosen = significant & ((before + np.cumsum(significant) - 1) % step == 0)
        before += significant.sum()
        table = read_parquet(path)
        tables.append(table.filter(table["is_lead"].to_numpy() & chosen[table["cpg"].to_numpy()]))
    return Evidence.of(pa.concat_tables(tables), folder)


def _write_calls(
    folder: RunFolder, settings: Call, rules: Rules, out: Path
) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory(dir=out.absolute()) as name:
        parts = Path(name)
        tasks = [(folder.path.absolute(), chunk, rules, parts) for chunk in range(folder.n_chunks)]
        for result in run_tasks(call_chunk, tasks, settings, "Call", WORKER_BASE_BYTES):
            counts.update(result)
        for table, schema in table_schemas(folder.cell_types).items():
            with RowWriter(out / f"{table}.parquet", schema) as writer:
                for chunk in range(folder.n_chunks):
                    writer.add(read_parquet(part_path(parts, table, chunk)))
    return counts


def _summary(settings: Call, types: list[str], notes: dict[str, Any]) -> str:
    head = (
        f"{notes['cpgs_significant']:,} of {notes['cpgs_tested']:,} tested CpGs have a meQTL at "
        f"FDR {settings.fdr:g} ({notes['rows']['meqtls']:,} pairs)."
    )
    keys = ("calibrated_cpgs", "calibrated_pairs", "published_cpgs", "published_pairs")
    blocks = [
        head,
        text_table(
            ["Cell type", "CpGs called", "Pairs called", "CpGs, published", "Pairs, published"],
            [[name, *(notes[key][name] for key in keys)] for name in types],
        ),
    ]
    patterns = Counter(notes["patterns"]).most_common()
    if len(patterns) > SHOWN_PATTERNS:
        patterns[SHOWN_PATTERNS:] = [("(others)", sum(n for _, n in patterns[SHOWN_PATTERNS:]))]
    if patterns:
        blocks.append(
            text_table([f"Pattern ({notes['lineage_source']} lineage)", "CpGs"], patterns)
        )
    elif notes["cpgs_significant"]:
        blocks.append(f"Patterns need {attribution.MIN_LEADS_FOR_PATTERNS} significant CpGs.")
    if notes["sorted_cells"]:
        blocks.append(notes["sorted_cells"]["summary"])
    return "\n\n".join(blocks)
