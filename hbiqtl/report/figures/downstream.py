"""Figures of colocalization, enrichment and replication."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hbiqtl.report.figures import style
from hbiqtl.report.figures.marker_results import MarkerResults
from hbiqtl.report.figures.results import Results
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.style import BLUE, FULL, GREY, INK, VERMILION, NothingToDrawError
from hbiqtl.store.downstream import ANY, BULK, SHARED

MAX_ROWS, MAX_STUDIES = 25, 8
_FOLD_COLOURS = LinearSegmentedColormap.from_list("fold", [BLUE, "#f7f7f5", VERMILION])
_DOUBLINGS = 3
"""The colours run from 1/8 to 8, so that they mean the same in every figure."""


def category_labels(results: Results) -> dict[str, str]:
    if isinstance(results, MarkerResults):
        return results.model_labels
    assert isinstance(results, RunResults)
    order = results.scan["cell_types"]
    clades = {
        "+".join(sorted(leaves, key=order.index)): name or "+".join(leaves)
        for name, leaves in results.lineage.clades()
        if len(leaves) > 1
    }
    short = style.short_names(clades.values())
    clades = {node: short[name] for node, name in clades.items()}
    return results.labels | clades | {SHARED: "Shared", ANY: "Any type", BULK: "Bulk"}


def coloc(results: RunResults) -> Figure:
    tests = results.table("coloc", "coloc_enrichment")
    if "loci" not in tests:
        return _colocalized_clumps(results, tests)
    if tests.empty:
        raise NothingToDrawError("No trait colocalizes at enough loci to compare cell types.")
    traits = tests.sort_values("p", kind="stable")["trait"].unique()[:MAX_ROWS]
    cells = tests.set_index("trait").loc[traits].reset_index()
    cells = cells.rename(columns={"trait": "row", "cell_type": "column", "score": "fold"})
    return _grid(results, _with_folds(cells), "Colocalized loci over expected (* enriched)")


def _colocalized_clumps(results: RunResults, tests: pd.DataFrame) -> Figure:
    notes = results.records["coloc"]["notes"]
    clumps = pd.Series({name: n for name, n in notes["clumps"].items() if n}, dtype=float)
    counts = pd.DataFrame(
        [trait["colocalized"] for trait in results.traits.values()], [*results.traits], clumps.index
    ).fillna(0)
    totals = counts.sum(axis=1).sort_values(ascending=False, kind="stable")
    if not totals.any():
        raise NothingToDrawError("No clump colocalizes with a trait.")
    counts = counts.loc[totals[totals > 0].index[:MAX_ROWS]]
    cells = counts.stack().rename_axis(["trait", "cell_type"]).rename("count").reset_index()
    cells = cells.merge(tests[["trait", "cell_type", "score", "significant"]], "left")
    cells = cells.assign(fold=cells["score"], text=cells["count"].map("{:,.0f}".format))
    return _grid(
        results,
        cells.rename(columns={"trait": "row", "cell_type": "column"}),
        "Colocalized clumps (* enriched in the type)",
    )


def enrichment_tests(results: Results, kind: str) -> pd.DataFrame:
    """kind: annotation or gene_set. The least p first, with the hits' name in `column`."""
    tests = results.table("enrich", f"enrichment_{kind}s")
    if isinstance(results, MarkerResults):
        tests = tests[tests["group"] == results.summary_group]
    hits = tests["model" if isinstance(results, MarkerResults) else "cell_type"]
    tests = tests.assign(column=hits, row=tests[kind]).dropna(subset="p_value")
    return tests.sort_values("p_value", kind="stable")


def annotations(results: Results) -> Figure:
    return _enrichment(results, "annotation", MAX_ROWS)


def gene_sets(results: Results) -> Figure:
    return _enrichment(results, "gene_set", 12)


def _enrichment(results: Results, kind: str, most: int) -> Figure:
    tests = enrichment_tests(results, kind).drop_duplicates(["row", "column"])
    if tests.empty:
        raise NothingToDrawError("There are no hits to test for enrichment.")
    cells = tests[tests["row"].isin(tests["row"].unique()[:most])]
    return _grid(results, _with_folds(cells), "Observed over expected (* FDR < 0.05)")


def _with_folds(cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells.dropna(subset="fold")
    return cells.assign(text=[f"{fold:.{int(fold < 10)}f}" for fold in cells["fold"]])


def _grid(results: Results, cells: pd.DataFrame, title: str) -> Figure:
    """cells: row, column, fold, text and significant. Rows keep their order."""
    rows = style.short_names(cells["row"].unique(), 48)
    present = set(cells["column"])
    columns = {name: text for name, text in category_labels(results).items() if name in present}
    longest = max(map(len, columns.values()))
    slanted = longest > 8
    significant = cells["significant"].eq(True).to_numpy(bool)
    height = 0.7 + 0.6 * significant.any() + 0.28 * len(rows) + 0.045 * longest * slanted
    width = 1.2 + max(0.58 * len(columns), 3.6)
    figure = style.new_figure(min(width, FULL), height, rows.values())
    axes = figure.subplots()
    y, x = (
        pd.Index(list(names)).get_indexer(cells[key])
        for key, names in (("row", rows), ("column", columns))
    )
    values = np.full((len(rows), len(columns)), np.nan)
    # Small counts give extreme folds, which would outshine the real ones if they had colour.
    folds = np.maximum(cells["fold"].to_numpy(float), 2.0**-_DOUBLINGS)
    values[y, x] = np.where(significant, np.log2(folds), np.nan)
    edges = (np.arange(len(names) + 1) - 0.5 for names in (columns, rows))
    limits: dict[str, Any] = {"vmin": -_DOUBLINGS, "vmax": _DOUBLINGS}
    mesh = axes.pcolormesh(
        *edges, values, cmap=_FOLD_COLOURS, edgecolors=style.PALE, linewidth=0.5, **limits
    )
    for i, j, text, starred in zip(y, x, cells["text"], significant.tolist(), strict=True):
        colour = "white" if abs(values[i, j]) > 2.3 else INK
        look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8.5, "color": colour}
        label = axes.text(j, i, text + "*" * starred, weight="bold" if starred else None, **look)
        label.set_in_layout(False)
    style.name_rows(axes, rows.values())
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    axes.set_xticks(range(len(columns)), columns.values(), **slant)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(title)
    if not significant.any():
        return figure
    bar = figure.colorbar(
        mesh, location="bottom", shrink=0.6, aspect=30, pad=0.25 / height, fraction=0.3 / height
    )
    ticks = ["\N{LESS-THAN OR EQUAL TO}1/8", "1/4", "1/2", "1", "2", "4"]
    bar.set_ticks(
        range(-_DOUBLINGS, _DOUBLINGS + 1), labels=[*ticks, "\N{GREATER-THAN OR EQUAL TO}8"]
    )
    bar.set_label("Fold enrichment")
    bar.ax.spines[:].set_visible(False)
    return figure


def replication(results: RunResults) -> Figure:
    table = results.table("replicate", "replication")
    table = table[(table["matched"] > 0) & (table["pairs"] == "all")]
    if table.empty:
        raise NothingToDrawError("No meQTL was found in a second study.")
    # The last row of a type includes proxies, if they were used.
    table = table.drop_duplicates(["study", "cell_type"], keep="last").set_index("cell_type")
    studies = style.short_names(table["study"].unique()[:MAX_STUDIES], 40)
    types = {name: text for name, text in category_labels(results).items() if name in table.index}
    owns = [table[table["study"] == study] for study in studies]
    heights = [0.33 * max(len(own), 3 if len(owns) == 1 else 1) for own in owns]
    figure = style.new_figure(
        style.HALF + 1.2, 1.0 + sum(heights) + 0.35 * len(owns), types.values()
    )
    panels = figure.subplots(len(owns), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    predicts = "expected" in table and table["expected"].notna().any()
    for axes, title, own in zip(panels, studies.values(), owns, strict=True):
        own = own.loc[[name for name in types if name in own.index]]
        rows = style.name_rows(axes, [types[name] for name in own.index])
        axes.hlines(rows, 0, 1, color=style.PALE, linewidth=0.8, zorder=0)
        axes.set_title(title)
        keys = []
        for column, name, colour, marker, chance in (
            ("same_sign", "Same sign", INK, "o", 0.5),
            ("replicated", "Same sign and p < 0.05", style.ACCENT, "s", 0.025),
        ):
            axes.axvline(chance, color=colour, linewidth=0.9, linestyle=":")
            keys += axes.plot(own[column], rows, marker, color=colour, label=name)
        if predicts:
            look: dict[str, Any] = {"color": style.ACCENT, "markersize": 14, "label": "Expected"}
            keys += axes.plot(own["expected"], rows, "|", **look)
    unit = "signals" if "expected" in table else "pairs"
    axes.set(xlim=(-0.01, 1.03), xlabel=f"Share of the {unit} found in the second study")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    style.legend_below(figure, [*keys, style.key("Each by chance", GREY, "", linestyle=":")])
    return figure
