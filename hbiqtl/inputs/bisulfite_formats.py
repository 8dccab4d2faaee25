"""One sample's methylation counts, as each caller writes them."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs import files
from hbiqtl.inputs.delimited import SPACES
from hbiqtl.inputs.fields import parse_number
from hbiqtl.inputs.streams import TableBlock, TableStream
from hbiqtl.inputs.tables import map_labels, stream_table

_FORWARD, _REVERSE = ("+", "F"), ("-", "R")
_STRANDS = {*_FORWARD, *_REVERSE, ".", "*"}
# modkit gives a row to each modification: m is 5mC, and C any change to a cytosine.
_MODKIT_5MC = re.compile(r"[mC](,CG,\d|$)")


class Format(NamedTuple):
    columns: str
    """What each holds, in order; or with `named`, which name holds what."""
    first_base: int = 1
    named: bool = False
    lengths: Sequence[int] = (0,)
    """The values that end - start may take."""


_COVERAGE = "chrom start end percent methylated unmethylated"
_REPORT = "chrom start strand methylated unmethylated context"
_METHYLKIT = "chrom=chr start=base|start strand=strand total=coverage"
FORMATS = {
    "bismark-coverage": Format(_COVERAGE),
    "bismark-merged": Format(_COVERAGE, lengths=[1]),
    "bedgraph": Format(_COVERAGE, first_base=0, lengths=[1, 2]),
    "cytosine-report": Format(_REPORT),
    "cytosine-report-0": Format(_REPORT, first_base=0),
    "modkit": Format("chrom start - code - strand - - - total - methylated", first_base=0),
    "bedmethyl": Format("chrom start - - - strand - - - total percent", first_base=0),
    "methylkit": Format(f"{_METHYLKIT} percent=freqC", named=True),
    "methylkit-counts": Format(f"{_METHYLKIT} methylated=numCs", named=True),
}
_TEXT_ROLES = ("chrom", "strand", "context", "code")
_NUMBER, _STRAND = r"\t[\d.,eE+-]+", r"\t[-+.*FR]"
_BED9 = rf"[^\t]+(\t\d+){{2}}(\t[^\t]*){{2}}{_STRAND}(\t\d+){{2}}\t[\d,]+"
_FIRST_ROWS = {
    "bedgraph": rf"[^\t]+({_NUMBER}){{5}}",
    "cytosine-report": rf"[^\t]+{_NUMBER}{_STRAND}(\t[^\t]*){{2}}\t(CG|CpG|CHG|CHH)(\t[A-Z]*)*",
    "modkit": rf"{_BED9}({_NUMBER}){{9}}",
    "bedmethyl": rf"{_BED9}({_NUMBER}){{2}}(\t[A-Z]+\t[A-Z]+{_NUMBER})?",
}
"""Most callers write no header, so the first rows stand for one."""


@dataclass(frozen=True)
class Counts:
    chrom: pa.StringArray
    pos: np.ndarray
    """1-based. Where the strand is known, that of the C on the forward strand."""
    unstranded: np.ndarray
    methylated: np.ndarray
    total: np.ndarray
    """Zero for rows that are not about CpG methylation."""
    other_rows: int
    """How many those are."""


class CountsFile:
    """Opening one reads its head, and tells its format unless that is given."""

    def __init__(self, path: Path, given: str | None = None) -> None:
        self.path, self.table = path, stream_table(path, header=None)
        if self.table.head and " " in self.table.head[0][-1]:
            # Early modkit parted its last nine columns with spaces.
            self.table = stream_table(path, header=None, separator=SPACES)
        self._name = given or self._recognised()
        self._format = FORMATS[self._name]
        at = _columns(self._format, self.table)
        if not at:
            raise self._is_not(f"in the format {self._name}")
        self._text = {role: column for role, column in at.items() if role in _TEXT_ROLES}
        self._numbers = {role: column for role, column in at.items() if role not in _TEXT_ROLES}

    def _recognised(self) -> str:
        for name, form in FORMATS.items():
            if form.named and _columns(form, self.table):
                return name
        rows = ["\t".join(row) for row in self.table.head[:5]]
        for name, pattern in _FIRST_ROWS.items():
            if any(re.fullmatch(pattern, row) for row in rows):
                return self._which_coverage() if name == "bedgraph" else name
        raise self._is_not(f"a file of CpG counts in a known format ({', '.join(FORMATS)})")

    def _which_coverage(self) -> str:
        """Three formats share their columns. In two, end may be start + 1, with other meanings."""
        rows = self.table.head
        sites = [(row[0], parse_number(row[1]) or 0, parse_number(row[2]) or 0) for row in rows]
        lengths = {end - start for _, start, end in sites}
        if lengths != {1}:
            return "bismark-coverage" if 0 in lengths else "bedgraph"
        tracked = any("bedGraph" in line for line in itertools.islice(files.lines(self.path), 3))
        # Two CpGs cannot begin at neighbouring bases.
        if tracked or {(chrom, end, end + 1) for chrom, _, end in sites}.intersection(sites):
            return "bedgraph"
        # Only when it merges strands does Bismark write six decimals throughout.
        if all(re.fullmatch(r"\d+\.\d{6}", row[3]) for row in rows):
            return "bismark-merged"
        raise InputError(
            f"{self.path}: its rows may be single cytosines counted from 0, or whole CpGs counted "
            "from 1. Give the sheet a column `format`, with bedgraph or bismark-merged."
        )

    def _is_not(self, what: str) -> InputError:
        table = self.table
        seen = table.columns if table.has_header or not table.head else table.head[0]
        return InputError(f"{self.path}: is not {what}. It begins {examples(seen, 12)}.")

    def read(self, threads: int) -> Iterator[Counts]:
        for block in self.table.blocks([*self._text.values()], [*self._numbers.values()], threads):
            named = pc.binary_length(block.text[0]).to_numpy() > 0
            self._require(block, named & np.isfinite(block.numbers).all(axis=1), "lacks a value")
            yield self._counts(block)

    def _counts(self, block: TableBlock) -> Counts:
        labels = dict(zip(self._text, block.text, strict=True))
        own = dict(zip(self._numbers, block.numbers.T, strict=True))
        total = own["total"] if "total" in own else own["methylated"] + own["unmethylated"]
        methylated = own.get("methylated")
        if methylated is None:
            methylated = np.round(total * own["percent"] / 100)
        pos, unstranded = self._places(block, labels.get("strand"), own)
        sound = (pos >= 0) & (pos < 2**31 - 1) & (total < 2**32)
        sound &= (methylated >= 0) & (methylated <= total)
        for values in (pos, methylated, total):
            sound &= values == np.floor(values)
        self._require(block, sound, "has an impossible position or count")
        if "percent" in own:
            # Some tools cut the percentage down to a whole number. A fraction would give no reads.
            agree = np.abs(own["percent"] * total - 100 * methylated) <= 1.01 * total
            agree &= (methylated > 0) | (own["percent"] * total == 0)
            self._require(block, agree, "has a percentage that its counts do not give")
        used = np.ones(len(pos), bool)
        if "context" in labels:
            used = _where(labels["context"], lambda context: context.upper() in ("CG", "CPG"))
        if "code" in labels:
            used = _where(labels["code"], lambda code: _MODKIT_5MC.match(code) is not None)
        others = int((~used).sum())
        return Counts(labels["chrom"], pos, unstranded, methylated * used, total * used, others)

    def _places(
        self, block: TableBlock, strand: pa.Array | None, own: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position, and whether that may be the CpG's second cytosine."""
        first_base = self._format.first_base
        pos = own["start"] + 1 - first_base
        if "end" in own:
            length = own["end"] - own["start"]
            self._require(block, length <= 2, "spans more than a CpG")
            self._require(block, np.isin(length, self._format.lengths), f"is not {self._name}")
        if strand is None:
            return pos, length + first_base < 2
        self._require(block, _where(strand, _STRANDS.__contains__), "has no valid strand")
        reverse = _where(strand, _REVERSE.__contains__)
        return pos - reverse, ~(reverse | _where(strand, _FORWARD.__contains__))

    def _require(self, block: TableBlock, sound: np.ndarray, problem: str) -> None:
        if not sound.all():
            row = int(sound.argmin())
            raise InputError(
                f"{self.path}: the row for {shown(block.text[0][row].as_py())} "
                f"{block.numbers[row, 0]:.12g} {problem}."
            )


def _columns(form: Format, table: TableStream) -> dict[str, int]:
    """Each role's column, or nothing if the table lacks one."""
    at = {}
    for place, item in enumerate(form.columns.split()):
        role, _, names = item.partition("=")
        column = table.find(*names.split("|")) if form.named else place
        if column is None or column >= len(table.columns):
            return {}
        at[role] = column
    at.pop("-", None)
    if form.named and (end := table.find("end")) is not None:
        at["end"] = end
    return at


def _where(labels: pa.Array, test: Callable[[str], bool]) -> np.ndarray:
    return map_labels(labels, test, bool)
