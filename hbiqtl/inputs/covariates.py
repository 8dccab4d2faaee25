"""Covariates, numbers or text, as columns of a design."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import is_missing, is_number, not_a_number, parse_number
from hbiqtl.inputs.sample_ids import SampleNames
from hbiqtl.inputs.samples import SampleTable, require_one_spelling
from hbiqtl.inputs.tables import Table, read_table, stream_table
from hbiqtl.settings.common import CovariateKinds

_LABEL_WORD = re.compile(
    r".*(batch|sentrix).*|(plate|(bead)?chip|slide|array|barcode|well|row|col|column|position|run"
    r"|lane|flowcell|scanner|lab|operator|technician|cent(er|re)|site|clinic|hospital|cohort|study"
    r"|wave|group|family|subject|country|region|ethnicity|race|status|category|code|id)"
    r"(id|no|nr|num|number)?"
)
_QUANTITY_WORD = re.compile(
    r"age|bmi|n|counts?|total|size|score|dose|parity|children|kids|siblings|visits|drinks"
    r"|cigarettes|(pack)?years?|months|weeks|days|hours"
)
_GROUPED = re.compile(r"-?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")
"""A number with thousands separators."""
_MIN_BARCODE = 10**6
_MISSING_CODES = (-9, -99, -999, -9999)


class CovariateColumns(NamedTuple):
    names: list[str]
    values: np.ndarray
    """(samples, names)."""
    notes: list[str]


def read_covariates(path: Path, names: SampleNames) -> Table:
    """A table with a header, or eigenvectors as PLINK 1.9 and GCTA write them: FID, IID, PCs."""
    if not _holds_eigenvectors(path, names):
        return read_table(path)
    table = read_table(path, header=False)
    columns = ["FID", "IID", *(f"PC{i + 1}" for i in range(len(table.columns) - 2))]
    return Table(path, columns, table.rows, table.decimal)


def _holds_eigenvectors(path: Path, names: SampleNames) -> bool:
    try:
        table = stream_table(path, header=None)
    except InputError:
        # A header of IDs such as 1, 2, 3 was taken for a row.
        return False
    values = [parse_number(cell, table.decimal) for row in table.head for cell in row[2:]]
    if table.has_header or not values or not names.count(row[1] for row in table.head):
        return False
    # An eigenvector has length 1, which tells it from other covariates that lack a header.
    return all(value is not None and abs(value) < 1 for value in values)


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


def design_columns(
    tables: Sequence[SampleTable | None], samples: Sequence[str], kinds: CovariateKinds
) -> list[CovariateColumns]:
    """Each table's columns for these samples. Labels get a 0/1 column per level but one."""
    known = [name for table in tables if table for name in table.table.columns[1:]]
    labels = _named("--categorical", kinds.categorical, known)
    quantities = _named("--quantitative", kinds.quantitative, [*known, "*"])
    if both := sorted(labels & quantities):
        raise InputError(f"{shown(both[0])} is in both --categorical and --quantitative.")
    none = CovariateColumns([], np.empty((len(samples), 0)), [])
    return [_columns(t.for_samples(samples), labels, quantities) if t else none for t in tables]


def side_by_side(
    paths: Sequence[Path], files: Sequence[CovariateColumns], n_samples: int
) -> CovariateColumns:
    """Several files as one. PLINK and PEER both write a PC1, so a name can need its file's."""
    uses = Counter(name for file in files for name in file.names)
    stems = [path.name for path in paths]
    labels = (
        stems if len(set(stems)) == len(stems) else [f"file {i + 1}" for i in range(len(stems))]
    )
    names = [
        name if uses[name] == 1 else f"{name} ({label})"
        for label, file in zip(labels, files, strict=True)
        for name in file.names
    ]
    values = np.hstack([np.empty((n_samples, 0)), *(file.values for file in files)])
    return CovariateColumns(names, values, [note for file in files for note in file.notes])


def _named(option: str, items: Sequence[str], known: list[str]) -> set[str]:
    names = {n.strip() for item in items for n in ([item] if item in known else item.split(","))}
    if unknown := sorted(names.difference(known)):
        raise InputError(
            f"{option} names {shown(unknown[0])}, but the covariates are "
            f"{examples([name for name in known if name != '*'], 30)}."
        )
    return names


def _columns(table: Table, labels: set[str], quantities: set[str]) -> CovariateColumns:
    names, columns, notes = [], [], []
    if "*" not in quantities:
        labels = labels | (table.factors - quantities)
    for index, name in enumerate(table.columns[1:], 1):
        cells = [row[index] for row in table.rows]
        parsed = [parse_number(cell, table.decimal) for cell in cells]
        if None not in parsed or name in quantities:
            values = _finite(table, index, table.numbers_at(index))
            _require_no_missing_code(table, name, values)
            if name not in labels:
                if quantities.isdisjoint([name, "*"]):
                    _require_quantity(table, name, values)
                names.append(name)
                columns.append(values)
                continue
            cells = [f"{value:.15g}" for value in values]
        elif name not in labels:
            _require_no_stray_word(table, index, parsed)
        cells = [unicodedata.normalize("NFKC", cell) for cell in cells]
        levels = _levels(table, name, cells)
        # A lone level gives a constant column, which the design then drops by name.
        for level in levels[1:] or levels:
            names.append(f"{name}={level}")
            columns.append((np.array(cells) == level).astype(np.float64))
        notes.append(f"{table.path}: {shown(name)} is categorical, with {len(levels)} levels.")
    return CovariateColumns(names, np.column_stack(columns), notes)


def _require_quantity(table: Table, name: str, values: np.ndarray) -> None:
    """Batches must not be fitted as a slope. With two levels, it is all one."""
    levels = np.unique(values)
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if len(levels) < 3 or (levels % 1).any() or any(map(_QUANTITY_WORD.fullmatch, words)):
        return
    numbered = levels[0] == 1 and levels[-1] == len(levels) and not {"num", "number"} & set(words)
    shared = 2 * len(levels) <= len(values)
    if any(map(_LABEL_WORD.fullmatch, words)) or (
        shared and (numbered or levels[0] >= _MIN_BARCODE)
    ):
        raise InputError(
            f"{table.path}: {shown(name)} has {len(levels):,} whole numbers, from {levels[0]:.15g} "
            f"to {levels[-1]:.15g}, which could be labels or amounts. Name it in --categorical to "
            "fit each level, or in --quantitative to fit a slope."
        )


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
    numbers = [cell for cell in cells if is_number(cell) or _GROUPED.fullmatch(cell)]
    words = set(cells).difference(numbers)
    if 2 * len(numbers) >= len(cells) or len(set(numbers)) > len(words):
        row = values.index(None)
        raise InputError(
            f"{table.path}: {shown(table.columns[index])} holds numbers, but for sample "
            f"{shown(table.rows[row][0])}, {not_a_number(cells[row], table.decimal)} "
            "If these are labels, name it in --categorical."
        )


def _levels(table: Table, name: str, cells: list[str]) -> list[str]:
    levels = sorted(set(cells))
    if len(levels) > max(len(cells) / 2, 2):
        raise InputError(
            f"{table.path}: {shown(name)} has {len(levels):,} levels among "
            f"{len(cells):,} samples ({examples(levels, 2)}), too many to adjust for. Remove it, "
            "or merge its levels. Write a quantity as plain numbers."
        )
    require_one_spelling(table.path, shown(name), levels)
    return levels
