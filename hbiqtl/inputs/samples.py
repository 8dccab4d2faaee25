"""Finding samples in a table, whichever way it lies and whichever IDs it uses."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key, first_repeat, is_missing, is_number
from hbiqtl.inputs.tables import Table, are_row_numbers, read_table, stream_table

Side = Literal["array", "donor"]

_DONOR_NAMES = {"iid", "donor", "donor_id", "genotype_id", "individual", "individual_id"}
_SAMPLE_NAMES = {"id", "sample", "samples", "sample_id", "sampleid", "sample_name", "array_id"}
_ID_NAMES = _DONOR_NAMES | _SAMPLE_NAMES | {"basename", "mixture", "subject", "subject_id"}
# A name such as IID was there before a swap was known, so it does not say whose values they are.
_STATED_SIDES: dict[str, Side] = {"donor_id": "donor", "array_id": "array"}


@dataclass(frozen=True)
class SampleNames:
    """Turns any file's IDs into the genotypes' IDs."""

    donors: frozenset[str]
    """Everyone who has both genotypes and methylation."""
    donor_of: dict[str, str]
    """From their IDs in the methylation file."""

    def count(self, ids: Collection[str]) -> int:
        return max(len(self.donors.intersection(ids)), len(self.donor_of.keys() & ids))

    def resolve(self, path: Path, ids: Sequence[str], likelier: Side | None) -> dict[str, int]:
        """Each donor's place in `ids`, which may be of either kind."""
        if repeated := first_repeat(i for i in ids if i in self.donors or i in self.donor_of):
            raise InputError(f"{path}: lists sample {shown(repeated)} twice. Keep one.")
        as_donors = {name: i for i, name in enumerate(ids) if name in self.donors}
        as_arrays = {self.donor_of[name]: i for i, name in enumerate(ids) if name in self.donor_of}
        if not as_donors and not as_arrays:
            raise InputError(
                f"{path}: has no sample in common with the genotypes and methylation. It has "
                f"{examples(ids, 3)}; they have {examples(sorted(self.donors), 3)}."
            )
        if len(as_donors) != len(as_arrays) or as_donors == as_arrays:
            return max(as_donors, as_arrays, key=len)
        if likelier is None:
            raise InputError(
                f"{path}: its IDs could be array IDs or donor IDs, which --sample-map pairs "
                "differently. Head their column donor_id or array_id."
            )
        return as_arrays if likelier == "array" else as_donors


@dataclass(frozen=True)
class SampleTable:
    """A table with a sample in each row: its ID, then its values."""

    table: Table
    row_of: dict[str, int]
    """By donor."""

    def for_samples(self, donors: Sequence[str]) -> Table:
        table = self.table
        rows = [table.rows[self.row_of[donor]] for donor in donors]
        return Table(table.path, table.columns, rows, table.decimal)


def read_sample_table(path: Path, names: SampleNames, likelier: Side | None) -> SampleTable:
    table = read_table(path)
    if not table.rows:
        raise InputError(f"{path}: has a header but no rows.")
    column, in_rows = _id_column(table, names)
    in_header = names.count(table.columns)
    if in_header == in_rows == 0:
        raise InputError(
            f"{path}: has no sample in common with the genotypes and methylation, which have "
            f"{examples(sorted(names.donors), 3)}. Its rows are "
            f"{examples([row[column] for row in table.rows], 3)}; its columns are "
            f"{examples(table.columns, 3)}."
        )
    if in_header == in_rows:
        raise InputError(f"{path}: has sample IDs both in its header and down a column. Keep one.")
    if in_header > in_rows:
        table, column = _transposed(table, names), 0
    elif names.count([table.columns[column]]):
        raise InputError(f"{path}: begins with a sample. Add a header row that names the columns.")
    _require_aligned_header(table)
    likelier = _STATED_SIDES.get(column_key(table.columns[column]), likelier)
    kept = [column] + [i for i in range(len(table.columns)) if i != column and _is_data(table, i)]
    columns = [table.columns[i] for i in kept]
    if "" in columns[1:]:
        raise InputError(f"{path}: has values under an empty name. Name every column and row.")
    if repeated := first_repeat(columns):
        raise InputError(f"{path}: has {shown(repeated)} twice. Keep one.")
    rows = [[row[i] for i in kept] for row in table.rows]
    row_of = names.resolve(path, [row[0] for row in rows], likelier)
    return SampleTable(Table(path, columns, rows, table.decimal), row_of)


def _require_aligned_header(table: Table) -> None:
    """A header that lost a name looks like R's, which has none for the first column."""
    if len(table.columns) < 2 or table.columns[0] or column_key(table.columns[1]) not in _ID_NAMES:
        return
    cells = [row[1] for row in table.rows]
    fractions = any(is_number(cell) and not cell.isdigit() for cell in cells)
    if not _is_counter(table, 0) and (fractions or 2 * len(set(cells)) <= len(cells)):
        raise InputError(
            f"{table.path}: column {shown(table.columns[1])} holds {examples(cells, 2)}, which are "
            "not IDs. Is a name missing from the header?"
        )


def _is_data(table: Table, column: int) -> bool:
    key = column_key(table.columns[column])
    return key != "fid" and key not in _ID_NAMES and not _is_counter(table, column)


def _is_counter(table: Table, column: int) -> bool:
    unnamed = column == 0 and column_key(table.columns[0]) in ("", "x", "unnamed:_0", "index")
    return unnamed and are_row_numbers([row[0] for row in table.rows])


def _id_column(table: Table, names: SampleNames) -> tuple[int, int]:
    """The column of sample IDs, and how many of them are known."""
    keys = [column_key(name) for name in table.columns]

    def known(column: int) -> int:
        return names.count([row[column] for row in table.rows])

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
        labels = [f"row {i + 1}" for i in range(len(table.rows))]
        table = Table(
            table.path,
            ["", *table.columns],
            [[label, *row] for label, row in zip(labels, table.rows, strict=True)],
            table.decimal,
        )
    first = int(_is_counter(table, 0) and not names.count(table.columns[1:2]))
    header, *rows = list(map(list, zip(table.columns, *table.rows, strict=True)))[first:]
    return Table(table.path, header, rows, table.decimal)


def read_sample_map(path: Path, arrays: Collection[str], donors: Collection[str]) -> dict[str, str]:
    """Donor IDs by array ID. The two columns are told by their IDs, so a header is optional."""
    table = read_table(path, header=False)
    columns = [list(column) for column in zip(*table.rows, strict=True)]
    in_arrays = [len(set(column).intersection(arrays)) for column in columns]
    in_donors = [len(set(column).intersection(donors)) for column in columns]
    places = [(a, d) for a in range(len(columns)) for d in range(len(columns)) if a != d]
    places = [(a, d) for a, d in places if in_arrays[a] and in_donors[d]]
    if not places:
        raise InputError(
            f"{path}: needs one column of methylation IDs, such as {examples(list(arrays)[:2])}, "
            f"and one of genotype IDs, such as {examples(list(donors)[:2])}. Its last row is "
            f"{examples(table.rows[-1] if table.rows else [])}."
        )

    def merit(place: tuple[int, int]) -> tuple[bool, bool, int]:
        a, d = place
        counter = len(columns) > 2 and 0 in place and are_row_numbers(columns[0])
        titles = column_key(table.columns[d]), column_key(columns[d][0])
        return not counter, any(t in _DONOR_NAMES for t in titles), in_arrays[a] + in_donors[d]

    a, d = max(places, key=merit)
    known = set(arrays)
    pairs = [(row[a], row[d]) for row in table.rows if row[a] in known and not is_missing(row[d])]
    if repeated := first_repeat(array for array, _ in pairs):
        raise InputError(f"{path}: lists array {shown(repeated)} twice. Keep one row.")
    if repeated := first_repeat(donor for _, donor in pairs):
        raise InputError(f"{path}: gives donor {shown(repeated)} two arrays. Keep one of them.")
    return dict(pairs)


def read_sample_list(path: Path, names: SampleNames) -> tuple[set[str], int]:
    """The donors that a list names, and its length. In PLINK's FID IID form, IID counts."""
    # Whole lines go first, since an ID may have a space in it.
    lines = stream_table(path, header=False, separator="\t")
    ids = [row[0] for row in lines.rows()]
    divided = [line for line in ids if re.search("[ ,;]", line)]
    if len(lines.columns) > 1 or (divided and not names.count(divided)):
        columns = zip(*read_table(path, header=False).rows, strict=True)
        ids = max([*map(list, reversed(list(columns))), ids], key=names.count)
    ids = list(dict.fromkeys(ids))
    return set(names.resolve(path, ids, "donor")), len(ids)
