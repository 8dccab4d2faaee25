"""A PLINK set: .bed or .pgen, through pgenlib.

Its index is the variant table in Arrow's format, and the variants' numbers in order of position.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pgenlib
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.accelerate import kernel
from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import contig_key, count_autosomes
from hbiqtl.genome.places import CONTIG_SPAN
from hbiqtl.inputs.files import first_bytes
from hbiqtl.inputs.genotypes.calls import COLUMNS, HAPLOID_CALL, Alleles, Calls, Record
from hbiqtl.inputs.genotypes.damage import damaged
from hbiqtl.inputs.genotypes.filters import PASSED
from hbiqtl.inputs.genotypes.order import RecordOrder
from hbiqtl.inputs.genotypes.plink_tables import SCHEMA, VariantTable, read_samples
from hbiqtl.settings.common import VariantFilters

_BED_SET = ((".bed",), (".bim",), (".fam",))
_PGEN_SET = ((".pgen",), (".pvar", ".pvar.zst", ".bim"), (".psam", ".fam"))
ENDINGS = tuple(ending for role in _BED_SET + _PGEN_SET for ending in role)
_MAGIC, _BED_MAGIC = b"\x6c\x1b", b"\x6c\x1b\x01"
_HEAD_VARIANTS = 200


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
    needs_index, form = True, "PLINK"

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
            count, has_dosages = _inspect_pgen(path, samples_path, len(samples), magic)
        variants = VariantTable.inspect(variants_path)
        return cls(path, variants, samples_path, samples, is_female, count, has_dosages)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, self.variants.path, self.samples_path

    @property
    def contigs(self) -> list[str]:
        names = (batch["CHROM"].unique().to_pylist() for batch in self.variants.batches())
        return list(dict.fromkeys(name for own in names for name in own))

    @property
    def autosomes(self) -> int | None:
        return self.variants.autosomes

    def field(self, wanted: str) -> str:
        if wanted == "GP" or (wanted == "DS" and self.path.suffix == ".bed"):
            raise InputError(f"{self.path}: --dosage-field is {wanted}, which this format lacks.")
        return wanted if wanted != "auto" else "DS" if self.has_dosages else "GT"

    def build_index(self, stem: Path) -> None:
        contigs: dict[str, int] = {}
        places, counts = [], []
        with pa.ipc.new_file(stem.with_suffix(".arrow"), SCHEMA) as writer:
            for batch in self.variants.batches():
                writer.write_batch(batch)
                coded = batch["CHROM"].dictionary_encode()
                ranks = [contigs.setdefault(n, len(contigs)) for n in coded.dictionary.to_pylist()]
                # PLINK 1 leaves out a variant whose position is negative.
                pos = batch["POS"].to_numpy().clip(0)
                places.append(np.array(ranks)[coded.indices.to_numpy()] * CONTIG_SPAN + pos)
                counts.append(pc.count_substring(batch["ALT"], ",").to_numpy() + 1)
        place, n_alts = np.concatenate(places), np.concatenate(counts)
        if len(n_alts) != self.estimated_records:
            raise InputError(
                f"{self.variants.path}: lists {len(n_alts):,} variants, but {self.path.name} holds "
                f"{self.estimated_records:,}. One is cut short, or they are not of one set."
            )
        if n_alts.max() > (1 if self.path.suffix == ".bed" else 254):
            raise damaged(self.variants.path, f"a variant has {n_alts.max()} ALT alleles")
        RecordOrder.save(stem, list(contigs), place, np.arange(len(place)))
        if n_alts.max() > 1:
            np.save(stem.with_suffix(".alts.npy"), n_alts)

    def open(
        self, stem: Path | None, columns: np.ndarray, filters: VariantFilters
    ) -> "_PlinkReader":
        assert stem is not None, "build_index comes first"
        return _PlinkReader(self, stem, columns, filters)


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
    head = np.fromfile(path, np.uint8, _HEAD_VARIANTS * width, offset=len(_BED_MAGIC))
    # A .fam that has lost a line or two can still fit the size, but the padding is then in use.
    padding = head[width - 1 :: width].astype(int) >> (8 - 2 * spare)
    if left or len(np.unique(padding)) != 1:
        raise InputError(
            f"{path}: does not fit the {n_samples:,} samples of {samples_path.name}. One is cut "
            "short, or they are not of one set."
        )
    return count


def _inspect_pgen(path: Path, samples_path: Path, n_samples: int, head: bytes) -> tuple[int, bool]:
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
    subset = np.arange(min(n_samples, _HEAD_VARIANTS), dtype=np.uint32)
    try:
        reader = _Pgen(path, n_samples, subset, None)
    except InputError:
        # Multiallelic files need the ALT counts to open, though not to count REF.
        reader = _Pgen(path, n_samples, subset, np.ones(count, np.uint8))
    # Reading the last variant shows that the file is whole.
    values = reader.copies(np.linspace(0, count - 1, _HEAD_VARIANTS).round().astype(np.uint32), 0)
    return count, bool((values != values.round()).any())


class _Pgen:
    """pgenlib's reader, with its failures as InputError. subset: samples, in the file's order."""

    def __init__(
        self, path: Path, n_samples: int, subset: np.ndarray, n_alts: np.ndarray | None
    ) -> None:
        self._path, self._width, offsets = path, len(subset), None
        if n_alts is not None:
            offsets = np.zeros(len(n_alts) + 1, np.uintp)
            offsets[1:] = np.cumsum(n_alts + 1)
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


class _PlinkReader(RecordOrder):
    """A record is the variant's number."""

    def __init__(
        self, source: PlinkSet, stem: Path, columns: np.ndarray, filters: VariantFilters
    ) -> None:
        super().__init__(stem)
        self.width, self._filters = len(columns), filters
        table = pa.ipc.open_file(pa.memory_map(str(stem.with_suffix(".arrow")))).read_all()
        self._batches = table.to_batches()
        self._firsts = np.cumsum([0, *map(len, self._batches)])
        subset = np.sort(columns)
        self._columns = subset.searchsorted(columns).astype(np.uint32)
        counts = stem.with_suffix(".alts.npy")
        n_alts = np.load(counts, "r") if counts.exists() else None
        self._file = _Pgen(source.path, len(source.samples), subset, n_alts)
        self._autosomes = source.autosomes or count_autosomes(self.contigs)
        # The format has no ploidy. Whoever may be haploid is left out of the Hardy-Weinberg test.
        self._haploid_on_x = ~np.array(source.is_female)[columns]

    def decode(self, contig: str, records: Sequence[Record]) -> Calls:
        numbers = np.sort(np.array([number for _, number in records], np.uint32))
        # Taking from the whole table would first join its batches.
        owners = self._firsts.searchsorted(numbers, "right") - 1
        rows = pa.concat_batches(
            self._batches[owner].take(numbers[owners == owner] - self._firsts[owner])
            for owner in np.unique(owners)
        )
        alleles = Alleles.split(rows["POS"].to_numpy(), rows.select(COLUMNS).columns)
        calls = Calls.blank(alleles, alleles.reasons(self._filters), self.width)
        wanted, only_calls = calls.reasons == PASSED, self._filters.dosage_field == "GT"
        for allele in np.unique(alleles.number[wanted]).tolist():
            chosen = np.flatnonzero(wanted & (alleles.number == allele))
            copies = self._file.copies(numbers[alleles.record[chosen]], allele, only_calls)
            _place(copies, chosen, self._columns, calls.values)
        if contig_key(contig, self._autosomes) == "X":
            calls.ploidy[:, self._haploid_on_x] = HAPLOID_CALL
        return calls


@kernel
def _place(copies: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Order the samples, with NaN for pgenlib's -9."""
    for k in range(len(rows)):
        source, out = copies[k], values[rows[k]]
        for slot in range(len(columns)):
            value = source[columns[slot]]
            out[slot] = value if value >= 0 else np.float32(np.nan)
