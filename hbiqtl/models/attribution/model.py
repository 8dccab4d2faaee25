"""All that the leads teach of cell types' effects, and the posteriors that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from hbiqtl.models.attribution.kernels import MARGINS, Plan, chi_squares
from hbiqtl.models.attribution.leakage import SLACK, Leakage, transformed
from hbiqtl.models.attribution.mixture import Mixture
from hbiqtl.models.attribution.patterns import Patterns
from hbiqtl.models.priors.likelihood import Platform, estimate_platform

ROUNDS = 6
MAX_LEAKAGE_LEADS = 2500
MAX_LIKELIHOODS = 8_000_000
"""More leads than fit in a table of this size are thinned evenly; they would add little."""
FAMILY_SHARE = 1 / 3
"""Estimates and calls give the families off the lineage only this share of their weight. In full
they cost a sixth of the true calls in 500 people, to cut false ones from 2% to 1%. The
patterns' probabilities, and so the verdicts, give them all of it.
"""


class Unshrunk(NamedTuple):
    """Unshrunk effects, per SD of the dosage."""

    b: np.ndarray
    v: np.ndarray
    sorted_cells: np.ndarray | None = None
    """(pairs, 2, types): their effects and standard errors; NaN for a type without data."""

    def take(self, rows: np.ndarray | slice) -> "Unshrunk":
        return Unshrunk(*(field[rows] for field in self if field is not None))

    def thinned(self, most: int) -> "Unshrunk":
        return self.take(slice(None, None, -(-len(self.b) // most)))

    def heterogeneity(self) -> np.ndarray:
        """The Wald test's p-value that all types' effects are equal."""
        types = self.b.shape[1]
        centring = np.eye(types) - 1 / types
        # Variance along the mean makes the matrix invertible, and meets nothing of the centred b.
        covariance = transformed(self.v, centring) + self.v[:, :1, :1]
        return chdtrc(types - 1, chi_squares(self.b @ centring, covariance))


class Posterior(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    lfsr: np.ndarray
    """All three are (pairs, types)."""
    pattern: np.ndarray
    """The likeliest."""
    pattern_probability: np.ndarray
    within: np.ndarray
    """(pairs, nodes): the probability that the pattern lies within each."""
    everywhere: np.ndarray
    """The probability that it has all types."""


@dataclass(frozen=True)
class Attribution:
    mixture: Mixture
    leakage: Leakage
    platform: Platform | None = None
    overlap: float = 0.0
    """The share of the bulk cohort who are also donors of sorted cells."""

    @classmethod
    def learn(
        cls, leads: Unshrunk, patterns: Patterns, mean_proportions: np.ndarray, overlap: float = 0
    ) -> "Attribution":
        leakage = Leakage.none(leads.v, mean_proportions)
        mixture = Mixture.even(leads.b, leakage.with_slack(leads.b, leads.v), patterns)
        most = max(MAX_LIKELIHOODS // len(mixture.weights), 1000)
        b, v, _ = leads.thinned(min(most, MAX_LEAKAGE_LEADS))
        s = leakage.with_slack(b, v)
        # D comes first, so that x is left with what graded effects cannot explain.
        for trading in np.arange(ROUNDS) > 0:
            inverse = np.linalg.inv(leakage.matrix * leakage.sizes)
            mixture = mixture.fitted(b @ inverse.T, transformed(s, inverse))
            leakage = leakage.fitted(b, s, mixture.components(), trading)
        model = cls(mixture, leakage, overlap=overlap)
        if leads.sorted_cells is not None:
            sources = *leakage.undone(leads.b, leads.v), *leads.sorted_cells.swapaxes(0, 1)
            model = replace(model, platform=estimate_platform(*sources))
        return replace(model, mixture=mixture.fitted(*model._corrected(leads.thinned(most))))

    def posterior(self, estimates: Unshrunk) -> Posterior:
        found, patterns = self._plan.sums(*self._corrected(estimates)), self.mixture.patterns
        sd = np.sqrt(np.maximum(np.einsum("ikk->ik", found.square) - found.mean**2, 0))
        signs = np.minimum(found.positive, found.negative)
        lfsr = (found.columns @ (1.0 - patterns.members) + signs).clip(max=1)
        odds = found.columns / self._shares
        total, best = odds.sum(axis=1), odds.argmax(axis=1)
        return Posterior(
            found.mean * self.leakage.sizes,
            sd * self.leakage.sizes,
            lfsr,
            best,
            odds[np.arange(len(best)), best] / total,
            patterns.within(odds) / total[:, None],
            odds[:, -1] / total,
        )

    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Of b less its noise: weights and (components, types, types) covariances."""
        leakage, w = self.leakage, self.leakage.mean_proportions
        components = self.mixture.components()
        covariances = transformed(components.covariances(), leakage.matrix * leakage.sizes)
        slack = SLACK**2 * (covariances @ w @ w)[:, None, None] * np.eye(len(w))
        return components.weights, covariances + slack

    @cached_property
    def _plan(self) -> Plan:
        components = self.mixture.components()
        weights = components.weights * self._shares[components.columns]
        return Plan.of(components._replace(weights=weights), MARGINS)

    @cached_property
    def _shares(self) -> np.ndarray:
        families = self.mixture.patterns.families
        return np.where(np.bincount(families)[families] > 1, FAMILY_SHARE, 1)

    def _corrected(self, estimates: Unshrunk) -> tuple[np.ndarray, np.ndarray]:
        """What bulk and sorted cells say of beta~. Sorted cells are free of the leakage."""
        b, s = self.leakage.undone(estimates.b, estimates.v)
        if self.platform is not None and estimates.sorted_cells is not None:
            b_seq, se_seq = estimates.sorted_cells.swapaxes(0, 1)
            b, s = self.platform.combine(b, s, b_seq, se_seq, self.overlap)
        sizes = self.leakage.sizes
        return b / sizes, s / np.outer(sizes, sizes)
