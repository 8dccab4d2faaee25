"""Tables in any of the forms that people save them in."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.columnar import Columnar
from hbiqtl.inputs.delimited import Delimited
from hbiqtl.inputs.fields import column_key, find_column, not_a_number, parse_number
from hbiqtl.inputs.files import first_bytes, unpacked
from hbiqtl.inputs.parquet import Parquet
from hbiqtl.inputs.sniffer import EmptyTable, sniff

_R_MAGIC = re.compile(rb"(RD[XA][23]\r?\n)?(X\n\0\0\0[\2\3]|A\s+[23]\s+\d{6}\s+\d{6}\s)")


@dataclass(frozen=True)
class Table:
    """A small table, with every cell as trimmed text."""

    path: Path
    columns: list[str]
    rows: list[list[str]]
    decimal: str = "."
    factors: frozenset[str] = frozenset()
    """The columns that the file itself says are labels, as R's factors do."""

    def find(self, *names: str) -> int | None:
        """The column with the first of `names` that is present, in any letter case."""
        return find_column(self.columns, names)

    def text(self, *names: str) -> list[str]:
        column = self._require(names)
        return [row[column] for row in self.rows]

    def numbers(self, *names: str) -> np.ndarray:
        return self.numbers_at(self._require(names))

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

    def _require(self, names: tuple[str, ...]) -> int:
        column = self.find(*names)
        if column is None:
            raise InputError(
                f"{self.path}: needs a column named {' or '.join(names)}; "
                f"it has {examples(self.columns, 12)}."
            )
        name = self.columns[column]
        if [column_key(other) for other in self.columns].count(column_key(name)) > 1:
            raise InputError(f"{self.path}: has two columns named {shown(name)}. Keep one.")
        return column


@dataclass(frozen=True)
class TableBlock:
    """Some rows of the columns that were asked for, in the order asked."""

    text: list[pa.StringArray]
    numbers: np.ndarray
    """(rows, columns), float64 in C order, NaN where missing."""


class TableStream:
    """A table of any size. `head` holds its first rows as text, and `rows()` gives them all."""

    def __init__(self, file: Delimited | Columnar) -> None:
        self._file, self.path, self.columns, self.head = file, file.path, file.columns, file.head
        self.has_header, self.decimal = file.has_header, file.decimal
        self.factors = file.factors if isinstance(file, Columnar) else frozenset()
        self.rows, self.estimated_rows = file.rows, file.estimated_rows

    def find(self, *names: str) -> int | None:
        return find_column(self.columns, names)

    def blocks(
        self, text: Sequence[int], numbers: Sequence[int], threads: int = 1
    ) -> Iterator[TableBlock]:
        assert len({*text, *numbers}) == len(text) + len(numbers), "a column is asked for twice"
        return (TableBlock(*columns) for columns in self._file.read(text, numbers, threads))

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        """Strings and float64 by column. There are no nulls: a missing number is NaN."""
        for block in self.blocks(text, numbers):
            values = map(pa.array, block.numbers.T)
            yield dict(zip([*text, *numbers], [*block.text, *values], strict=True))


def stream_table(
    path: Path, *, header: bool | None = True, separator: str | None = None
) -> TableStream:
    """Open a table of any size, reading only its head. `header=None` uses one if present."""
    match form_of(path):
        case "Parquet":
            return TableStream(Parquet(path))
        case "R":
            from hbiqtl.inputs.r_tables import open_r_table  # rdata is slow to import.

            return TableStream(open_r_table(path))
    return TableStream(sniff(path, header, separator))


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
    column = int(len(stream.columns) > 1 and are_row_numbers([row[0] for row in stream.head]))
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
