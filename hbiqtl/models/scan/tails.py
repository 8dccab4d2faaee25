"""Tail probabilities in logs, because strong meQTLs underflow."""

import functools
import math

import numpy as np

from hbiqtl.accelerate import kernel

TABLE_LOG_P, TABLE_STEPS = 60, 2048


@kernel
def _fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22)."""
    # Convergents are kept as ratios top / bottom, with the older ones scaled to match.
    top_before, bottom_before, top, bottom = 0.0, 1.0, 1.0, 1.0
    for m in range(10_000):
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        top_before, bottom_before = top + odd * top_before, bottom + odd * bottom_before
        top, bottom = top_before + even * top, bottom_before + even * bottom
        if abs(top * bottom_before - top_before * bottom) <= 1e-14 * abs(top * bottom_before):
            break
        if m % 4 == 3:
            scale = 1 / bottom
            top_before, bottom_before = top_before * scale, bottom_before * scale
            top, bottom = top * scale, 1.0
    return top / bottom


@kernel
def log_r2_tail(r2: np.ndarray, terms: int, residual_df: int) -> np.ndarray:
    """log P(R2 >= r2) for `terms` regressors: the tail of Beta(d / 2, (m - d) / 2)."""
    a, b = terms / 2, (residual_df - terms) / 2
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    out = np.empty(len(r2))
    for i in range(len(r2)):
        x = min(max(r2[i], 1e-300), 1 - 1e-15)
        log_front = a * math.log(x) + b * math.log1p(-x) - log_beta
        # The lower tail's fraction is the quicker until its complement starts to cancel.
        if x < min((a + 3) / (a + b + 2), (a + 1) / (a + b + 2) + 0.02):
            out[i] = math.log1p(-math.exp(log_front) * _fraction(a, b, x) / a)
        else:
            out[i] = log_front + math.log(_fraction(b, a, 1 - x) / b)
    return out


def interpolated_log_r2_tail(r2: np.ndarray, terms: int, residual_df: int) -> np.ndarray:
    """The same to within 1e-9, and four times as fast where p is not tiny."""
    out = _interpolate(r2, *_table(terms, residual_df))
    if len(beyond := np.isnan(out).nonzero()[0]):
        out[beyond] = log_r2_tail(r2[beyond], terms, residual_df)
    return out


@functools.cache
def _table(terms: int, residual_df: int) -> tuple[float, np.ndarray]:
    """log p at even steps of z = sqrt(-log(1 - r2)), in which it is nearly a parabola."""
    step = min(1, math.sqrt(TABLE_LOG_P / (residual_df - terms) * 2)) / TABLE_STEPS
    r2 = -np.expm1(-((step * np.arange(TABLE_STEPS)) ** 2))
    return step, log_r2_tail(r2, terms, residual_df)


@kernel
def _interpolate(r2: np.ndarray, step: float, table: np.ndarray) -> np.ndarray:
    """A cubic through the four nearest entries; NaN past the table's end."""
    out = np.full(len(r2), np.nan)
    for i in range(len(r2)):
        place = math.sqrt(-math.log1p(-r2[i])) / step
        if place < len(table) - 3:
            first = max(int(place) - 1, 0)
            a, b, c, d = table[first], table[first + 1], table[first + 2], table[first + 3]
            t = place - first
            bend = (c - 2 * b + a) / 2 + (t - 2) * (d - 3 * c + 3 * b - a) / 6
            out[i] = min(a + t * (b - a + (t - 1) * bend), 0.0)
    return out
