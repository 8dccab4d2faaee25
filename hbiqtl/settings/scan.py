"""Settings of check, prepare, fit and call."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Self

from hbiqtl.errors import InputError
from hbiqtl.settings.base import option_of, setting
from hbiqtl.settings.common import (
    ChosenSites,
    MethylationOptions,
    OnRun,
    Overwriting,
    Resources,
    SampleFiles,
    Sharded,
    VariantFilters,
)


class Scan(VariantFilters, MethylationOptions, SampleFiles, ChosenSites):
    """All that decides a scan's results."""

    genotypes: tuple[Path, ...] = setting(
        reads=True,
        is_table=False,
        help="VCF, BCF, BGEN, or PLINK bed or pgen. Repeat for one file a chromosome.",
    )
    methylation: Path = setting(reads=True, help="CpGs by samples: beta values or M-values.")
    genes: Path | None = setting(
        None, reads=True, help="A GTF or a BED of genes. Default: those that --positions names."
    )
    genotype_pcs: str | None = setting(
        None,
        metavar="auto|N",
        help="Ancestry PCs to add as covariates. Default: auto without --covariates, else 0.",
    )
    hidden_factors: str | None = setting(
        None,
        metavar="auto|N",
        help="Factors of the methylation to add. Default: auto without --covariates, else 0.",
    )
    priors: Path | None = setting(
        None, reads=True, is_table=False, help="A folder that `hbiqtl priors` wrote."
    )
    shrinkage: str | None = setting(
        None,
        metavar="B|TYPE=B,...",
        help="HBI's Gamma rate b. Default: 5 for a type below 5% of cells, else 0.2.",
    )
    keep: str | None = setting(
        None,
        metavar="P|published",
        help="Also keep pairs with p_any <= P, or all that could pass HBI's published threshold.",
    )
    tolerance: float = setting(
        1e-4, minimum=1e-12, help="EM-IWLS stops when no effect per SD moves by more than this."
    )
    chunk_pairs: int | None = setting(
        None, minimum=1, help="Pairs in a chunk of work, roughly. Default: from the study's size."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.keep_p()
        self.shrinkage_by_type()
        for name in ("genotype_pcs", "hidden_factors"):
            count = getattr(self, name)
            if count is not None and not re.fullmatch("auto|0|[1-9][0-9]{0,2}", count):
                raise InputError(f"{option_of(name)} is {count!r}; give auto, or a number to 999.")

    def with_counts(self) -> Self:
        """With the defaults of --genotype-pcs and --hidden-factors filled in."""
        default = "0" if self.covariates else "auto"
        pcs, factors = self.genotype_pcs or default, self.hidden_factors or default
        return replace(self, genotype_pcs=pcs, hidden_factors=factors)

    def keep_p(self) -> float:
        if self.keep in (None, "published"):
            return 0.0
        p = _number(self.keep)
        if not 0 <= p <= 1:
            raise InputError(f"--keep is {self.keep!r}; give a p-value from 0 to 1, or published.")
        return p

    def covers_published(self) -> bool:
        """Whether every pair that could pass HBI's published threshold is kept."""
        return self.keep == "published" or self.keep_p() == 1

    def shrinkage_by_type(self) -> dict[str, float]:
        """The empty name stands for every type that is not named."""
        rates = {}
        for item in self.shrinkage.split(",") if self.shrinkage else ():
            name, _, text = item.rpartition("=")
            if name.strip() in rates or not 0 < _number(text) < math.inf:
                raise InputError(
                    f"--shrinkage is {self.shrinkage!r}; give one positive number, or one a "
                    "type, as in CD4T=0.05,Gran=5."
                )
            rates[name.strip()] = _number(text)
        return rates


class Check(Scan, Resources):
    """Show what fit would analyse and drop, and what it would cost.

    It takes seconds, writes nothing, and reads only the start of the large files.

    Example:
        hbiqtl check --genotypes cohort.vcf.gz --methylation beta.tsv --positions manifest.csv
    """


class Prepare(Scan, Resources):
    """Do the one-off work before shards start.

    It decodes the methylation and the genotypes into the cache, finds relatives, estimates
    what was not given and plans the chunks. fit does the same when the cache is absent.

    Example:
        hbiqtl prepare --genotypes cohort.vcf.gz --methylation beta.tsv \\
            --positions manifest.csv --out run
    """

    out: Path = setting(affects_results=False, help="The run folder.")
    cache: Path | None = setting(
        None, affects_results=False, help="Where individuals' data is cached. Default: OUT.cache."
    )


class Fit(Overwriting, Sharded, Prepare):
    """Test every CpG against the variants around it, and fit HBI to the pairs kept.

    Without --proportions it estimates those of blood cells, and without --covariates it adds
    ancestry PCs and hidden factors. Run the same command again to resume.

    Example:
        hbiqtl fit --genotypes cohort.vcf.gz --methylation beta.tsv \\
            --positions manifest.csv --out run
        hbiqtl fit --genotypes cohort.vcf.gz --methylation beta.tsv \\
            --proportions cells.tsv --covariates covariates.tsv --out run
    """


class Call(OnRun, Sharded):
    """Find the significant meQTLs of a run, and the cell types that they act in.

    Example:
        hbiqtl call run --lineage blood.nwk --fdr 0.05
    """

    lineage: Path | None = setting(
        None,
        reads=True,
        is_table=False,
        help="The cell types' tree, in Newick. Default: the blood tree, else one by clustering.",
    )
    fdr: float = setting(0.05, minimum=0, maximum=0.5, help="False discovery rate over CpGs.")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
