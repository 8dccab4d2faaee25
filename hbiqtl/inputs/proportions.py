"""Cell proportions: checked, rescaled, merged and dropped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key, only_words
from hbiqtl.inputs.limits import MAX_CELL_TYPES, require_within
from hbiqtl.inputs.tables import Table
from hbiqtl.settings.common import SampleFiles

_ROUNDING = 0.005
_SUM_TOLERANCE = 0.1 + 1e-9
_MOSTLY_ZERO = 0.95
MIN_SHARE = 1e-4
"""Solvers write a zero as noise, from 1e-17 up to their tolerance."""
FIT_STATISTICS = (
    "P-value",
    "P.value",
    "Correlation",
    "RMSE",
    "CETYGO",
    "nCGmissing",
    "Sum",
    "Total",
)
"""CIBERSORT, CETYGO and others write these beside the proportions."""
# Among fewer samples, unrelated columns can reach this correlation by chance.
_COPY_CORRELATION, _COPY_SAMPLES = 0.9999, 10


class Proportions(NamedTuple):
    cell_types: list[str]
    values: np.ndarray
    """(samples, types); rows sum to 1."""
    written: np.ndarray
    """The same types before any clipping or rescaling."""
    notes: list[str]

    def rescale_copies(self, covariates: np.ndarray) -> np.ndarray:
        """Rescale covariates that repeat a proportion as it was, so that they stay redundant."""
        if len(covariates) < _COPY_SAMPLES:
            return covariates
        ours, theirs = (x - x.mean(axis=0) for x in (self.written, covariates))
        lengths = np.outer(np.linalg.norm(ours, axis=0), np.linalg.norm(theirs, axis=0))
        types, copies = np.nonzero(np.abs(ours.T @ theirs) > _COPY_CORRELATION * lengths)
        rescaled = covariates.copy()
        rescaled[:, copies] = self.values[:, types]
        return rescaled


def cell_proportions(table: Table, merge: Mapping[str, str], drop: Sequence[str]) -> Proportions:
    """table: a row for each sample to be analysed, with its ID first."""
    path, samples = table.path, np.array([row[0] for row in table.rows])
    columns = {name: i for i, name in enumerate(table.columns) if i}
    notes = []
    extras = [
        name
        for name, i in columns.items()
        if column_key(name) in map(column_key, FIT_STATISTICS)
        or only_words(row[i] for row in table.rows)
    ]
    if extras:
        notes.append(f"{path}: {examples(extras, len(extras))} not taken as cell types.")
    names = [name for name in columns if name not in extras]
    groups = type_groups(path, names, merge, drop)
    values = np.column_stack([table.numbers_at(columns[name]) for name in names])
    if empty := [name for name, own in zip(names, values.T, strict=True) if np.isnan(own).all()]:
        raise InputError(f"{path}: has no values under {examples(empty)}. Fill in or remove them.")
    dropped = [name for name in names if not any(name in group for group in groups.values())]
    shares = _shares(values[:200], [names.index(name) for name in dropped])
    if surplus := [name for i, name in enumerate(names) if i not in shares and name not in dropped]:
        raise InputError(
            f"{path}: the other columns sum to 100% without {examples(surplus)}, so not all are "
            f"cell types. Leave {examples(surplus)} out with --drop-types."
        )
    names, values = [names[i] for i in shares], values[:, shares]
    found = _grouped(path, samples, names, _rescaled(path, samples, values, notes), groups)
    notes += _changes(groups, merge, dropped)
    return Proportions(list(groups), found, _sums(names, values, groups), notes)


def estimated_proportions(
    files: SampleFiles, samples: np.ndarray, names: list[str], values: np.ndarray
) -> Proportions:
    """A panel's types, merged and dropped as a file's would be."""
    groups = type_groups(files.types_from, names, files.merge_types, files.drop_types)
    found = _grouped(files.types_from, samples, names, values, groups)
    dropped = [name for name in names if not any(name in group for group in groups.values())]
    return Proportions(list(groups), found, found, _changes(groups, files.merge_types, dropped))


def _sums(names: list[str], values: np.ndarray, groups: dict[str, list[str]]) -> np.ndarray:
    members = ([names.index(name) for name in group] for group in groups.values())
    return np.column_stack([values[:, own].sum(axis=1) for own in members])


def _changes(groups: dict[str, list[str]], merged: Iterable[str], dropped: list[str]) -> list[str]:
    notes = [
        f"{name} is the sum of {', '.join(groups[name])}." for name in merged if name in groups
    ]
    if dropped:
        notes.append(f"Dropped {', '.join(dropped)} and rescaled the other cell types.")
    return notes


def _grouped(
    path: Path,
    samples: np.ndarray,
    names: list[str],
    values: np.ndarray,
    groups: dict[str, list[str]],
) -> np.ndarray:
    merged = _sums(names, values, groups)
    left = merged.sum(axis=1)
    _refuse(path, samples, left == 0, "no cells are left after --drop-types", "Leave them out")
    for name, zeros in zip(groups, (merged < MIN_SHARE).mean(axis=0), strict=True):
        if zeros > _MOSTLY_ZERO:
            raise InputError(
                f"{path}: cell type {shown(name)} is zero, or under {MIN_SHARE:g}, in {zeros:.0%} "
                "of samples, so its effects cannot be estimated. Add it to another type with "
                "--merge-types, or leave it out with --drop-types."
            )
    return merged / left[:, None]


def _misfit(values: np.ndarray) -> float:
    """How far a typical row's sum lies from 1, or from 100%."""
    sums = np.nansum(values, axis=1)
    return min(float(np.median(np.abs(sums / whole - 1))) for whole in (1, 100))


def _shares(values: np.ndarray, dropped: list[int]) -> list[int]:
    """The columns that are shares of the cells, and not a score or a subtotal."""
    # What the user drops counts towards the sums only if it mends them.
    choices = _without(range(values.shape[1]), dropped, (0, 1, len(dropped)))
    columns = min(choices, key=lambda own: _misfit(values[:, own]))
    misfit = _misfit(values[:, columns])
    if misfit < MIN_SHARE or len(columns) > 2 * MAX_CELL_TYPES:
        return columns
    # Any other column is surplus only if the rest sum to 1 as closely as they are written.
    for rest in _without(columns, columns, range(1, min(4, len(columns) - 1))):
        own = _misfit(values[:, rest])
        if own < misfit / 3 and own <= _rounding_error(values[:, rest]) < misfit:
            return rest
    return columns


def _without(columns: Sequence[int], among: list[int], sizes: Iterable[int]) -> Iterator[list[int]]:
    for size in sizes:
        for left_out in combinations(among, size):
            yield [column for column in columns if column not in left_out]


def _rounding_error(values: np.ndarray) -> float:
    """A little over what rounding does to a typical row's sum."""
    values = values / 100 if np.nanmax(values) > 2 else values
    decimals = (d for d in range(2, 6) if np.allclose(values, values.round(d), 0, 1e-9, True))
    return 10.0 ** -next(decimals, 6) * float(np.sqrt(values.shape[1] / 12) + 0.5)


def _rescaled(path: Path, samples: np.ndarray, values: np.ndarray, notes: list[str]) -> np.ndarray:
    cure = "Mend them, or leave them out with --samples"
    _refuse(path, samples, ~np.isfinite(values).all(axis=1), "a proportion is missing", cure)
    if abs(np.median(values.sum(axis=1)) / 100 - 1) <= _SUM_TOLERANCE:
        values = values / 100
        notes.append(f"{path}: read as percentages.")
    negative = f"a proportion is negative (down to {values.min():.3g})"
    _refuse(path, samples, (values < -_ROUNDING).any(axis=1), negative, cure)
    if count := np.count_nonzero(values < 0):
        notes.append(f"{path}: set {count:,} slightly negative proportions to zero.")
    values = np.maximum(values, 0)
    sums = values.sum(axis=1)
    span = f"{sums.min():.4g} to {sums.max():.4g}"
    far = np.abs(sums - 1) > _SUM_TOLERANCE
    _refuse(path, samples, far, f"proportions do not sum to 0.9-1.1 (sums run from {span})", cure)
    if np.abs(sums - 1).max() > 1e-3:
        notes.append(f"{path}: rescaled proportions to sum to 1; their sums ran from {span}.")
    return values


def _refuse(
    path: Path, samples: np.ndarray, bad: np.ndarray | np.bool_, problem: str, cure: str
) -> None:
    if bad.any():
        raise InputError(f"{path}: {problem} for {examples(samples[bad].tolist())}. {cure}.")


def type_groups(
    path: Path, names: Sequence[str], merge: Mapping[str, str], drop: Sequence[str]
) -> dict[str, list[str]]:
    """The file's types behind each type of the analysis. A merged type stands at its first."""
    target = {name: name for name in names}
    merged: set[str] = set()
    for new, parts in merge.items():
        for name in _split_names(path, "--merge-types", parts, "+", list(names)):
            if name in merged:
                raise InputError(f"--merge-types uses {shown(name)} twice.")
            merged.add(name)
            target[name] = new
    if taken := [new for new in merge if new in names and new not in merged]:
        raise InputError(f"--merge-types: {shown(taken[0])} is already a cell type in {path}.")
    known = [*names, *merge]
    dropped = {
        name for item in drop for name in _split_names(path, "--drop-types", item, ",", known)
    }
    if both := sorted((dropped & merged) - set(merge)):
        raise InputError(f"{shown(both[0])} is in both --merge-types and --drop-types.")
    groups: dict[str, list[str]] = {}
    for name, new in target.items():
        if new not in dropped:
            groups.setdefault(new, []).append(name)
    require_within(
        path, len(groups), MAX_CELL_TYPES, "cell types", "Use --merge-types or --drop-types."
    )
    if len(groups) < 2:
        raise InputError(f"{path}: two cell types are needed; there is {examples(list(groups))}.")
    return groups


def _split_names(path: Path, option: str, text: str, joiner: str, known: list[str]) -> list[str]:
    """Split at `joiner`, except inside a known name such as CD4+ T."""
    parts, names = text.split(joiner), []
    while parts:
        prefixes = [joiner.join(parts[:count]).strip() for count in range(len(parts), 0, -1)]
        name = next((prefix for prefix in prefixes if prefix in known), None)
        if name is None:
            raise InputError(
                f"{option} names {shown(parts[0])}, but the cell types in {path} are "
                f"{examples(known, 30)}."
            )
        names.append(name)
        parts = parts[name.count(joiner) + 1 :]
    return names
