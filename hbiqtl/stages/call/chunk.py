"""A worker's task: turn one chunk's kept pairs into its rows of the three tables of calls."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtr

from hbiqtl.models.attribution import CALL_LFSR
from hbiqtl.models.scan.multiple_testing import passes_published
from hbiqtl.scan.effects import EffectModel, Evidence
from hbiqtl.store import schemas
from hbiqtl.store.chunks import Writers
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import by_type, columns_of, matrix_of, read_parquet, row_groups


@dataclass(frozen=True)
class Rules:
    pair_level: float
    bulk_level: float
    published_p: float
    model: EffectModel


def table_schemas(cell_types: list[str]) -> dict[str, pa.Schema]:
    return {
        "meqtls": schemas.meqtls(cell_types),
        "meqtls_published": schemas.PUBLISHED,
        "meqtls_bulk": schemas.BULK,
    }


def call_chunk(shared: tuple[Path, Rules], chunk: int, writers: Writers) -> Counter[str]:
    run, rules = RunFolder(shared[0]), shared[1]
    cpg_stats = read_parquet(run.part("cpg_stats", chunk))
    n_tests = cpg_stats["n_tests"].to_numpy()
    counts: Counter[str] = Counter()
    cpgs: dict[tuple[str, str], set[str]] = {}
    for pairs, callable_pairs, evidence in _row_groups(run, chunk):
        window = n_tests[evidence["cpg"].to_numpy()]
        p_any, p_bulk = matrix_of(callable_pairs, ["p_any", "p_bulk"]).T
        # The slack covers rounding between a CpG's q-value and its lead's own test.
        significant = p_any * window <= rules.pair_level * (1 + 1e-12)
        bulk = callable_pairs.filter(2 * p_bulk * window <= rules.bulk_level * (1 + 1e-12))
        meqtls = _meqtls(
            callable_pairs.filter(significant), evidence.filter(significant), cpg_stats, rules.model
        )
        published = _published(pairs, run.cell_types, rules.published_p)
        for name, columns in zip(writers, (meqtls, published, columns_of(bulk)), strict=True):
            writers[name].add(columns)
        for (rule, name), cpg_ids in _calls(run.cell_types, meqtls, published):
            counts[f"{rule}_pairs.{name}"] += len(cpg_ids)
            cpgs.setdefault((rule, name), set()).update(cpg_ids.unique().to_pylist())
        counts.update(_verdicts(meqtls))
    counts.update({f"{rule}_cpgs.{name}": len(ids) for (rule, name), ids in cpgs.items()})
    counts.update({f"rows.{name}": writer.rows for name, writer in writers.items()})
    return counts


def _row_groups(run: RunFolder, chunk: int) -> Iterator[tuple[pa.Table, pa.Table, pa.Table]]:
    """Kept pairs, those of them that have evidence, and that evidence."""
    evidence = read_parquet(run.part("evidence", chunk))
    rows, start = evidence["pair"].to_numpy(), 0
    for pairs in row_groups(run.part("pairs", chunk)):
        low, high = np.searchsorted(rows, [start, start + len(pairs)])
        yield pairs, pairs.take(rows[low:high] - start), evidence.slice(low, high - low)
        start += len(pairs)


def _meqtls(
    pairs: pa.Table, table: pa.Table, cpg_stats: pa.Table, model: EffectModel
) -> dict[str, Any]:
    evidence = Evidence.stored(table, cpg_stats, model.cell_types)
    standard_errors = np.sqrt(np.diagonal(evidence.v, axis1=1, axis2=2))
    return {
        **columns_of(pairs),
        **columns_of(table),
        **model.attribute(evidence).columns,
        **by_type("ls_se", model.cell_types, standard_errors),
    }


def _published(pairs: pa.Table, cell_types: list[str], threshold: float) -> dict[str, Any]:
    beta = matrix_of(pairs, schemas.per_type("hbi_beta", cell_types))
    se = matrix_of(pairs, schemas.per_type("hbi_se", cell_types))
    rows, types = np.nonzero(passes_published(beta, se, threshold))
    beta, se = beta[rows, types], se[rows, types]
    return columns_of(pairs.take(rows)) | {
        "cell_type": pa.array(cell_types).take(types),
        "hbi_beta": beta,
        "hbi_se": se,
        "hbi_p": 2 * ndtr(-np.abs(beta) / se),
    }


def _verdicts(meqtls: dict[str, Any]) -> Iterator[str]:
    """What each lead counts as."""
    leads = np.flatnonzero(meqtls["is_lead"])
    names = ("verdict", "confined_to", "outside_saturated")
    for verdict, node, saturated in zip(
        *(meqtls[n].take(leads).tolist() for n in names), strict=True
    ):
        yield "verdicts.saturated" if saturated else f"verdicts.{verdict}"
        if node and not saturated:
            yield f"confined_to.{node}"


def _calls(
    cell_types: list[str], meqtls: dict[str, Any], published: dict[str, Any]
) -> Iterator[tuple[tuple[str, str], pa.ChunkedArray]]:
    """The CpG of each pair that is called, by rule and type."""
    for name in cell_types:
        yield ("calibrated", name), meqtls["cpg_id"].filter(meqtls[f"lfsr_{name}"] < CALL_LFSR)
        yield (
            ("published", name),
            published["cpg_id"].filter(pc.equal(published["cell_type"], name)),
        )
