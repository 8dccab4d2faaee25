"""Figures of one CpG and one variant."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import log_ndtr

from hbiqtl.models.markers.effects import Z_95
from hbiqtl.report.figures import style
from hbiqtl.report.figures.gwas import GwasTrack
from hbiqtl.report.figures.overview import chromosome
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.signals import Signal
from hbiqtl.report.figures.style import FULL, GREY, HALF, INK, SLATE

LD_EDGES = (0.2, 0.4, 0.6, 0.8)
# Darker as LD grows, so the order survives any colour blindness, and print in grey.
LD_COLOURS = (style.MIST, "#f2b134", "#e8702a", "#b92e5d", "#4b1a80")
GENOTYPE_PANELS = 3


def title(signal: Signal) -> str:
    pair = signal.pair
    return f"{style.short(signal.cpg_id, 24)} and {style.short(pair['variant_id'], 28)}"


def effects(results: RunResults, signal: Signal) -> Figure:
    labels, pair = ["Bulk", *results.labels.values()], signal.pair
    figure = style.new_figure(HALF + 0.6, 1.3 + 0.33 * max(len(labels), 3), labels)
    axes = figure.subplots()
    rows = style.name_rows(axes, labels)[1:]
    axes.axvline(0, color=GREY, linewidth=0.9)
    keys, stored, unit, scale = [], signal.stored is not None, results.unit, 1.0
    bulk, error = pair["beta_bulk"], pair["se_bulk"]
    # Only HBI's estimates are on the M scale of beta_bulk. Beside others it could exceed them all.
    if results.scan["scale"] != "as-is" and not (stored and results.published):
        unit, (scale,) = "percentage point", results.points([signal.cpg_id])
        bulk = _unshrunk(results, signal)[0] @ results.by_type("mean_proportions") * scale
        error = pair["points_se_bulk"]
    axes.hlines(0, bulk - Z_95 * error, bulk + Z_95 * error, color=INK)
    axes.plot(bulk, 0, "s", color=INK, markersize=5.5)
    if stored:
        beta, sd = (pair[results.columns(name)].to_numpy(float) for name in ("beta", "sd"))
        colours, called = list(results.colours.values()), pair[results.columns("called")]
        faces = [colour if yes else "white" for colour, yes in zip(colours, called, strict=True)]
        axes.hlines(rows, beta - Z_95 * sd, beta + Z_95 * sd, color=colours, linewidth=2)
        axes.scatter(beta, rows, 44, faces, edgecolors=colours, linewidths=1.4, zorder=3)
        keys = [style.key("Called"), style.key("Not called", markerfacecolor="white")]
    if not (stored and results.published):
        beta, se = (values * scale for values in _unshrunk(results, signal))
        below = rows + 0.3 * stored
        axes.hlines(below, beta - Z_95 * se, beta + Z_95 * se, color=GREY, linewidth=1)
        axes.plot(beta, below, "|", color=SLATE, markersize=5)
        keys.append(style.key("Least squares", GREY, "|", linestyle="-", linewidth=1))
    allele = style.short(pair["alt"], 10)
    axes.set_xlabel(f"Effect per {allele} allele ({unit}s), with 95% interval")
    axes.set_title(title(signal))
    style.legend_below(figure, keys)
    return figure


def _unshrunk(results: RunResults, signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    if signal.stored is None or results.published:
        tables = (signal.locus.beta, signal.locus.se)
        beta, se = (table.loc[signal.index, results.cell_types] for table in tables)
    else:
        beta, se = (signal.stored[results.columns(name)] for name in ("ls_beta", "ls_se"))
    return beta.to_numpy(float), se.to_numpy(float)


def locus(
    results: RunResults,
    signal: Signal,
    flank: int,
    cell_types: Sequence[str],
    gwas: GwasTrack | None,
) -> Figure:
    found, index = signal.locus, signal.index
    pos = found.variants["pos"].to_numpy()
    low, high = min(pos[index] - flank, found.cpg_pos), max(pos[index] + flank, found.cpg_pos)
    near = (pos >= low) & (pos <= high)
    tests = [("Any cell type", found.variants["neg_log10_p"].to_numpy())]
    tests += [("Bulk", found.variants["neg_log10_p_bulk"].to_numpy())]
    panels = [(name, y, _top([y[near] for _, y in tests]), "") for name, y in tests]
    if gwas is not None:
        y = _neg_log10_p(gwas.z)
        panels.append((f"GWAS: {style.short(gwas.trait, 28)}", y, _top([y[near]]), ""))
    by_type = {
        name: _neg_log10_p((found.beta[name] / found.se[name]).to_numpy()) for name in cell_types
    }
    top = _top([y[near] for y in by_type.values()])
    panels += [(results.labels[name], y, top, results.colours[name]) for name, y in by_type.items()]

    figure, grid = _locus_grid([name for name, *_ in panels])
    title_size = 9.5 if max(len(name) for name, *_ in panels) <= 28 else 8
    level, x = np.digitize(found.r2(index), LD_EDGES), pos / 1e6
    span = (min(x[near][0], found.cpg_pos / 1e6), max(x[near][-1], found.cpg_pos / 1e6))
    margin = max(0.02 * (span[1] - span[0]), 1e-5)
    for axes, (name, y, top, colour) in zip(grid, panels, strict=True):
        axes.axvline(found.cpg_pos / 1e6, color=SLATE, linewidth=0.8, linestyle=":", zorder=1)
        for step, shade in enumerate(LD_COLOURS):
            own = near & (level == step) & np.isfinite(y)
            if own.any():
                style.points(axes, x[own], y[own], shade, 3.8 if step else 2.8)
        axes.plot(x[index], y[index], "D", color="black", markersize=6, markeredgecolor="white")
        axes.set(xlim=(span[0] - margin, span[1] + margin), ylim=(-0.02 * top, top))
        # A fixed height spares matplotlib a search for what the title might overlap.
        axes.set_title(name, x=0.055 if colour else 0, y=1, pad=4, size=title_size)
        if colour:
            axes.plot(0.02, 1.075, "s", color=colour, transform=axes.transAxes, clip_on=False)
    figure.suptitle(title(signal), x=0.012, y=1 - 0.1 / figure.get_figheight(), ha="left")
    bottom = 0.34 / figure.get_figheight()
    figure.supxlabel(f"Position on {chromosome(signal.pair['chrom'])} (Mb)", y=bottom)
    figure.supylabel(style.NEG_LOG10_P, x=0.012)
    edges = pairwise((0, *LD_EDGES, 1))
    keys = [style.key(style.short(signal.pair["variant_id"], 20), "black", "D", markersize=5)]
    keys += [
        style.key(f"r\N{SUPERSCRIPT TWO} {a:g}\N{EN DASH}{b:g}", shade)
        for (a, b), shade in zip(edges, LD_COLOURS, strict=True)
    ][::-1]
    keys.append(style.key("CpG", marker="", linestyle=":", linewidth=0.8))
    figure.legend(handles=keys, loc="lower center", ncols=len(keys), borderaxespad=0.2)
    return figure


def _locus_grid(titles: list[str]) -> tuple[Figure, list[Axes]]:
    """Margins are fixed in inches, since solving for them doubles the time to draw."""
    count = len(titles)
    choices = (3,) if max(map(len, titles)) > 20 else (3, 4)
    columns = min(choices, key=lambda n: (-count % n, -n))
    rows = -(-count // columns)
    height = 1.0 + 1.65 * rows
    figure = Figure(figsize=(FULL, height))
    margins = {"left": 0.062, "right": 0.985, "top": 1 - 0.58 / height, "bottom": 0.8 / height}
    cells = figure.add_gridspec(rows, columns, wspace=0.05 * columns, hspace=0.3, **margins)
    grid = [figure.add_subplot(cells[i]) for i in range(count)]
    for i, axes in enumerate(grid):
        axes.xaxis.set_major_locator(MaxNLocator(5 if columns == 3 else 4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.tick_params(labelbottom=i + columns >= count, labelsize=8.5)
    return figure, grid


def _top(tracks: list[np.ndarray]) -> float:
    return 1.1 * np.nanmax(np.concatenate([[3.0], *tracks]))


def _neg_log10_p(z: np.ndarray) -> np.ndarray:
    return -(log_ndtr(-np.abs(z)) + np.log(2)) / np.log(10)


def genotype(results: RunResults, signal: Signal, cell_types: Sequence[str]) -> Figure:
    """With no types named, those with the most evidence."""
    if not cell_types:
        beta, se = _unshrunk(results, signal)
        best = np.argsort(-np.nan_to_num(np.abs(beta / se)), kind="stable")[:GENOTYPE_PANELS]
        cell_types = [results.cell_types[k] for k in sorted(best)]
    people, columns = signal.locus.people(signal.index), min(len(cell_types), GENOTYPE_PANELS)
    rows = -(-len(cell_types) // columns)
    figure = style.new_figure(max(FULL / 3 * columns, HALF), 0.5 + 3.0 * rows)
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    ref, alt = (style.short(signal.pair[name], 5) for name in ("ref", "alt"))
    jitter = np.random.default_rng(0).uniform(-0.1, 0.1, len(people.dosage))
    for axes, name in zip(grid, cell_types, strict=False):
        share = people.proportions[name]
        order, third = np.argsort(share, kind="stable"), len(share) // 3
        for group, words, colour, shift, dashes in (
            (order[:third], "Lowest", GREY, -0.15, "--"),
            (order[-third:], "Highest", results.colours[name], 0.15, "-"),
        ):
            dosage, values = people.dosage[group], people.values[group]
            style.points(axes, dosage + shift + jitter[group], values, colour, 3.5, alpha=0.6)
            ends = np.unique([dosage.min(), dosage.max()])
            line = np.polyval(np.polyfit(dosage, values, len(ends) - 1), ends)
            label = f"{words} third: mean share {share[group].mean():.0%}"
            shade = SLATE if colour == GREY else colour
            axes.plot(ends, line, dashes, color=shade, linewidth=2, label=label)
        axes.set_xticks(range(3), [f"{ref}/{ref}", f"{ref}/{alt}", f"{alt}/{alt}"])
        axes.set(xlim=(-0.45, 2.45), title=results.labels[name])
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), handlelength=2.2, reverse=True)
    for axes in grid[len(cell_types) :]:
        axes.remove()
    what = "phenotype" if results.scan["scale"] == "as-is" else "methylation (beta value)"
    for axes in grid[::columns]:
        axes.set_ylabel(f"Adjusted {what}")
    figure.suptitle(title(signal), x=0.012, ha="left")
    return figure
