"""Settings of show, report and plot."""

from pathlib import Path
from typing import Literal, get_args

from hbiqtl.errors import InputError
from hbiqtl.settings.base import setting
from hbiqtl.settings.common import ChosenCpgs, ChosenSites, MovedInputs, OnCalls

FORMATS = (".png", ".svg", ".pdf")
_Overview = Literal["calls", "sharing", "resolution", "manhattan"]
_OfRun = Literal[_Overview, "qq", "distance", "proportions", "ancestry", "factors", "swaps"]
_OfSignal = Literal["effects", "locus", "genotype"]
_Downstream = Literal["trans", "coloc", "annotations", "gene-sets", "replication"]
_OfMarkers = Literal["lineage", "panels", "heatmap", "marker-effects", "sex-effects", "validation"]
SIGNAL_FIGURES = get_args(_OfSignal)
MAX_SIGNALS = 50
FLANK = 250_000


class Search(ChosenSites):
    gene: tuple[str, ...] = setting((), metavar="NAME", help="Only this gene's CpGs. Repeats.")
    variant: tuple[str, ...] = setting(
        (),
        metavar="ID",
        help="Only credible sets that hold this ID, chrom:pos or chrom:pos:ref:alt. Repeats.",
    )

    def genes(self) -> list[str]:
        return [name.strip() for item in self.gene for name in item.split(",")]


class Show(Search):
    """Print the signals of a gene, a CpG, a variant or a region.

    A signal must match every kind of option that is given. With none, the strongest are shown.

    Example:
        hbiqtl show run --gene UBE2L3
    """

    run: Path = setting(positional=True, help="A folder that fit wrote.")
    top: int = setting(50, minimum=1, help="The most signals to print; the strongest are kept.")


class _OnResults(OnCalls, MovedInputs):
    run: Path = setting(
        positional=True,
        affects_results=False,
        metavar="RUN_OR_DIR",
        help="A folder that call or select-models wrote.",
    )


class Report(_OnResults, ChosenCpgs):
    """Write report.html, one page of results that opens offline.

    It covers a run, with whatever was computed from it, or a folder from select-models. By
    default it holds no sample IDs, no values of individuals and no paths.

    Example:
        hbiqtl report run
    """

    top: int = setting(
        500, minimum=1, maximum=20_000, help="The strongest signals to list in the table."
    )
    signals: int = setting(
        4,
        minimum=0,
        maximum=MAX_SIGNALS,
        help="Signals to draw in detail, unless --cpg names them.",
    )
    cpg: tuple[str, ...] = setting((), metavar="ID", help="Draw this CpG in detail. Repeats.")
    individuals: bool = setting(
        False, help="Also show individuals: methylation by genotype, and IDs of doubtful samples."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.cpg_ids()) > MAX_SIGNALS:
            raise InputError(f"--cpg names over {MAX_SIGNALS} CpGs; draw more with `hbiqtl plot`.")


class Plot(_OnResults):
    """Write one of the report's figures as PNG, SVG or PDF.

    \b
    A run        calls, sharing, resolution, manhattan, qq, distance, proportions, swaps,
                 ancestry, factors
    One signal   effects, locus, genotype (this one shows individuals)
    Downstream   trans, coloc, annotations, gene-sets, replication
    Markers      lineage, panels, heatmap, marker-effects, sex-effects, validation,
                 annotations, gene-sets

    Example:
        hbiqtl plot run --figure locus --cpg cg00000029 --out locus.pdf
    """

    figure: Literal[_OfRun, _OfSignal, _Downstream, _OfMarkers] = setting(
        metavar="NAME", help="One of the figures above."
    )
    out: Path = setting(affects_results=False, help="The file to write: .png, .svg or .pdf.")
    cpg: str | None = setting(
        None,
        metavar="ID",
        needs="figure effects locus genotype",
        help="The signal's CpG. Default: the report's first signal.",
    )
    signal: int | None = setting(
        None, minimum=1, needs="cpg", help="Its number at that CpG. Default: 1."
    )
    variant: str | None = setting(
        None,
        metavar="ID",
        needs="cpg",
        help="Or any variant near the CpG: an ID or chrom:pos:ref:alt.",
    )
    cell_type: tuple[str, ...] = setting(
        (),
        metavar="NAME",
        needs="figure locus genotype",
        help="For locus and genotype: only this cell type. Repeats.",
    )
    trait: str | None = setting(
        None,
        metavar="NAME",
        needs="figure locus",
        help="For locus: a trait of coloc. Default: the best colocalized.",
    )
    flank: int = setting(
        FLANK, minimum=1, metavar="BP", help="For locus: the reach either side of the variant."
    )
    dpi: int = setting(200, minimum=50, maximum=600, help="Dots per inch of a PNG, and of points.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out.suffix.lower() not in FORMATS:
            raise InputError(f"{self.out}: end the name in .png, .svg or .pdf.")
        if self.signal and (self.variant or self.calls == "published"):
            raise InputError("--signal goes with neither --variant nor --calls published.")
