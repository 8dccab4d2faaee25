"""BGEN, through the `bgen` package. A variant's first allele is REF, and the others are ALTs."""

import functools
import itertools
import sqlite3
import warnings
from array import array
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, shown
from hbiqtl.genome.places import CONTIG_SPAN
from hbiqtl.inputs.files import lines
from hbiqtl.inputs.genotypes.calls import DIPLOID, HAPLOID_CALL, POLYPLOID, Alleles, Calls, Record
from hbiqtl.inputs.genotypes.damage import damaged, require_distinct
from hbiqtl.inputs.genotypes.filters import PASSED
from hbiqtl.inputs.genotypes.order import RecordOrder
from hbiqtl.inputs.genotypes.plink_tables import sample_names
from hbiqtl.settings.common import VariantFilters

_HEAD_VARIANTS = 20_000
_PLOIDIES = np.array([DIPLOID, HAPLOID_CALL, DIPLOID, POLYPLOID], np.int8)
"""By a sample's number of chromosomes, up to three."""


def is_bgen(path: Path) -> bool:
    """Older files have zeros in place of the magic number."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(20)[16:] == b"bgen" or path.suffix == ".bgen"


@dataclass(frozen=True)
class Bgen:
    path: Path
    samples_path: Path | None
    samples: tuple[str, ...]
    estimated_records: int
    """Exact, here."""
    needs_index, autosomes = True, None
    form = "BGEN, whose second allele is taken as ALT"

    @classmethod
    def inspect(cls, path: Path) -> "Bgen":
        with _reading(path), _open(path) as file:
            header = file.header
            inside = tuple(file.samples) if header.has_sample_ids else ()
        if not header.nvariants:
            raise InputError(f"{path}: the file lists no variants.")
        beside = path.with_suffix(".sample")
        if beside.exists():
            samples = _read_samples(beside)
            if len(samples) != header.nsamples or (samples != inside and {*samples} == {*inside}):
                raise InputError(
                    f"{beside}: its {len(samples):,} samples differ, in number or in order, from "
                    f"the {header.nsamples:,} of {path.name}. They are not of one set."
                )
            return cls(path, beside, samples, header.nvariants)
        # qctool makes up such names for a file that had none.
        if not inside or inside[0].startswith("(anonymous_sample_"):
            raise InputError(
                f"{path}: has no sample IDs. Copy or link its sample file beside it, as "
                f"{beside.name}."
            )
        require_distinct(path, inside)
        return cls(path, None, inside, header.nvariants)

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, self.samples_path) if self.samples_path else (self.path,)

    @property
    def contigs(self) -> list[str]:
        """Those of the first variants, and those that bgenix's index adds."""
        names = [chrom for chrom, _, _ in itertools.islice(self._sites(), _HEAD_VARIANTS)]
        index = f"{self.path.absolute().as_uri()}.bgi?mode=ro&immutable=1"
        if self.estimated_records > _HEAD_VARIANTS:
            with suppress(sqlite3.Error), closing(sqlite3.connect(index, uri=True)) as bgi:
                names += [row[0] for row in bgi.execute("SELECT DISTINCT chromosome FROM Variant")]
        return list(dict.fromkeys(names))

    def field(self, wanted: str) -> str:
        if wanted not in ("auto", "GP"):
            raise InputError(f"{self.path}: --dosage-field is {wanted}, which this format lacks.")
        return "GP"

    def build_index(self, stem: Path) -> None:
        """A .bgi is not trusted with this: only a pass over the file shows that it is whole."""
        contigs: dict[str, int] = {}
        places, offsets = array("q"), array("q")
        for chrom, pos, offset in self._sites():
            places.append(contigs.setdefault(chrom, len(contigs)) * CONTIG_SPAN + pos)
            offsets.append(offset)
        RecordOrder.save(stem, list(contigs), np.asarray(places), np.asarray(offsets))

    def open(
        self, stem: Path | None, columns: np.ndarray, filters: VariantFilters
    ) -> "_BgenReader":
        assert stem is not None, "build_index comes first"
        return _BgenReader(self, stem, columns, filters)

    def _sites(self) -> Iterator[tuple[str, int, int]]:
        """Each variant's chromosome, position and offset."""
        count = end = 0
        with _reading(self.path), _open(self.path) as file:
            for variant in file:
                if variant.chrom in ("", "NA"):
                    raise InputError(
                        f"{self.path}: {shown(variant.rsid)} has no chromosome. Add it with "
                        "plink2 --oxford-single-chr or qctool -assume-chromosome."
                    )
                yield variant.chrom, variant.pos, variant.fileoffset
                count, end = count + 1, variant.next_variant_offset
        if count != self.estimated_records or end != self.path.stat().st_size:
            raise damaged(self.path, f"it does not end with variant {self.estimated_records:,}")


def _read_samples(path: Path) -> tuple[str, ...]:
    """Oxford's format: the columns' names, their types, and then a row a sample."""
    rows = [line.split() for line in lines(path) if line.strip()]
    if len(rows) < 3 or rows[1][0] != "0":
        raise InputError(f"{path}: is not a sample file, whose second line begins with 0.")
    for row in rows:
        if len(row) != len(rows[0]):
            raise damaged(path, f"the line {shown(' '.join(row))} has not {len(rows[0])} columns")
    first, *others = zip(*rows[2:], strict=True)
    table = {"IID": first}
    if others and rows[0][1].upper() == "ID_2" and len({*others[0]}) > 1:
        table = {"FID": first, "IID": others[0]}
    return sample_names(path, table)


def _open(path: Path) -> Any:
    try:
        import bgen
    except ImportError:
        raise InputError(f"{path}: is BGEN, so install hbiqtl with the extra [bgen].") from None
    try:
        return bgen.BgenReader(path.absolute(), delay_parsing=True)
    except sqlite3.Error:
        raise InputError(f"{path}.bgi: cannot be read. It is not needed, so move it.") from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, RuntimeError, OverflowError, StopIteration) as error:
        raise damaged(path, str(error)) from None


class _BgenReader(RecordOrder):
    """A record is the variant's offset in the file."""

    def __init__(
        self, source: Bgen, stem: Path, columns: np.ndarray, filters: VariantFilters
    ) -> None:
        super().__init__(stem)
        self.width = len(source.samples)
        self._path, self._columns, self._filters = source.path, columns, filters
        # The package finds a variant only through a .bgi, or by holding all of them in memory.
        # But a variant tells pickle how to make it again from its offset, and so can we.
        with _reading(source.path), warnings.catch_warnings(action="ignore"):
            self._file = _open(source.path)
            self._make, (self._stream, _, *self._layout) = next(self._file).__reduce__()

    def decode(self, contig: str, records: Sequence[Record]) -> Calls:
        with _reading(self._path):
            variants = [self._make(self._stream, offset, *self._layout) for _, offset in records]
            text = [pa.array(own, pa.binary()) for own in zip(*map(_labels, variants), strict=True)]
            alleles = Alleles.split([pos for pos, _ in records], text)
            calls = Calls.blank(alleles, alleles.reasons(self._filters), len(self._columns))
            for row in np.flatnonzero(calls.reasons == PASSED).tolist():
                self._fill(variants[alleles.record[row]], calls, row)
        return calls

    def _fill(self, variant: Any, calls: Calls, row: int) -> None:
        allele, n_alleles = int(calls.alleles.number[row]), int(calls.alleles.n_alts[row]) + 1
        chances, ploidy = variant.probabilities[self._columns], variant.ploidy[self._columns]
        values, usual = calls.values[row], (ploidy == 2).all()
        values[:] = np.nan
        for count in (2,) if usual else (1, 2):
            copies, who = _copies(allele, n_alleles, count, variant.is_phased), ploidy == count
            if who.any():
                values[who] = chances[who, : len(copies)] @ copies
        if not usual:
            calls.ploidy[row] = _PLOIDIES[np.minimum(ploidy, 3)]


def _labels(variant: Any) -> tuple[str, ...]:
    """As in a VCF: ID, REF, ALT, FILTER and INFO."""
    name = next((one for one in (variant.rsid, variant.varid) if one not in ("", ".", "NA")), ".")
    ref, *alts = variant.alleles
    return name, ref, ",".join(alts) or ".", ".", "."


@functools.cache
def _copies(allele: int, n_alleles: int, ploidy: int, phased: bool) -> np.ndarray:
    """What each of a sample's probabilities counts for, on the scale 0 to 2."""
    is_it = (np.arange(n_alleles) == allele).astype(np.float32)
    if phased or ploidy == 1:
        return np.tile(is_it, ploidy) * np.float32(2 / ploidy)
    # Genotypes come in the order 0/0, 0/1, 1/1, 0/2 and so on.
    return np.add.outer(is_it, is_it)[np.tril_indices(n_alleles)]
