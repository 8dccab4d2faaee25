"""Beta values and M-values."""

import numpy as np

BETA_MARGIN = 0.001
SATURATED = 0.1


def clipped_beta(beta: np.ndarray) -> np.ndarray:
    """Keep beta values off 0 and 1, where M-values are infinite."""
    return np.clip(beta, BETA_MARGIN, 1 - BETA_MARGIN)


def m_values(beta: np.ndarray) -> np.ndarray:
    beta = clipped_beta(beta)
    return np.log2(beta / (1 - beta))


def beta_values(m: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp2(-m))


def to_m_scale(values: np.ndarray, scale: str) -> np.ndarray:
    """The response of the scan, from values whose `scale` is beta, m or as-is."""
    return m_values(values) if scale == "beta" else values


def mixing_divisor(mean_beta: np.ndarray) -> np.ndarray:
    """The change in beta value that one M-value makes, at a CpG's mean."""
    return np.log(2) * mean_beta * (1 - mean_beta)


def points_per_unit(mean_beta: np.ndarray) -> np.ndarray:
    """The percentage points of methylation in an effect of 1 on the mixing scale."""
    return 100 * mixing_divisor(mean_beta)


def is_saturated(beta: np.ndarray) -> np.ndarray:
    """Whether a level is so near 0 or 1 that it leaves little room for an effect."""
    return (beta < SATURATED) | (beta > 1 - SATURATED)


def to_mixing_scale(values: np.ndarray, scale: str) -> tuple[np.ndarray, np.ndarray]:
    """Values on the scale where cells mix, in M-value units, and each CpG's mean beta value.

    values: (cpgs, samples), NaN where missing. An as-is phenotype has no mean beta value.
    """
    if scale == "as-is":
        return values, np.full(len(values), np.nan)
    beta = clipped_beta(values) if scale == "beta" else beta_values(values)
    mean = np.nanmean(beta, axis=1)
    return beta / mixing_divisor(mean)[:, None], mean


def type_levels(proportions: np.ndarray, mixing: np.ndarray, mean_beta: np.ndarray) -> np.ndarray:
    """Each type's mean beta value (or as-is value), by regression on (types, n) proportions."""
    if (gaps := np.isnan(mixing)).any():
        mixing = np.where(gaps, np.nanmean(mixing, axis=1, keepdims=True), mixing)
    levels = np.linalg.solve(proportions @ proportions.T, proportions @ mixing.T)
    return (levels * np.nan_to_num(mixing_divisor(mean_beta), nan=1)).T
