"""Figures of lineage markers."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from hbiqtl.report.figures import style
from hbiqtl.report.figures.marker_results import MarkerResults
from hbiqtl.report.figures.reading import flagged_rows, rows_of_cpgs
from hbiqtl.report.figures.style import FULL, GREY, HALF, INK, SLATE, NothingToDrawError
from hbiqtl.report.figures.tree import depth, draw_tree
from hbiqtl.store.markers import COMMON, JOINT, STAGE
from hbiqtl.store.schemas import per_type

HEATMAP_MARKERS = 20
SHOWN_SEX_EFFECTS = 15
SEX_EFFECT = 0.1
_NO_MARKERS = "There are no markers to show."
_DIFFERENCE = "Difference from the other cell types (beta value)"


def lineage(results: MarkerResults) -> Figure:
    sizes, tree = results.sizes(results.summary_group), results.lineage
    model_of = {tuple(members): name for name, members in results.members.items()}
    height = 0.5 + 0.46 * max(len(tree.leaves), 3)
    figure = style.new_figure(max(1.0 * depth(tree) + 1.4, HALF), height, results.labels.values())
    axes = figure.subplots()
    box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": GREY, "linewidth": 0.8}
    for node, x, y in draw_tree(axes, tree):
        model = model_of.get(node.leaves)
        count = "" if model is None else f"{sizes[model]:,}"
        if not node.children:
            axes.plot(x, y, "o", color=results.colours[node.label], markersize=9, clip_on=False)
            for text, rise, weight in (
                (results.labels[node.label], 1.5, "bold"),
                (count, -9, None),
            ):
                axes.annotate(text, (x, y), (9, rise), textcoords="offset points", weight=weight)
        elif model is not None:
            name = "all differ" if node is tree else results.numbered.get(model, node.label)
            name = style.short(name, 14)
            text = f"{name}: {count}" if name else count
            axes.text(x, y, text, ha="center", va="center", fontsize=8, bbox=box)
    axes.set_xlim(-depth(tree) - 0.5, 0.05)
    what = "Markers in every group" if len(results.groups) > 1 else "Markers"
    axes.set_title(f"{what}, at each node")
    return figure


def panels(results: MarkerResults) -> Figure:
    ramp = LinearSegmentedColormap.from_list("groups", [style.ACCENT, style.LIGHT_ACCENT])
    colours = dict(zip(results.groups, ramp(np.linspace(0, 1, len(results.groups))), strict=True))
    colours |= {COMMON: INK} if len(results.groups) > 1 else {}
    labels = results.model_labels.values()
    figure = style.new_figure(HALF, 0.9 + (0.1 + 0.08 * len(colours)) * max(len(labels), 5), labels)
    axes = figure.subplots()
    rows, thickness = style.name_rows(axes, labels), 0.78 / len(colours)
    for i, (group, colour) in enumerate(colours.items()):
        shift = (i - (len(colours) - 1) / 2) * thickness
        label = results.group_labels.get(group, "In common")
        axes.barh(rows + shift, results.sizes(group), thickness, color=colour, label=label)
    axes.set(
        xlim=(0, 1.05 * max(results.panels["markers"].max(), 1)), xlabel="Markers in the panel"
    )
    style.count_axis(axes.xaxis)
    if len(colours) > 1:
        style.legend_below(figure, axes.containers, min(len(colours), 4))
    return figure


def heatmap(results: MarkerResults) -> Figure:
    best = results.ranked.groupby("model").head(HEATMAP_MARKERS)
    if best.empty:
        raise NothingToDrawError(_NO_MARKERS)
    blocks = [best[best["model"] == model].sort_values("delta") for model in results.members]
    blocks = [block for block in blocks if len(block)]
    ids = pd.concat(blocks)["cpg_id"]
    means = rows_of_cpgs([results.folder.path / "means.parquet"], ids.unique())
    means = means.set_index(["group", "cpg_id"])[per_type("mean", results.cell_types)]
    names = [results.model_labels[block["model"].iloc[0]] for block in blocks]
    height = (0.22 * len(results.cell_types) + 0.35) * len(results.groups)
    figure = style.new_figure(FULL, max(height, 1.6) + 0.3 + 0.045 * max(map(len, names)))
    grid = figure.subplots(len(results.groups), sharex=True, squeeze=False)[:, 0]
    # Every panel gets the same width, so that a small one has room for its name.
    edges = np.concatenate(
        [[0], *(i + np.arange(1, len(b) + 1) / len(b) for i, b in enumerate(blocks))]
    )
    for axes, group in zip(grid, results.groups, strict=True):
        values = means.loc[group].loc[ids].to_numpy().T
        rows = np.arange(len(values) + 1) - 0.5
        cells = axes.pcolormesh(
            edges, rows, values, cmap="cividis", vmin=0, vmax=1, rasterized=True
        )
        style.name_rows(axes, results.labels.values())
        axes.vlines(range(1, len(blocks)), rows[0], rows[-1], color="white", linewidth=2.5)
        axes.set_ylim(rows[-1], rows[0])
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        if len(results.groups) > 1:
            axes.set_title(results.group_labels[group])
    centres = np.arange(len(blocks)) + 0.5
    if len(blocks) * max(map(len, names)) * style.INCHES_PER_LETTER < FULL - 2:
        grid[-1].set_xticks(centres, names)
    else:
        grid[-1].set_xticks(centres, names, rotation=45, ha="right", rotation_mode="anchor")
    grid[-1].set_xlabel(f"Markers, by panel (up to {HEATMAP_MARKERS} of each)")
    figure.colorbar(cells, ax=grid, label="Mean beta value", pad=0.015, aspect=14 * height / 2)
    return figure


def marker_effects(results: MarkerResults) -> Figure:
    by_model = dict(iter(results.effects.groupby("model")["delta"]))
    models = [model for model in results.members if model in by_model]
    if not models:
        raise NothingToDrawError("There are no markers with other cell types to differ from.")
    labels = [results.model_labels[model] for model in models]
    figure = style.new_figure(HALF, 1.0 + 0.34 * max(len(models), 4), labels)
    axes = figure.subplots()
    edges = np.linspace(-1, 1, 41)
    # The two ends of the heatmap's colours.
    sides = (
        ("Less methylated", "#123570", slice(0, 21)),
        ("More methylated", "#e1cc55", slice(20, 41)),
    )
    for row, model in zip(style.name_rows(axes, labels), models, strict=True):
        counts = np.histogram(by_model[model], edges)[0]
        base = row + 0.35
        heights = base - 0.8 * counts / max(counts.max(), 1)
        axes.axhline(base, color=style.PALE, linewidth=0.8, zorder=0)
        for _, colour, side in sides:
            own = heights[side.start : side.stop - 1]
            axes.stairs(own, edges[side], baseline=base, fill=True, color=colour, linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.9)
    axes.set(xlim=(-1, 1), xticks=np.linspace(-1, 1, 5), xlabel=_DIFFERENCE)
    style.legend_below(figure, [Patch(color=colour, label=name) for name, colour, _ in sides])
    return figure


def sex_effects(results: MarkerResults) -> Figure:
    if len(results.groups) < 2:
        raise NothingToDrawError("The samples form one group, so there is nothing to compare.")
    flagged = flagged_rows(results.folder.path / "sex_effects.parquet", "flagged")
    if flagged.empty:
        raise NothingToDrawError("No common marker differs between the groups.")
    # Differences on X and Y are expected, and would crowd out the others.
    flagged = flagged.assign(
        other=flagged["autosomal"].eq(False), size=-flagged["difference"].abs()
    )
    top = flagged.sort_values(["other", "size"], kind="stable").drop_duplicates("cpg_id")
    top = top.head(SHOWN_SEX_EFFECTS).sort_values("difference")
    labels = [
        f"{style.short(r.cpg_id, 20)} in {results.labels[r.cell_type]}" for r in top.itertuples()
    ]
    group = results.group_labels
    contrasts = [f"{group[r.group_b]} \N{MINUS SIGN} {group[r.group_a]}" for r in top.itertuples()]
    if len(results.groups) > 2:
        labels = [f"{label} ({words})" for label, words in zip(labels, contrasts, strict=True)]
    sizes = results.sizes(COMMON)
    models = list(sizes.index[sizes > 0])
    names = [results.model_labels[model] for model in models]
    figure = style.new_figure(FULL, 1.1 + 0.24 * max(len(top), len(models), 5), names)
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))

    counts = results.panels.loc[COMMON, "sex_effects"][models]
    rows = style.name_rows(left, names)
    shares = counts / sizes[models]
    texts = [f"{counts[model]:,.0f} of {sizes[model]:,}" for model in models]
    left.bar_label(left.barh(rows, shares, 0.62, color=SLATE), texts, padding=3, fontsize=8.5)
    left.set(xlim=(0, 1.5 * shares.max()), xlabel="Share of common markers")
    left.set_title("Markers that differ, by panel")
    left.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%" if share <= 1 else "")
    left.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])

    rows, colours = style.name_rows(right, labels), top["cell_type"].map(results.colours).tolist()
    right.axvspan(-SEX_EFFECT, SEX_EFFECT, color=style.PALE, alpha=0.6, linewidth=0)
    right.axvline(0, color=GREY, linewidth=0.9)
    right.hlines(rows, top["lower"], top["upper"], color=colours, linewidth=2)
    right.scatter(top["difference"], rows, 30, colours, zorder=3)
    between = contrasts[0] if len(results.groups) == 2 else "Difference"
    right.set(title="The largest differences", xlabel=f"{between} (beta value), with 95% interval")
    return figure


def validation(results: MarkerResults) -> Figure:
    if not results.has(STAGE, "validation"):
        raise NothingToDrawError("`hbiqtl select-models` was given no validation samples.")
    table = results.table(STAGE, "validation")
    table = table[(table["cell_type"] == JOINT) & (table["markers"] > 0)]
    if table.empty:
        raise NothingToDrawError("No marker could be looked up in the validation samples.")
    models = [model for model in results.members if model in set(table["model"])]
    figure = style.new_figure(FULL, 1.1 + max(0.26 * len(models), 2.8))
    left, right = figure.subplots(1, 2, width_ratios=(4, 5))

    left.plot([-1, 1], [-1, 1], color=GREY, linewidth=0.9, zorder=1)
    x, y = results.effects[["delta", "validation_delta"]].dropna().to_numpy().T
    shown = style.thinned(x, y, 300, 300)
    style.points(left, x[shown], y[shown], INK, 2.8 if len(x) < 5000 else 1.5, alpha=0.5)
    ticks = np.linspace(-1, 1, 5)
    left.set(xticks=ticks, yticks=ticks, title="Difference from the other cell types")
    left.set(xlabel="Estimated (beta value)", ylabel="In the validation samples")

    rows = style.name_rows(right, [results.model_labels[model] for model in models])
    right.hlines(rows, 0, 1, color=style.PALE, linewidth=0.8, zorder=0)
    markers = table.groupby("model")["markers"].sum()
    for column, name, colour, marker, shift in (
        ("share_same_direction", "Same direction", INK, "o", -0.2),
        ("share_in_predictive", "In the 95% predictive interval", style.ACCENT, "s", 0),
        ("share_in_credible", "In the 95% credible interval", GREY, "^", 0.2),
    ):
        shares = (table[column] * table["markers"]).groupby(table["model"]).sum() / markers
        right.plot(shares[models], rows + shift, marker, color=colour, label=name, markersize=5.5)
    right.set(xlim=(-0.02, 1.03), xlabel="Share of markers", title="Agreement, by panel")
    right.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower right", ncols=3)
    return figure
