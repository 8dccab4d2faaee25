"""All that the scan needs from a block of variants, worked out once for their many CpGs."""

from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.products import ROUNDING_ERROR
from hbiqtl.models.kernels.small_matrices import aligned_zeros, dots, padded
from hbiqtl.models.scan.design import Design


class Dosages(NamedTuple):
    values: np.ndarray
    """(variants, n), float32, with no gaps."""
    mean: np.ndarray
    sd: np.ndarray
    skewness: np.ndarray
    fitted: np.ndarray
    """(variants, rank): the centred values in the design's basis."""
    residual_squares: np.ndarray
    """The sum of squares that C leaves."""
    screen_scale: np.ndarray
    """float32: 1 / residual_squares."""
    screen_margin: np.ndarray
    """float32: how far the screen may be off, on the scale of sqrt(R2)."""

    def explained(self) -> np.ndarray:
        """Variants that the covariates determine, which cannot be tested."""
        return self.residual_squares <= 1e-8 * self.sd**2 * self.values.shape[1]


def make_dosages(design: Design, values: np.ndarray) -> Dosages:
    n = design.n_samples
    (mean, centred_squares, cubes), fitted = _moments(padded(design.basis), values)
    residual_squares = centred_squares - np.einsum("ij,ij->i", fitted, fitted)
    scale = 1 / np.maximum(residual_squares, 1e-20)
    margin = ROUNDING_ERROR * np.sqrt(centred_squares * scale)
    sd = np.sqrt(centred_squares / (n - 1))
    skewness = cubes / n / np.maximum(sd, 1e-20) ** 3
    single = scale.astype(np.float32), margin.astype(np.float32)
    return Dosages(values, mean, sd, skewness, fitted, residual_squares, *single)


@kernel
def centre(values: np.ndarray, mean: float, out: np.ndarray) -> None:
    for t in range(len(values)):
        out[t] = values[t] - mean


@kernel
def _moments(basis: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means with the centred sums of squares and of cubes, and Dosages.fitted."""
    count, n = values.shape
    moments, fitted = np.empty((3, count)), np.empty((count, len(basis)))
    centred = aligned_zeros(3, n)
    for first in range(0, count, 3):
        size = min(3, count - first)
        for i in range(size):
            v, total, squares, cubes = first + i, 0.0, 0.0, 0.0
            for t in range(n):
                total += values[v, t]
            centre(values[v], total / n, centred[i])
            for t in range(centred.shape[1]):
                squares += centred[i, t] * centred[i, t]
                cubes += centred[i, t] * centred[i, t] * centred[i, t]
            moments[0, v], moments[1, v], moments[2, v] = total / n, squares, cubes
        dots(centred[:size], basis, fitted[first : first + size])
    return moments, fitted
