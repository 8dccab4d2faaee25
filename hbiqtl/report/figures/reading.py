"""Parts of tables that are too large to hold whole."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.store.tables import read_parquet, rows_where


def frame(path: Path, columns: Sequence[str] | None = None) -> pd.DataFrame:
    return read_parquet(path, columns).to_pandas()


def flagged_rows(path: Path, flag: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
    return rows_where(path, [flag], lambda rows: rows[flag], columns).to_pandas()


def rows_of_cpgs(
    paths: Iterable[Path], ids: Collection[str], columns: Sequence[str] | None = None
) -> pd.DataFrame:
    names = pa.array(list(ids), pa.string())
    parts = (
        rows_where(path, ["cpg_id"], lambda rows: pc.is_in(rows["cpg_id"], names), columns)
        for path in paths
    )
    return pa.concat_tables(parts).to_pandas()
