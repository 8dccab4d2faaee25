"""One sample's methylation counts, as each caller writes them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs import arrow
from hbiqtl.inputs.delimited import SPACES
from hbiqtl.inputs.fields import is_number
from hbiqtl.inputs.tables import Piece, TableStream, stream_table

_FORWARD, _REVERSE = ("+", "F"), ("-", "R")
_STRANDS = {*_FORWARD, *_REVERSE, ".", "*"}
_METHYLKIT = ("chr", "strand", "base", "coverage", "freqC")
# modkit gives a row to each modification: m is 5mC, and C any change to a cytosine.
_MODKIT_5MC = re.compile(r"[mC](,CG,\d|$)")


@dataclass(frozen=True)
class Counts:
    chrom: pa.StringArray
    pos: np.ndarray
    """1-based. Where the strand is known, that of the C on the forward strand."""
    unstranded: np.ndarray
    methylated: np.ndarray
    total: np.ndarray
    """Zero for rows that are not about CpG methylation."""


class CountsFile:
    """Opening one reads its head, and tells its format."""

    def __init__(self, path: Path) -> None:
        self.path, self.table = path, stream_table(path, header=None)
        if self.table.head and " " in self.table.head[0][-1]:
            # Early modkit parted its last nine columns with spaces.
            self.table = stream_table(path, header=None, separator=SPACES)
        self._text, self._numbers, self._convert = self._format(self.table)

    def read(self, threads: int) -> Iterator[Counts]:
        for piece in self.table.pieces(self._text, self._numbers, threads):
            self._require(piece, np.isfinite(piece.numbers).all(axis=1), "lacks a value")
            counts = self._convert(piece)
            sound = (counts.pos >= 0) & (counts.pos < 2**31 - 1) & (counts.total < 2**32)
            sound &= (counts.methylated >= 0) & (counts.methylated <= counts.total)
            for values in (counts.pos, counts.methylated, counts.total):
                sound &= values == np.floor(values)
            self._require(piece, sound, "has an impossible position or count")
            yield counts

    def _format(self, table: TableStream) -> tuple[list[int], list[int], Callable[[Piece], Counts]]:
        named = [column for name in _METHYLKIT if (column := table.find(name)) is not None]
        if len(named) == len(_METHYLKIT):
            return named[:2], named[2:], self._methylkit
        row = table.head[0] if table.head else []
        if len(row) == 6 and all(map(is_number, row[1:])):
            return [0], [1, 2, 3, 4, 5], self._coverage
        if len(row) in (6, 7) and row[2] in _STRANDS:
            return [0, 2, 5], [1, 3, 4], self._cytosine_report
        if len(row) >= 18 and row[5] in _STRANDS:
            return [0, 5, 3], [1, 9, 11], self._modkit
        if len(row) >= 11 and row[5] in _STRANDS:
            return [0, 5], [1, 9, 10], self._bedmethyl
        raise InputError(
            f"{self.path}: is not a Bismark coverage file, a cytosine report, bedMethyl or "
            f"methylKit text with rows in it. It begins {examples(row or table.columns, 8)}."
        )

    def _coverage(self, piece: Piece) -> Counts:
        start, end, percent, methylated, unmethylated = piece.numbers.T
        total = methylated + unmethylated
        # Some tools cut the percentage down to a whole number.
        agree = np.abs(percent * total - 100 * methylated) <= 1.01 * total
        self._require(piece, agree, "has a percentage that its two counts do not give")
        self._require(piece, (end >= start) & (end <= start + 2), "spans more than a CpG")
        # Bismark counts from 1: start = end, or start + 1 = end once it has merged the strands.
        # Its --zero_based output and MethylDackel's are bedGraph intervals, counted from 0.
        merged = "merged_cpg" in self.path.name.lower()
        length = end - start
        pos = start + (length > merged)
        return Counts(piece.text[0], pos, length + merged < 2, methylated, total)

    def _cytosine_report(self, piece: Piece) -> Counts:
        pos, methylated, unmethylated = piece.numbers.T
        in_cpg = _where(piece.text[2], lambda context: context.upper() in ("CG", "CPG"))
        return self._stranded(piece, pos, methylated * in_cpg, (methylated + unmethylated) * in_cpg)

    def _modkit(self, piece: Piece) -> Counts:
        start, total, modified = piece.numbers.T
        wanted = _where(piece.text[2], lambda code: _MODKIT_5MC.match(code) is not None)
        return self._stranded(piece, start + 1, modified * wanted, total * wanted)

    def _bedmethyl(self, piece: Piece) -> Counts:
        start, total, percent = piece.numbers.T
        return self._stranded(piece, start + 1, np.round(total * percent / 100), total)

    def _methylkit(self, piece: Piece) -> Counts:
        pos, total, percent = piece.numbers.T
        return self._stranded(piece, pos, np.round(total * percent / 100), total)

    def _stranded(
        self, piece: Piece, pos: np.ndarray, methylated: np.ndarray, total: np.ndarray
    ) -> Counts:
        strand = piece.text[1]
        self._require(piece, _where(strand, _STRANDS.__contains__), "has no valid strand")
        reverse = _where(strand, _REVERSE.__contains__)
        unstranded = ~(reverse | _where(strand, _FORWARD.__contains__))
        return Counts(piece.text[0], pos - reverse, unstranded, methylated, total)

    def _require(self, piece: Piece, sound: np.ndarray, problem: str) -> None:
        if not sound.all():
            row = int(sound.argmin())
            raise InputError(
                f"{self.path}: the row for {shown(piece.text[0][row].as_py())} "
                f"{piece.numbers[row, 0]:.12g} {problem}."
            )


def _where(labels: pa.Array, test: Callable[[str], bool]) -> np.ndarray:
    return arrow.map_labels(labels, test, bool)
