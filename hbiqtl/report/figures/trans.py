"""The map of trans meQTLs."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbiqtl.genome.contigs import MAX_AUTOSOMES, contig_key, natural_order
from hbiqtl.report.figures import style
from hbiqtl.report.figures.overview import along_genome
from hbiqtl.report.figures.reading import flagged_rows
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.style import FULL, GREY, INK, NothingToDrawError


def trans_map(results: RunResults) -> Figure:
    """Each significant lead's variant against its CpG, below the hotspots."""
    hotspots = results.table("trans", "trans_hotspots")
    names = ["chrom", "pos", "cpg_chrom", "cpg_pos", "significant", "composition_suspect"]
    leads = flagged_rows(results.run.path / "trans.parquet", "is_lead", names).query("significant")
    if leads.empty:
        raise NothingToDrawError("No trans pair is significant.")
    figure = style.new_figure(FULL, 7.5)
    top, axes = figure.subplots(2, sharex=True, height_ratios=[1, 3.2])
    both = pd.concat([leads[["chrom", "pos"]], hotspots[["chrom", "pos"]]], ignore_index=True)
    x, at = np.split(
        along_genome(axes.xaxis, *_ranked(both["chrom"]), both["pos"], "Variant"), [len(leads)]
    )
    y = along_genome(axes.yaxis, *_ranked(leads["cpg_chrom"]), leads["cpg_pos"], "CpG")
    keys = []
    for suspect, colour, words in (
        (True, GREY, "Composition suspects"),
        (False, INK, "Other leads"),
    ):
        own = np.flatnonzero(leads["composition_suspect"] == suspect)
        keys.append(style.key(f"{words} ({len(own):,})", colour))
        own = own[style.thinned(x[own], y[own], 1500, 800)]
        style.points(axes, x[own], y[own], colour, 2 if len(x) > 20_000 else 3.5)
    style.legend_below(figure, keys)

    colours = [
        GREY if one.composition_suspect else results.colours.get(one.called_in, INK)
        for one in hotspots.itertuples()
    ]
    top.vlines(at, 0, hotspots["n_cpgs"], colours, linewidth=2)
    top.set(
        ylim=(0, 1.5 * np.max(hotspots["n_cpgs"].to_numpy(), initial=10)),
        ylabel="CpGs of a hotspot",
    )
    style.count_axis(top.yaxis)
    style.name_peaks(top, at, hotspots["n_cpgs"].to_numpy(), map(_label, hotspots.itertuples()))
    return figure


def _label(hotspot: Any) -> str:
    types = hotspot.called_in if pd.notna(hotspot.called_in) else "no type called"
    types = "shared" if hotspot.verdict == "shared" else types
    lines = (hotspot.variant_id, "composition?" if hotspot.composition_suspect else types)
    return "\n".join(style.short(line, 20) for line in lines)


def _ranked(chrom: pd.Series) -> tuple[np.ndarray, list[str]]:
    names = sorted(chrom.unique(), key=lambda name: natural_order(contig_key(name, MAX_AUTOSOMES)))
    return pd.Index(names).get_indexer(chrom), names
