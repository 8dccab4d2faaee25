"""The rows of a text table.

pyarrow.csv parses a block of lines at a time. A block that it refuses is split a line at a time,
which either understands it (`12.5%`, a stray separator) or finds the line and the cause.
"""

import csv
import io
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs import files
from hbiqtl.inputs.fields import MISSING_WORDS, is_missing, is_number, not_a_number, parse_number
from hbiqtl.inputs.streams import TableBlock, TableStream

logger = logging.getLogger(__name__)

SPACES = " "
"""The separator that stands for any run of spaces and tabs."""
FILLER = r'(?:[ \t,;]+|" *")*+|track(?:[ \t]+\w+=.*|[ \t]*)|browser[ \t]+[a-z].*'
"""An empty row, or an instruction to a genome browser."""
END = r'"?(?i:\[controls\]|!\w+_table_end)'
"""What follows the table in an Illumina manifest or a GEO file."""

_NOT_A_ROW = re.compile(rf'\n(?=[\n \t,;"#!\[tb])(?:(?P<end>{END}(?s:.*))|#.*|{FILLER})(?=\n)')
_MISSING = sorted({*MISSING_WORDS, *map(str.upper, MISSING_WORDS)})
# pyarrow.csv spends 6 kB on each column of a block, and 1 kB more for each letter of its nulls.
_MAX_WIDTH_BY_COLUMN = 20_000
_MAX_WIDTH_FOR_RARE_NULLS = 100

Line = tuple[int, str]


@dataclass
class Delimited(TableStream):
    path: Path
    separator: str
    columns: list[str]
    fields: list[int]
    """Each column's place in a line. Margins, with neither name nor content, are no columns."""
    width: int
    """The fields in a usual line, margins included."""
    first_line: int
    """The number, from 1, of the line where the rows begin."""
    has_header: bool
    needs_end: bool
    min_fields: int
    """A row with fewer is refused. One that lacks only later fields has them empty."""
    head: list[list[str]] = field(default_factory=list)

    def estimated_rows(self) -> int:
        around = self.first_line - 1 + self.needs_end
        return max(files.estimated_lines(self.path) - around, len(self.head))

    def rows(self) -> Iterator[list[str]]:
        for first, block in self._body():
            yield from (self.cells(*line) for line in records(io.StringIO(block), first))

    def blocks(
        self, text: Sequence[int], numbers: Sequence[int], threads: int = 1
    ) -> Iterator[TableBlock]:
        # Our own threads, since Arrow's pool is one for the process and ignores --jobs.
        pending: deque[Future[TableBlock]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for first, block in self._body():
                pending.append(pool.submit(self._parse, first, block, text, numbers))
                if len(pending) > (threads if threads > 1 else 0):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def cells(self, number: int, line: str) -> list[str]:
        cells, needed = split(line, self.separator), self.fields[-1] + 1
        if cells is None:
            raise InputError(f"{self.path}, line {number}: a quote is not closed.")
        if len(cells) < self.min_fields or any(cells[needed:]):
            raise InputError(
                f"{self.path}, line {number}: has {len(cells)} fields where the table has "
                f"{needed}. Is the file cut short, or a value left out? Write a missing "
                f"value as NA. The line begins {shown(line.strip())}."
            )
        cells += [""] * (needed - len(cells))
        return cells if len(cells) == len(self.fields) else [cells[i] for i in self.fields]

    def _parse(
        self, first: int, block: str, text: Sequence[int], numbers: Sequence[int]
    ) -> TableBlock:
        if self.width <= _MAX_WIDTH_BY_COLUMN:
            with suppress(pa.ArrowInvalid):
                return self._by_column(block, text, numbers)
        rows = [(n, self.cells(n, line)) for n, line in records(io.StringIO(block), first)]
        strings = [pa.array([row[column] for _, row in rows], pa.string()) for column in text]
        values = None
        if self.decimal == ".":
            cells = pa.array([row[column] for _, row in rows for column in numbers], pa.string())
            cells = pc.if_else(pc.is_in(cells, pa.array(_MISSING)), "nan", cells)
            with suppress(pa.ArrowInvalid):
                values = cells.cast(pa.float64())
        if values is None:
            values = [self._number(n, row, column) for n, row in rows for column in numbers]
        return TableBlock(strings, np.array(values, np.float64).reshape(len(rows), len(numbers)))

    def _by_column(self, block: str, text: Sequence[int], numbers: Sequence[int]) -> TableBlock:
        data = _single_spaced(block.encode()) if self.separator == SPACES else block.encode()
        names = list(map(str, range(self.width)))
        types = {names[self.fields[column]]: pa.string() for column in text}
        types |= dict.fromkeys((names[self.fields[column]] for column in numbers), pa.float64())
        types |= dict.fromkeys(names[self.fields[-1] + 1 :], pa.null())
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(delimiter=self.separator),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=_MISSING
                if self.width <= _MAX_WIDTH_FOR_RARE_NULLS
                else ["", "NA", "."],
                decimal_point=self.decimal,
            ),
        )
        if '"' in block:
            # pyarrow lets an open quote swallow lines, and takes one after a space for a letter.
            padded = len(data) != len(block.encode()) if self.separator == SPACES else ' "' in block
            if padded or block.count('"') % 2 or len(table) != sum(map(bool, block.split("\n"))):
                raise pa.ArrowInvalid("irregular quotes")
        (batch,) = table.combine_chunks().to_batches()
        strings = [pc.utf8_trim_whitespace(batch.column(i)) for i in range(len(text))]
        if not numbers:
            return TableBlock(strings, np.empty((len(batch), 0)))
        values = batch.select(range(len(text), len(text) + len(numbers)))
        return TableBlock(strings, values.to_tensor(null_to_nan=True).to_numpy())

    def _number(self, line: int, row: list[str], column: int) -> float:
        value = parse_number(row[column], self.decimal)
        if value is None:
            raise InputError(
                f"{self.path}, line {line}, column {shown(self.columns[column])}: "
                + not_a_number(row[column], self.decimal)
            )
        return value

    def _body(self) -> Iterator[Line]:
        """Numbered blocks below the header, in which every line is a row or is empty."""
        # Each column of a block has a fixed cost, so a wide table needs some depth too.
        size = files.BLOCK_BYTES * (4 if 2000 < self.width <= _MAX_WIDTH_BY_COLUMN else 1)
        number, previous, ended, comments = 0, "", False, 0

        def emptied(match: re.Match[str]) -> str:
            nonlocal ended, comments
            ended |= bool(match["end"])
            if match[0].startswith("\n#"):
                comments += 1
                if name := self._commented_row(match[0][1:]):
                    line = number + match.string.count("\n", 0, match.end())
                    raise InputError(
                        f"{self.path}, line {line}: {shown(name)} could begin a row or a "
                        "comment. Remove the line, or its #."
                    )
            return "\n"

        # Read on past the table's end, since a compressed file has its checksum last.
        for block in files.text_blocks(self.path, size):
            if ended:
                continue
            *above, block = block.split("\n", max(self.first_line - 1 - number, 0))
            number += len(above)
            if number < self.first_line - 1:
                continue
            whole = block[-1:] in "\n"
            rows = _NOT_A_ROW.sub(emptied, f"\n{block}" if whole else f"\n{block}\n")
            if not rows.isspace():
                if not whole and not rows.endswith("\n\n"):
                    self._require_whole_last_cell((previous + block).rsplit("\n", 50)[-50:])
                yield number, rows
            number, previous = number + block.count("\n"), block
        if self.needs_end and not ended:
            raise InputError(f"{self.path}: is cut short; the line that ends its table is absent.")
        if comments:
            logger.info("%s: comment lines skipped among the rows: %d.", self.path, comments)

    def _commented_row(self, line: str) -> str | None:
        """The first cell of a comment that is as wide as a row, and has numbers."""
        cells = split(line, self.separator) or []
        fits = len(cells) in (self.width, self.fields[-1] + 1) and cells[1:] != self.columns[1:]
        return cells[0] if fits and cells[0].strip("#") and any(map(is_number, cells)) else None

    def _require_whole_last_cell(self, last_lines: list[str]) -> None:
        """For a file with no final line end: refuse a last number shorter than all before it."""
        rows, mark = [split(line, self.separator) or [] for line in last_lines], self.decimal
        if len(rows) > 1 and self.min_fields <= len(rows[-1]) < min(
            len(rows[-2]), self.fields[-1] + 1
        ):
            raise InputError(
                f"{self.path}: is cut short; its last row is narrow, with no line end."
            )
        if len(rows) < 2 or len(rows[-1]) != len(rows[-2]) or mark not in "".join(rows[-2][-1:]):
            return
        *before, last = (cell for cells in rows for cell in cells[-20:])
        places = [
            len(cell.partition(mark)[2]) for cell in before if mark in cell and is_number(cell)
        ]
        own = len(last.partition(mark)[2])
        if own >= len(rows[-2][-1].partition(mark)[2]) or (last and is_missing(last)):
            return
        message = f"{self.path}: may be cut short; it stops at {shown(last)}, with no line end."
        # Many programs drop final zeros, so only a long run of full numbers is evidence.
        if len(places) >= 40 and own < min(places):
            raise InputError(f"{message} If that value is whole, add a line end after it.")
        logger.warning(message)


def split(line: str, separator: str) -> list[str] | None:
    """The trimmed cells of a line, or None if it ends inside quotes."""
    line = line.replace("\t", " ").strip() if separator == SPACES else line.rstrip("\n")
    if separator != SPACES and '"' not in line:
        return list(map(str.strip, line.split(separator)))
    try:
        cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return None
    return None if cells and cells[-1].endswith("\n") else [cell.strip() for cell in cells]


def records(lines: Iterable[str], first: int = 1) -> Iterator[Line]:
    """Numbered lines that are not empty. Line breaks in a quoted cell move to the line's end."""
    held: list[Line] = []
    for number, line in enumerate(lines, first):
        if line == "\n":
            continue
        odd = line.count('"') % 2
        if held or (odd and re.search(r'(^|[\t,;])"[^"]*$', line) and line[0] not in "#!"):
            held.append((number, line))
            if odd and len(held) > 1 and re.match(r'([^"]|"")*"([\t,;]|$)', line):
                ends = "\n" * (number - held[0][0] + 1)
                yield held[0][0], " ".join(part.strip("\n") for _, part in held) + ends
                held = []
            elif len(held) > 10 or (len(held) > 1 and odd):
                yield from held
                held = []
        else:
            yield number, line
    yield from held


def _single_spaced(data: bytes) -> bytes:
    """pyarrow's separator is one character, so close up columns that were aligned for the eye."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    surplus = (codes == ord(" ")) & (np.roll(codes, 1) <= ord(" "))
    return codes[~surplus].tobytes().replace(b" \n", b"\n")
