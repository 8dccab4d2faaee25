"""What VCF and BCF share: the header, the index, and htslib's ways.

htslib is given absolute paths only, which it cannot take for URLs.
"""

import gzip
import itertools
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Protocol, Self

import cyvcf2
import numpy as np
import pyarrow as pa
import pysam

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import MAX_AUTOSOMES, contig_key, count_autosomes
from hbiqtl.inputs.files import BGZF_END, first_bytes
from hbiqtl.inputs.genotypes import samples
from hbiqtl.inputs.genotypes.calls import FIELDS, MAX_POSITION, Alleles, Calls, Record
from hbiqtl.inputs.genotypes.damage import damaged, reading, require_distinct
from hbiqtl.inputs.genotypes.filters import PASSED
from hbiqtl.settings.common import VariantFilters

log = logging.getLogger(__name__)

# Its failures reach users as our errors. Each library has its own copy of htslib.
pysam.set_verbosity(0)
cyvcf2.cyvcf2.set_htslib_log_level(0)

_COLUMNS = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO"]
_HEAD_VALUES = 1 << 15
_HEAD_BYTES = 1 << 21
MAX_BLOCK_BYTES = 1 << 16


@contextmanager
def content(path: Path) -> Iterator[tuple[BinaryIO, Any]]:
    """The file, and what it holds once it is decompressed."""
    is_gzip = first_bytes(path).startswith(BGZF_END[:2])
    with reading(path), path.open("rb") as raw:
        yield raw, gzip.open(raw) if is_gzip else raw  # noqa: SIM115


def first_content(path: Path) -> bytes:
    with content(path) as (_, stream):
        return stream.read(16)


def stated_autosomes(header: str) -> int | None:
    """What PLINK 2's ##chrSet says of a species other than ours."""
    stated = re.search(r"^##chrSet=<.*?autosomePairCt=([0-9]{1,2})\b", header, re.MULTILINE)
    return int(stated[1]) if stated else None


class Indexed(Protocol):
    """A file that is open with its index."""

    contigs: list[str]
    """Those that have records."""

    def fetch(self, contig: str, start: int, end: int) -> Iterator[Record]:
        """A region's records, perhaps after some that start before it."""


@dataclass(frozen=True)
class VariantFile(ABC):
    form = "VCF"
    path: Path
    samples: tuple[str, ...]
    declared_contigs: tuple[str, ...]
    declared_fields: tuple[str, ...]
    autosomes: int | None
    """If the header shows that the species is not ours."""
    index: Path | None = None
    """The user's."""
    fields: tuple[str, ...] = ()
    """Those of DS, GP and GT that the first records hold, best first."""

    @classmethod
    def inspect(cls, path: Path) -> Self:
        _end_offsets(path)
        meta, _, last_line = cls._header(path).rstrip(b"\r\n\t").rpartition(b"\n")
        try:
            columns = last_line.decode("utf-8-sig").split("\t")
        except UnicodeDecodeError:
            raise InputError(f"{path}: the sample IDs are not UTF-8 text.") from None
        if columns[:8] != _COLUMNS or columns[8:9] not in ([], ["FORMAT"]):
            raise InputError(
                f"{path}: the header must end with the tab-separated line '{' '.join(_COLUMNS)} "
                f"FORMAT' and the samples, but here is {' '.join(columns)[:60]!r}."
            )
        require_distinct(path, columns[9:])
        text = meta.decode("utf-8-sig", "replace")
        contigs, fields = (
            tuple(re.findall(f"^##{kind}=<(?:.*?,)??ID=([^,>]+)", text, re.MULTILINE))
            for kind in ("contig", "FORMAT")
        )
        # A header may list both 23 and X where its records use one, so only numbers count.
        numbered = (name for name in contigs if contig_key(name, MAX_AUTOSOMES).isdigit())
        is_human = count_autosomes(numbered) < MAX_AUTOSOMES
        autosomes = stated_autosomes(text) or (None if is_human else MAX_AUTOSOMES)
        return cls(path, tuple(columns[9:]), contigs, fields, autosomes)

    def for_genotypes(self) -> Self:
        """With its fields and its index, which the sites alone do not need."""
        if not self.samples:
            raise InputError(f"{self.path}: the file has no samples, only sites.")
        head = itertools.islice(self.all_records(), 1 + _HEAD_VALUES // len(self.samples))
        found = set()
        for contig, record in head:
            with self._reading_record(contig, record):
                found.update(self._parsed(record).FORMAT)
        fields = tuple(name for name in FIELDS if name in (found or self.declared_fields))
        if not fields:
            raise InputError(f"{self.path}: the file has no GT, DS or GP field.")
        return replace(self, fields=fields, index=self._own_index())

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    @property
    def needs_index(self) -> bool:
        return self.index is None

    @property
    def contigs(self) -> Sequence[str]:
        """From the index or, without one, from the header or else the first records."""
        if self.index:
            with reading(self.path):
                return self._open(self.path, self.index).contigs
        return self.declared_contigs or self._from_head()[0]

    @property
    def estimated_records(self) -> int:
        # Old indexes do not count records.
        with suppress(ValueError):
            if self.index and (count := cyvcf2.VCF(self.path.absolute()).num_records):
                return count
        return self._from_head()[1]

    def field(self, wanted: str) -> str:
        if wanted == "auto":
            return self.fields[0]
        if wanted not in self.fields + self.declared_fields:
            raise InputError(
                f"{self.path}: --dosage-field is {wanted}, but the file has only "
                f"{' and '.join(self.fields)}."
            )
        return wanted

    def build_index(self, stem: Path) -> None:
        """Index the file where it lies or, if it is not sorted bgzip, a copy that is."""
        index, copy = stem.absolute().with_suffix(".csi"), stem.absolute().with_suffix(self._suffix)
        if _end_offsets(self.path) and self._try_index(self.path.absolute(), index):
            return
        log.info("Making a sorted, indexed copy of %s in the cache", self.path)
        for _ in self._copies(copy):
            if self._try_index(copy, index):
                return
        raise damaged(self.path, "its records cannot be indexed")

    def open(self, stem: Path | None, columns: np.ndarray, filters: VariantFilters) -> "_Reader":
        path, index = self.path, self.index
        if index is None:
            assert stem is not None, "build_index comes first"
            index, copy = stem.with_suffix(".csi"), stem.with_suffix(self._suffix)
            path = copy if copy.exists() else path
        with reading(self.path):
            return _Reader(self, self._open(path, index), columns, filters)

    def alleles(self, contig: str, records: Sequence[Record]) -> Alleles:
        with reading(self.path, f"at or after {contig}:{records[0][0]}: "):
            return Alleles.split([pos for pos, _ in records], self._columns(records))

    def decode(
        self, contig: str, records: Sequence[Record], field: str, columns: np.ndarray, calls: Calls
    ) -> None:
        """Fill the rows that have PASSED, for the samples at `columns` (uint32)."""
        fields = FIELDS if field == "auto" else (field,)
        left = np.flatnonzero(self._short_cut(records, "DS" in fields, columns, calls)).tolist()
        for number, rows in itertools.groupby(left, calls.alleles.record.__getitem__):
            with self._reading_record(contig, records[number]):
                record = self._parsed(records[number])
                for row in rows:
                    samples.decode(record, fields, columns, calls, row)

    def _short_cut(
        self, records: Sequence[Record], use_ds: bool, columns: np.ndarray, calls: Calls
    ) -> np.ndarray:
        """Fill the rows that need no cyvcf2, and mark those that are left."""
        return calls.reasons == PASSED

    @contextmanager
    def _reading_record(self, contig: str, record: Record) -> Iterator[None]:
        where = f"the record at {contig}:{record[0]} does not hold valid genotypes"
        with reading(self.path, f"{where} for {len(self.samples):,} samples: "):
            yield

    def _own_index(self) -> Path | None:
        """An index that fits the content. Dates prove nothing, as copying reorders them."""
        beside = (self.path.with_name(self.path.name + ending) for ending in (".tbi", ".csi"))
        indexes = list(filter(Path.is_file, beside)) if _end_offsets(self.path) else []
        for index in indexes:
            with suppress(InputError), reading(index):
                if self._fits(index):
                    return index
        if indexes:
            raise InputError(
                f"{indexes[0]}: this index does not fit {self.path.name}; it is out of date, or "
                "one of them is damaged. Make it again with 'bcftools index -f', or delete it."
            )
        return None

    def _fits(self, index: Path) -> bool:
        offsets, file = gzip.decompress(index.read_bytes()), self._open(self.path, index)
        if not file.contigs:
            return not any(self.all_records())
        # The index of another version of the file has the last record end somewhere else.
        has_end = any(end.to_bytes(8, "little") in offsets for end in _end_offsets(self.path))
        return has_end and any(file.fetch(file.contigs[-1], 1, MAX_POSITION))

    def _from_head(self) -> tuple[list[str], int]:
        """The contigs of the first records, and about how many records there are in all."""
        contigs: dict[str, None] = {}
        count = first = 0
        for count, (contig, place) in enumerate(self._places(), 1):
            contigs[contig], first = None, first or place
            if place - first > _HEAD_BYTES:
                count = round(count * (self.path.stat().st_size - first) / (place - first))
                break
        return list(contigs), count

    @property
    @abstractmethod
    def _suffix(self) -> str:
        """That of a copy."""

    @staticmethod
    @abstractmethod
    def _header(path: Path) -> bytes: ...

    @abstractmethod
    def all_records(self) -> Iterator[tuple[str, Record]]:
        """Each with its contig, in the file's order."""

    @abstractmethod
    def _places(self) -> Iterator[tuple[str, int]]:
        """Each record's contig, and about how far into the file it lies."""

    @abstractmethod
    def _columns(self, records: Sequence[Record]) -> list[pa.Array]:
        """As `Alleles.split` takes them."""

    @abstractmethod
    def _parsed(self, record: Record) -> cyvcf2.Variant: ...

    @abstractmethod
    def _try_index(self, path: Path, index: Path) -> bool: ...

    @abstractmethod
    def _copies(self, copy: Path) -> Iterator[None]:
        """Write a copy, and then a better one for as long as it cannot be indexed."""

    @abstractmethod
    def _open(self, path: Path, index: Path) -> Indexed: ...


class _Reader:
    def __init__(
        self, file: VariantFile, indexed: Indexed, columns: np.ndarray, filters: VariantFilters
    ) -> None:
        self.contigs, self.width = indexed.contigs, len(file.samples)
        self._file, self._indexed, self._columns, self._filters = file, indexed, columns, filters

    def records(self, contig: str, start: int, end: int) -> Iterator[Record]:
        with reading(self._file.path, f"after {contig}:{start}: "):
            for record in self._indexed.fetch(contig, start, end):
                # A long deletion overlaps regions after that of its position.
                if record[0] >= start:
                    yield record

    def decode(self, contig: str, records: Sequence[Record]) -> Calls:
        alleles = self._file.alleles(contig, records)
        calls = Calls.blank(alleles, alleles.reasons(self._filters), len(self._columns))
        self._file.decode(contig, records, self._filters.dosage_field, self._columns, calls)
        return calls


def _end_offsets(path: Path) -> list[int]:
    """The ways in which an index can name the end of a bgzip file; none for another kind of file.

    Each is a block's place in the file << 16, plus a place in its content.
    """
    head = first_bytes(path)
    if head[:4] != BGZF_END[:4] or head[12:14] != BGZF_END[12:14]:
        return []
    with path.open("rb") as raw:
        start = raw.seek(max(0, path.stat().st_size - 2 * MAX_BLOCK_BYTES))
        tail = raw.read()
    # htslib can read a region of a file that is cut short, and only warn.
    if not tail.endswith(BGZF_END):
        raise damaged(path, "it lacks bgzip's end-of-file marker")
    ends = [start + len(tail) << 16]
    while tail.endswith(BGZF_END):
        tail = tail.removesuffix(BGZF_END)
        ends.append(start + len(tail) << 16)
    last_block = start + max(0, tail.rfind(head[:16]))
    return [*ends, (last_block << 16) + int.from_bytes(tail[-4:], "little")]
