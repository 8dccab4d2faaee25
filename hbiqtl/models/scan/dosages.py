"""All that the scan needs from a block of variants, worked out once for their many CpGs."""

from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import aligned_zeros, dots, padded, sum_squares
from hbiqtl.models.scan.design import Design

SINGLE_PRECISION_ERROR = 1e-5
"""A generous bound on a float32 dot product's error, relative to the vectors' lengths."""


class Dosages(NamedTuple):
    values: np.ndarray
    """(variants, n), float32, with no gaps."""
    mean: np.ndarray
    sd: np.ndarray
    residual_squares: np.ndarray
    """The sum of squares that C leaves."""
    screen_scale: np.ndarray
    """float32: 1 / residual_squares."""
    screen_margin: np.ndarray
    """float32: how far single precision may be off, on the scale of sqrt(R2)."""

    def explained(self) -> np.ndarray:
        """Variants that the covariates determine, which cannot be tested."""
        return self.residual_squares <= 1e-8 * self.sd**2 * self.values.shape[1]


def make_dosages(design: Design, values: np.ndarray) -> Dosages:
    n = design.n_samples
    mean, centred_squares, residual_squares = _moments(padded(design.basis), values)
    scale = 1 / np.maximum(residual_squares, 1e-20)
    margin = SINGLE_PRECISION_ERROR * np.sqrt((centred_squares + n * mean**2) * scale)
    sd = np.sqrt(centred_squares / (n - 1))
    return Dosages(
        values, mean, sd, residual_squares, scale.astype(np.float32), margin.astype(np.float32)
    )


@kernel
def centre(values: np.ndarray, mean: float, out: np.ndarray) -> None:
    for t in range(len(values)):
        out[t] = values[t] - mean


@kernel
def _moments(basis: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, n = values.shape
    mean, centred_squares, residual_squares = np.empty(count), np.empty(count), np.empty(count)
    centred, fitted = aligned_zeros(3, n), np.empty((3, len(basis)))
    for first in range(0, count, 3):
        size = min(3, count - first)
        for i in range(size):
            total = 0.0
            for t in range(n):
                total += values[first + i, t]
            mean[first + i] = total / n
            centre(values[first + i], total / n, centred[i])
        dots(centred[:size], basis, fitted)
        for i in range(size):
            centred_squares[first + i] = sum_squares(centred[i])
            residual_squares[first + i] = centred_squares[first + i] - sum_squares(fitted[i])
    return mean, centred_squares, residual_squares
