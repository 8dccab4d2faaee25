"""The text files of a PLINK set: samples (.fam, .psam) and variants (.bim, .pvar)."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs.files import lines
from hbiqtl.inputs.genotypes.calls import COLUMNS
from hbiqtl.inputs.genotypes.damage import damaged, no_line_end, reading, require_distinct
from hbiqtl.inputs.genotypes.htslib import stated_autosomes

log = logging.getLogger(__name__)

SCHEMA = pa.schema({"CHROM": pa.string(), "POS": pa.int32()} | dict.fromkeys(COLUMNS, pa.binary()))
_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO"]
_BIM_COLUMNS = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]


def read_samples(path: Path) -> tuple[tuple[str, ...], tuple[bool, ...]]:
    """Each sample's ID, and whether it is known to be female."""
    text = "".join(lines(path))
    rows = [line.split() for line in text.split("\n") if line.strip()]
    columns: list[str] = []
    while rows and rows[0][0].startswith("#") and not columns:
        if (row := rows.pop(0))[0] in ("#FID", "#IID"):
            columns = [name.removeprefix("#") for name in row]
    if rows and not columns:
        columns = _FAM_COLUMNS[: max(len(rows[0]), 5)]
    if not rows or "IID" not in columns:
        raise InputError(f"{path}: the file lists no sample IDs.")
    if columns[-1] in ("IID", "SID") and not text.endswith("\n"):
        raise no_line_end(path)
    for row in rows:
        if len(row) < len(columns):
            raise damaged(path, f"the line {shown(' '.join(row))} has under {len(columns)} columns")
    table = dict(zip(columns, zip(*rows, strict=False), strict=False))
    samples = sample_names(path, table)
    return samples, tuple(sex in ("2", "F", "f") for sex in table.get("SEX", [""] * len(samples)))


def sample_names(path: Path, table: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    names = table["IID"]
    if "FID" in table and len(set(zip(table["FID"], names, strict=True))) > len(set(names)):
        log.warning("%s: IIDs repeat, so samples are named FID_IID", path)
        names = tuple(map("_".join, zip(table["FID"], names, strict=True)))
    uses = Counter(names)
    if "SID" in table and len(uses) < len(names):
        log.warning("%s: where a person has several samples, they are named IID_SID", path)
        pairs = zip(names, table["SID"], strict=True)
        names = tuple(f"{name}_{sid}" if uses[name] > 1 else name for name, sid in pairs)
    require_distinct(path, names)
    return names


@dataclass(frozen=True)
class VariantTable:
    path: Path
    columns: list[str]
    header_lines: int
    autosomes: int | None

    @classmethod
    def inspect(cls, path: Path) -> "VariantTable":
        header: list[str] = []
        for line in lines(path):
            if line.strip() and not line.startswith("#"):
                break
            header.append(line)
        else:
            raise InputError(f"{path}: the file lists no variants.")
        columns = [name for name in _BIM_COLUMNS if name != "CM" or len(line.split()) != 5]
        columns = next((text[1:].split() for text in header if text.startswith("#CHROM")), columns)
        for name in ("POS", "ID", "REF", "ALT"):
            if name not in columns:
                raise InputError(f"{path}: the #CHROM line has no {name} column.")
        return cls(path, columns, len(header), stated_autosomes("".join(header)))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """With SCHEMA, in the file's order."""
        if self.path.suffix != ".zst":
            with self.path.open("rb") as raw:
                raw.seek(-1, os.SEEK_END)
                if raw.read() not in b"\r\n":
                    raise no_line_end(self.path)
        # Any run of blanks parts two columns, so whole lines are read, and then split.
        # pyarrow.csv takes 0.24 s a million, where `files.text_blocks` would take 0.39.
        options = (
            pyarrow.csv.ReadOptions(
                use_threads=False, skip_rows=self.header_lines, column_names=["line"]
            ),
            pyarrow.csv.ParseOptions(delimiter="\x01", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types={"line": pa.string()}),
        )
        # pyarrow decompresses a file whose name ends in .zst.
        with reading(self.path), pa.input_stream(self.path.absolute()) as stream:
            for batch in pyarrow.csv.open_csv(stream, *options):
                text = pc.ascii_trim_whitespace(batch["line"])
                if len(text := text.filter(pc.not_equal(text, ""))):
                    yield self._split(text)

    def _split(self, text: pa.Array) -> pa.RecordBatch:
        rows, width = pc.ascii_split_whitespace(text), len(self.columns)
        for line in text.filter(pc.not_equal(rows.value_lengths(), width))[:1].to_pylist():
            raise damaged(self.path, f"the line {shown(line)} does not have {width} columns")
        cells = dict.fromkeys(SCHEMA.names, pa.repeat(".", len(rows)))
        for name in cells.keys() & self.columns:
            cells[name] = pc.list_element(rows, self.columns.index(name))
        # PLINK 1 writes 0 for an allele that it has not seen, and R writes 100000 as 1e+05.
        for name in ("REF", "ALT"):
            cells[name] = pc.if_else(pc.equal(cells[name], "0"), ".", cells[name])
        cells["POS"] = cells["POS"].cast(pa.float64())
        return pa.record_batch(cells).cast(SCHEMA)
