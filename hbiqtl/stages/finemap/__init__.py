"""`hbiqtl finemap`: each significant CpG's independent signals."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.models.attribution.patterns import VERDICTS
from hbiqtl.result import Result, text_table
from hbiqtl.scan.completion import require_complete
from hbiqtl.scan.effects import EffectModel
from hbiqtl.scan.mapping import Work, map_stage
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Finemap
from hbiqtl.stages.finemap.chunk import FinemapJob, finemap_chunk
from hbiqtl.store import signals as schemas
from hbiqtl.store.chunks import ChunkedTables, Join
from hbiqtl.store.folder import Draft
from hbiqtl.store.tables import RowWriter, read_parquet, write_arrow

_CPG_COLUMNS = ["significant", "gene", "q_value"]
_JOINS = [
    *(Join(name, schemas.GROUP_ROWS) for name in ("signals", "signal_nodes", "signal_ld")),
    Join("credible_sets", schemas.SET_GROUP_ROWS),
    Join("signal_variants", number="row", counted="signals"),
]


def run(settings: Finemap) -> Result:
    run = OpenRun.of(settings.run, settings)
    require_complete(run.folder)
    model = EffectModel.load(run.folder)
    by_table = {
        "signals": schemas.signals(model.cell_types),
        "credible_sets": schemas.CREDIBLE_SETS,
        "signal_nodes": schemas.signal_nodes(model.nodes),
        "signal_ld": schemas.SIGNAL_LD,
        "signal_variants": schemas.SIGNAL_VARIANTS,
    }
    called = run.folder.require("call")["notes"]

    def write_cpgs(folder: Path) -> None:
        write_arrow(folder / "cpgs.arrow", read_parquet(run.path / "cpgs.parquet", _CPG_COLUMNS))

    def prepare(tables: ChunkedTables) -> FinemapJob:
        cpgs = tables.cache.entry("cpgs", tables.id, write_cpgs) / "cpgs.arrow"
        return FinemapJob(run, cpgs, model, called["pair_level"], settings.max_signals)

    def finish(tables: ChunkedTables, draft: Draft) -> None:
        signals = pa.concat_tables(
            rows.select(["cpg_id", "credible_size", "verdict", "under_probe"])
            for rows in tables.rows("signals")
        )
        counts = _count_by_cpg(run, signals["cpg_id"], draft.path("cpg_signals.parquet"))
        verdicts = signals["verdict"].to_pandas().value_counts()
        draft.notes = {
            "cpgs_significant": called["cpgs_significant"],
            "signals": len(signals),
            "cpgs_by_signals": np.bincount(counts)[1:].tolist(),
            "median_set": pc.quantile(signals["credible_size"])[0].as_py(),
            "verdicts": {name: int(verdicts.get(name, 0)) for name in VERDICTS},
            "under_probe": _count_under_probe(signals),
        }

    work = Work("Finemap", finemap_chunk, prepare, by_table, run.costs, run.worker_bytes, _JOINS)
    return map_stage(work, run.folder, "finemap", settings, ["call"], finish, _summary)


def _count_by_cpg(run: OpenRun, cpg_of_signal: pa.ChunkedArray, path: Path) -> np.ndarray:
    ids = read_parquet(run.path / "cpgs.parquet", ["cpg_id"])["cpg_id"].combine_chunks()
    counts = np.bincount(pc.index_in(cpg_of_signal, ids).to_numpy(), minlength=len(ids))
    with RowWriter(path, schemas.CPG_SIGNALS) as writer:
        writer.add({"cpg_id": ids, "n_signals": counts})
    return counts


def _count_under_probe(signals: pa.Table) -> dict[str, int] | None:
    """By verdict; None if no signal is at an array's probe."""
    if signals["under_probe"].null_count == len(signals):
        return None
    verdicts = signals["verdict"].filter(signals["under_probe"]).to_pylist()
    return {name: verdicts.count(name) for name in VERDICTS}


def _summary(notes: dict[str, Any]) -> str:
    by_signals, significant = notes["cpgs_by_signals"], notes["cpgs_significant"]
    head = (
        f"{notes['signals']:,} signals at {sum(by_signals):,} of {significant:,} significant CpGs."
    )
    if unplaced := significant - sum(by_signals):
        head += f" At the other {unplaced:,} the evidence is too weak for a credible set."
    if not notes["signals"]:
        return head
    blocks = [
        f"{head}\nThe median size of a 95% credible set is {notes['median_set']:g}.",
        text_table(["Signals at a CpG", "CpGs"], enumerate(by_signals, 1)),
        _verdict_table(notes["verdicts"], notes["under_probe"]),
    ]
    return "\n\n".join(blocks)


def _verdict_table(verdicts: dict[str, int], under_probe: dict[str, int] | None) -> str:
    if under_probe is None:
        return text_table(["Cell types", "Signals"], verdicts.items())
    rows = [(name, n, n - under_probe[name], under_probe[name]) for name, n in verdicts.items()]
    return (
        text_table(["Cell types", "Signals", "Clear of the probe", "Under the probe"], rows)
        + "\nA variant under the probe can change the reading without changing methylation."
    )
