"""Model posteriors under Zellner's g-prior, and EM for g and the model weights.

Up to a factor that all models share, p(y|m) = (1 + g)^(-d/2) Q^(-nu/2), where Q = S0 - s E and
s = g / (1 + g).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.markers.evidence import ModelEvidence

START_G, MAX_G = 1000.0, 1e8
TOLERANCE = 1e-8
MAX_ITERATIONS = 500
MIN_LOG_RATIO = -345.0
"""Likelihood ratios stop at 1e-150, short of the subnormal numbers that are slow to multiply."""


@dataclass(frozen=True)
class ModelPrior:
    g: float
    weights: np.ndarray
    degrees: np.ndarray
    """d of each partition."""

    @property
    def shrinkage(self) -> float:
        return self.g / (1 + self.g)

    @property
    def odds(self) -> np.ndarray:
        """Each partition's posterior, up to a factor, among those that fit equally well."""
        return self.weights * (1 + self.g) ** (-self.degrees / 2)

    def posteriors(self, evidence: ModelEvidence) -> np.ndarray:
        """z, as (partitions, tested CpGs)."""
        z = np.empty_like(evidence.unexplained)
        _expectations(evidence.unexplained, evidence.nu, self.odds, self.g, z)
        return z


@dataclass(frozen=True)
class Estimate:
    prior: ModelPrior
    iterations: int
    converged: bool


def estimate_prior(
    evidence: Sequence[ModelEvidence],
    degrees: np.ndarray,
    g_range: tuple[float, float],
    learn_weights: bool,
    spread: Callable[..., Any] = map,
) -> Estimate:
    """Iterate EM to its fixed point. `spread` is a `map`, which may use threads.

    Plain EM crawls while a weight drains towards zero, so every two steps are followed by a
    leap along them (SQUAREM; Varadhan and Roland 2008), kept only if the posterior rises.
    """
    n_cpgs, n_models = sum(len(part.nu) for part in evidence), len(degrees)

    def prior_at(point: np.ndarray) -> ModelPrior:
        g = float(np.clip(np.expm1(min(point[0], 100)), *g_range))
        weights = np.exp(np.maximum(point[1:] - point[1:].max(), -50))
        return ModelPrior(g, weights / weights.sum(), degrees)

    def step(point: np.ndarray) -> tuple[np.ndarray, float]:
        """The next point, as log(1 + g) and log weights, and this one's log posterior."""
        prior = prior_at(point)
        odds, no_z = prior.odds, np.empty((n_models, 0))
        parts = spread(lambda e: _expectations(e.unexplained, e.nu, odds, prior.g, no_z), evidence)
        sums = np.sum(list(parts), axis=0)
        counts, (signal, log_likelihood) = sums[:-2], sums[-2:]
        g = np.clip(signal / (counts @ degrees) - 1, *g_range)
        weights = (counts + 1) / (n_cpgs + n_models) if learn_weights else prior.weights
        return np.log([1 + g, *weights]), log_likelihood + np.log(prior.weights).sum()

    point = np.log([1 + np.clip(START_G, *g_range), *np.full(n_models, 1 / n_models)])
    iterations, longest = 0, 4.0
    while iterations < MAX_ITERATIONS:
        first, _ = step(point)
        moved = np.abs([first[0] - point[0], *(np.exp(first[1:]) - np.exp(point[1:]))])
        if moved.max() < TOLERANCE:
            return Estimate(prior_at(first), iterations + 1, True)
        second, height = step(first)
        slope, bend = first - point, second - 2 * first + point
        length = np.clip(np.linalg.norm(slope) / (np.linalg.norm(bend) + 1e-300), 1, longest)
        landed, new_height = step(point + 2 * length * slope + length**2 * bend)
        if new_height >= height - 1e-12 * abs(height):
            point, longest = landed, max(longest, 4 * length)
        else:
            point, longest = second, max(1, length / 4)
        iterations += 3
    return Estimate(prior_at(point), iterations, False)


@kernel
def _expectations(
    unexplained: np.ndarray, nu: np.ndarray, odds: np.ndarray, g: float, z: np.ndarray
) -> np.ndarray:
    """Each partition's sum of z, then sum(nu z E / Q), then the log likelihood.

    Fills z unless it has no columns. Partition 1 is `all`, which has the least Q. As nu is a
    whole number, (Q_all / Q)^(nu / 2) comes from squaring, which vectorises where exp does not.
    """
    n_models, n_cpgs = unexplained.shape
    tile, rest = 256, 1 / (1 + g)
    sums = np.zeros(n_models + 2)
    terms = np.empty((n_models, tile))
    least_q, floor, base = np.empty(tile), np.empty(tile), np.empty(tile)
    inverse_q, total, signal = np.empty(tile), np.empty(tile), np.empty(tile)
    for start in range(0, n_cpgs, tile):
        size = min(tile, n_cpgs - start)
        power, finest = nu[start : start + size], unexplained[1, start : start + size]
        highest = 0
        for i in range(size):
            least_q[i] = rest + (1 - rest) * finest[i]
            floor[i] = np.exp(2 * MIN_LOG_RATIO / power[i])
            total[i] = signal[i] = 0.0
            highest = max(highest, power[i])
        for m in range(n_models):
            left, term, scale = unexplained[m, start : start + size], terms[m], odds[m]
            for i in range(size):
                inverse_q[i] = 1 / (rest + (1 - rest) * left[i])
                base[i] = max(least_q[i] * inverse_q[i], floor[i])
            for i in range(size):
                root = np.sqrt(base[i])
                term[i] = scale * (root if power[i] & 1 else 1.0)
            bit = 2
            while bit <= highest:
                for i in range(size):
                    factor = base[i]
                    term[i] *= factor if power[i] & bit else 1.0
                    base[i] = factor * factor
                bit *= 2
            for i in range(size):
                total[i] += term[i]
                signal[i] += term[i] * (1 - left[i]) * inverse_q[i]
        for i in range(size):
            sums[n_models] += power[i] * signal[i] / total[i]
            sums[n_models + 1] += np.log(total[i]) - power[i] / 2 * np.log(least_q[i])
            total[i] = 1 / total[i]
        for m in range(n_models):
            term, count = terms[m], 0.0
            for i in range(size):
                count += term[i] * total[i]
            sums[m] += count
            if z.shape[1]:
                for i in range(size):
                    z[m, start + i] = term[i] * total[i]
    return sums
