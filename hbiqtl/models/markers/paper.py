"""The published model: Zellner's g-prior around b0, and equal weights for the models.

A model with d blocks explains E of the sum of squares S0. Up to a factor that all models share,
p(y|m) = (1 + g)^(-d/2) Q^(-nu/2), where Q = S0 - s E and s = g / (1 + g).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.evidence import SortedDesign, statuses

MIN_G, MAX_G = 1.0, 1e8
MIN_LOG_RATIO = -345.0
"""Likelihood ratios stop at 1e-150, short of the subnormal numbers that are slow to multiply."""


@dataclass(frozen=True)
class Explained:
    status: np.ndarray
    """Per CpG. The other arrays cover the tested CpGs only."""
    share: np.ndarray
    """(models, tested): E / S0."""
    nu: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, design: SortedDesign, models: Candidates) -> "Explained":
        """values: (cpgs, samples), NaN where missing."""
        equations = design.equations(values)
        status = statuses(values, equations, len(models.cell_types))
        tested = status == 0
        score, counts = equations.score[:, tested], equations.counts[:, tested]
        blocks = map(models.blocks, range(len(models.members)))
        explained = np.array([((a @ score) ** 2 / (a @ counts)).sum(axis=0) for a in blocks])
        return cls(status, np.minimum(explained / equations.total[tested], 1), equations.nu[tested])


@dataclass(frozen=True)
class GPrior:
    g: float
    degrees: np.ndarray
    """d of each model."""

    @classmethod
    def learn(
        cls,
        parts: Sequence[Explained],
        models: Candidates,
        g: float | None,
        spread: Callable[..., Any],
    ) -> "GPrior":
        """Unless g is given, find the fixed point of its EM step. `spread` is a `map`."""
        degrees = np.array([len(models.blocks(m)) for m in range(len(models.members))])

        def step(log_g: float) -> float:
            prior = cls(np.exp(log_g), degrees)
            signal, blocks = np.sum(list(spread(prior._expectations, parts)), axis=0)
            return np.log(np.clip(signal / blocks - 1, MIN_G, MAX_G)) - log_g

        return cls(g or float(np.exp(brentq(step, *np.log([MIN_G, MAX_G]), xtol=1e-8))), degrees)

    @property
    def weights(self) -> np.ndarray:
        return np.full(len(self.degrees), 1 / len(self.degrees))

    def posteriors(self, part: Explained) -> np.ndarray:
        """z, as (models, tested CpGs)."""
        logs = -part.nu / 2 * np.log(self._q(part)) - self.degrees[:, None] / 2 * np.log1p(self.g)
        z = np.exp(np.maximum(logs - logs.max(axis=0), MIN_LOG_RATIO))
        return z / z.sum(axis=0)

    def _q(self, part: Explained) -> np.ndarray:
        return 1 - self.g / (1 + self.g) * part.share

    def _expectations(self, part: Explained) -> tuple[float, float]:
        """The sums of z nu E / Q, and of z d."""
        z = self.posteriors(part)
        return (z * part.share / self._q(part)).sum(axis=0) @ part.nu, z.sum(axis=1) @ self.degrees
