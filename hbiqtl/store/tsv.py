"""Tab-separated text that R, pandas and spreadsheets all read as it was meant."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"^\s*[=+\-@]."
_NEEDS_QUOTES = r'["\t\r\n]'


def write_tsv(path: Path, table: pa.Table, exact: bool = False) -> None:
    """exact: hbiqtl will match its names with those of other files, so none may be altered."""
    path.write_bytes(header_line(table.column_names, exact) + body_lines(table, exact))


def header_line(names: Sequence[str], exact: bool = False) -> bytes:
    return "\t".join(_text(pa.array(names, pa.string()), exact).to_pylist()).encode() + b"\n"


def body_lines(table: pa.Table, exact: bool = False) -> bytes:
    """Numbers in their shortest exact form, TRUE and FALSE, and NA for what is missing."""
    blocks = []
    for batch in table.to_batches(max_chunksize=20_000):
        *cells, last = (_cells(column, exact).fill_null("NA") for column in batch.columns)
        lines = pc.binary_join_element_wise(
            *cells, pc.binary_join_element_wise(last, "", "\n"), "\t"
        )
        if len(lines):
            _, offsets, text = lines.buffers()
            blocks.append(text[: np.frombuffer(offsets, np.int32)[len(lines)]])
    return b"".join(blocks)


def rounded(table: pa.Table, digits: int) -> pa.Table:
    """To so many significant digits. A logarithm of p gets three more, for its whole part."""
    for number, field in enumerate(table.schema):
        own = digits + 3 * field.name.startswith("neg_log10_p")
        is_float = pa.types.is_floating(field.type)
        if is_float and own <= np.finfo(field.type.to_pandas_dtype()).precision:
            table = table.set_column(number, field, _round(table[number], own).cast(field.type))
    return table


def _round(column: pa.ChunkedArray, digits: int) -> pa.ChunkedArray:
    """By way of text, since most powers of ten are inexact and would leave a tail of digits."""
    x = column.to_numpy().astype(np.float64)
    usual = np.isfinite(x) & (x != 0)
    log = np.log10(np.abs(np.where(usual, x, 1)))
    power = np.floor(log) - digits + 1
    numbers = (np.copysign(np.rint(10 ** (log - power)), x), power)
    text = pc.binary_join_element_wise(*(pc.cast(a.astype(int), pa.string()) for a in numbers), "e")
    return pc.if_else(usual, text.cast(pa.float64()), column)


def _cells(column: pa.Array, exact: bool) -> pa.Array:
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "TRUE", "FALSE")
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column).cast(pa.string())
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    words = column.cast(pa.string()).dictionary_encode()
    return _text(words.dictionary, exact).take(words.indices)


def _text(words: pa.Array, exact: bool) -> pa.Array:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    if not exact:
        words = pc.replace_substring_regex(words, _FORMULA, r"'\0")
    awkward = pc.match_substring_regex(words, _NEEDS_QUOTES)
    if not pc.any(awkward).as_py():
        return words
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(words, '"', '""'), '"', "")
    return pc.if_else(awkward, quoted, words)
