"""Whether a variant acts on a CpG by changing which cells there are.

The proportions have error, so adjusting for them leaves some of such an effect at every CpG that
differs between the types. Those CpGs together reveal what is left: each person's residuals, summed
with the CpGs' differences as weights, are scores of their composition. An effect that goes through
composition shrinks when the scores are adjusted for too.
"""

import numpy as np

from hbiqtl.models.scan.association import pair_products
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages, make_dosages
from hbiqtl.models.scan.responses import TESTED, Responses
from hbiqtl.models.scan.tails import log_r2_tail

SUSPECT_SHARE = 0.5
SUSPECT_P = 1e-6


def score_terms(
    design: Design, mixing: np.ndarray, responses: Responses
) -> tuple[np.ndarray, np.ndarray]:
    """The CpGs' (cpgs, types) weights and (cpgs, n) residuals, both per unit of the latter."""
    residuals = responses.residuals[:, 1]
    length = np.where(responses.status == TESTED, np.linalg.norm(residuals, axis=1), np.inf)
    centred = np.nan_to_num(mixing - np.nanmean(mixing, axis=1, keepdims=True))
    return centred @ design.basis[: design.n_types].T / length[:, None], residuals / length[:, None]


def composition_share(
    scores: np.ndarray,
    terms: tuple[np.ndarray, np.ndarray],
    dosages: Dosages,
    cpg: np.ndarray,
    variant: np.ndarray,
) -> np.ndarray:
    """The share of each pair's bulk effect that goes when `scores` are adjusted for.

    scores: (types, n), weights' residuals of `score_terms`, summed over all the study's CpGs.
    """
    weights, residuals = terms
    # A CpG's own part is left out, or it would explain itself.
    others = scores - weights[:, :, None] * residuals[:, None]
    values, vectors = np.linalg.eigh(others @ others.mT)
    values[values <= 1e-10 * np.sum(scores**2)] = np.inf
    basis = vectors.mT @ others / np.sqrt(values)[:, :, None]
    rows = np.concatenate([residuals[:, None], basis], axis=1)
    rows = np.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % 8)))
    found = pair_products(rows, 0, dosages, cpg, variant)
    squares = dosages.residual_squares[variant]
    cross, through = found[:, 0], found[:, 1:]
    explained = (through * np.einsum("jkn,jn->jk", basis, residuals)[cpg]).sum(axis=1)
    return 1 - (cross - explained) / (squares - (through**2).sum(axis=1)) / (cross / squares)


def proportions_p(design: Design, without: Design, dosages: Dosages) -> np.ndarray:
    """The F test of each variant on the proportions. without: the design's other columns."""
    r2 = 1 - dosages.residual_squares / make_dosages(without, dosages.values).residual_squares
    terms = max(without.residual_df - design.residual_df, 1)
    return np.exp(log_r2_tail(r2, terms, without.residual_df))
