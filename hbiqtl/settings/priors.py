"""Settings of `priors`."""

from pathlib import Path
from typing import Literal

from hbiqtl.errors import InputError
from hbiqtl.settings.base import setting
from hbiqtl.settings.common import (
    CovariateKinds,
    MethylationOptions,
    Overwriting,
    Resources,
    VariantFilters,
)

_FOR_SUMMARY = {"summary", "pairs_tested", "adjust"}


class Priors(VariantFilters, MethylationOptions, CovariateKinds, Overwriting, Resources):
    """Turn sorted cells from a few donors into priors for fit.

    Give the donors' genotypes and each type's methylation, or else a table of their summary
    statistics. Name the types as the bulk cohort's proportions do.

    Example:
        hbiqtl priors --genotypes donors.vcf.gz --sorted CD4T=cd4.tsv \\
            --sorted Mono=mono.tsv --out priors
        hbiqtl priors --summary sorted_meqtls.tsv --pairs-tested 900000000 --out priors
    """

    out: Path = setting(affects_results=False, help="The folder to write.")
    genotypes: tuple[Path, ...] = setting(
        (),
        reads=True,
        is_table=False,
        help="The donors' VCF, BCF, BGEN, or PLINK bed or pgen. Repeats.",
    )
    sorted: dict[str, Path] = setting(
        {},
        reads=True,
        metavar="TYPE=PATH",
        help="One type's matrix, or a sheet (sample, file) of bisulfite files. Repeats.",
    )
    covariates: Path | None = setting(None, reads=True, help="The donors' covariates.")
    sample_map: Path | None = setting(
        None, reads=True, help="Two columns that pair sorted samples' IDs with donor IDs."
    )
    min_carriers: int | None = setting(
        3, minimum=0, help="Least carriers of the minor allele among a type's donors."
    )
    min_coverage: int = setting(10, minimum=1, help="Least reads for a bisulfite value.")
    summary: Path | None = setting(
        None, reads=True, help="A table with probe, snp, REF, ALT, p_<type> and beta_<type>."
    )
    pairs_tested: int | None = setting(
        None, minimum=1, help="Pairs tested in each type, if --summary lists only some."
    )
    adjust: Literal["bonferroni", "bh"] = setting(
        "bonferroni", help="How p is adjusted over a type's pairs; a prior's weight is 1 - that."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.summary is None:
            if not self.genotypes or not self.sorted:
                raise InputError("Give --genotypes with --sorted TYPE=PATH, or else --summary.")
            if self.pairs_tested is not None:
                raise InputError("--pairs-tested is for --summary; with --sorted they are counted.")
            return
        for spec in self.specs():
            applies = spec.name in _FOR_SUMMARY or not spec.details.affects_results
            if not applies and getattr(self, spec.name) != spec.default:
                raise InputError(
                    f"{spec.option} is for donors' own data; leave it or --summary out."
                )
