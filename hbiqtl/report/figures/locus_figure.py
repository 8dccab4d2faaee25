"""A CpG's locus: wide tracks for its test, credible sets and genes, over a panel for each type."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import blended_transform_factory
from scipy.special import log_ndtr

from hbiqtl.report.figures import style
from hbiqtl.report.figures.featured import Featured
from hbiqtl.report.figures.gwas import GwasTrack
from hbiqtl.report.figures.overview import chromosome
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.style import FULL, GREY, INK, SLATE

LD_EDGES = (0.2, 0.4, 0.6, 0.8)
# Darker as LD grows, so the order survives any colour blindness, and print in grey.
LD_COLOURS = (style.MIST, "#f2b134", "#e8702a", "#b92e5d", "#4b1a80")
SET_SHAPES = "os^vph<>PX"
SET_COLOURS = ("#1b2f5b", "#00897b", style.ACCENT, "#7cb342", SLATE)
MAX_LANES = 5
LEFT, RIGHT = 0.062, 0.985
"""Margins are fixed, since solving for them doubles the time to draw."""


class _Panel(NamedTuple):
    name: str
    y: np.ndarray
    top: float
    colour: str = ""


def locus(
    results: RunResults,
    featured: Featured,
    flank: int,
    cell_types: Sequence[str],
    gwas: GwasTrack | None,
) -> Figure:
    found, index, sets = featured.locus, featured.index, featured.credible_sets
    pos = found.variants["pos"].to_numpy()
    reach = np.r_[pos[index] - flank, pos[index] + flank, found.cpg_pos, sets["pos"]]
    near = (pos >= reach.min()) & (pos <= reach.max())
    low, high = min(pos[near][0], found.cpg_pos), max(pos[near][-1], found.cpg_pos)
    margin = max(0.02 * (high - low), 10)
    span = np.array([low - margin, high + margin])
    marginal, *panels = _panels(results, featured, near, cell_types, gwas)
    genes, left_out = _in_lanes(
        results.genes_in(featured.pair["chrom"], *span), span, found.cpg_pos
    )
    heights = [1.6] + [0.7] * (len(sets) > 0)
    heights += [0.27 * (genes["lane"].max() + 1) + 0.06] if len(genes) else []
    figure, tracks, grid = _layout(heights, [panel.name for panel in panels], _given(featured))
    for axes in (*tracks, *grid):
        axes.axvline(found.cpg_pos / 1e6, color=SLATE, linewidth=0.8, linestyle=":", zorder=1)
        axes.set_xlim(*span / 1e6)

    level, x = np.digitize(found.r2(index), LD_EDGES), pos / 1e6
    title_size = 9.5 if max(len(panel.name) for panel in panels) <= 28 else 8
    for axes, (name, y, top, colour) in zip([tracks[0], *grid], [marginal, *panels], strict=True):
        for step, shade in enumerate(LD_COLOURS):
            own = near & (level == step) & np.isfinite(y)
            if own.any():
                style.points(axes, x[own], y[own], shade, 3.8 if step else 2.8)
        axes.plot(x[index], y[index], "D", color="black", markersize=6, markeredgecolor="white")
        axes.set_ylim(-0.02 * top, top)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        # A fixed height spares matplotlib a search for what the title might overlap.
        axes.set_title(name, x=0.055 if colour else 0, y=1, pad=4, size=title_size)
        if colour:
            axes.plot(0.02, 1.075, "s", color=colour, transform=axes.transAxes, clip_on=False)
    tracks[0].set_ylabel(style.NEG_LOG10_P)
    if len(sets):
        placed = sets.merge(found.variants[["pos", "ref", "alt"]].assign(y=marginal.y))
        keys = _draw_sets(tracks[0], tracks[1], placed)
        tracks[0].legend(
            handles=keys,
            ncols=min(len(keys), 5),
            fontsize=8.5,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0,
        )
    if len(genes):
        _draw_genes(tracks[-1], genes, left_out)
    figure.suptitle(featured.title, x=0.012, y=1 - 0.1 / figure.get_figheight(), ha="left")
    bottom = 0.34 / figure.get_figheight()
    figure.supxlabel(f"Position on {chromosome(featured.pair['chrom'])} (Mb)", y=bottom)
    keys = _keys(featured.pair["variant_id"])
    figure.legend(handles=keys, loc="lower center", ncols=len(keys), borderaxespad=0.2)
    return figure


def _panels(
    results: RunResults,
    featured: Featured,
    near: np.ndarray,
    cell_types: Sequence[str],
    gwas: GwasTrack | None,
) -> list[_Panel]:
    """The first is for the wide track, and the only one that ignores the CpG's other signals."""

    def top(*tracks: np.ndarray) -> float:
        return 1.1 * np.nanmax(np.concatenate([[3.0], *(y[near] for y in tracks)]))

    found, marginal = featured.conditional, featured.locus.variants["neg_log10_p"].to_numpy()
    joint, bulk = found.variants[["neg_log10_p", "neg_log10_p_bulk"]].to_numpy().T
    panels = [_Panel("Any cell type", marginal, top(marginal))]
    if found is not featured.locus:
        panels.append(_Panel("Any cell type", joint, top(joint)))
    panels.append(_Panel("Bulk", bulk, top(bulk)))
    if gwas is not None:
        y = _neg_log10_p(gwas.z)
        panels.append(_Panel(f"GWAS: {style.short(gwas.trait, 28)}", y, top(y)))
    by_type = [_neg_log10_p((found.beta[name] / found.se[name]).to_numpy()) for name in cell_types]
    return panels + [
        _Panel(results.labels[name], y, top(*by_type), results.colours[name])
        for name, y in zip(cell_types, by_type, strict=True)
    ]


def _given(featured: Featured) -> str:
    if featured.others.empty:
        return ""
    others = [f"signal {number}" for number in featured.others["signal"]]
    return f"Below, methylation is adjusted for {' and '.join(others)}"


def _neg_log10_p(z: np.ndarray) -> np.ndarray:
    return -(log_ndtr(-np.abs(z)) + np.log(2)) / np.log(10)


def _layout(
    heights: list[float], titles: list[str], heading: str
) -> tuple[Figure, list[Axes], list[Axes]]:
    """Tracks of these heights in inches, and below them a heading and a grid of panels."""
    count = len(titles)
    choices = (3,) if max(map(len, titles)) > 20 else (3, 4)
    columns = min(count, min(choices, key=lambda n: (-count % n, -n)))
    rows = -(-count // columns)
    edges = 0.62 + np.cumsum([0, *(height + 0.14 for height in heights)])
    start = edges[-1] + (0.7 if heading else 0.42)
    total = start + 0.48 + 1.55 * rows
    figure = Figure(figsize=(FULL, total))
    figure.text(0.012, 1 - (start - 0.3) / total, heading, color=SLATE, style="italic")
    tracks = [
        figure.add_axes((LEFT, 1 - (edge + height) / total, RIGHT - LEFT, height / total))
        for edge, height in zip(edges, heights, strict=False)
    ]
    for axes in tracks:
        axes.tick_params(labelbottom=axes is tracks[-1], labelsize=8.5)
    margins = {"top": 1 - start / total, "bottom": 0.8 / total, "hspace": 0.32}
    cells = figure.add_gridspec(
        rows, columns, left=LEFT, right=RIGHT, wspace=0.05 * columns, **margins
    )
    grid = [figure.add_subplot(cells[i]) for i in range(count)]
    for i, axes in enumerate(grid):
        axes.xaxis.set_major_locator(MaxNLocator(4 if columns == 4 else 5, steps=[1, 2, 5, 10]))
        axes.tick_params(labelbottom=i + columns >= count, labelsize=8.5)
        axes.set_ylabel("" if i % columns else style.NEG_LOG10_P)
    for axes in (*tracks, *grid[::columns]):
        axes.yaxis.set_label_coords(
            0.024, 0.5, blended_transform_factory(figure.transFigure, axes.transAxes)
        )
    return figure, tracks, grid


def _draw_sets(test: Axes, pips: Axes, sets: pd.DataFrame) -> list[Line2D]:
    """Rings about each set's variants in the test, and their PIPs below it."""
    keys = []
    ring: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 1.1}
    for number, own in sets.groupby("signal"):
        shape, colour = SET_SHAPES[number - 1], SET_COLOURS[(number - 1) % len(SET_COLOURS)]
        x = own["pos"] / 1e6
        test.plot(x, own["y"], shape, color=colour, markersize=9, **ring)
        pips.vlines(x, 0, own["pip"], color=colour, linewidth=0.9)
        pips.plot(x, own["pip"], shape, color=colour, markersize=4.5, clip_on=False)
        size = f"{len(own):,} variant{'s' * (len(own) > 1)}"
        keys.append(style.key(f"Signal {number}: {size}", colour, shape, **ring))
    pips.set(ylim=(0, 1.05), yticks=[0, 0.5, 1], yticklabels=["0", "0.5", "1"], ylabel="PIP")
    return keys


def _in_lanes(genes: pd.DataFrame, span: np.ndarray, cpg_pos: int) -> tuple[pd.DataFrame, int]:
    """The genes that fit with their names, those nearest the CpG first; and the number left out."""
    start, end = (genes[name].clip(*span) for name in ("start", "end"))
    arrows = genes["strand"].map({"+": "{} \N{RIGHTWARDS ARROW}", "-": "\N{LEFTWARDS ARROW} {}"})
    labels = list(map(str.format, arrows.fillna("{}"), (style.short(n, 20) for n in genes["gene"])))
    # Capitals are the widest letters, and most of a gene's name.
    half = np.array([len(label) + 1 for label in labels]) * 0.044 / FULL * np.ptp(span)
    centre = np.clip((start + end) / 2, span[0] + half, span[1] - half)
    low, high = np.minimum(start, centre - half), np.maximum(end, centre + half)
    lane = np.full(len(genes), -1)
    for i in np.argsort(np.maximum(start - cpg_pos, cpg_pos - end).to_numpy(), kind="stable"):
        taken = lane[(low < high.iloc[i]) & (high > low.iloc[i])]
        lane[i] = min(set(range(MAX_LANES)).difference(taken), default=-1)
    placed = genes.assign(start=start, end=end, label=labels, centre=centre, lane=lane)
    return placed[lane >= 0], int((lane < 0).sum())


def _draw_genes(axes: Axes, genes: pd.DataFrame, left_out: int) -> None:
    ends = genes["start"] / 1e6, genes["end"] / 1e6
    axes.hlines(genes["lane"], *ends, color=GREY, linewidth=3.5, capstyle="projecting")
    for gene in genes.itertuples():
        place = gene.centre / 1e6, gene.lane - 0.14
        axes.text(*place, gene.label, ha="center", va="bottom", size=8, style="italic", color=INK)
    axes.set(ylim=(genes["lane"].max() + 0.35, -0.85), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.set_ylabel("Genes")
    notes = ["Bars span each gene's probes."] * bool(genes["from_probes"].any())
    notes += [f"{left_out:,} more not shown."] * (left_out > 0)
    below: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
    axes.annotate(" ".join(notes), (1, 0), (0, -26), ha="right", size=8, color=SLATE, **below)


def _keys(variant_id: str) -> list[Line2D]:
    levels = [
        style.key(f"r\N{SUPERSCRIPT TWO} {a:g}\N{EN DASH}{b:g}", shade)
        for (a, b), shade in zip(pairwise((0, *LD_EDGES, 1)), LD_COLOURS, strict=True)
    ]
    lead = style.key(style.short(variant_id, 20), "black", "D", markersize=5)
    return [lead, *levels[::-1], style.key("CpG", marker="", linestyle=":", linewidth=0.8)]
