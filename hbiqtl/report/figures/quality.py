"""Figures that say whether a run can be trusted."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, PercentFormatter
from scipy.special import chdtri

from hbiqtl.models.cohort.components import MARGIN
from hbiqtl.report.figures import style
from hbiqtl.report.figures.overview import type_bars
from hbiqtl.report.figures.reading import frame
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.style import FULL, GREY, HALF, INK, NEG_LOG10_P, NothingToDrawError
from hbiqtl.store.run import SAMPLE_SCORES
from hbiqtl.store.schemas import HISTOGRAM
from hbiqtl.store.tables import read_parquet

_PARTS_AT_ONCE = 100
ZOOM = 2.0
"""The close-up of the QQ plot ends at this expected -log10 p."""


class Quantiles(NamedTuple):
    """Both in -log10 p, ascending."""

    expected: np.ndarray
    observed: np.ndarray

    def inflation(self, terms: int) -> float:
        """The median chi-square over its value under the null."""
        median = np.interp(np.log10(2), self.expected, self.observed)
        return float(chdtri(terms, 10**-median) / chdtri(terms, 0.5))


def quantiles(results: RunResults) -> dict[str, Quantiles]:
    """By test. Each bin's lower edge is an exact quantile, as all pairs above it are counted."""
    parts, bins = results.run.parts("qc/histograms"), HISTOGRAM.empty_table()
    for start in range(0, len(parts), _PARTS_AT_ONCE):
        more = pa.concat_tables([bins, *map(read_parquet, parts[start : start + _PARTS_AT_ONCE])])
        sums = more.group_by(["test", "neg_log10_p"], use_threads=False).aggregate(
            [("count", "sum")]
        )
        bins = sums.rename_columns({"count_sum": "count"}).select(HISTOGRAM.names)
    curves = {}
    for test, own in bins.to_pandas().sort_values("neg_log10_p").groupby("test"):
        at_least = own["count"].to_numpy()[::-1].cumsum()[::-1]
        curves[str(test)] = Quantiles(
            np.log10(at_least[0] / at_least), own["neg_log10_p"].to_numpy()
        )
    return curves


def qq(results: RunResults) -> Figure:
    curves = quantiles(results)
    if not curves:
        raise NothingToDrawError("No pair was tested.")
    figure = style.new_figure(FULL, 3.3)
    whole, close = figure.subplots(1, 2)
    keys = []
    for test, name, terms, colour, dashes in (
        ("joint", "Joint test of all cell types", len(results.cell_types), INK, "-"),
        ("bulk", "Bulk test", 1, style.ACCENT, "--"),
    ):
        curve = curves[test]
        label = f"{name} (\N{GREEK SMALL LETTER LAMDA} = {curve.inflation(terms):.2f})"
        close.plot(*curve, dashes, color=colour)
        keys += whole.plot(*curve, dashes, color=colour, label=label)
    reach = max(ZOOM, *(curve.expected[-1] for curve in curves.values()))
    for axes in (whole, close):
        axes.plot([0, reach], [0, reach], color=GREY, linewidth=0.9, zorder=1)
        axes.set(xlabel=f"Expected {NEG_LOG10_P}", ylabel=f"Observed {NEG_LOG10_P}")
    whole.set(xlim=0, ylim=0, title=f"All {results.scan['counts']['pairs']:,} tested pairs")
    top = 3 * max(1, *(np.interp(1, *curve) for curve in curves.values()))
    close.set(xlim=(0, ZOOM), ylim=(0, top), title="Close-up of the origin")
    style.legend_below(figure, [*keys, style.key("No effects", GREY, "", linestyle="-")])
    return figure


def distance(results: RunResults) -> Figure:
    cpgs = results.cpgs
    if cpgs.empty:
        raise NothingToDrawError("No CpG was tested.")
    reach = np.log10(np.maximum(cpgs["distance"].abs().to_numpy(), 1))
    end = np.log10(max(results.scan["settings"]["window"], 10))
    edges = np.linspace(0, end + 1e-9, 25)
    figure = style.new_figure(HALF, 3.0)
    axes = figure.subplots()
    for found, name, colour in ((False, "Not significant", style.MIST), (True, "Significant", INK)):
        own = reach[cpgs["significant"].to_numpy() == found]
        if len(own):
            shares = np.histogram(own, edges)[0] / len(own)
            label = f"{name} ({len(own):,})"
            axes.stairs(
                shares, edges, label=label, color=colour, fill=not found, linewidth=1.6 * found
            )
    powers = range(int(end) + 1)
    axes.set_xticks(
        powers, [f"{10 ** (p % 3)} {['bp', 'kb', 'Mb', 'Gb'][min(p // 3, 3)]}" for p in powers]
    )
    axes.set(xlim=(0, end * 1.01), xlabel="Distance from the CpG to its lead variant")
    axes.set_ylabel("Share of CpGs")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    style.legend_below(figure, axes.get_legend_handles_labels()[0][::-1])
    return figure


def proportions(results: RunResults) -> Figure:
    figure, axes, rows = type_bars(results)
    mean, sd = results.by_type("mean_proportions"), results.by_type("sd_proportions")
    axes.barh(rows, mean, 0.62, color=list(results.colours.values()))
    axes.hlines(rows, np.maximum(mean - sd, 0), mean + sd, color=INK, linewidth=1.2)
    for row, centre, end in zip(rows, mean, mean + sd, strict=True):
        axes.annotate(f"{centre:.1%}", (end, row), (4, 0), textcoords="offset points", va="center")
    axes.set(xlim=(0, 1.16 * (mean + sd).max()), xlabel="Mean share of a sample's cells")
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    spread = "\N{PLUS-MINUS SIGN}1 SD between samples"
    style.legend_below(figure, [style.key(spread, INK, "", linestyle="-", linewidth=1.2)])
    return figure


def ancestry(results: RunResults) -> Figure:
    return _components(results, "genotype_pcs", "Principal component of the genotypes")


def factors(results: RunResults) -> Figure:
    return _components(results, "hidden_factors", "Hidden factor of the methylation")


def _components(results: RunResults, name: str, label: str) -> Figure:
    record = results.scan["estimated"].get(name)
    if not record or not record["strength"]:
        raise NothingToDrawError("None were asked for, or the autosomes had too little data.")
    strength = np.array(record["strength"])
    number = np.arange(len(strength))
    genetic = np.isin(number, record["genetic"])
    used = ~genetic & (number < record["used"] + genetic.sum())
    figure = style.new_figure(HALF, 3.0)
    axes = figure.subplots()
    axes.axhline(MARGIN, color=GREY, linewidth=0.9, linestyle="--")
    for own, kind, colour, marker in (
        (used, "Covariate", INK, "o"),
        (genetic, "Explained by a variant", style.ACCENT, "X"),
        (~used & ~genetic, "Not used", GREY, "o"),
    ):
        if own.any():
            text = f"{kind} ({own.sum()})"
            axes.plot(number[own] + 1, strength[own], marker, color=colour, ms=4.5, label=text)
    axes.set(xlabel=label, ylabel="Variance, over chance", yscale="log")
    axes.set_ylim(min(0.5, 0.9 * strength.min()) or 0.01, max(2.2, 1.3 * strength.max()))
    axes.yaxis.set(major_locator=LogLocator(subs=[1, 2, 5]), major_formatter="{x:g}")
    axes.minorticks_off()
    style.count_axis(axes.xaxis)
    style.legend_below(figure, axes.get_legend_handles_labels()[0])
    return figure


def swaps(results: RunResults) -> Figure:
    path = results.run.path / SAMPLE_SCORES
    if not path.exists():
        raise NothingToDrawError("There are too few strong meQTLs to look for swapped samples.")
    scores = frame(path, ["agreement", "suspect"]).dropna()
    agreement, suspect = scores["agreement"].to_numpy(), scores["suspect"].to_numpy(bool)
    edges = np.histogram_bin_edges(np.r_[0, agreement], 36)
    figure = style.new_figure(HALF, 3.0)
    axes = figure.subplots()
    keys = []
    for own, name, colour in ((~suspect, "Not flagged", GREY), (suspect, "Likely swap", INK)):
        counts = np.histogram(agreement[own], edges)[0]
        axes.stairs(counts, edges, fill=True, color=colour)
        keys.append(Patch(color=colour, label=f"{name} ({own.sum():,})"))
    # Among thousands of samples, the bar of a single suspect is too low to see.
    centres = (edges[:-1] + edges[1:])[counts > 0] / 2
    axes.plot(centres, counts[counts > 0] + 0.05 * axes.get_ylim()[1], "v", color=INK, markersize=5)
    axes.set(xlabel="Agreement of a sample's methylation with its genotypes", ylabel="Samples")
    style.count_axis(axes.yaxis)
    style.legend_below(figure, keys)
    return figure
