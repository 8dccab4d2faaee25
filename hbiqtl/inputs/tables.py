"""Tables in any of the forms that people save them in."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs.fields import not_a_number, parse_number
from hbiqtl.inputs.files import first_bytes, unpacked
from hbiqtl.inputs.parquet import Parquet
from hbiqtl.inputs.sniffer import EmptyTable, sniff
from hbiqtl.inputs.streams import Header, TableStream

_R_MAGIC = re.compile(rb"(RD[XA][23]\r?\n)?(X\n\0\0\0[\2\3]|A\s+[23]\s+\d{6}\s+\d{6}\s)")


@dataclass(frozen=True)
class Table(Header):
    """A small table, with every cell as trimmed text."""

    path: Path
    columns: list[str]
    rows: list[list[str]]
    decimal: str = "."
    factors: frozenset[str] = frozenset()

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def text(self, *names: str) -> list[str]:
        return self.cells(self.require(*names))

    def numbers(self, *names: str) -> np.ndarray:
        return self.numbers_at(self.require(*names))

    def numbers_at(self, column: int) -> np.ndarray:
        """A column as float64, NaN where missing."""
        values = [parse_number(row[column], self.decimal) for row in self.rows]
        if None in values:
            index = values.index(None)
            row = self.rows[index]
            raise InputError(
                f"{self.path}, row {index + 1} ({shown(row[0])}), column "
                f"{shown(self.columns[column])}: {not_a_number(row[column], self.decimal)}"
            )
        return np.array(values, dtype=np.float64)


def stream_table(
    path: Path, *, header: bool | None = True, separator: str | None = None, is_bed: bool = False
) -> TableStream:
    """Open a table of any size, reading only its head. The options are those of `sniff`."""
    match form_of(path):
        case "Parquet":
            return Parquet(path)
        case "R":
            from hbiqtl.inputs.r_tables import open_r_table  # rdata is slow to import.

            return open_r_table(path)
    return sniff(path, header, separator, is_bed)


def form_of(path: Path) -> Literal["text", "Parquet", "R"]:
    if first_bytes(path).startswith(b"PAR1\x15"):
        return "Parquet"
    with unpacked(path) as (_, content):
        return "R" if _R_MAGIC.match(content.read(32)) else "text"


def read_table(path: Path, *, header: bool | None = True) -> Table:
    stream = stream_table(path, header=header)
    return Table(path, stream.columns, list(stream.rows()), stream.decimal, stream.factors)


def read_ids(path: Path) -> list[str]:
    """One ID a line, or a table's first column. A header counts as one more ID."""
    try:
        stream = stream_table(path, header=False)
    except EmptyTable:
        return []
    column = int(len(stream.columns) > 1 and are_row_numbers(stream.first_cells(0)))
    return [row[column] for row in stream.rows() if row[column]]


def map_labels(labels: pa.Array, function: Callable[[str], object], dtype: type) -> np.ndarray:
    """`function` of each string, called once for each distinct one."""
    coded = labels.dictionary_encode()
    results: np.ndarray = np.array([function(x) for x in coded.dictionary.to_pylist()], dtype)
    return results[coded.indices.to_numpy()]


def are_row_numbers(cells: list[str]) -> bool:
    """Whether a column is the counter that R or pandas writes before a table."""
    numbers = [cell for cell in cells if cell]
    return numbers in ([str(i + first) for i in range(len(numbers))] for first in (0, 1))
