"""What the text of one cell means."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from hbiqtl.errors import shown

MISSING_WORDS = frozenset({"", "na", "nan", "-nan", "null", "n/a", "#n/a", "#na", "<na>", "."})
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = {
    mark: re.compile(rf"[-+]?((\d+([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)", re.ASCII)
    for mark in ".,"
}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_WORDS


def parse_number(cell: str, decimal: str = ".") -> float | None:
    """The cell's value: NaN where it is missing, None where it is not a number."""
    cell = cell.lower().replace("\N{MINUS SIGN}", "-")
    if cell in MISSING_WORDS:
        return math.nan
    digits = cell.removesuffix("%").rstrip()
    # A column that a spreadsheet held as text keeps its points; only 1.234 is then in doubt.
    if decimal == "," and "." in digits and not THOUSANDS.fullmatch(digits):
        decimal = "."
    if not _NUMBER[decimal].fullmatch(digits):
        return None
    value = float(digits.replace(",", "."))
    return value if digits == cell else value / 100


def is_number(cell: str) -> bool:
    """Whether the cell holds a number, with either decimal mark."""
    return not is_missing(cell) and parse_number(cell, "," if "," in cell else ".") is not None


def is_fraction(cell: str) -> bool:
    """A number that cannot be an ID or a count."""
    return is_number(cell) and not cell.isdigit()


def only_words(cells: Iterable[str]) -> bool:
    """Whether a column is text. One of damaged numbers is not, and so ends in an error."""
    words = False
    for cell in cells:
        if not is_missing(cell):
            if is_number(cell) or re.match(r"-?\d+[.,]\d|#", cell):
                return False
            words = True
    return words


def not_a_number(cell: str, decimal: str) -> str:
    """The end of a message about a cell that `parse_number` refused."""
    if re.fullmatch(r"[-+]?\d[\d.,\s']*", cell):
        return (
            f"{shown(cell)} is not a plain number with {decimal!r} as its decimal mark. "
            "Use one mark throughout, and no thousands separators."
        )
    return f"{shown(cell)} is not a number. Write a missing value as NA."


def column_key(name: str) -> str:
    return name.lower().lstrip("# ").replace(" ", "_")


def first_repeat(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
