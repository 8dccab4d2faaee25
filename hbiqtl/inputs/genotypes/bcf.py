"""BCF, through cyvcf2."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import cyvcf2
import pyarrow as pa
import pysam
import pysam.bcftools

from hbiqtl.errors import InputError
from hbiqtl.inputs.genotypes.calls import QUALITY_KEYS, Record
from hbiqtl.inputs.genotypes.damage import reading
from hbiqtl.inputs.genotypes.htslib import VariantFile

BCF_MAGIC = b"BCF\x02"
_INFO_KEYS = (*QUALITY_KEYS, "AF", "AC", "AN")


class _Checked(pysam.VariantFile):
    def __del__(self) -> None:
        # Closing fails again after a failed read, and pysam would print that.
        with suppress(OSError):
            self.close()


class Bcf(VariantFile):
    """A record is cyvcf2's."""

    form, _suffix = "BCF", ".bcf"

    @staticmethod
    def _header(path: Path) -> bytes:
        with reading(path):
            return cyvcf2.VCF(path.absolute()).raw_header.encode()

    def all_records(self) -> Iterator[tuple[str, Record]]:
        with reading(self.path):
            for record in cyvcf2.VCF(self.path.absolute()):
                yield record.CHROM, (record.POS, record)

    def _places(self) -> Iterator[tuple[str, int]]:
        with reading(self.path):
            file = _Checked(str(self.path.absolute()))
            shift = 16 if file.compression == "BGZF" else 0
            yield from ((record.chrom, file.tell() >> shift) for record in file)

    def _parsed(self, record: Record) -> cyvcf2.Variant:
        return record[1]

    def _try_index(self, path: Path, index: Path) -> bool:
        try:
            pysam.bcftools.index("--force", "--output", str(index), str(path))
        except pysam.SamtoolsError:
            return False
        return True

    def _copies(self, copy: Path) -> Iterator[None]:
        options = ("-Ob1", "-m", "256M", "-T", str(copy.parent / "sort"), "-o", str(copy))
        try:
            pysam.bcftools.sort(*options, str(self.path.absolute()), catch_stdout=False)
        except pysam.SamtoolsError:
            raise InputError(
                f"{self.path}: cannot be sorted. It is damaged, or {copy.parent} is full."
            ) from None
        yield

    def _open(self, path: Path, index: Path) -> "_IndexedBcf":
        return _IndexedBcf(path.absolute(), index.absolute())

    def _fits(self, index: Path) -> bool:
        # A contig starts a new block, so without its last ones the file still ends at an offset.
        counts = str(pysam.bcftools.index("--stats", str(index.absolute()))).splitlines()
        return super()._fits(index) and len(counts) == len(self._open(self.path, index).contigs)

    def _columns(self, records: Sequence[Record]) -> list[pa.Array]:
        rows = [
            (r.ID or ".", r.REF, ",".join(r.ALT) or ".", r.FILTER or ".", _info(r))
            for _, r in records
        ]
        return [pa.array(column, pa.binary()) for column in zip(*rows, strict=True)]


class _IndexedBcf:
    """An open file has one place, so each region that is being read takes a file of its own."""

    def __init__(self, path: Path, index: Path) -> None:
        self._path, self._index = path, str(index)
        self._idle = [self._open()]
        # pysam also lists the contigs that have no records.
        checked = self._idle[0][1]
        self.contigs = [one for one in map(str, checked.index or ()) if any(checked.fetch(one))]

    def _open(self) -> tuple[cyvcf2.VCF, _Checked]:
        checked = _Checked(str(self._path), index_filename=self._index)
        file = cyvcf2.VCF(self._path)
        file.set_index(self._index)
        return file, checked

    def fetch(self, contig: str, start: int, end: int) -> Iterator[Record]:
        file, checked = self._idle.pop() if self._idle else self._open()
        try:
            # cyvcf2 ends a region quietly at a damaged block, where pysam raises.
            found = file(f"{{{contig}}}:{start}-{end}")
            for _, record in zip(checked.fetch(contig, start - 1, end), found, strict=True):
                yield record.POS, record
        finally:
            self._idle.append((file, checked))


def _info(record: cyvcf2.Variant) -> str:
    """As a VCF has it, for the keys that are read."""
    info = record.INFO
    return ";".join(
        f"{key}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
        for key in _INFO_KEYS
        if (value := info.get(key)) is not None
    )
