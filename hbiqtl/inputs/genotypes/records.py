"""VCF and BCF records in batches: first their places, then their alleles, then their samples."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError
from hbiqtl.inputs.genotypes import bcf_kernels, text_kernels
from hbiqtl.inputs.genotypes.blocks import BlockFile, damaged, no_line_end
from hbiqtl.inputs.genotypes.header import Header, read_header
from hbiqtl.inputs.genotypes.htslib import respell

FIELDS = ("DS", "GP", "GT")
BATCH_BYTES = 1 << 20
_INFO_KEYS = ("R2", "DR2", "INFO", "AF", "AC", "AN")
_FRAME_CAPACITY = 4096
_WHOLE_CALL = re.compile(rb"\t[0-9.][/|][0-9.]\r?\Z")


@dataclass(frozen=True)
class Records:
    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    pos: np.ndarray
    contig: np.ndarray
    """Indices into `names`."""
    names: list[str]
    offset: int
    """Bytes of the stream before `data`."""

    def __len__(self) -> int:
        return len(self.pos)

    def take(self, rows: np.ndarray | slice) -> "Records":
        starts, ends, pos, contig = (
            a[rows] for a in (self.starts, self.ends, self.pos, self.contig)
        )
        return replace(self, starts=starts, ends=ends, pos=pos, contig=contig)

    def content_to(self, last: int) -> bytes:
        """The bytes of these sorted, consecutive records, as far as position `last`."""
        count = self.pos.searchsorted(last, "right")
        return self.data[self.starts[0] : self.ends[count - 1]].tobytes() if count else b""

    def place(self, record: int) -> str:
        return f"{self.names[self.contig[record]]}:{self.pos[record]}"


@dataclass(frozen=True)
class Alleles:
    """A row for each ALT of some records."""

    records: Records
    rows: np.ndarray
    labels: pa.Array
    quality: np.ndarray
    frequency: np.ndarray

    @property
    def record(self) -> np.ndarray:
        return self.rows[:, 0]


@dataclass(frozen=True)
class RecordFile:
    blocks: BlockFile
    header: Header

    @classmethod
    def open(cls, path: Path) -> "RecordFile":
        blocks = BlockFile.open(path)
        return cls(blocks, read_header(blocks))

    def all_records(self, batch_bytes: int = BATCH_BYTES) -> Iterator[Records]:
        return self.split(self.blocks.content(), self.header.size, batch_bytes)

    def split(
        self, content: Iterable[bytes], skip: int = 0, batch_bytes: int = BATCH_BYTES
    ) -> Iterator[Records]:
        """The records of a stream, after `skip` bytes. Batches start small, for short reads."""
        pieces, size, offset, target = [], 0, 0, 1
        for piece in content:
            pieces.append(piece)
            size += len(piece)
            if size >= skip + target:
                data = b"".join(pieces)
                records, used = self._frame(data, skip, offset)
                pieces, size, offset, skip = [data[used:]], size - used, offset + used, 0
                target = max(2 * size, min(2 * len(data), batch_bytes))
                if len(records):
                    yield records
        data = b"".join(pieces)
        if not self.header.is_bcf and data[skip:].strip() and not data.endswith(b"\n"):
            if self.blocks.compression == "none" and not _WHOLE_CALL.search(data[-5:]):
                raise no_line_end(self.blocks.path)
            data += b"\n"
        records, used = self._frame(data, skip, offset)
        if self.header.is_bcf and used < len(data):
            raise damaged(self.blocks.path, "the last record is incomplete")
        if len(records):
            yield records

    def _frame(self, content: bytes, used: int, offset: int) -> tuple[Records, int]:
        data = np.frombuffer(content, np.uint8)
        frame = bcf_kernels.frame if self.header.is_bcf else text_kernels.frame
        tables, count = [], _FRAME_CAPACITY
        while count == _FRAME_CAPACITY:
            table = np.empty((4, _FRAME_CAPACITY), np.int64)
            count, used = frame(data, used, table)
            tables.append(table[:, :count])
        starts, ends, pos, is_new = np.concatenate(tables, axis=1)
        if len(pos) and pos.min() < 0:
            start = starts[pos.argmin()]
            line = content[start : start + 40].decode(errors="replace").splitlines()[:1]
            cause = "a record" if self.header.is_bcf else f"the line {''.join(line)!r}"
            raise damaged(self.blocks.path, f"{cause} has no valid CHROM and POS")
        numbers: dict[str, int] = {}
        stretches = [
            numbers.setdefault(self._contig_at(content, start), len(numbers))
            for start in starts[is_new > 0].tolist()
        ]
        contig = np.array(stretches, np.int64)[np.cumsum(is_new) - 1]
        return Records(data, starts, ends, pos, contig, list(numbers), offset), used

    def _contig_at(self, content: bytes, start: int) -> str:
        try:
            if self.header.is_bcf:
                return self.header.contigs[
                    int.from_bytes(content[start + 8 : start + 12], "little")
                ]
            return content[start : content.index(b"\t", start)].decode()
        except (KeyError, UnicodeDecodeError):
            raise damaged(self.blocks.path, "a record has no valid CHROM") from None

    def alleles(self, records: Records) -> Alleles:
        kernels = bcf_kernels if self.header.is_bcf else text_kernels
        starts = np.ascontiguousarray(records.starts)
        capacity, count = -1, len(records) + len(records) // 4 + 8
        while count > capacity:
            capacity = count
            rows, spans = np.empty((capacity, 4), np.int64), np.empty((capacity, 3, 2), np.int64)
            info = np.empty((capacity, 2), np.float32)
            count, bad = kernels.describe(
                records.data, starts, rows, spans, info, *self._keys(_INFO_KEYS)
            )
            if bad >= 0:
                raise damaged(self.blocks.path, f"the record at {records.place(bad)} lacks columns")
        first, last = spans[:count].reshape(-1, 2).T
        data = records.data
        # BCF writes nothing where VCF writes a dot.
        if (absent := first[2::3] == last[2::3]).any():
            data = np.append(data, np.uint8(ord(".")))
            first[2::3][absent], last[2::3][absent] = len(data) - 1, len(data)
        labels = _substrings(data, first, last)
        try:
            labels.validate(full=True)
        except pa.ArrowInvalid:
            cause = f"an ID or allele at or after {records.place(0)} is not UTF-8 text"
            raise damaged(self.blocks.path, cause) from None
        return Alleles(records, rows[:count], labels, info[:count, 0], info[:count, 1])

    def decode(
        self, alleles: Alleles, wanted: np.ndarray, fields: tuple[str, ...], columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`Calls.values` and `Calls.haploid` for the wanted rows and these samples (uint32)."""
        records, n_samples = alleles.records, len(self.header.samples)
        if len(records) and (lengths := records.ends - records.starts).min() < n_samples:
            raise self._bad_samples(records, int(lengths.argmin()))
        values = np.empty((len(wanted), len(columns)), np.float32)
        haploid = np.zeros(values.shape, bool)
        left = wanted.copy()
        kernels = bcf_kernels if self.header.is_bcf else text_kernels
        choice = (tuple(name in fields for name in FIELDS), n_samples, columns)
        ends = np.ascontiguousarray(records.ends)
        kernels.decode(
            records.data, ends, alleles.rows, left, *choice, values, haploid, *self._keys(FIELDS)
        )
        for row in np.flatnonzero(left):
            record, allele, n_alts, start = alleles.rows[row]
            if not self.header.is_bcf:
                cells = respell(records.data[start : ends[record]].tobytes(), n_alts, n_samples)
                one = slice(row, row + 1)
                text_kernels.decode(
                    np.frombuffer(cells, np.uint8),
                    np.array([len(cells)]),
                    np.array([[0, allele, n_alts, 0]]),
                    left[one],
                    *choice,
                    values[one],
                    haploid[one],
                )
            if left[row]:
                raise self._bad_samples(records, record)
        return values, haploid

    def _bad_samples(self, records: Records, record: int) -> InputError:
        return damaged(
            self.blocks.path,
            f"the record at {records.place(record)} does not hold valid genotypes for "
            f"{len(self.header.samples):,} samples",
        )

    def _keys(self, names: tuple[str, ...]) -> list[np.ndarray]:
        """The further argument that BCF kernels take."""
        if not self.header.is_bcf:
            return []
        return [np.array([self.header.keys.get(name, -2) for name in names])]


def _substrings(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """Pieces of a uint8 array, not yet checked to be UTF-8."""
    lengths = ends - starts
    offsets = np.append(0, np.cumsum(lengths))
    places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return pa.StringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data[places])
    )
