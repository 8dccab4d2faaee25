"""A cohort's genotype files, as far as their heads tell."""

import functools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import contig_key, count_autosomes
from hbiqtl.inputs.genotypes.bcf import BCF_MAGIC, Bcf
from hbiqtl.inputs.genotypes.bgen import Bgen, is_bgen
from hbiqtl.inputs.genotypes.htslib import VariantFile, first_content
from hbiqtl.inputs.genotypes.plink import ENDINGS, PlinkSet
from hbiqtl.inputs.genotypes.vcf import Vcf

log = logging.getLogger(__name__)

MAX_QUICK_RECORDS = 20_000_000


@dataclass(frozen=True)
class GenotypeFiles:
    """Small and picklable."""

    sources: tuple[VariantFile | PlinkSet | Bgen, ...]
    """Each has its `path` and its own `samples`."""
    samples: list[str]
    """Those in every file, in the first file's order."""

    @property
    def files(self) -> list[Path]:
        """The files that hold data. An index is not among them, as it changes no result."""
        return [path for source in self.sources for path in source.files]

    @property
    def needs_index(self) -> bool:
        return any(source.needs_index for source in self.sources)

    @property
    def is_quick_to_index(self) -> bool:
        """A PLINK set's index takes a pass over its list of variants, and holds no genotype."""
        lacking = [source for source in self.sources if source.needs_index]
        records = sum(source.estimated_records for source in lacking)
        return all(isinstance(one, PlinkSet) for one in lacking) and records <= MAX_QUICK_RECORDS

    @property
    def contigs(self) -> dict[str, str]:
        """Names by key. Without an index some may have no records, and some may be missing."""
        autosomes = self.autosomes
        return {contig_key(name, autosomes): name for own in self._names for name in own}

    @property
    def autosomes(self) -> int:
        """The study's number for `contig_key`, as far as the contigs' names show it."""
        return self.count_autosomes(self._names)

    @functools.cached_property
    def _names(self) -> list[Sequence[str]]:
        return [source.contigs for source in self.sources]

    @property
    def estimated_records(self) -> int:
        """From the index, or roughly from the file's size."""
        return sum(source.estimated_records for source in self.sources)

    def count_autosomes(self, contigs: Iterable[Iterable[str]]) -> int:
        """contigs: those of each file."""
        stated = [source.autosomes for source in self.sources if source.autosomes]
        return max(stated or map(count_autosomes, contigs))

    def field(self, dosage_field: str = "auto") -> str:
        """The field that dosages will come from, such as `DS`; several if the files differ."""
        return ", ".join(dict.fromkeys(source.field(dosage_field) for source in self.sources))


def inspect_genotypes(paths: Sequence[Path]) -> GenotypeFiles:
    """Read the files' heads, and refuse a bgzip file that is cut short or has a stale index."""
    sources = tuple(_inspect(Path(path)) for path in paths)
    seen = set()
    for source in sources:
        if source.path.resolve() in seen:
            raise InputError(f"{source.path}: the same genotypes are given twice.")
        seen.add(source.path.resolve())
    samples = list(sources[0].samples)
    for source in sources[1:]:
        if source.samples != sources[0].samples:
            present = set(source.samples)
            samples = [sample for sample in samples if sample in present]
        if not samples:
            raise InputError(
                f"{source.path}: none of its samples (such as {source.samples[0]!r}) is in all "
                f"the genotype files before it (such as {sources[0].samples[0]!r} in "
                f"{sources[0].path}). Merge files of different people first."
            )
    if any(len(source.samples) > len(samples) for source in sources):
        counts = ", ".join(f"{len(s.samples):,} in {s.path.name}" for s in sources)
        log.warning("Using the %s samples that all genotype files have (%s)", len(samples), counts)
    return GenotypeFiles(sources, samples)


def _inspect(path: Path) -> VariantFile | PlinkSet | Bgen:
    if path.name.endswith(ENDINGS):
        return PlinkSet.inspect(path)
    return Bgen.inspect(path) if is_bgen(path) else variant_file(path).for_genotypes()


def variant_file(path: Path) -> VariantFile:
    return (Bcf if first_content(path).startswith(BCF_MAGIC) else Vcf).inspect(path)


def build_index(files: GenotypeFiles, folder: Path) -> None:
    """Write into `folder` what is needed to read the files that have no index by region."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, source in enumerate(files.sources):
        if source.needs_index:
            log.info("Indexing %s", source.path)
            source.build_index(index_stem(folder, number))


def index_stem(folder: Path, number: int) -> Path:
    return folder / f"genotypes-{number}"
