"""Which cell types an effect lies in: empirical Bayes over patterns of the lineage.

    b ~ N(beta, S)        beta ~ sum_c pi_c N(0, U_c)

Effects are per SD of the dosage. A component is a pattern (the types with an effect), a
correlation among them and a scale, in the manner of mash (Urbut et al. 2019).
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.attribution import CALL_LFSR as CALL_LFSR
from hbiqtl.models.attribution.kernels import Shapes, evaluate

CORRELATIONS = (1.0, 0.9, 0.5, 0.0)
PROPORTION_ERROR = 0.15
PSEUDO_OBSERVATIONS = 10
MIN_LEADS_FOR_PATTERNS = 30
SLICE = 512
LIKELIHOOD_ENTRIES = 8_000_000
"""More leads than fit in a table of this size are thinned evenly; they would add little."""


@dataclass(frozen=True)
class Mixture:
    patterns: list[tuple[int, ...]]
    shapes: Shapes
    scales: np.ndarray
    weights: np.ndarray
    """(shapes, scales)."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Mixture":
        patterns = list(map(tuple, stored["patterns"]))
        shapes = _shapes(patterns, max(map(len, patterns)))
        return cls(patterns, shapes, np.array(stored["scales"]), np.array(stored["weights"]))

    def to_json(self) -> dict[str, Any]:
        numbers = {"scales": self.scales.tolist(), "weights": self.weights.tolist()}
        return {"patterns": self.patterns} | numbers

    def covariances(self) -> np.ndarray:
        """(components, types, types)."""
        loadings = self.shapes.coordinate[:, :, None] == np.arange(self.shapes.precision.shape[1])
        shapes = loadings @ np.linalg.pinv(self.shapes.precision) @ loadings.mT
        return np.concatenate(shapes[:, None] * self.scales[:, None, None] ** 2)

    def pattern_weights(self) -> np.ndarray:
        return np.bincount(self.shapes.pattern, self.weights.sum(axis=1))


class Posterior(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    lfsr: np.ndarray
    """All three are (pairs, types)."""
    patterns: np.ndarray
    """(pairs, patterns) probabilities."""


def lineage_patterns(n_types: int, clades: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """Each type, each two types, each clade, and all types."""
    types = range(n_types)
    groups = [*itertools.combinations(types, 1), *itertools.combinations(types, 2), *clades, types]
    return list(dict.fromkeys(tuple(sorted(group)) for group in groups))


def with_proportion_error(b: np.ndarray, v: np.ndarray, mean_proportions: np.ndarray) -> np.ndarray:
    """S: errors in the proportions leak a share of the bulk effect into every type."""
    leak = (PROPORTION_ERROR * (b @ mean_proportions)) ** 2
    return v + leak[:, None, None] * np.eye(b.shape[1])


def learn_mixture(b: np.ndarray, s: np.ndarray, patterns: Sequence[tuple[int, ...]]) -> Mixture:
    """Fit the weights by EM to (leads, types) effects with (leads, types, types) covariances.

    An empty pattern is a null component, for effects that were not selected as significant.
    """
    shapes = _shapes(patterns, b.shape[1])
    variance = np.diagonal(s, axis1=1, axis2=2)
    smallest = np.sqrt(variance.min()) / 2
    largest = max(2 * np.sqrt(max((b**2 - variance).max(), 0)), 2 * smallest)
    scales = smallest * 2.0 ** np.arange(math.ceil(math.log2(largest / smallest)) + 1)
    share = 1 / np.bincount(shapes.pattern)[shapes.pattern] / len(patterns) / len(scales)
    even = np.repeat(share[:, None], len(scales), axis=1)
    mixture = Mixture(list(patterns), shapes, scales, even)
    step = math.ceil(len(b) / max(LIKELIHOOD_ENTRIES // even.size, 1000))
    parts = _in_slices(b[::step], s[::step], replace(mixture, weights=np.ones_like(even)), True)
    # Values that single precision holds only as subnormals would slow EM down.
    likelihood = np.concatenate([(each * (each > 1e-30)).astype(np.float32) for *_, each in parts])
    weights = _maximise(likelihood, PSEUDO_OBSERVATIONS * even.ravel())
    return replace(mixture, weights=weights.reshape(even.shape))


def posterior(b: np.ndarray, s: np.ndarray, mixture: Mixture) -> Posterior:
    slices = []
    for moments, by_pattern, _ in _in_slices(b, s, mixture, False):
        mean, square, positive, negative, zero = np.moveaxis(moments, -1, 0)
        sd = np.sqrt(np.maximum(square - mean**2, 0))
        lfsr = np.minimum(zero + np.minimum(positive, negative), 1)
        slices.append((mean, sd, lfsr, by_pattern))
    return Posterior(*map(np.concatenate, zip(*slices, strict=True)))


def _in_slices(
    b: np.ndarray, s: np.ndarray, mixture: Mixture, each: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Few enough pairs at a time to stay in the CPU's cache; an empty input is one slice."""
    for start in range(0, max(len(b), 1), SLICE):
        own = slice(start, start + SLICE)
        yield evaluate(b[own], s[own], mixture.shapes, mixture.scales, mixture.weights, each)


def _shapes(patterns: Sequence[tuple[int, ...]], n_types: int) -> Shapes:
    rows = []
    for index, pattern in enumerate(patterns):
        for correlation in CORRELATIONS if len(pattern) > 1 else CORRELATIONS[:1]:
            # Perfectly correlated types share one coordinate.
            rank = min(1, len(pattern)) if correlation == 1 else len(pattern)
            coordinate = np.full(n_types, -1)
            coordinate[list(pattern)] = np.arange(len(pattern)) if rank > 1 else 0
            covariance = correlation + (1 - correlation) * np.eye(rank)
            precision = np.zeros((n_types, n_types))
            precision[:rank, :rank] = np.linalg.inv(covariance)
            rows.append((index, rank, coordinate, precision, np.linalg.det(covariance)))
    return Shapes(*map(np.array, zip(*rows, strict=True)))


@kernel
def _maximise(likelihood: np.ndarray, pseudo: np.ndarray) -> np.ndarray:
    """EM for mixture weights, until a step adds under 1e-6 to the log-likelihood per lead."""
    count, size = likelihood.shape
    weights, claims = pseudo / pseudo.sum(), np.empty(size)
    previous = -np.inf
    for _ in range(2000):
        objective = 0.0
        for c in range(size):
            claims[c] = 0.0
            objective += pseudo[c] * math.log(weights[c])
        for i in range(count):
            total = 1e-300
            for c in range(size):
                total += likelihood[i, c] * weights[c]
            objective += math.log(total)
            inverse = 1 / total
            for c in range(size):
                claims[c] += likelihood[i, c] * inverse
        weights = weights * claims + pseudo
        weights /= weights.sum()
        if objective - previous < 1e-6 * count:
            break
        previous = objective
    return weights
