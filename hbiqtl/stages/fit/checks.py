"""What ruins a study silently: swapped samples, mismatched genome builds, nothing to test."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.dataset import Dataset
from hbiqtl.errors import examples
from hbiqtl.models.cohort.swaps import Scores, score_samples
from hbiqtl.models.scale import to_m_scale
from hbiqtl.store import schemas
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.run import SAMPLE_SCORES, RunFolder
from hbiqtl.store.tables import read_parquet, table_of, write_parquet

STRONG = 3
"""A lead is strong when -log10 of its p-value, corrected for its window, is above this."""
MAX_MEQTLS = 200
LOCUS = 200_000
MIN_LEADS = 30
MIN_WINDOW = 100_000


def check_study(dataset: Dataset, run: RunFolder) -> dict[str, Any]:
    """Write the samples' scores, and return the findings for the run's record."""
    leads = _strong_leads(run)
    return {
        "swaps": _swaps(dataset, run, leads),
        "leads_near_cpg": _nearness(dataset, leads),
        "nothing_tested": not any(read_parquet(p, ["n"]).num_rows for p in run.parts("pairs")),
    }


def warnings(checks: dict[str, Any]) -> list[str]:
    lines, near = [], checks["leads_near_cpg"]
    if checks["nothing_tested"]:
        lines.append(
            "No pair was tested. The counts say why; if they show no variants at all, compare "
            "the CpGs' positions with the genotypes'."
        )
    if suspects := checks["swaps"]["suspects"]:
        lines.append(
            f"The methylation of {len(suspects):,} sample(s) does not follow their genotypes: "
            f"{examples([one['sample'] for one in suspects], 20)}. They may be swapped or "
            "contaminated; mend that with --sample-map or --samples."
        )
        lines += [
            f"The methylation of {one['sample']!r} fits the genotypes of {one['best_match']!r}."
            for one in suspects[:20]
            if one["best_match"] is not None
        ]
    if near["clustered"] is False:
        lines.append(
            f"Leads do not cluster near their CpGs: {near['share_near']:.0%} of {near['leads']:,} "
            f"lie within {near['near_bp']:,} bp, and chance gives 10%. Are the CpG positions and "
            "the genotypes on the same genome build?"
        )
    return lines


def _strong_leads(run: RunFolder) -> pa.Table:
    names = ["cpg_id", "variant_id", "distance", "n_tests", "neg_log10_p", "neg_log10_p_bulk"]
    corrected = pc.field("neg_log10_p") - pc.log10(pc.field("n_tests"))
    parts = (read_parquet(path, names) for path in run.parts("cpg_stats"))
    return pa.concat_tables(part.filter(corrected > STRONG) for part in parts)


def _nearness(dataset: Dataset, leads: pa.Table) -> dict[str, Any]:
    near_bp = dataset.window // 10
    share = float((np.abs(leads["distance"].to_numpy()) <= near_bp).mean()) if len(leads) else None
    telling = len(leads) >= MIN_LEADS and dataset.window >= MIN_WINDOW
    clustered = share > 0.25 if share is not None and telling else None
    return {"leads": len(leads), "share_near": share, "near_bp": near_bp, "clustered": clustered}


def _swaps(dataset: Dataset, run: RunFolder, leads: pa.Table) -> dict[str, Any]:
    methylation, dosages = _independent_meqtls(dataset, leads)
    scores = score_samples(dataset.design, methylation, dosages) if len(dosages) else None
    if scores is None:
        return {"meqtls": 0, "suspects": []}
    table = _score_table(dataset.samples, scores)
    with atomic_path(run.path / SAMPLE_SCORES, private=True) as partial:
        write_parquet(partial, table)
    suspects = table.filter(scores.suspect).select(["sample", "best_match"]).to_pylist()
    return {"meqtls": len(dosages), "suspects": suspects}


def _independent_meqtls(dataset: Dataset, leads: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The strongest leads' M-values and dosages, one to a locus."""
    best = leads.sort_by([("neg_log10_p_bulk", "descending")])[: 10 * MAX_MEQTLS]
    planned = dataset.planned.filter(pc.is_in(dataset.planned["cpg_id"], best["cpg_id"]))
    cpgs = {cpg["cpg_id"]: cpg for cpg in planned.to_pylist()}
    taken: dict[str, list[int]] = {}
    rows: list[int] = []
    dosages = []
    for lead in best.to_pylist():
        cpg = cpgs[lead["cpg_id"]]
        pos, near = cpg["pos"] + lead["distance"], taken.setdefault(cpg["contig"], [])
        if len(rows) < MAX_MEQTLS and all(abs(pos - other) > LOCUS for other in near):
            near.append(pos)
            variants = dataset.genotypes.read(cpg["contig"], pos, pos)
            dosages.append(variants.dosages[variants.ids.to_pylist().index(lead["variant_id"])])
            rows.append(cpg["row"])
    values = dataset.methylation.values(np.array(rows, int))
    return to_m_scale(values, dataset.scale), np.array(dosages, float)


def _score_table(samples: list[str], scores: Scores) -> pa.Table:
    best_match = [samples[i] if i >= 0 else None for i in scores.best_match]
    columns = scores._asdict() | {"sample": samples, "best_match": best_match}
    return table_of(schemas.SAMPLE_SCORES, columns)
