"""False discovery rates."""

import numpy as np


def bh_q_values(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg adjusted p-values. NaN stays NaN and is not counted as a test."""
    tested = np.flatnonzero(~np.isnan(p))
    order = tested[np.argsort(p[tested], kind="stable")]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1)
    return q


def cpg_p_values(lead_p: np.ndarray, n_variants: np.ndarray) -> np.ndarray:
    """Bonferroni over a CpG's window."""
    return np.minimum(lead_p * n_variants, 1)


def pair_level(q_values: np.ndarray, level: float) -> float:
    """A pair is significant when its p, scaled like its CpG's, is at most this."""
    share = int((q_values <= level).sum()) / max(int((q_values >= 0).sum()), 1)
    return level * share
