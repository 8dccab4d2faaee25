"""What every table offers, whatever its form: columns by name, and rows a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key


class Header:
    path: Path
    columns: list[str]

    def find(self, *names: str) -> int | None:
        """The column with the first of `names` that is present, in any letter case."""
        keys = list(map(column_key, self.columns))
        return next((keys.index(key) for key in map(column_key, names) if key in keys), None)

    def require(self, *names: str) -> int:
        column = self.find(*names)
        if column is None:
            raise InputError(
                f"{self.path}: needs a column named {' or '.join(names)}; "
                f"it has {examples(self.columns, 12)}."
            )
        name = self.columns[column]
        if list(map(column_key, self.columns)).count(column_key(name)) > 1:
            raise InputError(f"{self.path}: has two columns named {shown(name)}. Keep one.")
        return column


class TableBlock(NamedTuple):
    """Some rows of the columns that were asked for, in the order asked."""

    text: list[pa.StringArray]
    numbers: np.ndarray
    """(rows, columns), float64 in C order, NaN where missing."""


class TableStream(Header, ABC):
    """A table of any size, of which only the head has been read."""

    has_header: bool
    head: list[list[str]]
    """The first rows, as trimmed text."""
    decimal = "."
    factors: frozenset[str] = frozenset()
    """The columns that the file itself says are labels, as R's factors do."""

    @abstractmethod
    def estimated_rows(self) -> int: ...

    @abstractmethod
    def rows(self) -> Iterator[list[str]]: ...

    @abstractmethod
    def blocks(
        self, text: Sequence[int], numbers: Sequence[int], threads: int = 1
    ) -> Iterator[TableBlock]:
        """No column may be asked for twice."""

    def first_cells(self, column: int) -> list[str]:
        return [row[column] for row in self.head]

    def whole(self, text: Sequence[int], numbers: Sequence[int]) -> TableBlock:
        if not self.head:
            raise InputError(f"{self.path}: has a header but no rows.")
        strings, values = zip(*self.blocks(text, numbers), strict=True)
        joined = [pa.concat_arrays(blocks) for blocks in zip(*strings, strict=True)]
        return TableBlock(joined, np.concatenate(values))
