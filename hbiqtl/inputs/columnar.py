"""A file of typed columns as a table like any other."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs.fields import not_a_number, parse_number
from hbiqtl.inputs.streams import TableBlock, TableStream

_BATCH_CELLS = 1 << 21
_HEAD_ROWS = 20


class Columnar(TableStream):
    has_header = True

    def __init__(self, path: Path, columns: list[str], n_rows: int, is_factor: list[bool]) -> None:
        """columns: the empty name stands for the rows' names."""
        self.path, self.columns, self.n_rows = path, [name.strip() for name in columns], n_rows
        self.factors = frozenset(n for n, one in zip(self.columns, is_factor, strict=True) if one)
        if not columns:
            raise InputError(f"{path}: has no columns.")
        self.head = next(self._text_rows(_HEAD_ROWS), [])

    @abstractmethod
    def batches(self, size: int, columns: Sequence[int], threads: int) -> Iterator[list[pa.Array]]:
        """These columns, about `size` rows at a time."""

    def estimated_rows(self) -> int:
        return self.n_rows

    def rows(self) -> Iterator[list[str]]:
        for rows in self._text_rows(_BATCH_CELLS // len(self.columns) + 1):
            yield from rows

    def blocks(
        self, text: Sequence[int], numbers: Sequence[int], threads: int = 1
    ) -> Iterator[TableBlock]:
        # Each column of a batch has a fixed cost, so a wide file needs some depth too.
        size = min(max(_BATCH_CELLS // (len(text) + len(numbers)), 512), 1 << 17)
        for arrays in self.batches(size, [*text, *numbers], threads):
            values = np.empty((len(numbers), len(arrays[0])))
            for slot, column in enumerate(numbers):
                values[slot] = self._numbers(arrays[len(text) + slot], self.columns[column])
            strings = list(map(self._strings, arrays[: len(text)]))
            yield TableBlock(strings, np.ascontiguousarray(values.T))

    def _text_rows(self, size: int) -> Iterator[list[list[str]]]:
        for arrays in self.batches(size, range(len(self.columns)), 1):
            columns = [self._strings(array).to_pylist() for array in arrays]
            yield [list(row) for row in zip(*columns, strict=True)]

    def _numbers(self, column: pa.Array, name: str) -> np.ndarray:
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return np.asarray(column, np.float64)
        cells = self._strings(column).to_pylist()
        values = [parse_number(cell) for cell in cells]
        if None in values:
            problem = not_a_number(cells[values.index(None)], ".")
            raise InputError(f"{self.path}, column {shown(name)}: {problem}")
        return np.array(values)

    def _strings(self, column: pa.Array) -> pa.StringArray:
        if pa.types.is_nested(column.type):
            column = pa.nulls(len(column))
        try:
            text = column.cast(pa.string())
            text.validate(full=True)
        except pa.ArrowException:
            raise InputError(f"{self.path}: is corrupt, or has text that is not UTF-8.") from None
        if pa.types.is_float64(column.type):
            # R holds a long ID as a double, which Arrow would write with an exponent.
            whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
            text = pc.coalesce(pc.if_else(whole, column, None).cast("int64").cast("string"), text)
        return pc.utf8_trim_whitespace(text.fill_null(""))
