"""Figures of one CpG and one variant."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from hbiqtl.models.markers.effects import Z_95
from hbiqtl.report.figures import style
from hbiqtl.report.figures.featured import Featured
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.style import FULL, GREY, HALF, INK, SLATE

GENOTYPE_PANELS = 3


def effects(results: RunResults, featured: Featured) -> Figure:
    labels, pair = ["Bulk", *results.labels.values()], featured.pair
    figure = style.new_figure(HALF + 0.6, 1.3 + 0.33 * max(len(labels), 3), labels)
    axes = figure.subplots()
    rows = style.name_rows(axes, labels)[1:]
    axes.axvline(0, color=GREY, linewidth=0.9)
    keys, stored, unit, scale = [], featured.stored is not None, results.unit, 1.0
    bulk, error = pair["beta_bulk"], pair["se_bulk"]
    # Only HBI's estimates are on the M scale of beta_bulk. Beside others it could exceed them all.
    if results.scan["scale"] != "as-is" and not (stored and results.published):
        unit, (scale,) = "percentage point", results.points([featured.cpg_id])
        bulk, error = pair.get("points_bulk"), pair["points_se_bulk"]
        if not featured.signal:
            bulk = _unshrunk(results, featured)[0] @ results.by_type("mean_proportions") * scale
    axes.hlines(0, bulk - Z_95 * error, bulk + Z_95 * error, color=INK)
    axes.plot(bulk, 0, "s", color=INK, markersize=5.5)
    if stored:
        beta, sd = (pair[results.columns(name)].to_numpy(float) for name in ("beta", "sd"))
        colours, called = list(results.colours.values()), pair[results.columns("called")]
        faces = [colour if yes else "white" for colour, yes in zip(colours, called, strict=True)]
        axes.hlines(rows, beta - Z_95 * sd, beta + Z_95 * sd, color=colours, linewidth=2)
        axes.scatter(beta, rows, 44, faces, edgecolors=colours, linewidths=1.4, zorder=3)
        keys = [style.key("Called"), style.key("Not called", markerfacecolor="white")]
    if not stored or featured.has_least_squares:
        beta, se = (values * scale for values in _unshrunk(results, featured))
        below = rows + 0.3 * stored
        axes.hlines(below, beta - Z_95 * se, beta + Z_95 * se, color=GREY, linewidth=1)
        axes.plot(beta, below, "|", color=SLATE, markersize=5)
        keys.append(style.key("Least squares", GREY, "|", linestyle="-", linewidth=1))
    allele = style.short(pair["alt"], 10)
    axes.set_xlabel(f"Effect per {allele} allele ({unit}s), with 95% interval")
    axes.set_title(featured.title)
    style.legend_below(figure, keys)
    return figure


def _unshrunk(results: RunResults, featured: Featured) -> tuple[np.ndarray, np.ndarray]:
    if not featured.has_least_squares:
        tables = (featured.conditional.beta, featured.conditional.se)
        beta, se = (table.loc[featured.index, results.cell_types] for table in tables)
    else:
        beta, se = (featured.pair[results.columns(name)] for name in ("ls_beta", "ls_se"))
    return beta.to_numpy(float), se.to_numpy(float)


def genotype(results: RunResults, featured: Featured, cell_types: Sequence[str]) -> Figure:
    """With no types named, those with the most evidence."""
    if not cell_types:
        beta, se = _unshrunk(results, featured)
        best = np.argsort(-np.nan_to_num(np.abs(beta / se)), kind="stable")[:GENOTYPE_PANELS]
        cell_types = [results.cell_types[k] for k in sorted(best)]
    people = featured.conditional.people(featured.index)
    columns = min(len(cell_types), GENOTYPE_PANELS)
    rows = -(-len(cell_types) // columns)
    figure = style.new_figure(max(FULL / 3 * columns, HALF), 0.5 + 3.0 * rows)
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    ref, alt = (style.short(featured.pair[name], 5) for name in ("ref", "alt"))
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
    figure.suptitle(featured.title, x=0.012, ha="left")
    return figure
