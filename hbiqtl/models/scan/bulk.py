"""The effect of the dosage alone, in the tissue as a whole.

With z the dosage's residual and r the CpG's, the effect is b = z'r / z'z, which leaves e = r - b z.
Relatives' dosages go together as their relationship matrix Phi says, so whatever makes their errors
alike, b's variance is e' Phi e / e'e times that among unrelated people.
"""

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import (
    add_product,
    dots,
    paired_dots,
    product,
    row_dots,
    times_related,
    zero_columns,
)
from hbiqtl.models.scan.association import Tests
from hbiqtl.models.scan.design import Design, relationship_scale
from hbiqtl.models.scan.dosages import Dosages, centre
from hbiqtl.models.scan.least_squares import LeastSquares, by_variant, least_squares
from hbiqtl.models.scan.responses import Responses


def bulk_effects(
    design: Design, responses: Responses, dosages: Dosages, tests: Tests, fit: LeastSquares
) -> tuple[np.ndarray, np.ndarray]:
    """The effect and its standard error. The K terms add up to the dosage."""
    cpg, variant = tests.cpg, tests.variant
    squares, cross = np.einsum("ijk->i", fit.grams)[fit.gram_of], np.einsum("ij->i", tests.cross)
    squares[squares <= 1e-9 * dosages.residual_squares[variant]] = np.nan
    beta = cross / squares
    unexplained = np.maximum(responses.sum_squares[cpg] - beta * cross, 0)
    if len(design.related):
        rr, rz, zz = _among_relatives(design, responses, dosages, cpg, variant, by_variant(variant))
        related = (unexplained + rr - 2 * beta * rz + beta**2 * zz) * relationship_scale(design)
        # A chain of relatives can make this negative, so they are never let narrow an error.
        unexplained = np.maximum(unexplained, related)
    return beta, np.sqrt(unexplained / (responses.n - responses.rank - 1)[cpg] / squares)


def bulk_only(
    design: Design, responses: Responses, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`bulk_effects` at a small part of the cost of fitting every cell type."""
    tissue = design._replace(proportions=np.ones((1, design.n_samples)))
    fit = least_squares(tissue, responses, dosages, cpg, variant, np.zeros(len(cpg), bool))
    untested = np.full(len(cpg), np.nan)
    cross = paired_dots(responses.residuals[:, 0].copy(), cpg, dosages.values, variant)[:, None]
    tests = Tests(cpg, variant, untested, untested, cross)
    return bulk_effects(design, responses, dosages, tests, fit)


@kernel
def _among_relatives(
    design: Design,
    responses: Responses,
    dosages: Dosages,
    cpg: np.ndarray,
    variant: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    """Each pair's r'Pr, r'Pz and z'Pz, with P = Phi - I. CpGs without gaps share a variant's z."""
    (rank, n), related, weights = design.basis.shape, design.related, design.relationship
    out, z = np.empty((3, len(cpg))), np.empty((1, n))
    fitted, whitened = np.empty((1, rank)), np.empty((1, rank))
    relatives_r, rr = np.empty((len(responses.n), n)), np.empty(len(responses.n))
    for j in range(len(rr)):
        rr[j] = times_related(responses.residuals[j, 0], related, weights, relatives_r[j])
    relatives_z, current, zz = np.empty(n), -1, 0.0
    for pair in order:
        j, v = cpg[pair], variant[pair]
        gaps = responses.gaps[responses.gap_start[j] : responses.gap_start[j + 1]]
        if v != current or len(gaps):
            centre(dosages.values[v], dosages.mean[v], z[0])
            zero_columns(z, gaps)
            row_dots(z[0], design.basis, fitted[0])
            if len(gaps):
                dots(fitted, responses.gap_whitener[j], whitened)
                product(whitened, responses.gap_whitener[j], fitted)
            add_product(z, -1.0, fitted, design.basis)
            zero_columns(z, gaps)
            current, zz = -1 if len(gaps) else v, times_related(z[0], related, weights, relatives_z)
        out[0, pair], out[2, pair] = rr[j], zz
        row_dots(z[0], relatives_r[j : j + 1], out[1, pair : pair + 1])
    return out
