"""The sheet that says which cell type, donor and group each sorted sample is."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import first_repeat, is_missing
from hbiqtl.inputs.sample_ids import array_ids, require_no_lookalike, respelled
from hbiqtl.inputs.samples import distinct, require_one_spelling
from hbiqtl.inputs.tables import Table, read_table

log = logging.getLogger(__name__)

NO_GROUP = "all"
_SAMPLE = ("sample", "sample_id", "sample_name", "sampleid", "id")
_CELL_TYPE = ("cell_type", "celltype", "cell.type", "cell-type")
_DONOR = ("donor", "donor_id", "individual", "subject", "subject_id", "person")
_SEX = ("sex", "gender")


@dataclass(frozen=True)
class SortedSample:
    name: str
    cell_type: str
    donor: str | None
    group: str


@dataclass(frozen=True)
class SampleSheet:
    samples: list[SortedSample]
    """Sorted by name, so that the order of the rows does not matter."""
    dropped: dict[str, list[str]]
    """The samples of each label that was left out."""
    group_column: str | None


def group_key(label: str) -> str:
    """One key for the spellings of a group: F, f, Female."""
    key = label.casefold()
    return {"female": "f", "male": "m"}.get(key, key)


def read_sample_sheet(
    path: Path,
    assayed: set[str],
    group: str | None,
    drop_types: Collection[str],
    *,
    needs_group: bool = True,
) -> SampleSheet:
    """assayed: the matrices' samples, which show the column of IDs.

    group: the column of groups; None for sex if the sheet has it; `none` for no groups.
    """
    table = read_table(path)
    if repeats := len(table.rows) - len(once := distinct(table.rows)):
        log.info("%s: %d exact repeats of a row were left out.", path, repeats)
        table = Table(path, table.columns, once)
    choices = [respelled(ids, assayed) for ids in _id_columns(table)] or [table.text(*_SAMPLE)]
    names = next((ids for ids in choices if assayed.intersection(ids)), choices[0])
    types = table.text(*_CELL_TYPE)
    if not names:
        raise InputError(f"{path}: has a header but no samples.")
    if "" in names:
        raise InputError(f"{path}: row {names.index('') + 1} has no sample ID.")
    if repeated := first_repeat(names):
        raise InputError(f"{path}: lists sample {shown(repeated)} twice. Keep one row.")
    require_no_lookalike(path, set(names) - assayed, assayed.difference(names))
    dropped: dict[str, list[str]] = {}
    for name, label in zip(names, types, strict=True):
        if label in drop_types:
            dropped.setdefault(label, []).append(name)
    rows = sorted((i for i, t in enumerate(types) if t not in dropped), key=names.__getitem__)
    kept = Table(path, table.columns, [table.rows[i] for i in rows])
    names, types = [names[i] for i in rows], [types[i] for i in rows]
    _require_filled(path, names, types, "cell type", "Fill it in, or remove those rows.")
    require_one_spelling(path, "the column of cell types", types)
    column = _group_column(kept, group, needs_group)
    groups = [NO_GROUP] * len(names) if column is None else kept.text(column)
    _require_filled(path, names, groups, column, "Fill it in, or pool all with --group none.")
    spelling = {group_key(label): label for label in sorted(set(groups), reverse=True)}
    columns = (names, types, _donors(kept, names), [spelling[group_key(g)] for g in groups])
    samples = [SortedSample(*row) for row in zip(*columns, strict=True)]
    if column is not None and column.lower() in _SEX:
        _require_one_sex_each(path, samples)
    return SampleSheet(samples, dropped, column)


def _id_columns(table: Table) -> Iterator[list[str]]:
    """The ways in which a matrix might name the sheet's rows."""
    # R and pandas write the samples as row names, under no heading.
    headings = (*_SAMPLE, "") if table.columns[0] == "" else _SAMPLE
    yield from (table.text(name) for name in headings if table.find(name) is not None)
    yield from array_ids(table)


def _require_one_sex_each(path: Path, samples: list[SortedSample]) -> None:
    """Each sex may number its donors from 1, but then they have cell types in common."""
    donors: dict[str, dict[str, set[str]]] = {}
    for sample in samples:
        if sample.donor is not None:
            by_sex = donors.setdefault(sample.donor, {})
            by_sex.setdefault(sample.group, set()).add(sample.cell_type)
    for donor, types in donors.items():
        if len(types) > 1 and not set.intersection(*types.values()):
            raise InputError(
                f"{path}: donor {shown(donor)} has more than one sex ({examples(sorted(types))}). "
                "Correct it, or give each person their own ID."
            )


def _group_column(table: Table, group: str | None, required: bool) -> str | None:
    index = table.find(*_SEX) if group is None else table.find(group)
    if group is not None and index is None and required and group.lower() != "none":
        raise InputError(
            f"{table.path}: has no column {shown(group)} (--group); "
            f"it has {examples(table.columns, 12)}."
        )
    if index is None or (group is None and all(is_missing(row[index]) for row in table.rows)):
        return None
    return table.columns[index]


def _donors(table: Table, names: list[str]) -> list[str | None]:
    if table.find(*_DONOR) is None:
        return [None] * len(names)
    donors = [None if is_missing(donor) else donor for donor in table.text(*_DONOR)]
    if None in donors and any(donors):
        lacking = [name for name, donor in zip(names, donors, strict=True) if donor is None]
        log.warning(
            "%s: no donor for %s, so their group is unpaired.", table.path, examples(lacking)
        )
    return donors


def _require_filled(
    path: Path, names: list[str], cells: list[str], what: str | None, cure: str
) -> None:
    if lacking := [name for name, cell in zip(names, cells, strict=True) if is_missing(cell)]:
        raise InputError(f"{path}: gives no {what} for {examples(lacking)}. {cure}")
