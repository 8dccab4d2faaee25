"""A Parquet file as a table like any other."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs.delimited import Columns
from hbiqtl.inputs.fields import not_a_number, parse_number

_BATCH_CELLS = 1 << 21
_HEAD_ROWS = 20


class Parquet:
    has_header, decimal = True, "."

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self._row_count = file.metadata.num_rows
            self._names = _index_first(file.schema_arrow)
        self.columns = ["" if n.startswith("__index_level_") else n.strip() for n in self._names]
        if not self._names or len(set(self._names)) < len(self._names):
            raise InputError(f"{path}: needs columns, each with a name of its own.")
        self.head = next(self._text_rows(_HEAD_ROWS), [])

    def estimated_rows(self) -> int:
        return self._row_count

    def rows(self) -> Iterator[list[str]]:
        for rows in self._text_rows(_BATCH_CELLS // len(self._names) + 1):
            yield from rows

    def read(self, text: Sequence[int], numbers: Sequence[int], threads: int) -> Iterator[Columns]:
        names = [self._names[column] for column in (*text, *numbers)]
        # Each column of a batch has a fixed cost, so a wide file needs some depth too.
        size = min(max(_BATCH_CELLS // len(names), 512), 1 << 17)
        with self._opened() as file:
            for batch in self._batches(file, size, names, threads):
                values = np.empty((len(numbers), batch.num_rows))
                for slot, name in enumerate(names[len(text) :]):
                    values[slot] = self._numbers(batch.column(name), name)
                strings = [_strings(batch.column(name)) for name in names[: len(text)]]
                yield strings, np.ascontiguousarray(values.T)

    def _text_rows(self, size: int) -> Iterator[list[list[str]]]:
        with self._opened() as file:
            for batch in self._batches(file, size, self._names, 1):
                columns = [_strings(batch.column(name)).to_pylist() for name in self._names]
                yield [list(row) for row in zip(*columns, strict=True)]

    def _batches(
        self, file: pq.ParquetFile, size: int, names: list[str], threads: int
    ) -> Iterator[pa.RecordBatch]:
        rows = 0
        for batch in file.iter_batches(size, columns=names, use_threads=threads > 1):
            rows += batch.num_rows
            yield batch
        if rows != self._row_count:
            raise OSError(f"{rows:,} of its {self._row_count:,} rows can be read")

    def _numbers(self, column: pa.Array, name: str) -> np.ndarray:
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return np.asarray(column, np.float64)
        cells = _strings(column).to_pylist()
        values = [parse_number(cell) for cell in cells]
        if None in values:
            problem = not_a_number(cells[values.index(None)], ".")
            raise InputError(f"{self.path}, column {shown(name)}: {problem}")
        return np.array(values)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                self.path, buffer_size=1 << 14, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (OSError, pa.ArrowException, ValueError, KeyError) as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"{self.path}: is cut short, corrupt or not a flat Parquet table ({cause})."
            ) from None


def _index_first(schema: pa.Schema) -> list[str]:
    """pandas stores a frame's row names as its last columns."""
    described = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
    index = [name for name in described.get("index_columns", []) if name in schema.names]
    return index + [name for name in schema.names if name not in index]


def _strings(column: pa.Array) -> pa.StringArray:
    if pa.types.is_nested(column.type):
        column = pa.nulls(len(column))
    text = column.cast(pa.string())
    text.validate(full=True)
    if text.null_count:
        text = pc.coalesce(text, pa.scalar(""))
    return pc.utf8_trim_whitespace(text)
