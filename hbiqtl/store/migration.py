"""Folders of earlier format versions, read as today's. Nothing on disk is changed."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

FORMAT_1_SETTINGS: dict[str, Any] = {"quantitative": ["*"]}
"""Settings of `fit` that format 1 lacks, at the values that read its inputs as it did."""


def upgrade_scan(scan: dict[str, Any]) -> dict[str, Any]:
    """run.json. Format 1 has no `chunks`; `RunFolder.chunks` finds them from its tables."""
    if scan["format_version"] > 1:
        return scan
    genotypes = [
        one for one in scan["inputs"]["genotypes"] if not one["path"].endswith((".tbi", ".csi"))
    ]
    return scan | {
        # --scale auto had another rule, so its outcome stands in for it.
        "settings": FORMAT_1_SETTINGS | scan["settings"] | {"scale": scan["scale"]},
        "inputs": scan["inputs"] | {"genotypes": genotypes},
    }


def upgrade_table(path: Path, table: pa.Table) -> pa.Table:
    """Rows of a format-1 table, with the columns that it lacks. Its doubles stay doubles."""
    name = path.parent.name if path.stem.startswith(("part-", "untested")) else path.stem
    names, added = set(table.column_names), {}
    if {"cpg_id", "chrom", "pos", "distance"} <= names:
        added["cpg_chrom"] = table["chrom"]
        added["cpg_pos"] = pc.subtract(table["pos"], table["distance"])
    if name in ("cpgs", "cpg_stats") and "n_variants" in names:
        added["n_tests"] = table["n_variants"].cast(pa.float64())
    for column, values in added.items():
        if column not in names:
            table = table.append_column(column, values)
    return table
