"""How a text table is laid out: separator, decimal mark, header, and what surrounds it."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs import text
from hbiqtl.inputs.fields import is_missing, is_number

logger = logging.getLogger(__name__)

SPACES = " "
"""The separator that stands for any run of spaces and tabs."""

_END = re.compile(r'"?(\[controls\]|!\w+_table_end)', re.IGNORECASE)
_BROWSER = re.compile(r"track\s+\w+=|track\s*$|browser\s+[a-z]")
_BLANK = re.compile(r'[\s,;"]*')
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"(?![^ \t])|([^ \t]+)')

Line = tuple[int, str]


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    columns: list[str]
    fields: list[int]
    """Each column's place in a line. Margins, with neither name nor content, are no columns."""
    first_line: int
    """The number, from 1, of the line where the rows begin."""
    has_header: bool
    head: list[list[str]]
    decimal: str = "."
    needs_end: bool = False

    @property
    def width(self) -> int:
        return self.fields[-1] + 1

    def row(self, line: str, number: int) -> list[str] | None:
        """The cells of a line below the header; None for a blank line or a comment."""
        if is_filler(line):
            return None
        cells = split(line, self.separator)
        if line.startswith("#"):
            self._require_comment(cells or [], number)
            return None
        if cells is None:
            raise InputError(f"{self.path}, line {number}: a quote is not closed.")
        if len(cells) < self.width or any(cells[self.width :]):
            raise InputError(
                f"{self.path}, line {number}: has {len(cells)} fields where the table has "
                f"{self.width}. Is the file cut short, or a value left out? Write a missing "
                f"value as NA. The line begins {shown(line.strip())}."
            )
        return cells if len(cells) == len(self.fields) else [cells[i] for i in self.fields]

    def _require_comment(self, cells: list[str], number: int) -> None:
        like_a_row = len(cells) == self.width and cells[0].strip("#") and any(map(is_number, cells))
        if like_a_row and cells[1:] != self.columns[1:]:
            raise InputError(
                f"{self.path}, line {number}: {shown(cells[0])} could begin a row or a comment. "
                "Remove the line, or its #."
            )

    def require_end(self, found: bool) -> None:
        if self.needs_end and not found:
            raise InputError(f"{self.path}: is cut short; the line that ends its table is absent.")

    def require_whole_last_cell(self, last_lines: Sequence[str]) -> None:
        """For a file with no final line end: refuse a last number shorter than all before it."""
        rows = [split(line, self.separator) or [] for line in last_lines]
        if (
            len(rows) < 2
            or len(rows[-1]) != self.width
            or self.decimal not in "".join(rows[-2][-1:])
        ):
            return
        *before, last = (cell for cells in rows for cell in cells[-20:])
        places = [
            len(c.partition(self.decimal)[2]) for c in before if self.decimal in c and is_number(c)
        ]
        own = len(last.partition(self.decimal)[2])
        if own >= len(rows[-2][-1].partition(self.decimal)[2]) or (last and is_missing(last)):
            return
        message = f"{self.path}: may be cut short; it stops at {shown(last)}, with no line end."
        # Many programs drop final zeros, so only a long run of full numbers is evidence.
        if len(places) >= 40 and own < min(places):
            raise InputError(f"{message} If that value is whole, add a line end after it.")
        logger.warning(message)


def is_filler(line: str) -> bool:
    """An empty row, or an instruction to a genome browser."""
    return bool(_BLANK.fullmatch(line) or _BROWSER.match(line))


def ends_table(line: str) -> bool:
    return _END.match(line) is not None


def split(line: str, separator: str) -> list[str] | None:
    """The trimmed cells of a line, or None if it ends inside quotes."""
    line = line.removesuffix("\n")
    if separator == SPACES:
        found = _SPACED_CELL.findall(line)
        if any(bare.startswith('"') for _, bare in found):
            return None
        return [(bare or quoted.replace('""', '"')).strip() for quoted, bare in found]
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    try:
        cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return None
    return None if cells[-1].endswith("\n") else [cell.strip() for cell in cells]


def records(path: Path) -> Iterator[Line]:
    """Numbered lines. A spreadsheet's quoted cell with line breaks in it stays on one line."""
    held: list[Line] = []
    for number, line in enumerate(text.lines(path), 1):
        odd = line.count('"') % 2
        if held or (odd and re.search(r'(^|[\t,;])"[^"]*$', line) and line[0] not in "#!"):
            held.append((number, line))
            if odd and len(held) > 1 and re.match(r'([^"]|"")*"([\t,;]|$)', line):
                yield held[0][0], " ".join(part.strip("\n") for _, part in held) + "\n"
                held = []
            elif len(held) > 10 or (len(held) > 1 and odd):
                yield from held
                held = []
        else:
            yield number, line
    yield from held
