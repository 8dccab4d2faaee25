"""The figures of a whole folder, by the names that `plot --figure` takes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hbiqtl.report.figures import downstream, marker_figures, overview, quality, trans
from hbiqtl.report.figures.marker_results import MarkerResults
from hbiqtl.report.figures.results import Results
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.store.run import RunFolder

Figures = dict[str, Callable[[Any], Figure]]

_OF_BOTH: Figures = {"annotations": downstream.annotations, "gene-sets": downstream.gene_sets}
_OF_RUNS: Figures = {
    "calls": overview.calls,
    "sharing": overview.sharing,
    "resolution": overview.resolution,
    "manhattan": overview.manhattan,
    "qq": quality.qq,
    "distance": quality.distance,
    "proportions": quality.proportions,
    "ancestry": quality.ancestry,
    "factors": quality.factors,
    "swaps": quality.swaps,
    "trans": trans.trans_map,
    "coloc": downstream.coloc,
    "replication": downstream.replication,
}
_OF_MARKERS: Figures = {
    "lineage": marker_figures.lineage,
    "panels": marker_figures.panels,
    "heatmap": marker_figures.heatmap,
    "marker-effects": marker_figures.marker_effects,
    "sex-effects": marker_figures.sex_effects,
    "validation": marker_figures.validation,
}


def open_results(path: Path, calls: str) -> RunResults | MarkerResults:
    folder = RunFolder(path)
    return MarkerResults(folder) if folder.holds_markers(calls) else RunResults(folder, calls)


def figures_of(results: Results) -> Figures:
    return (_OF_MARKERS if isinstance(results, MarkerResults) else _OF_RUNS) | _OF_BOTH
