"""BCF, through cyvcf2."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import cyvcf2
import numpy as np
import pyarrow as pa
import pysam
import pysam.bcftools

from hbiqtl.errors import InputError
from hbiqtl.inputs.genotypes import samples
from hbiqtl.inputs.genotypes.calls import QUALITY_KEYS, Alleles, Calls, Record
from hbiqtl.inputs.genotypes.damage import reading
from hbiqtl.inputs.genotypes.filters import PASSED
from hbiqtl.inputs.genotypes.htslib import VariantFile

BCF_MAGIC = b"BCF\x02"
_INFO_KEYS = (*QUALITY_KEYS, "AF", "AC", "AN")


class _Checked(pysam.VariantFile):
    def __del__(self) -> None:
        # Closing fails again after a failed read, and pysam would print that.
        with suppress(OSError):
            self.close()


_Handle = tuple[cyvcf2.VCF, _Checked]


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

    def _format(self, contig: str, record: Record) -> list[str]:
        return record[1].FORMAT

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

    def _open(self, path: Path, index: Path) -> _Handle:
        with reading(path):
            checked = _Checked(str(path.absolute()), index_filename=str(index.absolute()))
            file = cyvcf2.VCF(path.absolute())
            file.set_index(str(index.absolute()))
        return file, checked

    def _indexed_contigs(self, handle: _Handle) -> list[str]:
        # pysam also lists the contigs that have no records.
        _, checked = handle
        return [name for name in map(str, checked.index or ()) if next(checked.fetch(name), None)]

    def _fits(self, index: Path) -> bool:
        # A contig starts a new block, so without its last ones the file still ends at an offset.
        counts = str(pysam.bcftools.index("--stats", str(index.absolute()))).splitlines()
        found = self._indexed_contigs(self._open(self.path, index))
        return super()._fits(index) and len(counts) == len(found)

    def fetch(self, handle: _Handle, contig: str, start: int, end: int) -> Iterator[Record]:
        file, checked = handle
        # cyvcf2 ends a region quietly at a damaged block, where pysam raises.
        found = file(f"{{{contig}}}:{start}-{end}")
        for _, record in zip(checked.fetch(contig, start - 1, end), found, strict=True):
            yield record.POS, record

    def alleles(self, records: Sequence[Record]) -> Alleles:
        rows = [
            (r.ID or ".", r.REF, ",".join(r.ALT) or ".", r.FILTER or ".", _info(r))
            for _, r in records
        ]
        columns = [pa.array(column, pa.binary()) for column in zip(*rows, strict=True)]
        return Alleles.split([pos for pos, _ in records], columns)

    def decode(
        self,
        contig: str,
        records: Sequence[Record],
        fields: tuple[str, ...],
        columns: np.ndarray,
        calls: Calls,
    ) -> None:
        for row in np.flatnonzero(calls.reasons == PASSED).tolist():
            pos, record = records[calls.alleles.record[row]]
            with self.reading_record(contig, pos):
                samples.decode(record, fields, columns, calls, row)


def _info(record: cyvcf2.Variant) -> str:
    """As a VCF has it, for the keys that are read."""
    info = record.INFO
    return ";".join(
        f"{key}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
        for key in _INFO_KEYS
        if (value := info.get(key)) is not None
    )
