"""Settings of the commands that follow `call`."""

import os
import re
from pathlib import Path
from typing import Literal

from hbiqtl.errors import InputError
from hbiqtl.settings.base import setting
from hbiqtl.settings.common import (
    ChosenCpgs,
    ChosenSites,
    FirstBase,
    MovedInputs,
    OnCalls,
    OnRun,
    Resources,
    Sharded,
)

FINEMAP_TABLES = ("signals", "credible_sets")
MAX_DIGITS = 17


class Finemap(OnRun, MovedInputs, Sharded):
    """Find each CpG's independent signals, with their credible sets and cell types.

    Writes signals.parquet, the main result, and credible_sets.parquet into the run folder.

    Example:
        hbiqtl finemap run
    """

    max_signals: int = setting(5, minimum=1, maximum=10, help="The most signals at one CpG.")


class Trans(OnRun, ChosenCpgs, MovedInputs, Sharded):
    """Test the whole genome against every CpG, for meQTLs far from their CpG.

    It takes far longer than fit, and `check` estimates how long. Writes trans.parquet and
    trans_hotspots.parquet into the run folder.

    Example:
        hbiqtl trans run --exclude-probes cross_reactive.txt
        hbiqtl trans run --variant-list gwas_hits.txt
    """

    cpg_list: Path | None = setting(None, reads=True, help="Only these CpGs: one ID a line.")
    variant: tuple[str, ...] = setting(
        (), metavar="ID", help="Only this variant, by its ID or as CHROM:POS. Repeats."
    )
    variant_list: Path | None = setting(None, reads=True, help="Only these variants: one a line.")
    exclude_probes: Path | None = setting(
        None, reads=True, help="CpGs to leave out, such as cross-reactive probes; as in fit."
    )
    min_distance: int = setting(
        5_000_000, minimum=0, maximum=2**31, metavar="BP", help="Pairs this near are not trans."
    )
    keep: float = setting(
        1e-8, minimum=1e-300, maximum=1e-4, help="Keep pairs up to this p, significant or not."
    )
    tag_r2: float = setting(
        0.5, minimum=0.3, maximum=1, help="Variants this alike are screened as one; 1 misses none."
    )


class Clump(OnCalls, MovedInputs, Sharded):
    """Group each CpG's significant variants by LD.

    Clumps are not independent signals; `finemap` finds those. Each cell type is clumped on its
    own, and so is bulk tissue. Writes clumps.parquet and clump_members.parquet into the run folder.

    Example:
        hbiqtl clump run
    """

    r2: float = setting(
        0.1, minimum=0, maximum=1, help="An index variant claims those with a higher r2 to it."
    )
    max_distance: int | None = setting(
        None, minimum=0, metavar="BP", help="Claim only this near. Default: the whole cis window."
    )


class Coloc(OnCalls, MovedInputs, Sharded):
    """Test whether meQTLs share their causal variant with GWAS traits.

    Tests each signal (with --calls published, each clump) against each trait, then asks which cell
    types each trait favours. Runs `finemap` or `clump` if needed. Writes coloc.parquet and
    coloc_enrichment.parquet into the run folder, where new traits join the earlier ones.

    Example:
        hbiqtl coloc run --gwas ldl=ldl.tsv.gz --gwas asthma=asthma.regenie --binary asthma
    """

    gwas: dict[str, Path] = setting(
        {}, reads=True, metavar="NAME=FILE", help="A trait's summary statistics. Repeats."
    )
    gwas_sheet: Path | None = setting(
        None, reads=True, help="Many traits: a table of trait, file, and each one's settings."
    )
    gwas_column: dict[str, str] = setting(
        {},
        metavar="[NAME:]ROLE=COLUMN",
        help="A column that is not recognised. Roles: chrom, pos, id, effect_allele, "
        "other_allele, beta, odds_ratio, se, p, log10_p. Repeats.",
    )
    binary: tuple[str, ...] = setting(
        (), metavar="NAME", help="A trait in log odds whose file has no odds ratios. Repeats."
    )
    prior_sd: dict[str, float] = setting(
        {},
        minimum=1e-12,
        maximum=1e12,
        metavar="NAME=SD",
        help="A trait's prior SD of effects, in its units. Default: 0.15, or 0.2 if binary.",
    )
    match: Literal["position", "id"] = setting(
        "position", help="Find GWAS variants by position or by ID; alleles must agree either way."
    )
    flank: int = setting(
        250_000, minimum=0, maximum=2**31, help="The region's reach either side of the lead."
    )
    region: Literal["window", "clump"] = setting(
        "window", help="Published calls: use every variant in the flanks, or the clump's members."
    )
    meqtl_prior_sd: float | None = setting(
        None,
        minimum=1e-12,
        maximum=1e12,
        help="Published calls: the meQTLs' prior SD. Default: 1 M-value, or an as-is phenotype's.",
    )
    leave_out: tuple[str, ...] = setting(
        (), metavar="A,B", help="Published calls: types (or bulk) to leave out of the enrichment."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.gwas and self.gwas_sheet is None:
            raise InputError("Name a trait with --gwas NAME=FILE, or several with --gwas-sheet.")
        given = {
            "--region clump": self.region == "clump",
            "--meqtl-prior-sd": self.meqtl_prior_sd,
            "--leave-out": self.leave_out,
        }
        for option in filter(given.get, given) if self.calls == "calibrated" else ():
            raise InputError(
                f"{option} concerns clumps, and calibrated calls are tested as signals. Drop it, "
                "or give --calls published."
            )


class Enrich(OnCalls, FirstBase):
    """Test meQTLs or marker panels for enrichment in annotations and gene sets.

    Each signal counts once, spread over its credible set, against what the probes nearby predict.
    Runs `finemap` if needed. Writes enrichment_annotations.parquet and
    enrichment_gene_sets.parquet into the folder, where new files join the earlier ones.

    Example:
        hbiqtl enrich run --annotation states=chromhmm.bed.gz \\
            --gene-sets reactome.gmt --genes genes.bed
    """

    run: Path = setting(
        positional=True,
        affects_results=False,
        metavar="RUN_OR_DIR",
        help="A folder that fit or select-models wrote.",
    )
    annotation: dict[str, Path] = setting(
        {},
        reads=True,
        metavar="NAME=FILE",
        help="A BED file. Intervals that share a name, such as a state, are tested apart. Repeats.",
    )
    gene_sets: tuple[Path, ...] = setting(
        (), reads=True, is_table=False, help="A GMT file. Repeats."
    )
    genes: Path | None = setting(
        None, reads=True, help="Where the genes lie: a GTF, a BED with names, or a manifest."
    )
    positions: Path | None = setting(
        None, reads=True, help="For markers: CpG positions. Default: the manifest that was used."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.annotation and not self.gene_sets:
            raise InputError("Give --annotation NAME=FILE, or --gene-sets with --genes, or both.")
        if bool(self.gene_sets) != (self.genes is not None):
            raise InputError("--gene-sets and --genes go together; give both.")


class Replicate(OnCalls, MovedInputs, Sharded):
    """Look each signal up in a second study, and say how many should replicate.

    A variant that the second study lacks may be stood in for by one in LD with it. Runs `finemap`
    if needed. Writes replication.parquet and replication_pairs.parquet into the run folder, where
    a new study joins the earlier ones.

    Example:
        hbiqtl replicate run --against sorted_cells.tsv.gz --type-map Mono=CD14
    """

    against: Path = setting(reads=True, help="A table of effects and p-values, or another run.")
    study: str | None = setting(
        None, metavar="NAME", help="Its name in the tables. Default: the file's, less its ending."
    )
    type_map: dict[str, str] = setting(
        {}, metavar="OURS=THEIRS", help="The second study's name for a cell type. Repeats."
    )
    match: Literal["position", "id"] | None = setting(
        None, help="Find variants by position or by ID. Default: by position, if there is one."
    )
    column: dict[str, str] = setting(
        {},
        metavar="ROLE=COLUMN",
        help="A column that is not recognised. Roles: cpg, cell_type, chrom, pos, id, "
        "effect_allele, other_allele, beta, se, p. Repeats.",
    )
    units: Literal["m", "beta"] | None = setting(
        None, help="A table's effects are in M-values or beta values. The expected rate needs this."
    )
    proxies: bool = setting(True, help="Use proxies for variants that the second study lacks.")
    proxy_r2: float = setting(0.6, minimum=0, maximum=1, help="A proxy's r2 must exceed this.")


def study_name(path: Path) -> str:
    """The default for `--study`."""
    endings = r"(?<=.)(\.(tsv|csv|txt|tab|parquet))?(\.(gz|bgz|bz2|xz|zst|zip))?$"
    return re.sub(endings, "", Path(os.path.normpath(path.absolute())).name, flags=re.IGNORECASE)


class Export(OnRun, ChosenSites, MovedInputs, Resources):
    """Write results in another tool's layout.

    \b
    tsv     one of the folder's tables, as text
    hbi     the layout of the HBI authors' R script
    dense   every pair of the chosen CpGs or region, bgzipped and indexed for tabix
    locus   one CpG's statistics with their LD matrix, for susieR and coloc
    smr     SMR's query format, for one cell type
    design  one pair's design matrix, to check with lm()

    Example:
        hbiqtl export run --format dense --cpg cg00000029 --out cg00000029.tsv.gz
    """

    format: Literal["tsv", "hbi", "dense", "locus", "smr", "design"] = setting(help="The layout.")
    out: Path = setting(affects_results=False, help="The file to write; .gz compresses it.")
    table: str | None = setting(
        None,
        metavar="NAME",
        needs="format tsv",
        help="For tsv: the table, such as coloc. Default: signals, or before finemap, meqtls.",
    )
    digits: int | None = setting(
        None,
        minimum=1,
        maximum=MAX_DIGITS,
        needs="format tsv",
        help="For tsv: significant digits; 17 keeps all. Default: 4 for signals and credible_sets.",
    )
    cpg_file: Path | None = setting(None, reads=True, help="Only these CpGs, one ID a line.")
    variant: str | None = setting(
        None,
        metavar="ID",
        needs="format design",
        help="For design: an ID or chrom:pos:ref:alt. Default: the CpG's lead.",
    )
    cell_type: str | None = setting(
        None, metavar="NAME", needs="format smr locus", help="For smr and locus. Default: bulk."
    )
    flank: int | None = setting(
        None,
        minimum=1,
        metavar="BP",
        needs="format locus",
        help="For locus: only variants this near the CpG.",
    )
    per_sd: bool = setting(
        False,
        needs="format hbi",
        help="For hbi: effects per SD of the dosage, like the R script, not per ALT allele.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        is_one = len(self.cpg) == 1 and not (self.cpg_file or self.region)
        if self.format in ("design", "locus") and not is_one:
            raise InputError(f"--format {self.format} is for one CpG: give one --cpg, and no more.")
        if (self.format == "dense" or self.per_sd) and not self.is_selective():
            needy = "--per-sd" if self.per_sd else "--format dense"
            raise InputError(f"{needy} needs --cpg, --cpg-file or --region.")
        if self.out.suffix == ".parquet" or str(self.out) == "-":
            raise InputError(f"--out is {self.out}; export writes a text file, such as out.tsv.")
        if self.format == "dense" and self.out.suffix not in (".gz", ".bgz"):
            raise InputError(f"{self.out}: --format dense is bgzipped, so end the name in .gz.")

    def is_selective(self) -> bool:
        return bool(self.cpg or self.cpg_file or self.region)
