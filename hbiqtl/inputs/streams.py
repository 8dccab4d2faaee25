"""Big tables, text or Parquet, a piece at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs import arrow
from hbiqtl.inputs.fields import find_column, not_a_number, parse_number
from hbiqtl.inputs.layout import Layout, ends_table, records
from hbiqtl.inputs.text import estimated_lines, line_chunks

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Piece:
    """Some rows of the columns that were asked for, in the order asked."""

    text: list[pa.StringArray]
    numbers: np.ndarray
    """(rows, columns), float64 in C order, NaN where missing."""


class TableStream(ABC):
    path: Path
    columns: list[str]
    head: list[list[str]]
    """The first rows, as text."""
    has_header = True
    decimal = "."

    def find(self, *names: str) -> int | None:
        return find_column(self.columns, names)

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        """Strings and float64 by column. There are no nulls: a missing number is NaN."""
        for piece in self.pieces(text, numbers):
            values = map(arrow.from_numpy, piece.numbers.T)
            yield dict(zip([*text, *numbers], [*piece.text, *values], strict=True))

    @abstractmethod
    def pieces(
        self, text: Sequence[int], numbers: Sequence[int], threads: int = 1
    ) -> Iterator[Piece]: ...

    @abstractmethod
    def rows(self) -> Iterator[list[str]]:
        """Every row as text: the slow way, for small tables."""

    @abstractmethod
    def estimated_rows(self) -> int: ...


class TextStream(TableStream):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.path, self.columns, self.head = layout.path, layout.columns, layout.head
        self.has_header, self.decimal = layout.has_header, layout.decimal

    def estimated_rows(self) -> int:
        around = self.layout.first_line - 1 + self.layout.needs_end
        return max(estimated_lines(self.path) - around, len(self.head))

    def rows(self) -> Iterator[list[str]]:
        recent: deque[str] = deque(maxlen=50)
        ended = False
        # Read on past the table's end, since a compressed file has its checksum last.
        for number, line in records(self.path):
            if number >= self.layout.first_line and not (ended := ended or ends_table(line)):
                recent.append(line)
                if row := self.layout.row(line, number):
                    yield row
        self.layout.require_end(ended)
        if recent and not recent[-1].endswith("\n"):
            self.layout.require_whole_last_cell(list(recent))

    def pieces(
        self, text: Sequence[int], numbers: Sequence[int], threads: int = 1
    ) -> Iterator[Piece]:
        parser = _ChunkParser(self.layout, text, numbers)
        ended = False
        chunks = self._body()
        for piece, ended in _in_order(parser.parse, chunks, threads):
            if len(piece.numbers):
                yield piece
            if ended:
                break
        deque(chunks, maxlen=0)
        self.layout.require_end(ended)

    def _body(self) -> Iterator[tuple[bytes, int, int]]:
        """Chunks below the header, each with its first line's number and its count of lines."""
        number, previous = 1, b""
        for chunk in line_chunks(self.path):
            if not chunk.endswith(b"\n"):
                recent = (previous + chunk).rsplit(b"\n", 50)[-50:]
                if number >= self.layout.first_line:
                    self.layout.require_whole_last_cell([line.decode() for line in recent])
                chunk += b"\n"
            start = 0
            while number < self.layout.first_line and start < len(chunk):
                start, number = chunk.index(b"\n", start) + 1, number + 1
            if chunk := chunk[start:]:
                count = int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
                yield chunk, number, count
                number, previous = number + count, chunk


class _ChunkParser:
    def __init__(self, layout: Layout, text: Sequence[int], numbers: Sequence[int]) -> None:
        assert len({*text, *numbers}) == len(text) + len(numbers), "a column is asked for twice"
        self.layout, self.text, self.numbers = layout, list(text), list(numbers)
        fields = np.array(layout.fields)
        self.slots = np.full(layout.width, -1, np.int32)
        self.slots[fields[self.numbers]] = np.arange(len(numbers))
        self.slots[fields[self.text]] = -2 - np.arange(len(text))

    def parse(self, job: tuple[bytes, int, int]) -> tuple[Piece, bool]:
        """A chunk's rows, and whether the table ends in it."""
        # Imported late: numba takes longer to load than a header takes to read.
        from hbiqtl.inputs.scanner import gather_text, scan_lines

        chunk, first_line, lines = job
        layout, data = self.layout, np.frombuffer(chunk, np.uint8)
        capacity = min(lines, len(chunk) // layout.width) + 1
        numbers = np.empty((capacity, len(self.numbers)))
        spans = np.empty((capacity, len(self.text), 2), np.int32)
        marks = ord(layout.separator), ord(layout.decimal)
        extra = bytearray()
        at = row = skipped = 0
        ended = False
        while not ended:
            at, row = scan_lines(data, at, row, *marks, self.slots, numbers, spans)
            if at == len(chunk):
                break
            end = chunk.index(b"\n", at) + 1
            line, number, at = chunk[at:end].decode(), first_line + row + skipped, end
            ended = ends_table(line)
            cells = None if ended else layout.row(line, number)
            if cells is None:
                skipped += 1
                continue
            numbers[row] = [self._number(cells, column, number) for column in self.numbers]
            for slot, column in enumerate(self.text):
                begin = len(chunk) + len(extra)
                extra += cells[column].encode()
                spans[row, slot] = begin, len(chunk) + len(extra)
            row += 1
        if extra:
            data = np.frombuffer(chunk + extra, np.uint8)
        text = [
            arrow.from_offsets(*gather_text(data, np.ascontiguousarray(spans[:row, slot])))
            for slot in range(len(self.text))
        ]
        return Piece(text, numbers[:row]), ended

    def _number(self, cells: list[str], column: int, line: int) -> float:
        layout = self.layout
        value = parse_number(cells[column], layout.decimal)
        if value is None:
            raise InputError(
                f"{layout.path}, line {line}, column {shown(layout.columns[column])}: "
                + not_a_number(cells[column], layout.decimal)
            )
        return value


def _in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map` on threads, with few items in flight."""
    if threads <= 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
