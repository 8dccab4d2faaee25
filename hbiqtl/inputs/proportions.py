"""Cell proportions: checked, rescaled, merged and dropped."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key, only_words
from hbiqtl.inputs.limits import MAX_CELL_TYPES, require_within
from hbiqtl.inputs.tables import Table

_ROUNDING = 0.005
_SUM_TOLERANCE = 0.1 + 1e-9
_MOSTLY_ZERO = 0.95
# CIBERSORT and others write these beside the proportions.
_FIT_STATISTICS = {"p-value", "p.value", "correlation", "rmse", "sum", "total"}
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
        if column_key(name) in _FIT_STATISTICS or only_words(row[i] for row in table.rows)
    ]
    if extras:
        notes.append(f"{path}: {examples(extras)} not taken as cell types.")
    names = [name for name in columns if name not in extras]
    groups = _groups(path, names, merge, drop)
    require_within(
        path, len(groups), MAX_CELL_TYPES, "cell types", "Use --merge-types or --drop-types."
    )
    if len(groups) < 2:
        raise InputError(f"{path}: two cell types are needed; there is {examples(list(groups))}.")
    values = np.column_stack([table.numbers_at(columns[name]) for name in names])
    members = [[names.index(name) for name in group] for group in groups.values()]
    written, merged = (
        np.column_stack([shares[:, own].sum(axis=1) for own in members])
        for shares in (values, _rescaled(path, samples, values, notes))
    )
    left = merged.sum(axis=1)
    _refuse(path, samples, left == 0, "no cells are left after --drop-types", "Leave them out")
    notes += [
        f"{name} is the sum of {', '.join(groups[name])}." for name in merge if name in groups
    ]
    if dropped := [name for name in names if not any(name in group for group in groups.values())]:
        notes.append(f"Dropped {', '.join(dropped)} and rescaled the other cell types.")
    for name, zeros in zip(groups, (merged == 0).mean(axis=0), strict=True):
        if zeros > _MOSTLY_ZERO:
            raise InputError(
                f"{path}: cell type {shown(name)} is exactly zero in {zeros:.0%} of samples, so "
                "its effects cannot be estimated. Add it to another type with --merge-types, or "
                "leave it out with --drop-types."
            )
    return Proportions(list(groups), merged / left[:, None], written, notes)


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


def _groups(
    path: Path, names: list[str], merge: Mapping[str, str], drop: Sequence[str]
) -> dict[str, list[str]]:
    """The file's types behind each type of the analysis. A merged type stands at its first."""
    target = {name: name for name in names}
    merged: set[str] = set()
    for new, parts in merge.items():
        for name in _split_names(path, "--merge-types", parts, "+", names):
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
