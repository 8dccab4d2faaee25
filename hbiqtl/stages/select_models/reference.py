"""`reference.tsv`: the markers that `proportions` needs."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.models.cohort.deconvolution import MIN_SEPARATION, choose_panel, singular_values
from hbiqtl.models.markers.effects import SEX_DIFFERENCE, type_means
from hbiqtl.settings.markers import SelectModels
from hbiqtl.stages.select_models.results import MarkerFits
from hbiqtl.stages.select_models.study import Study
from hbiqtl.store.tsv import write_tsv

log = logging.getLogger(__name__)

CPGS_PER_TYPE = 50


def write_reference(
    path: Path, study: Study, results: MarkerFits, settings: SelectModels
) -> dict[str, Any]:
    """Returns what the record says of the panel."""
    cell_types, sites = results.models.cell_types, results.sites
    rows = np.unique(np.concatenate(list(results.common.values())))
    if settings.method == "robust":
        # A CpG that surely parts the types serves as well if its panel is in doubt.
        null = np.max([fit.probabilities[0] for fit in results.fits.values()], axis=0)
        rows = np.union1d(rows, np.flatnonzero(null <= settings.fdr))
    by_group = np.array(
        [type_means(g.values[rows], g.types(cell_types), len(cell_types)) for g in study.groups]
    )
    flagged = np.concatenate([results.common[m][f] for m, f in results.sex_effect.items()])
    # A sex effect in a reference type would bias proportions too, though it flags no marker.
    apart = np.ptp(by_group, axis=0).max(axis=1) >= SEX_DIFFERENCE
    reasons = {
        "differs_by_group": apart | np.isin(rows, flagged),
        "sex_chromosome": sites.sex_linked[rows],
        "variant_at_cpg": (sites.has_variant[rows] == 1) & settings.drop_variant_cpgs,
    }
    wide = np.ptp(by_group, axis=2).min(axis=0) >= settings.min_delta
    rows = rows[wide & ~np.logical_or.reduce(list(reasons.values()))]
    types = np.concatenate([group.types(cell_types) for group in study.groups])
    values = np.hstack([group.values[rows] for group in study.groups])
    profiles = type_means(values, types, len(cell_types))
    values -= profiles[:, types]
    degrees = np.count_nonzero(~np.isnan(values), axis=1) - len(cell_types)
    np.nan_to_num(values, copy=False)
    variance = np.einsum("kn,kn->k", values, values) / degrees
    size = settings.reference_size or CPGS_PER_TYPE * len(cell_types)
    chosen = choose_panel(profiles, variance, size)
    profiles = profiles[chosen].clip(0, 1).round(6)
    panel = pa.table([sites.ids.take(rows[chosen]), *profiles.T], ["cpg_id", *cell_types])
    write_tsv(path, panel, exact=True)
    spread = singular_values(profiles)
    usable = bool(spread[0] >= MIN_SEPARATION)
    if not usable:
        log.warning(
            "The %d CpGs of reference.tsv do not tell all the cell types apart, so "
            "`hbiqtl proportions` will refuse it.",
            len(chosen),
        )
    return {
        "cpgs": len(chosen),
        "candidates": len(rows),
        "left_out": {reason: int(mask.sum()) for reason, mask in reasons.items()},
        "condition_number": float(spread[-1] / spread[0]) if usable else None,
    }
