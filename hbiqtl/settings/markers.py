"""Settings of the commands that start from sorted cells."""

from pathlib import Path
from typing import Literal

from hbiqtl.errors import InputError
from hbiqtl.settings.base import Settings, setting
from hbiqtl.settings.common import FirstBase, Overwriting, WithReference


class _Threaded(Settings):
    jobs: int | None = setting(
        None,
        minimum=1,
        affects_results=False,
        help="Threads. Default: the cores allotted to a batch job, else at most 4.",
    )


class SelectModels(Overwriting, FirstBase, _Threaded):
    """Call cell-lineage markers from sorted cells, by sex.

    Decides for each CpG which part of the lineage stands out, and writes marker panels, their
    effects, and a reference panel for `hbiqtl proportions`.

    Example:
        hbiqtl select-models --methylation sorted.tsv --samples sheet.tsv \\
            --lineage blood.nwk --out markers
    """

    methylation: tuple[Path, ...] = setting(
        reads=True, help="Beta values of sorted cells, CpGs by samples. Repeats."
    )
    samples: Path = setting(
        reads=True, help="A sheet of sample, cell_type, and optionally donor and sex."
    )
    out: Path = setting(affects_results=False, help="The folder for the results.")
    lineage: Path | None = setting(
        None,
        reads=True,
        is_table=False,
        help="The tree of cell types, in Newick. Default: found by clustering.",
    )
    method: Literal["robust", "paper"] = setting(
        "robust", help="paper is White et al. (2017); robust keeps the stated FDR in real tissue."
    )
    group: str | None = setting(
        None,
        metavar="COLUMN",
        help="The sheet's column of groups to fit apart, or `none`. Default: sex, if it is there.",
    )
    drop_types: tuple[str, ...] = setting(
        (), metavar="A,B", help="Labels in the sheet that are not cell types, such as WholeBlood."
    )
    fdr: float = setting(0.05, minimum=0, maximum=0.5, help="False discovery rate of each panel.")
    min_delta: float = setting(
        0.0, minimum=0, maximum=1, help="Least difference of every member type from the reference."
    )
    g: float | None = setting(
        None, minimum=1, maximum=1e8, needs="method paper", help="For paper: g. Default: estimated."
    )
    b0: float | None = setting(
        None,
        minimum=0,
        maximum=1,
        needs="method paper",
        help="For paper: the prior mean. Default: the mean.",
    )
    validation: tuple[Path, ...] = setting(
        (), reads=True, help="Beta values of independent sorted cells. Repeats."
    )
    validation_samples: Path | None = setting(
        None,
        reads=True,
        needs="validation",
        help="The validation samples' sheet. Default: --samples.",
    )
    manifest: Path | None = setting(
        None, reads=True, help="An array manifest, or a table of CpG positions, genes and features."
    )
    variants: tuple[Path, ...] = setting(
        (),
        reads=True,
        is_table=False,
        help="A VCF (sites will do), to find CpGs that hold a variant. Repeats.",
    )
    maf: float = setting(
        0.01, minimum=0, maximum=0.5, help="Least minor allele frequency of those variants."
    )
    drop_variant_cpgs: bool = setting(
        False, needs="variants", help="Leave CpGs that hold a variant out of reference.tsv."
    )
    reference_size: int | None = setting(
        None, minimum=2, maximum=10_000, help="CpGs in reference.tsv. Default: 50 a cell type."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methylation:
            raise InputError("--methylation needs at least one file.")

    def dropped_labels(self) -> set[str]:
        return {label.strip() for text in self.drop_types for label in text.split(",")} - {""}


class EstimateProportions(Overwriting, FirstBase, _Threaded, WithReference):
    """Estimate cell proportions from bulk methylation.

    Fits each sample as a mix of a panel's cell types, robustly. Writes a table that
    `hbiqtl fit --proportions` reads and, beside it, each sample's fit error.

    Example:
        hbiqtl proportions --methylation beta.tsv --out cells.tsv
        hbiqtl proportions --methylation beta.tsv --reference markers/reference.tsv \\
            --out cells.tsv
    """

    methylation: Path = setting(reads=True, help="Bulk beta values or M-values, CpGs by samples.")
    out: Path = setting(affects_results=False, help="The table to write.")
    min_probes: int | None = setting(
        None,
        minimum=1,
        help="Least reference CpGs for a sample. Default: 10 a cell type, or half a small panel.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out.suffix.lower() in (".gz", ".parquet", ".csv", ".xlsx"):
            raise InputError(
                f"{self.out}: the table is plain tab-separated text; name it .tsv or .txt."
            )
