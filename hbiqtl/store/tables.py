"""Our own tables: Parquet stamped with the format version, and Arrow files that are mapped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from hbiqtl.errors import InputError
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.folder import FORMAT_VERSION
from hbiqtl.store.migration import upgrade_table
from hbiqtl.store.schemas import per_type

STAMP = b"hbiqtl_format_version"
SEARCHED = ("cpg_id", "chrom", "pos", "cpg_chrom", "cpg_pos")
"""Each row group records their range, so that a reader can pass over it."""
Columns = dict[str, Any]
"""By name, as `table_of` takes them."""
_Single = str | int | float | np.generic | None


def parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Estimates repeat only between variants in perfect LD, which zstd's fastest level finds."""
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    integers = [field.name for field in schema if pa.types.is_integer(field.type)]
    return pq.ParquetWriter(
        path,
        schema.with_metadata({STAMP: str(FORMAT_VERSION)}),
        use_dictionary=text,
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        compression="zstd",
        compression_level=1,
        write_statistics=[name for name in SEARCHED if name in schema.names],
    )


def write_parquet(path: Path, table: pa.Table) -> None:
    with parquet_writer(path, table.schema) as writer:
        writer.write_table(table)


def table_of(schema: pa.Schema, columns: Any) -> pa.Table:
    """Columns by name (a dict or a data frame) as a table of this schema.

    NaN becomes null, and a single value, or None, stands for a whole column.
    """
    given = [columns[name] for name in schema.names]
    n_rows = next(len(values) for values in given if not isinstance(values, _Single))
    arrays = []
    for field, values in zip(schema, given, strict=True):
        if isinstance(values, _Single):
            arrays.append(pa.repeat(pa.scalar(values, field.type, from_pandas=True), n_rows))
        elif isinstance(values, pa.Array | pa.ChunkedArray):
            arrays.append(values.cast(field.type))
        elif isinstance(values, np.ndarray) and pa.types.is_floating(field.type):
            # Several times as fast as Arrow's own search for NaN, and its cast.
            values = np.ascontiguousarray(values, field.type.to_pandas_dtype())
            gaps = np.isnan(values)
            arrays.append(pa.array(values, mask=gaps if gaps.any() else None))
        else:
            arrays.append(pa.array(values, type=field.type, from_pandas=True))
    return pa.Table.from_arrays(arrays, schema=schema)


def write_arrow(path: Path, table: pa.Table) -> None:
    with path.open("wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def read_arrow(path: Path) -> pa.Table:
    """Mapped, not read: a worker pays only for the rows that it touches."""
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def write_checked(path: Path, tables: Iterable[pa.Table]) -> None:
    """Tables end to end, and then their checksum."""
    sink = pa.BufferOutputStream()
    for table in tables:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    content = sink.getvalue()
    with atomic_path(path, private=True) as partial, partial.open("wb") as file:
        file.writelines([content, xxhash.xxh3_64_digest(content)])


def read_checked(path: Path) -> list[pa.Table] | None:
    """Undo `write_checked`; None if the file is absent or damaged."""
    if not path.exists():
        return None
    whole = pa.memory_map(str(path)).read_buffer()
    content = whole[: max(len(whole) - 8, 0)]
    if xxhash.xxh3_64_digest(content) != whole[len(content) :].to_pybytes():
        return None
    source, tables = pa.BufferReader(content), []
    while source.tell() < len(content):
        tables.append(pa.ipc.open_stream(source).read_all())
    return tables


def rows_column(values: np.ndarray) -> pa.Array:
    """An array with any number of axes as one column, a row for each entry of the first."""
    return pa.FixedSizeListArray.from_arrays(values.ravel(), int(np.prod(values.shape[1:])))


def rows_of(table: pa.Table, name: str) -> np.ndarray:
    """Undo `rows_column`, as (rows, width)."""
    column = column_of(table, name)
    return column.flatten().to_numpy().reshape(len(column), column.type.list_size)


def column_of(table: pa.Table, name: str) -> pa.Array:
    """As one array, and without a copy if it is so already."""
    column = table[name]
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


class RowWriter:
    """Writes rows as they come, gathered into row groups that a reader can hold in memory."""

    ROW_GROUP = 100_000

    def __init__(self, path: Path, schema: pa.Schema, group_rows: int = ROW_GROUP) -> None:
        self.rows, self._group_rows = 0, group_rows
        opener = pa.ipc.new_file if path.suffix == ".arrow" else parquet_writer
        self._schema, self._writer = schema, opener(path, schema)
        self._waiting: list[pa.Table] = []
        self._written = 0

    def add(self, columns: Any) -> None:
        """Takes what `table_of` takes."""
        self._waiting.append(table_of(self._schema, columns))
        self.rows += len(self._waiting[-1])
        if self.rows - self._written >= self._group_rows:
            self._flush()

    def _flush(self) -> None:
        if self.rows > self._written:
            self._writer.write_table(pa.concat_tables(self._waiting), 2 * self._group_rows)
        self._waiting, self._written = [], self.rows

    def __enter__(self) -> "RowWriter":
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        with self._writer:
            if error_type is None:
                self._flush()


def row_groups(
    path: Path, columns: Sequence[str] | None = None, only: Iterable[int] | None = None
) -> Iterator[pa.Table]:
    """A table of ours by row group. An empty table comes first, so there is always one."""
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            is_old = (schema.metadata or {}).get(STAMP) == b"1"
            stored = columns if {*(columns or ())} <= {*schema.names} else None

            def today(table: pa.Table) -> pa.Table:
                table = upgrade_table(path, table) if is_old else table
                return table if columns is None else table.select(columns)

            yield today(pa.Table.from_batches([], schema).select(stored or schema.names))
            for group in range(file.num_row_groups) if only is None else only:
                yield today(file.read_row_group(group, stored, use_threads=False))
    except pa.ArrowInvalid as error:
        raise InputError(f"{path}: the file is damaged ({error}).") from None


def read_parquet(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """One file of ours."""
    empty, *groups = row_groups(path, columns)
    return pa.concat_tables(groups or [empty])


def rows_where(
    path: Path,
    keys: Sequence[str],
    wanted: Callable[[pa.Table], pa.ChunkedArray],
    columns: Sequence[str] | None = None,
) -> pa.Table:
    """The rows that `wanted` marks by their `keys`. Other columns are read only where it does."""
    masks = map(wanted, islice(row_groups(path, keys), 1, None))
    hits = {number: mask for number, mask in enumerate(masks) if pc.any(mask).as_py()}
    groups = row_groups(path, columns, hits)
    kept = [next(groups)]
    for group, mask in zip(groups, hits.values(), strict=True):
        kept.append(group.filter(mask))
        # Arrow would hold on to the memory of several groups.
        pa.default_memory_pool().release_unused()
    return pa.concat_tables(kept)


def read_rows(path: Path, start: int, stop: int, columns: Sequence[str] | None = None) -> pa.Table:
    """Rows start:stop, from the row groups that hold them."""
    stored = pq.read_metadata(path)
    ends = np.cumsum([0, *(stored.row_group(i).num_rows for i in range(stored.num_row_groups))])
    first, last = np.searchsorted(ends, start, "right") - 1, np.searchsorted(ends, stop)
    rows = pa.concat_tables(row_groups(path, columns, range(first, last)))
    return rows.slice(start - ends[first], stop - start)


def matrix_of(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    """(rows, names) doubles, with NaN for null."""
    return np.stack([table[name].to_numpy() for name in names], axis=1, dtype=np.float64)


def by_type(prefix: str, cell_types: list[str], values: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of a (rows, types) array, by name."""
    return dict(zip(per_type(prefix, cell_types), np.ascontiguousarray(values.T), strict=True))


def columns_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))
