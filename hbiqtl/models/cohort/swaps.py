"""Whether each sample's methylation follows its own genotypes at the strongest meQTLs."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from hbiqtl.models.scan.design import Design

MIN_INFORMATION = 30
"""The sum of r^2 / (1 - r^2) over meQTLs. Below it, noise could hide a swap."""
FALSE_ALARMS = 0.002
"""For the whole cohort."""


class Scores(NamedTuple):
    agreement: np.ndarray
    """The slope of a sample's methylation on what its genotypes predict: 1 if right, 0 if not."""
    suspect: np.ndarray
    best_match: np.ndarray
    """For a suspect, the sample whose genotypes fit its methylation; otherwise -1."""


def score_samples(design: Design, methylation: np.ndarray, dosages: np.ndarray) -> Scores | None:
    """Both are (meQTLs, n), from independent loci; methylation may have NaN. None if too weak."""
    seen = ~np.isnan(methylation)
    filled = np.where(seen, methylation, np.nanmean(methylation, axis=1, keepdims=True))
    # Clipped, so that one wild value does not condemn a sample.
    y, g = _standard_residual(design, filled).clip(-3, 3), _standard_residual(design, dosages)
    r = (y * g).mean(axis=1, keepdims=True)
    # No single locus may outweigh many.
    weight = seen / np.maximum(1 - r**2, 0.2)
    predicted = r * g
    if (weight * r**2).mean(axis=1).sum() < MIN_INFORMATION:
        return None
    agreement, error = _slopes(y, weight, predicted)
    agreement[~seen.any(axis=0)] = np.nan
    least_z = -NormalDist().inv_cdf(FALSE_ALARMS / y.shape[1])
    suspect = (agreement < 0.5) & (1 - agreement > least_z * error)
    likeliest, best_match = np.full((2, y.shape[1]), -1)
    for i in np.flatnonzero(agreement < 0.5):
        own, own_weight = y[:, i : i + 1], weight[:, i : i + 1]
        likeliest[i] = best = (own_weight * (own - predicted) ** 2).sum(axis=0).argmin()
        (slope,), (slope_error,) = _slopes(own, own_weight, predicted[:, best : best + 1])
        if best != i and slope > max(0.5, least_z * slope_error):
            best_match[i] = best
    # The other half of a swap needs less evidence, as it is no longer one choice among n.
    for i in np.flatnonzero(likeliest >= 0):
        other = likeliest[i]
        if other != i and likeliest[other] == i and (suspect[other] or best_match[other] == i):
            best_match[i], best_match[other] = other, i
    return Scores(agreement, suspect | (best_match >= 0), best_match)


def _standard_residual(design: Design, values: np.ndarray) -> np.ndarray:
    residual = values - (values @ design.basis.T) @ design.basis
    return residual / np.maximum(residual.std(axis=1, keepdims=True), 1e-300)


def _slopes(y: np.ndarray, weight: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By column: weighted least squares through 0, with an error that grows for a noisy array."""
    information = np.maximum((weight * x**2).sum(axis=0), 1e-9)
    slope = (weight * x * y).sum(axis=0) / information
    noise = (weight * (y - slope * x) ** 2).sum(axis=0) / np.maximum((weight > 0).sum(axis=0), 1)
    return slope, np.sqrt(np.maximum(noise, 1) / information)
