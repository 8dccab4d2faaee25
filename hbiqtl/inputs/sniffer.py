"""Choosing a text table's separator, header row and decimal mark from its first lines."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs import files
from hbiqtl.inputs.delimited import END, FILLER, SPACES, Delimited, Line, records, split
from hbiqtl.inputs.fields import THOUSANDS, is_number, only_words

logger = logging.getLogger(__name__)

_HEAD_LINES, _MIN_HEAD_LINES, _HEAD_BYTES = 200, 12, 1 << 18
_BED_FIELDS = 3
# Illumina's manifests and sample sheets, and GEO's files, mark where their table lies.
_BEGIN = re.compile(r'"?(\[assay\]|\[data\]|!\w+_table_begin)', re.IGNORECASE)
_PREAMBLE = re.compile(rf'"?[!^][A-Za-z]|"?##|sep=.\s*$|({FILLER})$')
_MEASUREMENT = re.compile(r"(0?[.,]\d+|-\d+[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


class EmptyTable(InputError):
    """A file without content, which is a fair way to give an empty list."""


def sniff(path: Path, header: bool | None, separator: str | None, is_bed: bool) -> Delimited:
    """header: None to use one if present. is_bed: rows may end after a chromosome and interval."""
    lines, comment, needs_end = _head(path)
    if not lines and comment and header is not False:
        lines, comment = [comment], None
    if not lines:
        raise EmptyTable(f"{path}: is empty; it holds no table.")
    separator = separator or _separator([line for _, line in lines])
    rows = [split(line, separator) or [] for _, line in lines]
    width = _usual_width([cells for cells in rows if len(cells) > 1] or rows)
    if not width:
        raise InputError(f"{path}, line {lines[0][0]}: a quote is not closed.")
    if separator == "\t" and 2 * sum(len(cells) > 1 for cells in rows) <= len(rows):
        width = len(rows[-1]) or 1
    if is_bed and all(
        len(cells) >= _BED_FIELDS and "".join(cells[1:3]).isdigit() for cells in rows
    ):
        width = max(map(len, rows))

    names, start, first = _header(path, lines, comment, separator, width, header)
    body = [cells for cells in rows[start:] if len(cells) == width]
    columns = _aligned(names, body, width)
    fields = [i for i, name in enumerate(columns) if name or any(cells[i] for cells in body)]
    if not fields:
        raise EmptyTable(f"{path}: is empty; it holds no table.")
    columns = [columns[i] if names else f"column {i + 1}" for i in fields]
    least = min(_BED_FIELDS if is_bed and not names else width, fields[-1] + 1)
    table = Delimited(path, separator, columns, fields, width, first, bool(names), needs_end, least)
    table.head = [table.cells(*line) for line in lines[start:]]
    table.decimal = _decimal_mark(table)
    logger.log(
        logging.DEBUG if separator in "\t," and table.decimal == "." else logging.INFO,
        "%s: separator %r, decimal mark %r, %s header, rows from line %d.",
        *(path, separator, table.decimal, "a" if names else "no", first),
    )
    return table


def _head(path: Path) -> tuple[list[Line], Line | None, bool]:
    """The first lines with content, the comment above them, and whether an end line is due."""
    lines: list[Line] = []
    comment, needs_end, size = None, False, 0
    for number, line in records(files.lines(path)):
        if _BEGIN.match(line):
            lines, comment, needs_end, size = [], None, "!" in line[:2], 0
        elif re.match(END, line):
            break
        elif _PREAMBLE.match(line):
            continue
        elif line.startswith("#"):
            # Titles may stand above a header that begins with #.
            if not any(map(is_number, re.split(r"[\t,;]", lines[-1][1].strip()) if lines else [])):
                comment = number, line
        else:
            lines.append((number, line))
            size += len(line)
        if len(lines) >= _HEAD_LINES or (len(lines) >= _MIN_HEAD_LINES and size > _HEAD_BYTES):
            break
    return lines, comment, needs_end


def _usual_width(rows: Sequence[list[str]]) -> int:
    # Counted from the end, so that rows win a tie with titles and the header.
    return Counter(len(cells) for cells in reversed(rows)).most_common(1)[0][0]


def _separator(lines: list[str]) -> str:
    """The one that gives most lines the same width."""
    fit: dict[str, float] = {}
    for separator in ("\t", ";", ",", SPACES):
        rows = [split(line, separator) or [] for line in lines]
        divided = [cells for cells in rows if len(cells) > 1]
        if 2 * len(divided) > len(rows) and separator == "\t":
            top = rows.index(divided[0])
            # A header typed with spaces, above rows that a program wrote.
            typed = top and len(lines[top - 1].split()) == len(rows[top])
            typed = typed and 3 * sum(map(is_number, rows[top])) >= len(rows[top])
            return SPACES if typed else separator
        if 2 * len(divided) > len(rows) or all(len(cells) > 1 for cells in rows[-2:]):
            width = _usual_width(divided)
            widths = [len(cells) for cells in divided]
            fit[separator] = widths.count(width) + 0.5 * (width - 1 in widths)
    # Spaces are common in titles and labels, so they beat only commas that are decimal marks.
    words = lines[-1].split()
    if set(fit) - {",", SPACES} or (
        "," in fit and not all(is_number(w) for w in words if "," in w)
    ):
        fit.pop(SPACES, None)
    return max(fit, key=lambda separator: fit[separator], default="\t")


def _header(
    path: Path,
    lines: list[Line],
    comment: Line | None,
    separator: str,
    width: int,
    header: bool | None,
) -> tuple[list[str], int, int]:
    """The names, if any; the first row's place in `lines`; and the line where rows may begin."""
    rows = [split(line, separator) or [] for _, line in lines]
    top = _count_titles(rows, width, separator, header)
    names, above = None, rows[top - 1] if top else []
    if comment and header is not False and comment[0] < lines[top][0]:
        below = next(i for i, (number, _) in enumerate(lines) if number > comment[0])
        if names := _commented_header(comment[1], separator, rows[below], width):
            top = below
        elif below == top and comment[1][1] != " ":
            above = split(comment[1], separator) or []
    if top:
        titles = examples([line.strip() for _, line in lines[:top]])
        logger.info("%s: skipped above the table: %s.", path, titles)

    (number, line), cells = lines[top], rows[top]
    wordy = not any(map(is_number, cells))
    if names or (len(rows[-1]) == width and len(cells) < _trimmed_length(rows[-1]) - 1):
        return names or [], top, number
    if header or (header is None and wordy):
        _require_names(path, number, rows[top:], above, width)
        return cells, top + 1, number + (line.count("\n") or 1)
    # R wrote a header that the caller has no use for.
    unused = wordy and len(cells) == width - 1 and (width > 2 or cells == ["x"])
    unused = unused and not _like_a_row(cells, rows[top + 1 :] or rows)
    return [], top + unused, number + unused


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _trimmed_length(cells: list[str]) -> int:
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i]), 0)


def _count_titles(rows: list[list[str]], width: int, separator: str, header: bool | None) -> int:
    """Titles are narrower than the table or mostly empty, and do not resemble its rows."""
    filled = max(_filled(cells) for cells in rows if len(cells) == width)

    def fits(cells: list[str]) -> bool:
        unnamed_corner = len(cells) == width and not cells[0]
        full = 2 * (_filled(cells) + unnamed_corner) > filled or any(map(is_number, cells[1:]))
        return full and len(cells) >= width - 1 and _trimmed_length(cells) <= width

    top = next((i for i, cells in enumerate(rows) if fits(cells)), 0)
    if header is False:
        # With no header to mark the top, a single word may be an ID.
        top = next((i for i in range(top) if rows[i] and " " not in separator.join(rows[i])), top)
    else:
        top = _header_row(rows, top, width, separator)
    return next((i for i in range(top) if _like_a_row(rows[i], rows[top:])), top)


def _like_a_row(cells: list[str], rows: list[list[str]]) -> bool:
    """It has numbers where the last row has, or begins as a row does: chr2 as chr1, cg7 as cg12."""
    pairs = [(is_number(a), is_number(b)) for a, b in zip(cells, rows[-1], strict=False) if a]
    if pairs.count((True, True)) >= 2 and all(a == b for a, b in pairs):
        return True
    first, *others = (re.sub(r"\d+", "0", "".join(row[:1])) for row in (cells, *rows))
    return "0" in first and first in others


def _header_row(rows: list[list[str]], start: int, width: int, separator: str) -> int:
    """Usually the first row that fits the table, `start`."""
    if width == 2 and start and len(rows[start - 1]) == 1 and is_number(rows[start][-1]):
        # R's header for a single column, unless it reads like a title.
        return start - (" " not in rows[start - 1][0])
    if separator == SPACES or len(rows[start]) < width or "" in rows[start][1:]:
        # A title can have as many words as the table has columns; the header is then lower.
        for lower in range(start + 1, min(start + 4, len(rows) - 1)):
            row = len(rows[lower]) == width and _like_a_row(rows[lower], rows[lower + 1 :])
            if row or any(map(_MEASUREMENT.fullmatch, rows[lower])):
                break
            # A full-width line right above is a header unless this one plainly is.
            needed = 0.5 if all(len(cells) == width for cells in rows[start:lower]) else 0
            fits = len(rows[lower]) in (width - 1, width)
            if fits and _fraction_of_headings(rows[lower], rows[lower + 1]) > needed:
                return lower
    return start


def _fraction_of_headings(cells: list[str], below: list[str]) -> float:
    """The fraction of columns where a word stands above a number, if the words are distinct."""
    pairs = list(zip(reversed(cells), reversed(below[1:]), strict=False))
    if not pairs or len(set(cells)) < len(cells) or not any(map(is_number, below[1:])):
        return 0
    return sum(only_words([cell]) and not only_words([value]) for cell, value in pairs) / len(pairs)


def _commented_header(line: str, separator: str, below: list[str], width: int) -> list[str] | None:
    """`#CHROM POS ...` names the columns; a remark that happens to be as wide does not."""
    names = split(line.lstrip("# "), separator) or []
    if not width - 1 <= len(names) <= width or 2 * _filled(names) <= width:
        return None
    if len(names) < width and any(below[width - 1 :]):
        return None
    tight = line[1] != " " and (separator == "\t" or line.startswith(("#FID", "#IID")))
    if not tight and not any(map(is_number, below)):
        return None
    return None if any(map(_MEASUREMENT.fullmatch, names)) else names


def _require_names(
    path: Path, number: int, rows: list[list[str]], above: list[str], width: int
) -> None:
    """A row of values must not pass for the header."""
    names = rows[0]
    numbers = [[not only_words([cell]) for cell in cells[1:]] for cells in rows[:2]]
    alike = len(rows) > 1 and numbers[0] == numbers[1] and any(map(is_number, names[1:]))
    if alike and 2 * _filled(above) >= max(width, 3) and _filled(above) != width:
        raise InputError(
            f"{path}: the header above line {number} has {_filled(above)} names, but the rows "
            f"have {width} fields. Give each column one name."
        )
    if value := next(filter(_MEASUREMENT.fullmatch, names), None):
        raise InputError(
            f"{path}, line {number}: should name the columns, but holds values such as "
            f"{shown(value)}. Add a header row."
        )


def _aligned(names: list[str], body: list[list[str]], width: int) -> list[str]:
    """One name a field. R's write.table has none for the first; a trailing separator adds one."""
    used = max(map(_trimmed_length, body), default=0)
    if len(names) == width - 1 and _trimmed_length(names) < used:
        return ["", *names]
    return (names + [""] * width)[:width]


def _decimal_mark(table: Delimited) -> str:
    cells = [cell for row in table.head for cell in row[:50] if "," in cell or "." in cell]
    commas = [cell for cell in cells if "," in cell and is_number(cell)]
    points = sum("." in cell and is_number(cell) for cell in cells) if commas else 0
    # Outside a file with semicolons, 1,234 alone could be a thousand.
    sure = table.separator == ";" or not all(map(THOUSANDS.fullmatch, commas))
    return "," if sure and len(commas) > points else "."
