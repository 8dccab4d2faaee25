"""A window's summary statistics in one cell type, with the LD that belongs to them.

An estimate is x'y / x'x, with x what the model's other terms leave of its own. So two variants'
z-scores correlate as their x do. Fine-mapping from z-scores takes any departure from that for a
further signal, and robust standard errors depart, each with noise of its own. So the statistics
here are those of simple regressions on x, all of one y. From that y is taken whatever the best
variant's terms explain apart from its x, which would otherwise count as noise.
"""

from typing import NamedTuple

import numpy as np


class Summary(NamedTuple):
    beta: np.ndarray
    se: np.ndarray
    n: int
    """The size of a simple regression with these degrees of freedom."""
    ld: np.ndarray


def summarise(
    y: np.ndarray,
    dosages: np.ndarray,
    covariates: np.ndarray,
    proportions: np.ndarray,
    cell_type: int,
    robust_se: np.ndarray,
) -> Summary:
    """Degrees of freedom are given up until the best variant's error is as wide as its robust one.

    y: (n,), with the covariates taken out. dosages: (variants, n). covariates: (p, n), of about
    unit length. proportions: (types, n), or one row of 1 for bulk.
    """
    _, lengths, axes = np.linalg.svd(covariates, full_matrices=False)
    basis, x = axes[lengths > 1e-6], np.empty(dosages.shape)
    best, residual = 0, y
    for variant, dosage in enumerate(dosages):
        terms = proportions * dosage
        terms -= terms @ basis.T @ basis
        inverse = np.linalg.inv(terms @ terms.T)
        x[variant] = inverse[cell_type] @ terms / inverse[cell_type, cell_type]
        left = y - inverse @ (terms @ y) @ terms
        if left @ left < residual @ residual:
            best, residual = variant, left
    length = np.linalg.norm(x, axis=1)
    x /= length[:, None]
    y = residual + (x[best] @ y) * x[best]
    spread = np.sqrt(np.maximum(y @ y - (x @ y) ** 2, 0)) / length
    most = len(y) - len(basis) - len(proportions)
    df = int(np.clip(np.rint((spread[best] / robust_se[best]) ** 2), 1, most))
    single = x.astype(np.float32)
    ld = single @ single.T
    np.fill_diagonal(ld, 1)
    return Summary(x @ y / length, spread / np.sqrt(df), df + 2, ld.clip(-1, 1, out=ld))
