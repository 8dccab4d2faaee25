"""Clipping a CpG's errors about an effect, so that a few odd people do not choose its variant."""

import math

import numpy as np

from hbiqtl.accelerate import kernel

CLIP_SDS = 3.5
SD_PER_MAD = 1.4826


@kernel
def without_outliers(
    y: np.ndarray,
    observed: int,
    basis: np.ndarray,
    given: np.ndarray,
    own: np.ndarray,
    squares: float,
) -> tuple[np.ndarray, np.ndarray]:
    """What `given` leaves of y, with its errors about the fit of `own` clipped, and those errors.

    The first fit is the bulk's, because an outlier who is rich in a rare type would draw the
    K terms to itself. An error of one allele's size is let be: that person may be what tells
    two variants apart. squares: of the dosage whose terms `own` spans.
    """
    n, bulk = len(y), 0.0
    r = y = _residual(given, y)
    for t in range(n):
        bulk += own[0, t] * y[t]
    allele = abs(bulk) / math.sqrt(squares)
    for terms in (own[:1], own):
        fitted, error = _residual(terms, r), np.empty(n)
        for t in range(n):
            fitted[t] = r[t] - fitted[t]
            error[t] = y[t] - fitted[t]
        limit = max(CLIP_SDS * SD_PER_MAD * _largest(error, (observed + 1) // 2), allele)
        for t in range(n):
            error[t] = min(max(error[t], -limit), limit)
        r = _residual(given, _residual(basis, error))
        for t in range(n):
            r[t] += fitted[t]
    return r, _residual(own, r)


@kernel
def _residual(rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    """What orthonormal rows leave of x."""
    out = x.copy()
    for i in range(len(rows)):
        along = 0.0
        for t in range(len(x)):
            along += rows[i, t] * x[t]
        for t in range(len(x)):
            out[t] -= along * rows[i, t]
    return out


@kernel
def _largest(values: np.ndarray, rank: int) -> float:
    """The size of the rank-th largest, by bisection, which unlike sorting needs no branches."""
    low, step = 0.0, 0.0
    for t in range(len(values)):
        step += abs(values[t]) / rank
    for _ in range(40):
        step, above = step / 2, 0
        for t in range(len(values)):
            above += abs(values[t]) >= low + step
        low += step if above >= rank else 0.0
    return low
