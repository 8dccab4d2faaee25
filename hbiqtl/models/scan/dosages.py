"""All that the scan needs from a block of variants, worked out once for their many CpGs."""

import math
from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.products import ROUNDING_ERROR
from hbiqtl.models.kernels.small_matrices import aligned_zeros, dots, padded, sum_squares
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

    def first_copies(self) -> np.ndarray:
        """For each variant, the first with the very same dosages. A third of real calls repeat."""
        return first_copies(self.fitted[:, 0], self.values)


def first_copies(key: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
    """For each row, the first that has its key if that is the same in all arrays; else itself."""
    _, first, kind = np.unique(key, return_index=True, return_inverse=True)
    copies = first[kind]
    later = np.flatnonzero(copies != np.arange(len(key)))
    for values in arrays:
        same = (values[later] == values[copies[later]]).all(tuple(range(1, values.ndim)))
        copies[later[~same]] = later[~same]
    return copies


@kernel
def centre(values: np.ndarray, mean: float, out: np.ndarray) -> None:
    for t in range(len(values)):
        out[t] = values[t] - mean


@kernel
def make_dosages(design: Design, values: np.ndarray) -> Dosages:
    count, n = values.shape
    basis = padded(design.basis) if count > 30 else design.basis  # A copy must pay for itself.
    mean, sd = np.empty(count), np.empty(count)
    skewness, residual_squares = np.empty(count), np.empty(count)
    scale, margin = np.empty(count, np.float32), np.empty(count, np.float32)
    fitted, centred = np.empty((count, len(basis))), aligned_zeros(3, n)
    for first in range(0, count, 3):
        size = min(3, count - first)
        for i in range(size):
            total = 0.0
            for t in range(n):
                total += values[first + i, t]
            mean[first + i] = total / n
            centre(values[first + i], total / n, centred[i])
        dots(centred[:size], basis, fitted[first : first + size])
        for i in range(size):
            v, squares, cubes = first + i, 0.0, 0.0
            for t in range(centred.shape[1]):
                squares += centred[i, t] * centred[i, t]
                cubes += centred[i, t] * centred[i, t] * centred[i, t]
            sd[v] = math.sqrt(squares / (n - 1))
            skewness[v] = cubes / n / max(sd[v], 1e-20) ** 3
            residual_squares[v] = squares - sum_squares(fitted[v])
            inverse = 1 / max(residual_squares[v], 1e-20)
            scale[v], margin[v] = inverse, ROUNDING_ERROR * math.sqrt(squares * inverse)
    return Dosages(values, mean, sd, skewness, fitted, residual_squares, scale, margin)
