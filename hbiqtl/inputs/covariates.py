"""Covariates, numbers or text, as columns of a design."""

import re
import unicodedata

import numpy as np

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import is_missing, is_number, not_a_number, parse_number
from hbiqtl.inputs.tables import Table

_LABEL_NAME = re.compile(r"batch|plate|chip|slide|sentrix|cent(er|re)|site", re.IGNORECASE)
_MISSING_CODES = (-9, -99, -999, -9999)


def incomplete_rows(table: Table) -> np.ndarray:
    """Which samples lack a covariate. table: a row for each sample, with its ID first."""
    if len(table.columns) < 2:
        raise InputError(f"{table.path}: has sample IDs but no covariates.")
    missing = np.array([[is_missing(cell) for cell in row[1:]] for row in table.rows])
    if missing.any(axis=1).all():
        worst = missing.sum(axis=0).argmax()
        raise InputError(
            f"{table.path}: every sample lacks some covariate; {shown(table.columns[worst + 1])} "
            f"is missing for {missing[:, worst].sum():,} of {len(missing):,}. Remove it."
        )
    return np.count_nonzero(missing, axis=1) > 0


def design_columns(table: Table) -> tuple[list[str], np.ndarray, list[str]]:
    """Names, (samples, columns) values and notes. Text gets a 0/1 column per level but one."""
    names, columns, notes = [], [], []
    for index, name in enumerate(table.columns[1:], 1):
        cells = [row[index] for row in table.rows]
        values = [parse_number(cell, table.decimal) for cell in cells]
        if None not in values:
            names.append(name)
            columns.append(_finite(table, index, np.array(values)))
            _require_no_missing_code(table, name, columns[-1])
            if _LABEL_NAME.search(name) and len(set(cells)) > 2 and all(map(str.isdigit, cells)):
                notes.append(
                    f"{table.path}: {shown(name)} is taken as a quantity. If its numbers are "
                    "labels, put a letter before each."
                )
            continue
        _require_no_stray_word(table, index, values)
        cells = [unicodedata.normalize("NFKC", cell) for cell in cells]
        levels = _levels(table, name, cells)
        labels = np.array(cells)
        # A lone level gives a constant column, which the design then drops by name.
        for level in levels[1:] or levels:
            names.append(f"{name}={level}")
            columns.append((labels == level).astype(np.float64))
        notes.append(
            f"{table.path}: {shown(name)} is text with {len(levels)} levels, "
            f"coded against {shown(levels[0])}."
        )
    return names, np.column_stack(columns), notes


def _finite(table: Table, index: int, values: np.ndarray) -> np.ndarray:
    if bad := [table.rows[row][0] for row in np.flatnonzero(np.isinf(values))]:
        raise InputError(
            f"{table.path}: {shown(table.columns[index])} is infinite for {examples(bad)}."
        )
    return values


def _require_no_missing_code(table: Table, name: str, values: np.ndarray) -> None:
    """PLINK and survey software write a gap as -9 or the like, which would pass for a value."""
    negative = np.unique(values[values < 0])
    if len(negative) == 1 and negative[0] in _MISSING_CODES and (values >= 0).any():
        who = [table.rows[row][0] for row in np.flatnonzero(values < 0)]
        raise InputError(
            f"{table.path}: {shown(name)} is {negative[0]:g} for {examples(who)}, and never "
            "negative otherwise. If that means missing, write NA; if not, add a constant to it."
        )


def _require_no_stray_word(table: Table, index: int, values: list[float | None]) -> None:
    cells = [row[index] for row in table.rows]
    numbers = [cell for cell in cells if is_number(cell)]
    words = set(cells).difference(numbers)
    if 2 * len(numbers) >= len(cells) or len(set(numbers)) > len(words):
        row = values.index(None)
        raise InputError(
            f"{table.path}: {shown(table.columns[index])} holds numbers, but for sample "
            f"{shown(table.rows[row][0])}, {not_a_number(cells[row], table.decimal)}"
        )


def _levels(table: Table, name: str, cells: list[str]) -> list[str]:
    levels = sorted(set(cells))
    if len(levels) > max(len(cells) / 2, 2):
        raise InputError(
            f"{table.path}: {shown(name)} is text with {len(levels):,} values among "
            f"{len(cells):,} samples ({examples(levels, 2)}), too many to adjust for. Remove it, "
            "or write it as plain numbers."
        )
    spellings: dict[str, str] = {}
    for level in levels:
        if (
            other := spellings.setdefault(" ".join(level.casefold().strip(".").split()), level)
        ) != level:
            raise InputError(
                f"{table.path}: {shown(name)} has both {shown(other)} and {shown(level)}. Spell "
                "them alike if they are the same, and more differently if not."
            )
    return levels
