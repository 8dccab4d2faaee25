"""What every format gives: records by position, and a batch of them as a row for each ALT."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.places import ranges
from hbiqtl.inputs.genotypes.filters import FAILED, PASSED, QUALITY, SPANNING
from hbiqtl.settings.common import VariantFilters

T = TypeVar("T")

FIELDS = ("DS", "GP", "GT")
COLUMNS = ("ID", "REF", "ALT", "FILTER", "INFO")
QUALITY_KEYS = ("R2", "DR2", "INFO")
MAX_POSITION = 2**31 - 1
# What a cell shows of its ploidy. A haploid call is already 0 or 2, but DS is as it was written.
DIPLOID, HAPLOID_CALL, HAPLOID_DOSAGE, BARE_DOSAGE, POLYPLOID = range(5)

# Imputation programs use FILTER to say where a variant came from.
_NO_FAILURES = {b"PASS", b".", b"GENOTYPED", b"GENOTYPED_ONLY", b"TYPED", b"TYPED_ONLY", b"IMPUTED"}
_NUMBER = r"^-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_BATCH_VALUES = 1 << 19

Record = tuple[int, Any]
"""POS, and the record in whatever form its format keeps it."""


@dataclass(frozen=True)
class Alleles:
    """A row for each ALT of some records."""

    record: np.ndarray
    number: np.ndarray
    """The ALT's place in its record, from 1."""
    n_alts: np.ndarray
    pos: np.ndarray
    labels: pa.RecordBatch
    """ID, REF and ALT."""
    filters: pa.Array
    info: pa.Array

    @classmethod
    def split(cls, pos: Sequence[int] | np.ndarray, columns: Sequence[pa.Array]) -> "Alleles":
        """columns: a binary array for each of COLUMNS, with a row for each record."""
        ids, ref, alts, filters, info = columns
        alts = pc.split_pattern(alts, ",")
        counts = alts.value_lengths().to_numpy()
        record, number = ranges(np.ones_like(counts), counts + 1)
        if len(record) > len(counts):
            ids, ref, filters, info = (column.take(record) for column in (ids, ref, filters, info))
        texts = [column.cast(pa.string()) for column in (ids, ref, alts.flatten())]
        labels = pa.record_batch(texts, COLUMNS[:3])
        pos = np.array(pos, np.int64)[record]
        return cls(record, number, counts[record].astype(np.int64), pos, labels, filters, info)

    def numbers(self, key: str, shared: bool) -> np.ndarray:
        """Each ALT's value of an INFO key, or NaN. shared: whether one value can stand for all."""
        values = np.full(len(self.pos), np.nan, np.float32)
        if not pc.any(pc.match_substring(self.info, f"{key}=")).as_py():
            return values
        found = pc.extract_regex(self.info, f"(?:^|;){key}=(?P<list>[-+.,0-9A-Za-z]*)")
        lists = pc.split_pattern(found.field(0).cast(pa.string()), ",")
        text = pc.ascii_ltrim(lists.flatten(), "+")
        numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, "nan").cast("float32")
        first, lengths = lists.offsets.to_numpy()[:-1], lists.value_lengths().to_numpy()
        rows = (lengths == self.n_alts) | (shared & (lengths == 1))
        values[rows] = numbers.to_numpy()[(first + np.minimum(self.number, lengths) - 1)[rows]]
        return values

    def reasons(self, filters: VariantFilters) -> np.ndarray:
        """Why each is dropped, as far as that is known before its samples are read."""
        reasons = np.full(len(self.pos), PASSED, np.int8)
        if filters.min_r2:
            quality = np.full(len(self.pos), np.nan, np.float32)
            for key in QUALITY_KEYS:
                if (unknown := np.isnan(quality)).any():
                    quality[unknown] = self.numbers(key, shared=True)[unknown]
            reasons[quality < np.float32(filters.min_r2)] = QUALITY
        if not filters.keep_flagged:
            reasons[pc.equal(self.labels["ALT"], "*").to_numpy(zero_copy_only=False)] = SPANNING
            coded = self.filters.dictionary_encode()
            failed = [set(text.split(b";")) - _NO_FAILURES for text in coded.dictionary.to_pylist()]
            reasons[np.array(failed, bool)[coded.indices.to_numpy()]] = FAILED
        return reasons


@dataclass(frozen=True)
class Calls:
    """A batch as the file has it: a row for each ALT, a column for each chosen sample."""

    alleles: Alleles
    reasons: np.ndarray
    """Only the rows that have PASSED so far are decoded."""
    values: np.ndarray
    """float32 copies of ALT, NaN for missing."""
    ploidy: np.ndarray
    """int8, from DIPLOID to POLYPLOID."""

    @classmethod
    def blank(cls, alleles: Alleles, reasons: np.ndarray, n_samples: int) -> "Calls":
        shape = len(reasons), n_samples
        return cls(alleles, reasons, np.empty(shape, np.float32), np.zeros(shape, np.int8))


class Reader(Protocol):
    """One open file. Contigs have the file's own names."""

    contigs: list[str]
    """Those that have records."""
    width: int
    """How many samples a record holds in memory."""

    def records(self, contig: str, start: int, end: int) -> Iterator[Record]:
        """In order, those whose POS lies from `start` to `end`."""

    def decode(self, contig: str, records: Sequence[Record]) -> Calls: ...


def batches(records: Iterable[T], n_samples: int) -> Iterator[list[T]]:
    records = iter(records)
    while batch := list(itertools.islice(records, 1 + _BATCH_VALUES // max(n_samples, 256))):
        yield batch
