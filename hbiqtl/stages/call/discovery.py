"""Which CpGs have a meQTL."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hbiqtl.errors import InputError
from hbiqtl.models.scan.multiple_testing import bh_q_values, cpg_p_values, pair_level
from hbiqtl.store import schemas
from hbiqtl.store.genes import annotations_of
from hbiqtl.store.run import UNTESTED, RunFolder
from hbiqtl.store.tables import RowWriter, columns_of, matrix_of, read_parquet

PROFILE_CPGS = 50_000


@dataclass(frozen=True)
class Discovery:
    """Arrays follow the scanned CpGs in the order of the chunks; NaN where not tested."""

    fdr: float
    p: np.ndarray
    q: np.ndarray
    q_bulk: np.ndarray
    chunk_start: np.ndarray

    @property
    def pair_level(self) -> float:
        return pair_level(self.q, self.fdr)

    @property
    def bulk_level(self) -> float:
        return pair_level(self.q_bulk, self.fdr)

    def of_chunk(self, chunk: int) -> Sequence[Any]:
        """p, q and q_bulk. The untested CpGs come after the last chunk, and have NaN."""
        if chunk == len(self.chunk_start) - 1:
            return [np.nan] * 3
        own = slice(*self.chunk_start[chunk : chunk + 2])
        return self.p[own], self.q[own], self.q_bulk[own]


def discover(run: RunFolder, fdr: float) -> Discovery:
    names = ["n_tests", "p_any", "neg_log10_p_bulk"]
    parts = [matrix_of(read_parquet(path, names), names) for path in run.parts("cpg_stats")]
    n_tests, lead_p, bulk = np.concatenate(parts).T
    p = cpg_p_values(lead_p, n_tests)
    q_bulk = bh_q_values(cpg_p_values(2 * 10**-bulk, n_tests))
    found = Discovery(fdr, p, bh_q_values(p), q_bulk, np.cumsum([0, *map(len, parts)]))
    needed = max(found.pair_level, found.bulk_level)
    if needed > schemas.KEPT_LEVEL:
        narrowest = n_tests[(found.q <= fdr) | (q_bulk <= fdr)].min()
        if needed / narrowest > run.settings.keep_p():
            raise InputError(
                f"{run.path}: --fdr {fdr:g} selects pairs that the scan did not keep. Use --fdr "
                f"{schemas.KEPT_LEVEL}, or `fit` with --keep {1.05 * fdr / narrowest:.2g}."
            )
    return found


def write_cpgs(run: RunFolder, found: Discovery, path: Path) -> None:
    with RowWriter(path, schemas.CPGS) as writer:
        for chunk, part in enumerate([*run.parts("cpg_stats"), run.path / UNTESTED]):
            table, (p, q, q_bulk) = read_parquet(part), found.of_chunk(chunk)
            writer.add(
                columns_of(table)
                | columns_of(annotations_of(run, table["cpg_id"], [chunk]))
                | {"p_cpg": p, "q_value": q, "significant": q <= found.fdr}
                | {"q_bulk": q_bulk, "significant_bulk": q_bulk <= found.fdr}
                | {"in_reference": run.in_reference(table["cpg_id"])}
            )


def type_profiles(run: RunFolder, found: Discovery) -> np.ndarray:
    """(types, CpGs): each type's mean methylation, at an even sample of the tested CpGs."""
    names, tested = schemas.per_type("level", run.cell_types), found.q >= 0
    chosen = tested & ((np.cumsum(tested) - 1) % (tested.sum() // PROFILE_CPGS + 1) == 0)
    masks = np.split(chosen, found.chunk_start[1:-1])
    parts = zip(run.parts("cpg_stats"), masks, strict=True)
    return np.concatenate([matrix_of(read_parquet(p, names), names)[m] for p, m in parts]).T
