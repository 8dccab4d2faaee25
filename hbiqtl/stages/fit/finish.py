"""What the last job of a scan does: add up the counts and check the study as a whole."""

import logging
from collections import Counter
from typing import Any

from hbiqtl.dataset.dataset import Dataset
from hbiqtl.result import text_table
from hbiqtl.settings.scan import Fit
from hbiqtl.stages.fit.checks import check_study, warnings
from hbiqtl.store.run import UNTESTED, RunFolder
from hbiqtl.store.tables import read_parquet

log = logging.getLogger(__name__)


def finish(dataset: Dataset, run: RunFolder, settings: Fit) -> dict[str, Any]:
    """Call it under the run's lock, once every chunk is done. Returns the scan's counts."""
    record = run.record("fit")
    if record is not None:
        results = record["notes"]
    else:
        results = {"counts": _counts(run), "checks": check_study(dataset, run)}
        run.finish(results)
        with run.stage("fit", settings, known=dataset.inputs) as draft:
            draft.notes.update(results)
    for warning in warnings(results["checks"]):
        log.warning("%s", warning)
    return results["counts"]


def summary(run: RunFolder, counts: dict[str, Any]) -> str:
    rows = [(f"CpGs, {status}", number) for status, number in counts["cpgs"].items()]
    rows += [("Variants, tested", counts["variants"])]
    rows += [(f"Variants, {why}", number) for why, number in counts["variants_dropped"].items()]
    rows += [("Pairs, tested", counts["pairs"]), ("Pairs, kept", counts["kept"])]
    for name in ("kept_with_prior", "singular", "unconverged"):
        rows += [(f"Pairs, {name}", counts[name])] if counts.get(name) else []
    rows += [(f"Priors, {name}", number) for name, number in counts.get("priors", {}).items()]
    rows = [(label.replace("_", " "), number) for label, number in rows]
    return text_table([f"Scan in {run.path}", "Count"], rows)


def _counts(run: RunFolder) -> dict[str, Any]:
    """Chunks' counts added up; a name such as `group.item` goes into a dict for its group."""
    totals: Counter[str] = Counter()
    for chunk in range(run.n_chunks):
        totals.update(run.chunk_counts(chunk))
    for path in (*run.parts("cpg_stats"), run.path / UNTESTED):
        statuses = read_parquet(path, ["status"])["status"].value_counts().to_pylist()
        totals.update({f"cpgs.{row['values']}": row["counts"] for row in statuses})
    counts: dict[str, Any] = {"cpgs": {"tested": 0}, "variants_dropped": {}}
    for name, number in sorted(totals.items()):
        group, _, item = name.rpartition(".")
        (counts.setdefault(group, {}) if group else counts)[item] = number
    return counts
