"""`hbiqtl trans`: variants against CpGs far from them. A chunk is a run of variants."""

import shutil
from typing import Any

from hbiqtl.result import Result, text_table
from hbiqtl.scan.effects import EffectModel
from hbiqtl.scan.mapping import Work, map_stage
from hbiqtl.scan.plan import DOSAGE_BYTES, WORKER_BASE_BYTES
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Trans
from hbiqtl.stages.trans.chunk import TransJob, scan_chunk
from hbiqtl.stages.trans.cpgs import StoredCpgs, choose_cpgs
from hbiqtl.stages.trans.finish import write_tables
from hbiqtl.stages.trans.variants import TransPlan
from hbiqtl.store.chunks import ChunkedTables
from hbiqtl.store.folder import Draft
from hbiqtl.store.trans import hotspots, trans

LEVEL = 0.05


def run(settings: Trans) -> Result:
    run = OpenRun.of(settings.run, settings)
    run.folder.require("call")
    cpgs = choose_cpgs(run, settings)
    plan, n_cpgs = TransPlan.of(run, settings), int(cpgs["chosen"].to_numpy().sum())
    threshold = LEVEL / (n_cpgs * plan.n_tests)

    def prepare(tables: ChunkedTables) -> TransJob:
        folder = run.cache.entry(
            "trans", tables.id, lambda folder: StoredCpgs.write(folder, run, cpgs, settings)
        )
        return TransJob(run, settings, plan.folder, folder, EffectModel.load(run.folder), threshold)

    def finish(tables: ChunkedTables, draft: Draft) -> None:
        sizes = {"cpgs": n_cpgs, "variants": plan.bounds[-1], "n_tests": plan.n_tests}
        draft.notes = sizes | {"threshold": threshold} | tables.totals()
        draft.notes |= write_tables(tables, plan.contigs, schemas["trans"], draft)
        shutil.rmtree(run.cache.place("trans", tables.id), ignore_errors=True)

    types, memory = run.folder.cell_types, WORKER_BASE_BYTES + DOSAGE_BYTES
    schemas = {"trans": trans(types), "hotspots": hotspots(types)}
    work = Work("Trans", scan_chunk, prepare, schemas, plan.costs, memory)
    return map_stage(work, run.folder, "trans", settings, ["call"], finish, _summary)


def _summary(notes: dict[str, Any]) -> str:
    rows = [
        ("CpGs", notes["cpgs"]),
        ("Variants", notes["variants"]),
        ("Pairs, tested", notes["pairs"]),
        ("Pairs, kept", notes["kept"]),
        (f"Pairs, significant (p <= {notes['threshold']:.2g})", notes["significant"]),
        ("Leads, significant", notes["leads"]),
        ("Of those, composition suspects", notes["suspect_leads"]),
        ("Hotspots", notes["hotspots"]),
    ]
    lines = [text_table(["Trans meQTLs", "Count"], rows)]
    if notes["top_hotspots"]:
        lines += [
            "",
            text_table(["Hotspot", "CpGs", "Called in", "Verdict"], notes["top_hotspots"]),
        ]
    if notes["leads"]:
        lines += [
            "",
            "Cross-reactive probes pass for trans meQTLs; mask them with --exclude-probes.",
        ]
    return "\n".join(lines)
