"""Finding samples in a table, whichever way it lies and whichever IDs it uses."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key, first_repeat, is_fraction, is_missing, is_number
from hbiqtl.inputs.sample_ids import (
    SampleNames,
    Side,
    array_ids,
    r_name,
    require_no_lookalike,
    respelled,
)
from hbiqtl.inputs.tables import Table, are_row_numbers, read_table, stream_table

_DONOR_NAMES = {"iid", "donor", "donor_id", "genotype_id", "individual", "individual_id"}
_SAMPLE_NAMES = {"id", "sample", "samples", "sample_id", "sampleid", "sample_name", "array_id"}
_ID_NAMES = _DONOR_NAMES | _SAMPLE_NAMES | {"basename", "mixture", "subject", "subject_id"}
# A name such as IID was there before a swap was known, so it does not say whose values they are.
_STATED_SIDES: dict[str, Side] = {"donor_id": "donor", "array_id": "array"}


@dataclass(frozen=True)
class SampleTable:
    """A table with a sample in each row: its ID, then its values."""

    table: Table
    row_of: dict[str, int]
    """By donor."""
    notes: list[str]

    def for_samples(self, donors: Sequence[str]) -> Table:
        return replace(self.table, rows=[self.table.rows[self.row_of[one]] for one in donors])


def by_sample(table: Table, names: SampleNames, likelier: Side | None) -> SampleTable:
    """likelier: whose IDs the table has, if they could be either."""
    path = table.path
    if not table.rows:
        raise InputError(f"{path}: has a header but no rows.")
    column, in_rows = _id_column(table, names)
    in_header = names.count(table.columns)
    if in_header == in_rows == 0:
        raise InputError(
            f"{path}: has no sample in common with the genotypes and methylation, which have "
            f"{examples(sorted(names.donors), 3)}. Its rows are "
            f"{examples(table.cells(column), 3)}; its columns are "
            f"{examples(table.columns, 3)}."
        )
    if in_header == in_rows:
        raise InputError(f"{path}: has sample IDs both in its header and down a column. Keep one.")
    if in_header > in_rows:
        table, column = _transposed(table, names), 0
    elif table.columns[column] in names.assayed:
        raise InputError(f"{path}: begins with a sample. Add a header row that names the columns.")
    _require_aligned_header(table)
    likelier = _STATED_SIDES.get(column_key(table.columns[column]), likelier)
    others = [i for i in range(len(table.columns)) if i != column and not _names_rows(table, i)]
    further_ids = [i for i in others if _holds_ids(table, i)]
    kept = [column, *(i for i in others if i not in further_ids)]
    columns = [table.columns[i] for i in kept]
    if "" in columns[1:]:
        raise InputError(f"{path}: has values under an empty name. Name every column and row.")
    if repeated := first_repeat(columns):
        raise InputError(f"{path}: has {shown(repeated)} twice. Keep one.")
    rows = distinct([[row[i] for i in kept] for row in table.rows])
    notes = []
    if further_ids:
        ignored = examples([table.columns[i] for i in further_ids], len(further_ids))
        notes.append(f"{path}: {ignored} taken as further IDs, and not used.")
    if repeats := len(table.rows) - len(rows):
        notes.append(f"{path}: {repeats:,} exact repeats of a sample were left out.")
    row_of = names.resolve(path, [row[0] for row in rows], likelier)
    return SampleTable(replace(table, columns=columns, rows=rows), row_of, notes)


def distinct(rows: list[list[str]]) -> list[list[str]]:
    return list(map(list, dict.fromkeys(map(tuple, rows))))


def require_one_spelling(path: Path, what: str, labels: Collection[str]) -> None:
    spellings: dict[str, str] = {}
    for label in sorted(set(labels)):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().strip(".").split())
        if (other := spellings.setdefault(plain, label)) != label:
            raise InputError(
                f"{path}: {what} has both {shown(other)} and {shown(label)}. Spell them alike if "
                "they are the same, and more differently if not."
            )


def _require_aligned_header(table: Table) -> None:
    """A header that lost a name looks like R's, which has none for the first column."""
    if len(table.columns) < 2 or table.columns[0] or column_key(table.columns[1]) not in _ID_NAMES:
        return
    # These two are as likely to name a covariate.
    if column_key(table.columns[1]) in ("mixture", "subject"):
        return
    if not _is_counter(table, 0) and not _holds_ids(table, 1):
        raise InputError(
            f"{table.path}: column {shown(table.columns[1])} holds {examples(table.cells(1), 2)}, "
            "which are not IDs. Is a name missing from the header?"
        )


def _holds_ids(table: Table, column: int) -> bool:
    """A name such as `subject` is not enough: IDs are no fractions, and seldom repeat."""
    key = column_key(table.columns[column])
    if key not in _ID_NAMES:
        return key == "fid"
    cells = [row[column] for row in table.rows if not is_missing(row[column])]
    fractions = any(is_number(cell) and re.search("[.,]", cell) for cell in cells)
    return not cells or (not fractions and 2 * len(set(cells)) > len(cells))


def _names_rows(table: Table, column: int) -> bool:
    """R and pandas keep the rows' old numbers in a subset, or may repeat the IDs there."""
    if column or table.columns[0]:
        return _is_counter(table, column)
    cells = table.cells(0)
    are_names = len(set(cells)) == len(cells) and not any(map(is_fraction, cells))
    return are_names or _is_counter(table, 0)


def _is_counter(table: Table, column: int) -> bool:
    unnamed = column == 0 and column_key(table.columns[0]) in ("", "x", "unnamed:_0", "index")
    return unnamed and are_row_numbers(table.cells(0))


def _id_column(table: Table, names: SampleNames) -> tuple[int, int]:
    """The column of sample IDs, and how many of them are known."""
    keys = [column_key(name) for name in table.columns]

    def known(column: int) -> int:
        return names.count(table.cells(column))

    # With IDs such as 1, 2, 3, ages and row numbers match too, so a telling name goes first.
    named = [column for column, key in enumerate(keys) if key in _ID_NAMES]
    wordy = [i for i, cell in enumerate(table.rows[0][:50]) if not cell.isdigit()]
    for candidates in (named, [0], wordy):
        best = max(candidates, key=known, default=0)
        if candidates and (count := known(best)):
            return best, count
    return (named or [0])[0], 0


def _transposed(table: Table, names: SampleNames) -> Table:
    if names.count(table.columns[:1]):
        labelled = [[f"row {number}", *row] for number, row in enumerate(table.rows, 1)]
        table = replace(table, columns=["", *table.columns], rows=labelled)
    first = int(_is_counter(table, 0) and not names.count(table.columns[1:2]))
    header, *rows = list(map(list, zip(table.columns, *table.rows, strict=True)))[first:]
    return Table(table.path, header, rows, table.decimal)


def sample_map_columns(path: Path) -> list[list[str]]:
    """The columns, each with its heading if it has one, and then the arrays that a sheet names."""
    table = stream_table(path, header=False)
    # A Parquet file has its header whether or not one is asked for.
    rows = [table.columns] * table.has_header + list(table.rows())
    columns = [list(column) for column in zip(*rows, strict=True)]
    return [*columns, *array_ids(Table(path, [column[0] for column in columns], rows))]


def read_sample_map(path: Path, arrays: Collection[str], donors: Collection[str]) -> dict[str, str]:
    """Donor IDs by array ID. The two columns are told by their IDs, so a header is optional."""
    columns = sample_map_columns(path)
    keys = [set(map(r_name, column)) for column in columns]
    in_arrays, in_donors = (
        [len(known & column) for column in keys]
        for known in (set(map(r_name, arrays)), set(map(r_name, donors)))
    )
    places = [(a, d) for a in range(len(columns)) for d in range(len(columns)) if a != d]
    places = [(a, d) for a, d in places if in_arrays[a] and in_donors[d]]
    if not places:
        raise InputError(
            f"{path}: needs one column of methylation IDs, such as {examples(list(arrays)[:2])}, "
            f"and one of genotype IDs, such as {examples(list(donors)[:2])}. Its last row is "
            f"{examples([column[-1] for column in columns])}."
        )

    def merit(place: tuple[int, int]) -> tuple[bool, bool, int]:
        a, d = place
        counter = len(columns) > 2 and 0 in place and are_row_numbers(columns[0])
        return not counter, column_key(columns[d][0]) in _DONOR_NAMES, in_arrays[a] + in_donors[d]

    a, d = max(places, key=merit)
    listed, known, genotyped = respelled(columns[a], arrays), set(arrays), set(donors)
    require_no_lookalike(path, set(listed) - known, known.difference(listed, genotyped))
    rows = dict.fromkeys(zip(listed, respelled(columns[d], donors), strict=True))
    pairs = [(array, donor) for array, donor in rows if array in known and not is_missing(donor)]
    if repeated := first_repeat(array for array, _ in pairs):
        raise InputError(f"{path}: lists array {shown(repeated)} twice. Keep one row.")
    # A lab's sheet repeats its controls, which have no genotypes.
    if repeated := first_repeat(donor for _, donor in pairs if donor in genotyped):
        raise InputError(f"{path}: gives donor {shown(repeated)} two arrays. Keep one of them.")
    return dict(pairs)


def read_sample_list(path: Path, names: SampleNames) -> list[str]:
    """The IDs in a list, once each. In PLINK's FID IID form, IID counts."""
    # Whole lines go first, since an ID may have a space in it.
    lines = stream_table(path, header=False, separator="\t")
    ids = [row[0] for row in lines.rows()]
    divided = [line for line in ids if re.search("[ ,;]", line)]
    if len(lines.columns) > 1 or (divided and not names.count(divided)):
        columns = zip(*read_table(path, header=False).rows, strict=True)
        ids = max([*map(list, reversed(list(columns))), ids], key=names.count)
    return list(dict.fromkeys(ids))
