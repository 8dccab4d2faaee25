"""Settings of `simulate`."""

from pathlib import Path

from hbiqtl.errors import InputError
from hbiqtl.settings.base import setting
from hbiqtl.settings.common import Overwriting, Resources


class Simulate(Overwriting, Resources):
    """Simulate a cohort with known truth.

    Writes genotypes, bulk methylation, proportions and covariates, and beside them sorted cells,
    a GWAS, annotations and a replication table. The same settings give the same files.

    Example:
        hbiqtl simulate --out cohort
        hbiqtl simulate --out large --cpgs 85000 --variants 460000 --no-extras
    """

    out: Path = setting(affects_results=False, help="The folder to write.")
    samples: int = setting(431, minimum=10, maximum=100_000, help="People in the bulk cohort.")
    cell_types: int = setting(6, minimum=2, maximum=20, help="Cell types; up to 7 are blood.")
    covariates: int = setting(20, minimum=0, maximum=1000, help="Covariates, with age and sex.")
    cpgs: int = setting(3000, minimum=10, maximum=30_000_000, help="CpGs.")
    variants: int = setting(
        24_000, minimum=100, maximum=100_000_000, help="Variants; they pass fit's default filters."
    )
    variants_per_mb: int = setting(
        1625, minimum=10, maximum=100_000, help="Variant density, which sets the genome's length."
    )
    meqtl_share: float = setting(0.17, minimum=0, maximum=1, help="Share of CpGs with a meQTL.")
    ld_length: int = setting(
        20_000, minimum=1, maximum=1_000_000, help="Distance in bp over which r2 halves."
    )
    max_signals: int = setting(3, minimum=1, maximum=5, help="Most causal variants of a CpG.")
    graded: float = setting(
        0.4, minimum=0, maximum=1, help="SD of an effect's logarithm among the types it acts in."
    )
    proportion_error: float = setting(
        0.02, minimum=0, maximum=0.1, help="SD of the error in each given proportion."
    )
    missing_methylation: float = setting(
        0.0, minimum=0, maximum=0.5, help="Share of methylation values left out."
    )
    missing_genotypes: float = setting(
        0.0, minimum=0, maximum=0.5, help="Share of genotypes left out."
    )
    twins: float = setting(0.0, minimum=0, maximum=1, help="Share of people with a twin.")
    imputed: bool = setting(False, help="Write GT:DS:GP and R2, as imputation does.")
    sorted_donors: int = setting(
        40, minimum=0, maximum=10_000, help="Further donors with sorted cells; 0 for none."
    )
    extras: bool = setting(
        True, help="Also write the marker arrays, GWAS, annotations and replication table."
    )
    seed: int = setting(1, minimum=0, help="Seed of all random draws.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.sorted_donors < 10:
            raise InputError(f"--sorted-donors is {self.sorted_donors}; give 0, or at least 10.")
        if self.cpgs > 100 * self.variants:
            raise InputError(
                f"--cpgs is {self.cpgs}, over 100 times --variants; give more variants."
            )
