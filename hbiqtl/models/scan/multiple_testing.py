"""False discovery rates, and HBI's published rule."""

import numpy as np
from scipy.special import ndtri

PUBLISHED_LEVEL = 0.05


def bh_q_values(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg adjusted p-values. NaN stays NaN and is not counted as a test."""
    tested = np.flatnonzero(~np.isnan(p))
    order = tested[np.argsort(p[tested], kind="stable")]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1)
    return q


def cpg_p_values(lead_p: np.ndarray, n_tests: np.ndarray) -> np.ndarray:
    """Bonferroni over the tests that a CpG's window counts as."""
    return np.minimum(lead_p * n_tests, 1)


def pair_level(q_values: np.ndarray, level: float) -> float:
    """A pair is significant when its p, scaled like its CpG's, is at most this."""
    share = int((q_values <= level).sum()) / max(int((q_values >= 0).sum()), 1)
    return level * share


def published_threshold(n_pairs: np.ndarray | int, n_types: int) -> np.ndarray:
    return PUBLISHED_LEVEL / np.maximum(n_pairs, 1) / n_types


def published_z(threshold: np.ndarray | float) -> np.ndarray:
    return -ndtri(threshold / 2)


def passes_published(beta: np.ndarray, se: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    """Whether HBI's normal p-value is below the threshold, for (pairs, types) estimates."""
    return np.abs(beta) > published_z(threshold) * se
