"""`hbiqtl proportions`: cell proportions from bulk methylation and a reference panel."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.beta_matrix import read_beta
from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.matrix import open_matrix
from hbiqtl.inputs.probes import base_ids
from hbiqtl.models.cohort.deconvolution import MIN_SEPARATION, Mixtures, project, singular_values
from hbiqtl.parallel.tasks import worker_count
from hbiqtl.result import Result, text_table
from hbiqtl.settings.common import Resources
from hbiqtl.settings.markers import EstimateProportions
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.outputs import require_free
from hbiqtl.store.tsv import write_tsv

log = logging.getLogger(__name__)

PROBES_PER_TYPE = 10
MAX_TYPES = 100
POOR_FIT = 0.1
"""An RMSE above this, in beta units, suggests another tissue or a failed array."""


def run(settings: EstimateProportions) -> Result:
    out, read = settings.out, [settings.methylation, settings.reference]
    require_free(out, None, {}, settings.overwrite, read)
    require_free(_fit_errors_path(out), None, {}, settings.overwrite, read)
    ids, cell_types, profiles = _read_reference(settings.reference)
    matrix = open_matrix(settings.methylation)
    threads = worker_count(Resources(jobs=settings.jobs))
    bulk = read_beta(matrix, matrix.samples, threads, ids.to_pylist()).at(ids)
    by_default = max(len(cell_types) - 1, min(PROBES_PER_TYPE * len(cell_types), len(ids) // 2))
    least = settings.min_probes or by_default
    shared = ~np.isnan(bulk).all(axis=1)
    overlap = f"{shared.sum():,} of the {len(ids):,} CpGs of {settings.reference}"
    if shared.sum() < least:
        raise InputError(
            f"{matrix.path}: has only {overlap}, and {least} are needed (--min-probes). Use a "
            f"panel for this array, with the same kind of ID ({examples(ids[:2].to_pylist())})."
        )
    mixtures = project(bulk, profiles, least)
    done = ~np.isnan(mixtures.rmse)
    if not done.any():
        raise InputError(
            f"{matrix.path}: has {overlap}, but no sample has {least} of them that tell all the "
            "cell types apart. Use a panel for this array."
        )
    if shared.sum() < len(ids) / 2:
        log.warning("%s: has only %s.", matrix.path, overlap)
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


def _read_reference(path: Path) -> tuple[pa.Array, list[str], np.ndarray]:
    """The CpGs that have a value for every cell type, the types, and those values."""
    matrix = open_matrix(path)
    if not 2 <= len(matrix.samples) <= MAX_TYPES:
        raise InputError(
            f"{path}: has {len(matrix.samples):,} columns of values. A reference has one for "
            f"each of 2 to {MAX_TYPES} cell types, and a row for each CpG."
        )
    panel = read_beta(matrix, matrix.samples, 1)
    ids = base_ids(panel.ids).unique()
    profiles = panel.at(ids)
    complete = ~np.isnan(profiles).any(axis=1)
    if not complete.all():
        log.warning("%s: %d CpGs lack a cell type and are not used.", path, (~complete).sum())
    if singular_values(profiles[complete])[0] < MIN_SEPARATION:
        raise InputError(
            f"{path}: its {complete.sum():,} complete CpGs do not tell "
            f"{examples(matrix.samples, 12)} apart. Merge the types that are alike, or add CpGs."
        )
    return ids.filter(complete), matrix.samples, profiles[complete]


def _status(mixtures: Mixtures, samples: list[str]) -> np.ndarray:
    failed, poor = np.isnan(mixtures.rmse), mixtures.rmse > POOR_FIT
    for flagged, message in (
        (failed, "Left out, with too few reference CpGs to tell the cell types apart: %s."),
        (poor, f"The reference fits poorly (RMSE over {POOR_FIT}): %s."),
    ):
        if flagged.any():
            log.warning(message, examples([samples[i] for i in np.flatnonzero(flagged)]))
    return np.select([failed, poor], ["too_few_probes", "poor_fit"], "ok")
