"""Probes to leave out: a list of them, or a table that says of each whether it is masked."""

import re
from pathlib import Path

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import is_missing
from hbiqtl.inputs.probes import PROBE
from hbiqtl.inputs.sniffer import EmptyTable
from hbiqtl.inputs.streams import TableStream
from hbiqtl.inputs.tables import read_ids, stream_table

MASK_COLUMNS = ("MASK_general", "MASK.general", "M_general", "mask", "masked", "exclude")
"""The first of these that holds flags decides. SeSAMe's tables have many other masks."""

_FLAGS = {"true": True, "t": True, "yes": True, "false": False, "f": False, "no": False}
_DIGITS = {"1": True, "0": False}
_PROBE = re.compile(PROBE)


def read_probe_mask(path: Path) -> list[str]:
    try:
        table = stream_table(path, header=None)
    except EmptyTable:
        return []
    if len(table.columns) == 1:
        return read_ids(path)
    cells = list(zip(*table.head, strict=True))
    probes = next((i for i, column in enumerate(cells) if any(map(_PROBE.match, column))), None)
    mask = _mask_column(table)
    if mask is None:
        if probes is None:
            return read_ids(path)
        # A first row without numbers is taken for a header, but may be a probe's.
        return [table.columns[probes], *(row[probes] for row in table.rows())]
    masked, flags = [], _FLAGS | _DIGITS
    for row in table.rows():
        probe, flag = row[probes or 0], row[mask]
        if flag.lower() not in flags and not is_missing(flag):
            raise InputError(
                f"{path}: {shown(table.columns[mask])} is {shown(flag)} for {shown(probe)}. "
                "Write TRUE or FALSE."
            )
        if flags.get(flag.lower()):
            masked.append(probe)
    return masked


def _mask_column(table: TableStream) -> int | None:
    """None where every probe listed is meant."""
    flagged = [i for i in range(1, len(table.columns)) if _holds_flags(table, i)]
    for name in MASK_COLUMNS:
        if (column := table.find(name)) in flagged:
            return column
    if flagged:
        raise InputError(
            f"{table.path}: has TRUE or FALSE under {examples([table.columns[i] for i in flagged])}"
            ", so it is not clear which probes to leave out. Head the column that is TRUE for "
            "them MASK_general, or list only those probes."
        )
    return None


def _holds_flags(table: TableStream, column: int) -> bool:
    words = {row[column].lower() for row in table.head if not is_missing(row[column])}
    if words <= _DIGITS.keys():
        # Lists of cross-reactive probes have columns of small counts.
        alone = len(table.columns) == 2 and "0" in words
        named = re.search("mask|^m_|exclu|keep|flag|pass", table.columns[column].lower())
        return bool(words) and (alone or named is not None)
    # A lone F or T is more likely a strand or a base.
    return "false" in words or (words <= _FLAGS.keys() and words not in ({"f"}, {"t"}))
