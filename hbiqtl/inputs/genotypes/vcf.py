"""VCF: lines found by pysam, decoded by a short cut or else by cyvcf2."""

import codecs
import heapq
import io
import itertools
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import cyvcf2
import deflate
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pysam

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs.genotypes import samples, short_cuts
from hbiqtl.inputs.genotypes.calls import Calls, Record
from hbiqtl.inputs.genotypes.damage import damaged, no_line_end
from hbiqtl.inputs.genotypes.filters import PASSED
from hbiqtl.inputs.genotypes.htslib import MAX_BLOCK_BYTES, VariantFile, content, first_content

_PLACE = re.compile(rb"([^\0-\x20#\x7f-\xff][^\0-\x1f\x7f-\xff]*)\t([0-9]{1,12})\t")
_SITE = re.compile(rb"(?:[^\t]*+\t?){8}")
_WHOLE_CALL = re.compile(rb"\t[0-9.][/|][0-9.]\r?\Z")
_SORT_BYTES = 128 << 20
_BLOCK_HEAD = 18
# The encoding that gives every byte back as it was.
_BYTES = "latin-1"


class Vcf(VariantFile):
    """A record is a line, in bytes."""

    _suffix = ".gz"

    @staticmethod
    def _header(path: Path) -> bytes:
        head = first_content(path).removeprefix(codecs.BOM_UTF8)
        if not head:
            raise InputError(f"{path}: the file is empty.")
        if not head.startswith((b"##", b"#C")):
            raise InputError(
                f"{path}: this is not a VCF, VCF.gz, BCF or BGEN file, nor a PLINK .bed or .pgen. "
                "Convert other formats with plink2 --make-pgen."
            )
        with content(path) as (_, stream):
            return _read_header(stream)

    def all_records(self) -> Iterator[tuple[str, Record]]:
        return ((contig, record) for contig, record, _ in self._lines())

    def _places(self) -> Iterator[tuple[str, int]]:
        return ((contig, raw.tell()) for contig, _, raw in self._lines())

    def _lines(self) -> Iterator[tuple[str, Record, BinaryIO]]:
        with content(self.path) as (raw, stream):
            _read_header(stream)
            for line in itertools.filterfalse(bytes.isspace, stream):
                if stream is raw and not line.endswith(b"\n") and not _WHOLE_CALL.search(line):
                    raise no_line_end(self.path)
                if not (place := _PLACE.match(line)):
                    text = shown(line[:80].decode(errors="replace"))
                    raise damaged(self.path, f"the line {text} has no valid CHROM and POS")
                yield place[1].decode(), (int(place[2]), line.rstrip(b"\r\n") + b"\n"), raw

    def _parsed(self, record: Record) -> cyvcf2.Variant:
        return samples.parse(record[1], len(self.samples))

    def _try_index(self, path: Path, index: Path) -> bool:
        try:
            pysam.tabix_index(
                str(path), True, preset="vcf", index=str(index), keep_original=True, csi=True
            )
        except OSError:
            return False
        return True

    def _copies(self, copy: Path) -> Iterator[None]:
        for in_order in (False, True):
            lines: Iterable[bytes] = (line for _, (_, line) in self.all_records())
            # htslib takes the level of compression in the mode.
            with pysam.BGZFile(str(copy), "wb1", None) as file:  # type: ignore[arg-type]
                file.write(b"##fileformat=VCFv4.3\n")
                for line in _sorted(lines, copy.parent) if in_order else lines:
                    file.write(line)
            yield

    def _open(self, path: Path, index: Path) -> "_Tabix":
        return _Tabix(path.absolute(), index.absolute())

    def _columns(self, records: Sequence[Record]) -> list[pa.Array]:
        # Copying the samples too would take most of the time.
        heads = [site[0] for _, line in records if (site := _SITE.match(line))]
        cells = pc.split_pattern(pa.array(heads, pa.binary()), "\t", max_splits=8)
        return [pc.list_element(cells, place) for place in (2, 3, 4, 6, 7)]

    def _short_cut(
        self, records: Sequence[Record], use_ds: bool, columns: np.ndarray, calls: Calls
    ) -> np.ndarray:
        alleles, left, lines = calls.alleles, calls.reasons == PASSED, [line for _, line in records]
        short_cuts.decode(
            np.frombuffer(b"".join([*lines, bytes(short_cuts.WORD_BYTES)]), np.uint8),
            np.cumsum([0, *map(len, lines)]),
            use_ds,
            (alleles.record, alleles.number, alleles.n_alts),
            len(self.samples),
            columns,
            left,
            calls.values,
            calls.ploidy,
        )
        return left


class _Tabix:
    """pysam finds a region's first line only, so several regions can be read at once."""

    def __init__(self, path: Path, index: Path) -> None:
        self._path, self._file = path, pysam.TabixFile(str(path), index=str(index), encoding=_BYTES)
        self.contigs = list(self._file.contigs)

    def fetch(self, contig: str, start: int, end: int) -> Iterator[Record]:
        prefix = f"{contig}\t".encode(_BYTES)
        at = len(prefix)
        for first in itertools.islice(self._file.fetch(contig, start - 1, end), 1):
            others = _lines_from(self._path, self._file.tell())
            for line in itertools.chain([f"{first}\n".encode(_BYTES)], others):
                if line.startswith(prefix):
                    if (pos := int(line[at : line.index(b"\t", at)])) > end:
                        return
                    yield pos, line
                elif line.strip() and not line.startswith(b"#"):
                    return


def _lines_from(path: Path, offset: int) -> Iterator[bytes]:
    """The lines of a bgzip file from a virtual offset.

    pysam's wheels inflate with zlib. With libdeflate, lines come 3.5 times as fast as from its
    iterator, which takes a third off the time to read a region at 431 people.
    """
    rest, skip = b"", offset & 0xFFFF
    with path.open("rb") as file:
        file.seek(offset >> 16)
        while head := file.read(_BLOCK_HEAD):
            block = head + file.read(max(0, int.from_bytes(head[-2:], "little") + 1 - len(head)))
            size = min(int.from_bytes(block[-4:], "little"), MAX_BLOCK_BYTES)
            # libdeflate is not called for empty content, so a zeroed size would pass unseen.
            data = deflate.gzip_decompress(block, size) if size else zlib.decompress(block, 31)
            lines = io.BytesIO(rest + memoryview(data)[skip:]).readlines()
            rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
            skip = 0
            yield from lines
    yield rest


def _read_header(stream: BinaryIO) -> bytes:
    lines = []
    for line in stream:
        lines.append(line)
        is_meta = line.removeprefix(codecs.BOM_UTF8).startswith(b"##") or line.isspace()
        if not is_meta and line.endswith(b"\n"):
            return b"".join(lines)
    raise EOFError("its header has no complete #CHROM line")


def _sorted(lines: Iterable[bytes], folder: Path) -> Iterator[bytes]:
    """By contig and position, in bounded memory. bcftools sorts only what its header declares."""

    def place(line: bytes) -> tuple[bytes, int]:
        contig, pos, _ = line.split(b"\t", 2)
        return contig, int(pos)

    with ExitStack() as stack:
        runs, held, size = [], [], 0
        for line in lines:
            held.append(line)
            size += len(line)
            if size > _SORT_BYTES:
                runs.append(stack.enter_context(tempfile.TemporaryFile(dir=folder)))
                runs[-1].writelines(sorted(held, key=place))
                runs[-1].seek(0)
                held, size = [], 0
        yield from heapq.merge(*runs, sorted(held, key=place), key=place)
