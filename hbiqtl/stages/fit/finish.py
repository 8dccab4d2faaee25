"""What the last job of a scan does: add up the counts and check the study as a whole."""

import logging
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from hbiqtl.dataset.dataset import Dataset
from hbiqtl.result import Result, text_table
from hbiqtl.settings.scan import Fit
from hbiqtl.stages.fit.checks import check_study, warnings
from hbiqtl.store.run import UNTESTED, RunFolder
from hbiqtl.store.tables import read_parquet

log = logging.getLogger(__name__)


def finish(dataset: Dataset, run: RunFolder, annotations: Path, settings: Fit) -> None:
    """Call it under the run's lock, once every chunk is done."""
    notes = {"counts": _counts(run), "checks": check_study(dataset, run)}
    run.finish(notes)
    with run.stage("fit", settings, known=run.scan["inputs"]) as draft:
        draft.notes, draft.private = notes, True
        for path in annotations.glob("*.parquet"):
            shutil.copyfile(path, draft.path(path.name))


def result(run: RunFolder) -> Result:
    notes = run.require("fit")["notes"]
    for warning in warnings(notes["checks"]):
        log.warning("%s", warning)
    return Result(_summary(run, notes["counts"]), run.path, notes)


def _summary(run: RunFolder, counts: dict[str, Any]) -> str:
    rows = [(f"CpGs, {status}", number) for status, number in counts["cpgs"].items()]
    rows += [("Variants, tested", counts["variants"])]
    rows += [(f"Variants, {why}", number) for why, number in counts["variants_dropped"].items()]
    rows += [("Pairs, tested", counts["pairs"]), ("Pairs, kept", counts["kept"])]
    for name in ("kept_with_prior", "singular", "unconverged"):
        rows += [(f"Pairs, {name}", counts[name])] if counts.get(name) else []
    rows += [(f"Priors, {name}", number) for name, number in counts.get("priors", {}).items()]
    rows = [(label.replace("_", " "), number) for label, number in rows]
    maf = run.settings.maf_bound(len(run.scan["samples"]))
    return text_table([f"Scan in {run.path}", "Count"], rows) + f"\nLeast MAF: {maf}"


def _counts(run: RunFolder) -> dict[str, Any]:
    cpgs = Counter({"tested": 0})
    for path in (*run.parts("cpg_stats"), run.path / UNTESTED):
        statuses = read_parquet(path, ["status"])["status"].value_counts().to_pylist()
        cpgs.update({row["values"]: row["counts"] for row in statuses})
    return {"cpgs": dict(cpgs), "variants_dropped": {}} | run.scanned.totals()
