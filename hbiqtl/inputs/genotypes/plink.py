"""A PLINK set: .bed or .pgen, through pgenlib.

Its variant table is indexed as a VCF without samples, so regions are found as in any other file.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs.files import first_bytes
from hbiqtl.inputs.genotypes.blocks import BlockFile, damaged, write_bgzf
from hbiqtl.inputs.genotypes.header import Header
from hbiqtl.inputs.genotypes.indexing import load_index, write_index
from hbiqtl.inputs.genotypes.plink_tables import VariantTable, read_samples, variant_numbers
from hbiqtl.inputs.genotypes.records import Alleles, RecordFile
from hbiqtl.inputs.genotypes.regions import RegionReader

_BED_SET = ((".bed",), (".bim",), (".fam",))
_PGEN_SET = ((".pgen",), (".pvar", ".pvar.zst", ".bim"), (".psam", ".fam"))
ENDINGS = tuple(ending for role in _BED_SET + _PGEN_SET for ending in role)
_MAGIC, _BED_MAGIC = b"\x6c\x1b", b"\x6c\x1b\x01"
_NO_HEADER = Header(False, (), {}, {}, frozenset(), 0)
_GLANCE = 200
_SITES_BLOCK = 1 << 13


@dataclass(frozen=True)
class PlinkSet:
    path: Path
    """The .bed or .pgen."""
    variants: VariantTable
    samples_path: Path
    samples: tuple[str, ...]
    is_female: tuple[bool, ...]
    estimated_records: int
    """Exact, here."""
    has_dosages: bool
    needs_index = True

    @classmethod
    def inspect(cls, named: Path) -> "PlinkSet":
        path, variants_path, samples_path = _members(named)
        samples, is_female = read_samples(samples_path)
        magic = first_bytes(path)
        if not magic.startswith(_MAGIC):
            raise InputError(f"{path}: this is not a PLINK {path.suffix} file of genotypes.")
        if magic.startswith(_BED_MAGIC):
            count, has_dosages = _count_bed(path, samples_path, len(samples)), False
        else:
            count, has_dosages = _glance_at_pgen(path, samples_path, len(samples), magic)
        variants = VariantTable.inspect(variants_path)
        return cls(path, variants, samples_path, samples, is_female, count, has_dosages)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, self.variants.path, self.samples_path

    @property
    def contigs(self) -> tuple[str, ...]:
        return self.variants.contigs

    def field(self, wanted: str) -> str:
        if wanted == "GP" or (wanted == "DS" and self.path.suffix == ".bed"):
            raise InputError(f"{self.path}: --dosage-field is {wanted}, which this format lacks.")
        return wanted if wanted != "auto" else "DS" if self.has_dosages else "GT"

    def build_index(self, stem: Path) -> None:
        parts: list[np.ndarray] = []
        sites = write_bgzf(stem.with_suffix(".sites"), self.variants.as_vcf(parts), _SITES_BLOCK)
        n_alts = np.concatenate(parts)
        if len(n_alts) != self.estimated_records:
            raise InputError(
                f"{self.variants.path}: lists {len(n_alts):,} variants, but {self.path.name} holds "
                f"{self.estimated_records:,}. One is cut short, or they are not of one set."
            )
        if n_alts.max() > (1 if self.path.suffix == ".bed" else 254):
            raise damaged(self.variants.path, f"a variant has {n_alts.max()} ALT alleles")
        if n_alts.max() > 1:
            np.save(stem.with_suffix(".npy"), n_alts.astype(np.uint8))
        write_index(RecordFile(sites, _NO_HEADER), stem)

    def open(self, stem: Path | None, columns: np.ndarray, dosage_field: str) -> RegionReader:
        assert stem is not None, "build_index comes first"
        sites = RecordFile(BlockFile(stem.with_suffix(".sites"), "bgzip"), _NO_HEADER)
        decoder = _Decoder(self, stem.with_suffix(".npy"), columns, dosage_field == "GT")
        mismatch = f"{stem.parent}: this cached index is damaged. Delete it."
        return RegionReader(*load_index(sites, stem), mismatch, decoder.decode)


def _members(named: Path) -> list[Path]:
    """The genotypes, variants and samples of the set that this file belongs to."""
    first_bytes(named)
    ending = next(ending for ending in ENDINGS if named.name.endswith(ending))

    def beside(other: str) -> Path:
        return named.with_name(named.name.removesuffix(ending) + other)

    is_bed = (ending,) in _BED_SET and (beside(".bed").exists() or not beside(".pgen").exists())
    members = []
    for role in _BED_SET if is_bed else _PGEN_SET:
        found = [named] if ending in role else [p for p in map(beside, role) if p.exists()]
        if not found:
            raise InputError(f"{named}: its PLINK set has no {beside(role[0]).name} beside it.")
        members.append(found[0])
    return members


def _count_bed(path: Path, samples_path: Path, n_samples: int) -> int:
    width, spare = -(-n_samples // 4), -n_samples % 4
    count, left = divmod(path.stat().st_size - len(_BED_MAGIC), width)
    head = np.fromfile(path, np.uint8, _GLANCE * width, offset=len(_BED_MAGIC))
    # A .fam that has lost a line or two can still fit the size, but the padding is then in use.
    padding = head[width - 1 :: width].astype(int) >> (8 - 2 * spare)
    if left or len(np.unique(padding)) != 1:
        raise InputError(
            f"{path}: does not fit the {n_samples:,} samples of {samples_path.name}. One is cut "
            "short, or they are not of one set."
        )
    return count


def _glance_at_pgen(
    path: Path, samples_path: Path, n_samples: int, head: bytes
) -> tuple[int, bool]:
    """How many variants it holds, and whether a sample of them has dosages."""
    if head[2:3] == b"\0":
        raise InputError(f"{path}: is ordered by sample. Convert it with plink2 --make-pgen.")
    count, stated = (int.from_bytes(head[at : at + 4], "little") for at in (3, 7))
    if not 0 < count < path.stat().st_size:
        raise damaged(path, "its header has no valid count of variants")
    if stated != n_samples:
        raise InputError(
            f"{samples_path}: lists {n_samples:,} samples, but {path.name} holds {stated:,}. "
            "One is cut short, or they are not of one set."
        )
    subset = np.arange(min(n_samples, _GLANCE), dtype=np.uint32)
    try:
        reader = _Reader(path, n_samples, subset, None)
    except InputError:
        # Multiallelic files need the ALT counts to open, though not to count REF.
        reader = _Reader(path, n_samples, subset, np.ones(count, np.uint8))
    # Reading the last variant shows that the file is whole.
    values = reader.copies(np.linspace(0, count - 1, _GLANCE).round().astype(np.uint32), 0)
    return count, bool((values != values.round()).any())


class _Reader:
    """pgenlib's reader, with its failures as InputError. subset: samples, in the file's order."""

    def __init__(
        self, path: Path, n_samples: int, subset: np.ndarray, n_alts: np.ndarray | None
    ) -> None:
        import pgenlib

        self._path, self._width, offsets = path, len(subset), None
        if n_alts is not None:
            offsets = np.zeros(len(n_alts) + 1, np.uintp)
            np.cumsum(n_alts + 1, out=offsets[1:])
        try:
            self._file = pgenlib.PgenReader(os.fsencode(path), n_samples, None, subset, offsets)
        except RuntimeError as error:
            raise damaged(path, os.fsdecode(error.args[0]).strip(".\n")) from None

    def copies(self, numbers: np.ndarray, allele: int, only_calls: bool = False) -> np.ndarray:
        values = np.empty((len(numbers), self._width), np.int8 if only_calls else np.float32)
        read = self._file.read_list if only_calls else self._file.read_dosages_list
        try:
            read(numbers, values, allele)
        except RuntimeError:
            cause = f"variants {numbers.min() + 1:,} to {numbers.max() + 1:,} cannot all be read"
            raise damaged(self._path, cause) from None
        return values.astype(np.float32, copy=False)


class _Decoder:
    def __init__(self, source: PlinkSet, n_alts: Path, columns: np.ndarray, calls: bool) -> None:
        self._path, self._n_samples, self._n_alts = source.path, len(source.samples), n_alts
        self._subset, self._only_calls = np.sort(columns), calls
        self._columns = self._subset.searchsorted(columns).astype(np.uint32)
        # The format has no ploidy. Whoever may be haploid is left out of the Hardy-Weinberg test.
        self._haploid_on_x = ~np.array(source.is_female)[columns]
        self._readers: dict[int, _Reader] = {}

    def decode(self, alleles: Alleles, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers, ranks = variant_numbers(alleles.records)[alleles.record], alleles.rows[:, 1]
        values = np.empty((len(wanted), len(self._columns)), np.float32)
        for allele in np.unique(ranks[wanted]).tolist():
            rows = np.flatnonzero(wanted & (ranks == allele))
            _place(self._copies(numbers[rows], allele), rows, self._columns, values)
        haploid = np.zeros(values.shape, bool)
        if contig_key(alleles.records.names[0]) == "X":
            haploid[:] = self._haploid_on_x
            values[haploid & wanted[:, None]] /= 2
        return values, haploid

    def _copies(self, numbers: np.ndarray, allele: int) -> np.ndarray:
        # A forked worker must not share its parent's place in the file.
        if os.getpid() not in self._readers:
            n_alts = np.load(self._n_alts) if self._n_alts.exists() else None
            self._readers[os.getpid()] = _Reader(self._path, self._n_samples, self._subset, n_alts)
        return self._readers[os.getpid()].copies(numbers, allele, self._only_calls)


@kernel
def _place(copies: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Order the samples, with NaN for pgenlib's -9."""
    for k in range(len(rows)):
        source, out = copies[k], values[rows[k]]
        for slot in range(len(columns)):
            value = source[columns[slot]]
            out[slot] = value if value >= 0 else np.float32(np.nan)
