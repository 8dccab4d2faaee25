"""The prior of effects: a mixture of normals over patterns of the lineage.

    b ~ N(beta, S)        beta ~ sum_c pi_c N(0, U_c)

Effects are per SD of the dosage. A component is a pattern (the types with an effect), a
correlation among them and a scale, in the manner of mash (Urbut et al. 2019).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hbiqtl.models.attribution.kernels import LIKELIHOODS, Components, Plan
from hbiqtl.models.attribution.patterns import Patterns

CORRELATIONS = (1.0, 0.97, 0.9, 0.75, 0.5, 0.0)
FAMILY_CORRELATIONS = (1.0, 0.75)
"""For a family of several patterns."""
MIN_LEADS_FOR_PATTERNS = 30
MERGED_WEIGHT = 0.03
WIDE_STEPS, NARROW_STEPS, NARROW_WEIGHTS = 8, 60, 150


@dataclass(frozen=True)
class Mixture:
    patterns: Patterns
    scales: np.ndarray
    weights: np.ndarray
    """By family, then correlation, then scale."""

    @classmethod
    def even(cls, b: np.ndarray, s: np.ndarray, patterns: Patterns) -> "Mixture":
        """The same weight on each family, with scales that span these errors and effects."""
        variance = np.diagonal(s, axis1=1, axis2=2)
        smallest = np.sqrt(variance.min()) / 2
        largest = max(2 * np.sqrt(max((b**2 - variance).max(), 0)), 2 * smallest)
        scales = smallest * 2.0 ** np.arange(math.ceil(math.log2(largest / smallest)) + 1)
        mixture = cls(patterns, scales, np.zeros(0))
        return replace(mixture, weights=mixture._even_weights())

    def fitted(self, b: np.ndarray, s: np.ndarray) -> "Mixture":
        """With weights learned from (leads, types) effects and their covariances."""
        likelihood = Plan.of(self._grid[0], LIKELIHOODS).sums(b, s).columns
        # Values that single precision holds only as subnormals would slow EM down.
        likelihood = np.maximum(likelihood, 1e-20, dtype=np.float32)
        # A few dozen leads would be overfitted, and need more pseudo-observations than ten.
        pseudo = (10 + 4000 / (len(b) + 50)) * self._even_weights()
        weights = _em(likelihood, 0, pseudo, self.weights, WIDE_STEPS)
        # EM is slow to settle, and only the heavy weights have far to go.
        heavy = np.sort(np.argsort(-weights, kind="stable")[:NARROW_WEIGHTS])
        light = weights.astype(np.float32)
        light[heavy] = 0
        weights[heavy] = _em(
            likelihood[:, heavy], likelihood @ light, pseudo[heavy], weights[heavy], NARROW_STEPS
        )
        return replace(self, weights=weights)

    def components(self) -> Components:
        """Their columns are the patterns. Most weigh next to nothing, and a pattern's lightest
        become one, of their total weight and mean covariance. A family's lightest are dropped,
        and its dear ones, of full rank, are merged over the scales.
        """
        (shares, _, r, variances, column), pattern = self._grid
        weights, ordered = shares * self.weights[column], np.sort(self.weights)
        light = self.weights[column] < ordered[np.searchsorted(ordered.cumsum(), MERGED_WEIGHT)]
        kept, merged = ~light | (shares == 1), light | (shares < 1) & (r < 1)
        keys = (2 * pattern + (r < 1)) * (len(ordered) + 1) + np.where(merged, 0, column + 1)
        _, first, group = np.unique(keys[kept], return_index=True, return_inverse=True)
        total, variance, covariance = (
            np.bincount(group, (weights * x)[kept]) for x in (1, variances, variances * r)
        )
        pattern = pattern[kept][first]
        own = self.patterns.members[pattern], covariance / variance, variance / total
        return Components(total / total.sum(), *own, pattern)

    @property
    def _grid(self) -> tuple[Components, np.ndarray]:
        """Every component, with its share of the weight in its column; and their patterns."""
        members, families, _ = self.patterns
        sizes, r = np.bincount(families)[families], np.array(CORRELATIONS)
        allowed = (sizes == 1)[:, None] | np.isin(r, FAMILY_CORRELATIONS)
        allowed &= (members.sum(axis=1) > 1)[:, None] | (r == 1)
        shape = (*allowed.shape, len(self.scales))
        pattern, index, scale = np.nonzero(np.broadcast_to(allowed[:, :, None], shape))
        keys = np.ravel_multi_index((families[pattern], index, scale), shape)
        column = np.unique(keys, return_inverse=True)[1]
        own = members[pattern], r[index], self.scales[scale] ** 2
        return Components(1 / sizes[pattern], *own, column), pattern

    def _even_weights(self) -> np.ndarray:
        grid, pattern = self._grid
        weights = np.bincount(grid.columns, grid.weights / np.bincount(pattern)[pattern])
        return weights / weights.sum()


def _em(
    likelihood: np.ndarray,
    others: np.ndarray | float,
    pseudo: np.ndarray,
    weights: np.ndarray,
    steps: int,
) -> np.ndarray:
    """The weights keep their sum. others: each lead's likelihood from components that are fixed."""
    total = weights.sum()
    for _ in range(steps):
        claims = weights * (1 / (likelihood @ weights.astype(np.float32) + others) @ likelihood)
        weights = (claims + pseudo) * total / (claims + pseudo).sum()
    return weights
