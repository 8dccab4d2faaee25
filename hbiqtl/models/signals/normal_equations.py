"""The A and u of the variants that get an exact Bayes factor."""

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import (
    aligned_zeros,
    dots,
    gram_matrix,
    scale_columns,
)
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages, centre

RIDGE = 1e-9
"""For each person. It lets a variant compete whose terms are not all its own."""


def unknown_grams(design: Design, dosages: Dosages) -> np.ndarray:
    """Room for each variant's A, which the CpGs without gaps share."""
    return np.zeros((len(dosages.values), design.n_types, design.n_types))


@kernel
def normal_equations(
    values: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    proportions: np.ndarray,
    basis: np.ndarray,
    known: np.ndarray,
    variants: np.ndarray,
    given: np.ndarray,
    r: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Some variants' A and u, per SD of the dosage. known: from `unknown_grams`, or empty."""
    (types, n), count = proportions.shape, len(variants)
    grams, cross = np.empty((count, types, types)), np.empty((count, types))
    terms, fitted = aligned_zeros(types, n), np.empty((len(basis), types))
    rows = aligned_zeros(types * (len(given) + 1), n)
    scale_columns(proportions, r, rows)
    for k in range(len(given)):
        scale_columns(proportions, given[k], rows[types * (k + 1) :])
    centred, along = aligned_zeros(3, n), np.empty((3, len(rows)))
    for i in range(count):
        v, own = variants[i], i % 3
        if own == 0:
            for k, one in enumerate(variants[i : i + 3]):
                centre(values[one], mean[one], centred[k])
            dots(centred, rows, along)
        gram, scale = known[v] if len(known) else grams[i], 1 / sd[v]
        if not len(known) or gram[0, 0] == 0:
            scale_columns(proportions, centred[own], terms)
            gram_matrix(terms, None, gram)
            dots(basis, terms, fitted)
            _take_out(gram, fitted.ravel(), gram)
        _take_out(gram, along[own, types:], grams[i])
        for a in range(types):
            cross[i, a] = along[own, a] * scale
            for b in range(types):
                grams[i, a, b] *= scale * scale
            grams[i, a, a] += RIDGE * n
    return grams, cross


@kernel
def _take_out(gram: np.ndarray, along: np.ndarray, out: np.ndarray) -> None:
    """along: the terms' products with each of some orthonormal rows, end to end."""
    types = len(gram)
    for a in range(types):
        for b in range(a + 1):
            total = gram[a, b]
            for k in range(0, len(along), types):
                total -= along[k + a] * along[k + b]
            out[a, b] = out[b, a] = total
