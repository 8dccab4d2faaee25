"""Parts of tables that are too large to hold whole."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.store.tables import read_parquet, row_groups


def frame(path: Path, columns: Sequence[str] | None = None) -> pd.DataFrame:
    return read_parquet(path, columns).to_pandas()


def rows_where(
    paths: Iterable[Path],
    key: str,
    wanted: Callable[[pa.ChunkedArray], pa.ChunkedArray],
    columns: Sequence[str] | None = None,
) -> pd.DataFrame:
    """The rows that `wanted` marks by their `key`. Other columns are read only where it does."""
    parts = []
    for path in paths:
        none, *masks = (wanted(group[key]) for group in row_groups(path, [key]))
        hits = {number: mask for number, mask in enumerate(masks) if pc.any(mask).as_py()}
        groups = zip(row_groups(path, columns, hits), [none, *hits.values()], strict=True)
        for group, mask in groups:
            parts.append(group.filter(mask))
            # Arrow would hold on to the memory of several groups.
            pa.default_memory_pool().release_unused()
    return pa.concat_tables(parts).to_pandas()


def flagged_rows(path: Path, flag: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
    return rows_where([path], flag, lambda flags: flags, columns)


def rows_of_cpgs(
    paths: Iterable[Path], ids: Collection[str], columns: Sequence[str] | None = None
) -> pd.DataFrame:
    names = pa.array(list(ids), pa.string())
    return rows_where(paths, "cpg_id", lambda own: pc.is_in(own, names), columns)
