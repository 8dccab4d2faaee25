"""Bulk effects alone, at a small part of the cost of fitting every cell type."""

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.scan.association import Tests
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.least_squares import bulk_effects, least_squares
from hbiqtl.models.scan.responses import Responses


def bulk_only(
    design: Design, responses: Responses, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scan's beta_bulk and se_bulk: its least squares, with the tissue as the one type."""
    tissue = design._replace(proportions=np.ones((1, design.n_samples)))
    fit = least_squares(tissue, responses, dosages, cpg, variant, np.zeros(len(cpg), bool))
    untested = np.full(len(cpg), np.nan)
    cross = _cross(responses.residuals, dosages.values, cpg, variant)
    return bulk_effects(responses, dosages, Tests(cpg, variant, untested, untested, cross), fit)


@kernel
def _cross(
    residuals: np.ndarray, values: np.ndarray, cpg: np.ndarray, variant: np.ndarray
) -> np.ndarray:
    cross = np.empty((len(cpg), 1))
    for pair in range(len(cpg)):
        r, g, total = residuals[cpg[pair], 0], values[variant[pair]], 0.0
        for i in range(len(r)):
            total += r[i] * g[i]
        cross[pair, 0] = total
    return cross
