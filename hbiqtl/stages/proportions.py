"""`hbiqtl proportions`: cell proportions from bulk methylation and a reference panel."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.beta_matrix import read_beta
from hbiqtl.dataset.panel import POOR_FIT, panel_for, read_panels
from hbiqtl.errors import examples
from hbiqtl.inputs.matrix import open_matrix
from hbiqtl.models.cohort.deconvolution import Mixtures
from hbiqtl.parallel.tasks import worker_count
from hbiqtl.result import Result, text_table
from hbiqtl.settings.common import Resources
from hbiqtl.settings.markers import EstimateProportions
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.outputs import require_free
from hbiqtl.store.tsv import write_tsv

log = logging.getLogger(__name__)


def run(settings: EstimateProportions) -> Result:
    out, read = settings.out, [path for own in settings.input_files().values() for path in own]
    require_free(out, None, {}, settings.overwrite, read)
    require_free(_fit_errors_path(out), None, {}, settings.overwrite, read)
    panels = read_panels(settings.reference)
    matrix = open_matrix(settings.methylation, settings.first_base)
    threads = worker_count(Resources(jobs=settings.jobs))
    wanted = [name for panel in panels for name in panel.ids.to_pylist()]
    bulk = read_beta(matrix, matrix.samples, threads, wanted)
    panel = panel_for(panels, bulk.ids)
    least, cell_types = settings.min_probes or panel.min_probes, panel.cell_types
    mixtures, shared = panel.estimate(matrix.path, bulk.at(panel.ids), least)
    done = ~np.isnan(mixtures.rmse)
    overlap = f"{shared:,} of the {len(panel.ids):,} CpGs of {panel.name}"
    _write(settings, matrix.samples, cell_types, mixtures)
    shares = mixtures.proportions[done]
    columns = (
        shares.mean(axis=0).round(3),
        shares.min(axis=0).round(3),
        shares.max(axis=0).round(3),
    )
    table = text_table(
        ["cell type", "mean", "least", "most"], zip(cell_types, *columns, strict=True)
    )
    summary = (
        f"{done.sum():,} of {len(done):,} samples, from {overlap}\n{table}\n"
        f"Median fit error {np.median(mixtures.rmse[done]):.3f}. "
        f"Wrote {out} and {_fit_errors_path(out)}"
    )
    means = dict(zip(cell_types, shares.mean(axis=0).tolist(), strict=True))
    return Result(summary, out, {"samples": int(done.sum()), "mean_proportions": means})


def _fit_errors_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.fit.tsv")


def _write(
    settings: EstimateProportions, samples: list[str], cell_types: list[str], mixtures: Mixtures
) -> None:
    """Samples without an estimate appear only among the fit errors."""
    estimates = pa.table([samples, *mixtures.proportions.round(10).T], ["sample", *cell_types])
    errors = {
        "sample": samples,
        "n_probes": mixtures.n_probes,
        "rmse": mixtures.rmse.round(10),
        "r_squared": mixtures.r_squared.round(10),
        "status": _status(mixtures, samples),
    }
    out, replace = settings.out, settings.overwrite
    with (
        atomic_path(out, private=True, replace=replace) as table,
        atomic_path(_fit_errors_path(out), private=True, replace=replace) as beside,
    ):
        write_tsv(table, estimates.filter(~np.isnan(mixtures.rmse)), exact=True)
        write_tsv(beside, pa.table(errors))


def _status(mixtures: Mixtures, samples: list[str]) -> np.ndarray:
    failed, poor = np.isnan(mixtures.rmse), mixtures.rmse > POOR_FIT
    for flagged, message in (
        (failed, "Left out, with too few reference CpGs to tell the cell types apart: %s."),
        (poor, f"The reference fits poorly (RMSE over {POOR_FIT}): %s."),
    ):
        if flagged.any():
            log.warning(message, examples([samples[i] for i in np.flatnonzero(flagged)]))
    return np.select([failed, poor], ["too_few_probes", "poor_fit"], "ok")
