"""A Parquet file as a table like any other."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hbiqtl.errors import InputError
from hbiqtl.inputs.columnar import Columnar


class Parquet(Columnar):
    def __init__(self, path: Path) -> None:
        with _opened(path) as file:
            schema, n_rows = file.schema_arrow, file.metadata.num_rows
            self._names = names = _index_first(schema)
        if not names or len(set(names)) < len(names):
            raise InputError(f"{path}: needs columns, each with a name of its own.")
        columns = ["" if name.startswith("__index_level_") else name for name in names]
        is_factor = [pa.types.is_dictionary(schema.field(name).type) for name in names]
        super().__init__(path, columns, n_rows, is_factor)

    def batches(self, size: int, columns: Sequence[int], threads: int) -> Iterator[list[pa.Array]]:
        names, rows = [self._names[column] for column in columns], 0
        with _opened(self.path) as file:
            for batch in file.iter_batches(size, columns=names, use_threads=threads > 1):
                rows += batch.num_rows
                batch.validate(full=True)
                yield [batch.column(name) for name in names]
            if rows != self.n_rows:
                raise OSError(f"{rows:,} of its {self.n_rows:,} rows can be read")


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path, buffer_size=1 << 14, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (OSError, pa.ArrowException, ValueError, KeyError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"{path}: is cut short, corrupt or not a flat Parquet table ({cause})."
        ) from None


def _index_first(schema: pa.Schema) -> list[str]:
    """pandas stores a frame's row names as its last columns."""
    described = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
    index = [name for name in described.get("index_columns", []) if name in schema.names]
    return index + [name for name in schema.names if name not in index]
