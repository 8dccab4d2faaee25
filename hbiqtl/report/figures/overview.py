"""Figures of a whole run: what was found, in which cell types, and where."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hbiqtl.genome.contigs import MAX_AUTOSOMES, contig_key
from hbiqtl.models.attribution.mixture import MIN_LEADS_FOR_PATTERNS
from hbiqtl.report.figures import style
from hbiqtl.report.figures.run_results import RunResults, Types
from hbiqtl.report.figures.style import FULL, GREY, HALF, INK, PALE, SLATE, NothingToDrawError
from hbiqtl.report.figures.tree import depth, draw_tree

SHOWN_PATTERNS, PEAKS = 14, 15
LINEAR_UP_TO = 50
"""Above this -log10 p, a linear axis would flatten all but a few points."""


def calls(results: RunResults) -> Figure:
    figure, axes, rows = type_bars(results)
    other = "calibrated" if results.published else "published"
    ours, theirs = (
        [results.notes[f"{rule}_cpgs"][name] for name in results.cell_types]
        for rule in (results.calls, other)
    )
    bars = axes.barh(rows - 0.12, ours, 0.56, color=list(results.colours.values()))
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    bars = axes.barh(rows + 0.3, theirs, 0.16, color=SLATE)
    axes.set_xlim(0, 1.16 * max(*ours, *theirs, 1))
    axes.set_xlabel("CpGs with a call in the cell type")
    style.count_axis(axes.xaxis)
    rule = "HBI's published rule" + ("" if results.covers_published else ", on kept pairs")
    name = "Calibrated calls" if results.published else rule
    style.legend_below(figure, [style.key(name, marker="", linestyle="-", linewidth=3.5)])
    return figure


def resolution(results: RunResults) -> Figure:
    figure, axes, rows = type_bars(results)
    errors = results.by_type("relative_standard_errors")
    bars = axes.barh(rows, errors, 0.62, color=list(results.colours.values()))
    axes.bar_label(bars, fmt="{:.1f}" + style.TIMES, padding=3)
    axes.axvline(1, color=INK, linewidth=0.9, linestyle=":")
    axes.set_xlim(0, 1.14 * errors.max())
    style.count_axis(axes.xaxis)
    axes.set_xlabel("Standard error, as a multiple of the bulk effect's")
    style.legend_below(figure, [style.key("Bulk tissue", INK, "", linestyle=":", linewidth=0.9)])
    return figure


def type_bars(results: RunResults) -> tuple[Figure, Axes, np.ndarray]:
    labels = results.labels.values()
    figure = style.new_figure(HALF, 1.0 + 0.33 * max(len(labels), 3), labels)
    axes = figure.subplots()
    return figure, axes, style.name_rows(axes, labels)


def sharing(results: RunResults) -> Figure:
    """Bars over a grid of dots, whose rows are the leaves of the lineage."""
    if len(results.findings) < (1 if results.published else MIN_LEADS_FOR_PATTERNS):
        few = f"Verdicts on sharing need at least {MIN_LEADS_FOR_PATTERNS} significant CpGs."
        raise NothingToDrawError("No pair passes the threshold." if results.published else few)
    shown, n_types = results.sharing[:SHOWN_PATTERNS], len(results.cell_types)
    names = [style.short(results.clade_name(types) or "", 16) for types, _ in shown]
    names = [name if len(types) > 1 else "" for name, (types, _) in zip(names, shown, strict=True)]
    names += results.undecided
    shown += [((), count) for count in results.undecided.values()]
    widths = [min(0.28 * depth(results.lineage) + 0.2, 1.6), max(0.56 * len(shown), 4.0)]
    heights = [1.9, 0.27 * n_types + 0.1]
    figure = style.new_figure(sum(widths) + 0.9, sum(heights) + 1.0, results.labels.values())
    grid = figure.add_gridspec(2, 2, width_ratios=widths, height_ratios=heights)
    top, dots = figure.add_subplot(grid[0, 1]), figure.add_subplot(grid[1, 1])
    draw_tree(figure.add_subplot(grid[1, 0]), results.lineage)

    kinds = [_kind(results, types) for types, _ in shown]
    counts = [count for _, count in shown]
    bars = top.bar(range(len(shown)), counts, 0.66, color=[_KINDS[kind] for kind in kinds])
    top.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8.5)
    top.set(xlim=(-0.6, len(shown) - 0.4), ylim=(0, 1.12 * max(counts)), xticks=[])
    top.set_ylabel("Signals" if results.has_signals else "CpGs")
    style.count_axis(top.yaxis)
    keys = [Patch(color=colour, label=kind) for kind, colour in _KINDS.items() if kind in kinds]
    if rest := len(results.findings) - sum(counts):
        keys.append(Patch(color="none", label=f"Rarer patterns, not shown: {rest:,}"))
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), handlelength=0.9)

    rows = style.name_rows(dots, results.labels.values())
    colours = np.array(list(results.colours.values()))
    for column, (types, _) in enumerate(shown):
        inside = np.isin(results.cell_types, types)
        dots.plot(np.full((~inside).sum(), column), rows[~inside], "o", color=PALE, markersize=8)
        dots.plot(np.full(inside.sum(), column), rows[inside], color=SLATE)
        dots.scatter(np.full(inside.sum(), column), rows[inside], 72, colours[inside], zorder=3)
    dots.set_xlim(top.get_xlim())
    dots.set_xticks(range(len(shown)), names, rotation=30, ha="right", rotation_mode="anchor")
    dots.tick_params(length=0)
    dots.spines[:].set_visible(False)
    return figure


_KINDS = {
    "All types": INK,
    "A clade": SLATE,
    "One type": GREY,
    "Off the lineage": "#d9c9a3",
    "Cannot tell": style.MIST,
}


def _kind(results: RunResults, types: Types) -> str:
    if not types:
        return "Cannot tell"
    if len(types) == len(results.cell_types):
        return "All types"
    if results.clade_name(types) is None:
        return "Off the lineage"
    return "One type" if len(types) == 1 else "A clade"


def manhattan(results: RunResults) -> Figure:
    cpgs = results.cpgs
    if cpgs.empty:
        raise NothingToDrawError("No CpG was tested.")
    figure = style.new_figure(FULL, 3.6)
    axes = figure.subplots()
    contig, names = pd.factorize(cpgs["chrom"])
    x = along_genome(axes.xaxis, contig, list(names), cpgs["cpg_pos"], "CpG")
    y = cpgs["neg_log10_p"].to_numpy()
    significant = cpgs["significant"].to_numpy()
    shades = {False: (GREY, style.MIST), True: ("#1b2f5b", style.ACCENT)}
    for found, colours in shades.items():
        for parity, colour in enumerate(colours):
            own = np.flatnonzero((significant == found) & (contig % 2 == parity))
            own = own[style.thinned(x[own], np.sqrt(y[own]), 1500, 400)]
            style.points(axes, x[own], y[own], colour, 3 if len(x) > 20_000 else 3.8)
    axes.set_ylim(0, 1.15 * max(y.max(), 1))
    axes.set_ylabel(f"{style.NEG_LOG10_P} at the lead variant")
    if y.max() > LINEAR_UP_TO:
        axes.set_yscale("function", functions=(lambda v: np.sqrt(np.maximum(v, 0)), np.square))
        axes.set_ylabel(f"{axes.get_ylabel()} (square-root scale)")
        ticks = np.outer(10 ** np.arange(6), [1, 2, 5]).ravel()
        axes.set_yticks([0, *ticks[(ticks > y.max() / 60) & (ticks < 1.15 * y.max())]])
    top = np.flatnonzero(significant)[np.argsort(-y[significant], kind="stable")[:PEAKS]]
    style.name_peaks(axes, x[top], y[top], (style.short(n, 20) for n in cpgs["cpg_id"].iloc[top]))
    keys = [
        style.key(f"{words} ({np.count_nonzero(significant == found):,} CpGs)", shades[found][0])
        for found, words in ((True, "Significant"), (False, "Not significant"))
    ]
    figure.legend(handles=keys, loc="outside upper right", ncols=2)
    return figure


def along_genome(
    axis: Axis, contig: np.ndarray, names: list[str], pos: pd.Series, what: str
) -> np.ndarray:
    """Each position's place on an axis, which is labelled to match."""
    if len(names) == 1:
        axis.set_label_text(f"{what} position on {chromosome(names[0])} (Mb)")
        return pos.to_numpy() / 1e6
    first, last = pos.groupby(contig).agg(["min", "max"]).to_numpy().T
    lengths = last - first + 1
    gap = lengths.sum() * min(0.004, 0.1 / len(names))
    starts = np.cumsum(lengths + gap) - lengths
    end = starts[-1] + lengths[-1] + gap
    ticks: dict[float, str] = {}
    free = 0.0
    for centre, name in zip(starts + lengths / 2, names, strict=True):
        label = style.short(contig_key(name, MAX_AUTOSOMES), 12)
        reach = end * (len(label) + 0.4) * 0.004
        if centre - reach >= free or not ticks:
            ticks[centre], free = label, centre + reach
    axis.set_ticks(list(ticks), list(ticks.values()))
    axis.set_label_text(f"{what} position, by chromosome")
    axis.axes.set(**{"xlim" if axis is axis.axes.xaxis else "ylim": (0, end)})
    return (starts - first)[contig] + pos.to_numpy()


def chromosome(name: str) -> str:
    name = style.short(name)
    return name if name.lower().startswith("chr") else f"chromosome {name}"
