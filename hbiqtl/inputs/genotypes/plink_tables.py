"""The text files of a PLINK set: samples (.fam, .psam) and variants (.bim, .pvar)."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, shown
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs.files import line_chunks, lines
from hbiqtl.inputs.genotypes.blocks import BlockFile, damaged, no_line_end
from hbiqtl.inputs.genotypes.header import require_distinct
from hbiqtl.inputs.genotypes.records import Records

log = logging.getLogger(__name__)

_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX"]
_BIM_COLUMNS = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]
_NUMBER_DIGITS = 10
_PSEUDOAUTOSOMAL = ("XY", "25", "PAR1", "PAR2")


def read_samples(path: Path) -> tuple[tuple[str, ...], tuple[bool, ...]]:
    """Each sample's ID, and whether it is known to be female."""
    text = [line for line in lines(path) if line.strip() and not line.startswith("##")]
    rows, columns = [line.split() for line in text], _FAM_COLUMNS
    width = max(len(rows[0]) if rows else 0, len(columns))
    if rows and rows[0][0] in ("#FID", "#IID"):
        columns = [name.removeprefix("#") for name in rows.pop(0)]
        width = len(columns)
    if not rows or "IID" not in columns:
        raise InputError(f"{path}: the file lists no sample IDs.")
    if columns[-1] == "IID" and not text[-1].endswith("\n"):
        raise no_line_end(path)
    for row in rows:
        if len(row) != width:
            raise damaged(path, f"the line {shown(' '.join(row))} does not have {width} columns")
    table = dict(zip(columns, zip(*rows, strict=True), strict=False))
    samples = table["IID"]
    if len(set(samples)) < len(samples) and len(set(table.get("FID", ()))) > 1:
        log.warning("%s: IIDs repeat, so samples are named FID_IID", path)
        samples = tuple(map("_".join, zip(table["FID"], samples, strict=True)))
    require_distinct(path, samples)
    sexes = table.get("SEX", [""] * len(samples))
    return samples, tuple(sex in ("2", "F", "f") for sex in sexes)


@dataclass(frozen=True)
class VariantTable:
    path: Path
    columns: list[str]
    header_lines: int
    contigs: tuple[str, ...]
    """Those in the header, and those seen at a glance."""

    @classmethod
    def inspect(cls, path: Path) -> "VariantTable":
        columns: list[str] = []
        names, header_lines = [], 0
        for line in lines(path):
            if line.strip() and not line.startswith("#"):
                cells = line.split()
                names.append(cells[0])
                columns = columns or [c for c in _BIM_COLUMNS if c != "CM" or len(cells) != 5]
                break
            header_lines += 1
            names += re.findall(r"^##contig=<ID=([^,>]+)", line)
            if line.startswith("#CHROM"):
                columns = line[1:].split()
        else:
            raise InputError(f"{path}: the file lists no variants.")
        for name in ("POS", "ID", "REF", "ALT"):
            if name not in columns:
                raise InputError(f"{path}: the #CHROM line has no {name} column.")
        if path.suffix != ".zst":
            names += BlockFile.open(path).first_words()
        return cls(path, columns, header_lines, tuple(dict.fromkeys(names)))

    def as_vcf(self, n_alts: list[np.ndarray]) -> Iterator[bytes]:
        """VCF lines that end with the variant's number. Their counts of ALTs join `n_alts`."""
        dot, tab, dots, line_end, nothing = pa.array([".", "\t", ".\t.", "\n", ""], pa.string())
        zero, done = pa.scalar("0"), 0
        for cells in self._cells():
            column = {name: cells[place] for place, name in enumerate(self.columns)}
            # PLINK 1 writes 0 for an allele that it has not seen.
            ref, alt = (
                pc.if_else(pc.equal(column[c], zero), dot, column[c]) for c in ("REF", "ALT")
            )
            numbers = pa.array(np.arange(done, done + len(ref))).cast(pa.string())
            numbers = pc.ascii_lpad(numbers, _NUMBER_DIGITS, "0")
            text = pc.binary_join_element_wise(
                *(
                    self._chromosomes(column["CHROM"]),
                    self._positions(column["POS"]),
                    column["ID"],
                    ref,
                    alt,
                    dots,
                ),
                column.get("INFO", dot),
                pc.binary_join_element_wise(numbers, line_end, nothing),
                tab,
            )
            n_alts.append(np.asarray(pc.count_substring(alt, ","), np.int32) + 1)
            done += len(ref)
            _, offsets, content = text.buffers()
            yield content[: np.frombuffer(offsets, np.int32)[len(text)]].to_pybytes()

    def _cells(self) -> Iterator[list[pa.Array]]:
        skip, width = self.header_lines, len(self.columns)
        for chunk in line_chunks(self.path):
            if not chunk.endswith(b"\n") and chunk.strip():
                raise no_line_end(self.path)
            ends = np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n")) + 1
            text = pa.StringArray.from_buffers(
                len(ends), pa.py_buffer(np.append(0, ends).astype(np.int32)), pa.py_buffer(chunk)
            )[skip:]
            skip = max(0, skip - len(ends))
            text = pc.ascii_trim_whitespace(text)
            text = text.filter(pc.binary_length(text).cast(pa.bool_()))
            rows = pc.ascii_split_whitespace(text)
            for row in np.flatnonzero(np.asarray(rows.value_lengths(), np.int32) != width)[:1]:
                line = shown(text[int(row)].as_py())
                raise damaged(self.path, f"the line {line} does not have {width} columns")
            if len(rows):
                firsts, flat = width * np.arange(len(rows)), rows.flatten()
                yield [flat.take(pa.array(firsts + place)) for place in range(width)]

    def _chromosomes(self, text: pa.Array) -> pa.Array:
        """PLINK names the ends of X apart, though their positions are on X."""
        x = next((name for name in self.contigs if contig_key(name) == "X"), "X")
        coded = text.dictionary_encode()
        names = (
            x if contig_key(n) in _PSEUDOAUTOSOMAL else n for n in coded.dictionary.to_pylist()
        )
        return pa.array(names, pa.string()).take(coded.indices)

    def _positions(self, text: pa.Array) -> pa.Array:
        """R writes 100000 as 1e+05. PLINK 1 leaves out a variant whose position is negative."""
        try:
            pos = np.asarray(text.cast(pa.float64()).cast(pa.int32()), np.int64)
        except pa.ArrowInvalid as error:
            raise damaged(self.path, f"a position is not a whole number: {error}") from None
        return pa.array(pos.clip(0)).cast(pa.string())


def variant_numbers(records: Records) -> np.ndarray:
    """The numbers that `VariantTable.as_vcf` wrote."""
    powers = np.arange(_NUMBER_DIGITS)
    digits = records.data[records.ends[:, None] - 2 - powers] - ord("0")
    return (digits @ 10**powers).astype(np.uint32)
