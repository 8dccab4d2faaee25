"""What a stage returns, and the short tables of its summary."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    summary: str
    """What the command line prints."""
    path: Path | None = None
    """The folder or file that holds the results."""
    notes: dict[str, Any] = field(default_factory=dict)
    """The counts and decisions behind the summary."""

    def __repr__(self) -> str:
        """A notebook shows this."""
        return self.summary


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain aligned columns: the first to the left, the rest to the right."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


def printable(text: str) -> str:
    """A name from a file must not steer the terminal, or break a line."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def size_text(n_bytes: float) -> str:
    for unit, size in (("TB", 2**40), ("GB", 2**30)):
        if n_bytes >= size:
            return f"{n_bytes / size:.1f} {unit}"
    return f"{max(n_bytes / 2**20, 1):.0f} MB"


def log_p_text(neg_log10_p: float) -> str:
    """A p-value from its logarithm, since it may itself underflow."""
    if neg_log10_p <= 3:
        return f"{10**-neg_log10_p:#.2g}"
    whole = math.floor(neg_log10_p)
    digits, _, carry = f"{10 ** (whole - neg_log10_p):.1e}".partition("e")
    return f"{digits}e{int(carry) - whole}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if hasattr(value, "__index__") else str(value)
