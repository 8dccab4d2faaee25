"""Matching samples' IDs between files, where R or a spreadsheet may have altered some."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Literal

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import first_repeat
from hbiqtl.inputs.tables import Table

Side = Literal["array", "donor"]

ARRAY_COLUMNS = (("Sentrix_ID", "Sentrix_Position"), ("Slide", "Array"), ("Basename",))
"""What names an array in Illumina's sheets and in minfi's: its chip and its place there."""

_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_ROUNDED_OR_DATE = re.compile(rf"\d([.,]\d+)?[Ee]\+\d\d(_.*)?|\d\d?-{_MONTH}|{_MONTH}-\d\d")


def array_ids(table: Table) -> Iterator[list[str]]:
    """The names that a sheet's rows give their arrays."""
    for names in ARRAY_COLUMNS:
        if all(table.find(name) is not None for name in names):
            # Basename is a path, with slashes of either kind.
            rows = zip(*map(table.text, names), strict=True)
            yield [PureWindowsPath("_".join(row)).name for row in rows]


def r_name(name: str) -> str:
    """What R's make.names, and so read.table, does to a column's name."""
    starts_well = re.match(r"[^\W\d_]|\.(?!\d)", name)
    return re.sub(r"[^\w.]", ".", name if starts_well else "X" + name)


def respelled(ids: Sequence[str], known: Collection[str]) -> list[str]:
    """`ids` as `known` spells them, where R altered one of the two and no other ID fits."""
    ours, theirs = set(ids), set(known)
    if ours <= theirs or theirs <= ours:
        return list(ids)
    namesakes = Counter(map(r_name, ours | theirs))
    free = {r_name(name): name for name in theirs - ours}
    spelling = {
        name: free[key]
        for name in ours - theirs
        if (key := r_name(name)) in free and key in (name, free[key]) and namesakes[key] == 2
    }
    return [spelling.get(name, name) for name in ids]


def require_no_lookalike(
    path: Path, strangers: Iterable[str], absent: Iterable[str], cure: str = ""
) -> None:
    """Nobody may drop out because a spreadsheet or a typist altered their ID.

    strangers: the IDs in `path` that match nobody. absent: the people whom `path` seems to lack.
    """
    lacking = {_loose(name): name for name in sorted(absent)}
    for name in sorted(strangers) if lacking else ():
        if twin := lacking.get(_loose(name)):
            raise InputError(
                f"{path}: has {shown(name)} where another file has {shown(twin)}, and neither has "
                f"a match. If they are one sample, spell them alike.{cure}"
            )
        if _ROUNDED_OR_DATE.fullmatch(name):
            raise InputError(
                f"{path}: lacks {examples(list(lacking.values()), 2)}, and has {shown(name)}, "
                "which looks like an ID that a spreadsheet made a number or a date. Save the IDs "
                f"as text.{cure}"
            )


def _loose(name: str) -> str:
    """Without letter case, R's X, the kind of punctuation, or a number's spare zeros."""
    name = re.sub(r"^x(?=\d)", "", name.casefold())
    return re.sub(r"[\W_]+", ".", re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", name))


class SampleNames:
    """Turns any file's IDs into the genotypes' IDs."""

    def __init__(self, donor_of: dict[str, str], assayed: Collection[str]) -> None:
        """donor_of: by ID in the methylation file. assayed: all IDs, there or in the genotypes."""
        self.donor_of, self.donors = donor_of, frozenset(donor_of.values())
        self.assayed = frozenset(assayed)
        self.wanted = self.donors
        """Those whose absence from a file matters."""
        self.notes: list[str] = []
        self._keys = [set(map(r_name, side)) for side in (self.donors, donor_of)]

    def count(self, ids: Iterable[str]) -> int:
        keys = set(map(r_name, ids))
        return max(len(side & keys) for side in self._keys)

    def resolve(self, path: Path, written: Sequence[str], likelier: Side | None) -> dict[str, int]:
        """Each donor's place in `written`, whose IDs may be of either kind."""
        by_side = (respelled(written, side) for side in (self.donors, self.donor_of))
        ids = [
            name if name in self.assayed else donor if donor != name else array
            for name, donor, array in zip(written, *by_side, strict=True)
        ]
        if repeated := first_repeat(i for i in ids if i in self.donors or i in self.donor_of):
            raise InputError(f"{path}: lists sample {shown(repeated)} twice. Keep one.")
        as_donors = {name: i for i, name in enumerate(ids) if name in self.donors}
        as_arrays = {self.donor_of[name]: i for i, name in enumerate(ids) if name in self.donor_of}
        if not as_donors and not as_arrays:
            raise InputError(
                f"{path}: has no sample in common with the genotypes and methylation. It has "
                f"{examples(ids, 3)}; they have {examples(sorted(self.donors), 3)}."
            )
        places = max(as_donors, as_arrays, key=len)
        if len(as_donors) == len(as_arrays) and as_donors != as_arrays:
            if likelier is None:
                raise InputError(
                    f"{path}: its IDs could be array IDs or donor IDs, which --sample-map pairs "
                    "differently. Head their column donor_id or array_id."
                )
            places = as_arrays if likelier == "array" else as_donors
        absent = self.wanted.difference(places)
        arrays = [array for array, donor in self.donor_of.items() if donor in absent]
        cure = " If not, take the first out of this file."
        require_no_lookalike(path, set(ids) - self.assayed, [*absent, *arrays], cure)
        self.note_respelled(path, sum(ids[i] != written[i] for i in places.values()))
        return places

    def note_respelled(self, path: Path, count: int) -> None:
        if count:
            self.notes.append(f"{path}: matched {count:,} IDs that R had altered.")
