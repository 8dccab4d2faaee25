"""Settings that several commands share."""

import math
import re
from pathlib import Path
from typing import Literal

from hbiqtl.errors import InputError
from hbiqtl.settings.base import Settings, setting

BLOOD = Path("blood")
"""As --reference, the built-in panels."""


def parse_region(text: str) -> tuple[str, int, int]:
    """CHROM or CHROM:START-END as contig, start and end; 1-based and inclusive."""
    parts = re.fullmatch(r"([^:\s]+)(?::([0-9]{1,18})-([0-9]{1,18}))?", text.replace(",", ""))
    if parts is None or int(parts[2] or 0) > int(parts[3] or 0):
        raise InputError(f"--region is {text!r}; give a contig, or a range as in chr2:1000-5000.")
    return parts[1], int(parts[2] or 1), int(parts[3] or 2**62)


def parse_size(text: str) -> int:
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])I?B?", text.upper())
    if size is None:
        raise InputError(f"--memory is {text!r}; give a size such as 800M or 4G.")
    return int(float(size[1]) * 1024 ** ("KMGT".index(size[2]) + 1))


class Resources(Settings):
    jobs: int | None = setting(
        None,
        minimum=1,
        affects_results=False,
        help="Worker processes. Default: the cores allotted to a batch job, else at most 4.",
    )
    memory: str | None = setting(
        None,
        metavar="SIZE",
        check=parse_size,
        affects_results=False,
        help="Memory for all processes together, such as 4G. Default: what the job may use.",
    )
    scheduler: str | None = setting(
        None,
        metavar="ADDRESS",
        affects_results=False,
        help="Run the workers on this Dask scheduler (needs the dask extra).",
    )


class Sharded(Resources):
    shard: str | None = setting(
        None, metavar="I/N", affects_results=False, help="Do the I-th of N shards, from 1."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shard_numbers()

    def shard_numbers(self) -> tuple[int, int]:
        numbers = re.fullmatch(r"([0-9]+)/([0-9]+)", "1/1" if self.shard is None else self.shard)
        if numbers is None or not 1 <= int(numbers[1]) <= int(numbers[2]):
            raise InputError(f"--shard is {self.shard!r}; give I/N with I from 1 to N, as in 3/20.")
        return int(numbers[1]), int(numbers[2])


class Overwriting(Settings):
    """For every command that may find an earlier result in its way."""

    overwrite: bool = setting(
        False,
        affects_results=False,
        help="Replace an earlier result that differs, and delete all that was computed from it.",
    )


class ChosenCpgs(Settings):
    cpg: tuple[str, ...] = setting((), metavar="ID", help="Only this CpG. Repeats.")

    def cpg_ids(self) -> list[str]:
        return list(dict.fromkeys(name for item in self.cpg for name in item.split(",") if name))


class ChosenSites(ChosenCpgs):
    region: str | None = setting(
        None, metavar="CHROM[:START-END]", check=parse_region, help="Only the CpGs in this region."
    )


class VariantFilters(Settings):
    maf: float = setting(0.05, minimum=0, maximum=0.5, help="Least minor allele frequency.")
    max_missing: float = setting(
        0.05, minimum=0, maximum=1, help="Largest share of missing genotypes for a variant."
    )
    min_r2: float = setting(
        0.8, minimum=0, maximum=1, help="Least imputation quality, where the file gives one."
    )
    hwe: float = setting(1e-6, minimum=0, maximum=1, help="Least Hardy-Weinberg exact p-value.")
    min_carriers: int | None = setting(
        None, minimum=0, help="Least carriers of the minor allele. Default: max(20, 2 x types)."
    )
    dosage_field: Literal["auto", "DS", "GP", "GT"] = setting(
        "auto", help="The VCF field to read; auto prefers DS, then GP, then GT."
    )
    x_dosages: Literal["auto", "as-written"] = setting(
        "auto", help="For X with DS alone: auto finds the males on a scale of 0 to 1, and doubles."
    )
    keep_flagged: bool = setting(
        False, help="Also test records that failed the file's FILTER, and * alleles."
    )

    def maf_bound(self, n_samples: int) -> str:
        """In words: --maf, or the MAF at which --min-carriers is met on average if that is more."""
        maf = 1 - math.sqrt(1 - min((self.min_carriers or 0) / n_samples, 0.75))
        if maf <= self.maf:
            return f"{self.maf:g}"
        return f"about {maf:.2g} (for {self.min_carriers} carriers among {n_samples:,} samples)"


class FirstBase(Settings):
    first_base: int | None = setting(
        None,
        minimum=0,
        maximum=1,
        help="What CpGs' `start` counts from, where a file does not show.",
    )


class MethylationOptions(FirstBase):
    """What `fit` and `priors` both need to know about methylation files."""

    positions: Path | None = setting(
        None, reads=True, help="CpG positions for a bare matrix: a table, BED or array manifest."
    )
    scale: Literal["auto", "beta", "m", "as-is"] = setting(
        "auto", help="auto tells beta values from M-values; as-is takes any linear phenotype."
    )
    max_missing_methylation: float = setting(
        0.2, minimum=0, maximum=0.9, help="Largest share of missing values for a CpG."
    )
    exclude_probes: Path | None = setting(
        None, reads=True, help="CpGs to leave out: one ID a line, or a table of masks."
    )
    window: int = setting(500_000, minimum=0, help="Test variants this many bp either side.")

    def reach(self) -> int:
        """The window, which need be no longer than a chromosome can be."""
        return min(self.window, 2**31)


class CovariateKinds(Settings):
    categorical: tuple[str, ...] = setting(
        (), metavar="NAME,...", help="Covariates whose numbers are labels, such as batches."
    )
    quantitative: tuple[str, ...] = setting(
        (), metavar="NAME,...", help="Covariates that look like labels but are amounts; * for all."
    )


class WithReference(Settings):
    reference: Path | None = setting(
        None,
        reads=True,
        words=(BLOOD,),
        metavar="blood|FILE",
        help="The panel that proportions are estimated from: CpGs by cell types. Default: blood.",
    )


class SampleFiles(CovariateKinds, WithReference):
    proportions: Path | None = setting(
        None, reads=True, help="Cell proportions, a sample a row or column. Default: estimated."
    )
    covariates: tuple[Path, ...] = setting(
        (), reads=True, help="Covariates, numbers or text. Repeats."
    )
    cell_covariates: Path | None = setting(
        None, reads=True, help="Covariates that act per cell type, such as ancestry or age."
    )
    local_covariates: tuple[Path, ...] = setting(
        (), reads=True, help="A BED of segments by samples, such as local ancestry. Repeats."
    )
    kinship: Path | None = setting(
        None, reads=True, help="Relatives to allow for, instead of those found in the genotypes."
    )
    sample_map: Path | None = setting(
        None, reads=True, help="Array IDs beside donor IDs, or an Illumina sample sheet."
    )
    samples: Path | None = setting(None, reads=True, help="Samples to keep, one ID a line.")
    merge_types: dict[str, str] = setting(
        {}, metavar="NEW=A+B", help="Add cell types up into one. Repeats."
    )
    drop_types: tuple[str, ...] = setting(
        (), metavar="A,B", help="Leave cell types out and rescale the rest."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.proportions and self.reference:
            raise InputError("Give --proportions, or a --reference to estimate them, but not both.")

    @property
    def types_from(self) -> Path:
        """What names the cell types."""
        return self.proportions or self.reference or BLOOD


class OnRun(Overwriting):
    """Base of the commands that work on a run folder."""

    run: Path = setting(positional=True, affects_results=False, help="A folder that fit wrote.")


class OnCalls(OnRun):
    calls: Literal["calibrated", "published"] = setting(
        "calibrated", help="Which of call's two tables to start from."
    )


class MovedInputs(Settings):
    """For commands that read a run's raw inputs again."""

    moved: dict[str, Path] = setting(
        {},
        metavar="OLD=NEW",
        affects_results=False,
        help="Where an input of the run, or a folder above it, now lies. Repeats.",
    )
    cache: Path | None = setting(
        None, affects_results=False, help="The run's cache. Default: the one that fit used."
    )
