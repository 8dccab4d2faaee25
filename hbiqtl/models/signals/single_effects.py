"""A CpG's residual as a sum of single effects, as in SuSiE (Wang et al. 2020).

An effect is one variant's, we do not know whose, and has a value in each cell type. Each is fitted
in turn to what the others leave. Variants are counted among the locus's, unless it says otherwise.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.scan.responses import Responses
from hbiqtl.models.signals.bayes_factors import Prior, bayes_factors
from hbiqtl.models.signals.conditional import Window

CLIP_SDS = 3.5
SD_PER_MAD = 1.4826
EXACT_COMPONENTS = 20
MAX_CYCLES, SETTLED = 10, 0.02
NEAR_SHARE, NEAR_LOG_BF, MIN_NEAR_LOG_BF = 0.9, 7.0, 1.0
"""A variant is near the best if its rough log Bayes factor is within that of this share of the
best's. One below the minimum is noise, of which only the sum matters."""
RIDGE = 1e-9
"""For each person. It lets a variant compete that has no carriers in some cell type."""


class Priors(NamedTuple):
    rough: Prior
    exact: Prior

    @classmethod
    def of(cls, prior: Prior) -> "Priors":
        return cls(prior.reduced(0), prior.reduced(EXACT_COMPONENTS))


class Effect(NamedTuple):
    log_bf: np.ndarray
    pip: np.ndarray
    beta_bulk: np.ndarray
    """These three have an entry for each variant of the window."""
    log_mean_bf: float
    per_allele: np.ndarray
    """What an allele of the likeliest variant does in each person."""
    fitted: np.ndarray
    """The posterior mean of each person's share, less what the covariates explain."""


class Grams:
    """Variants' A per SD of the dosage, worked out when first needed, for CpGs with like gaps."""

    def __init__(self, design: Design, responses: Responses, dosages: Dosages) -> None:
        self._model = design, responses, dosages
        self._known: dict[int, np.ndarray] = {}
        self.ridge = RIDGE * design.n_samples * np.eye(design.n_types)

    def of(self, cpg: int, variants: np.ndarray) -> np.ndarray:
        numbers = variants.tolist()
        if new := [v for v in numbers if v not in self._known]:
            rows = np.array(new)
            fit = least_squares(*self._model, np.full_like(rows, cpg), rows, rows < 0)
            grams = fit.grams[fit.gram_of] / self._model[2].sd[rows, None, None] ** 2
            self._known.update(zip(new, grams + self.ridge, strict=True))
        return np.array([self._known[v] for v in numbers])


@dataclass
class SingleEffects:
    """One CpG's model, on the mixing scale. Arrays over people are 0 at its gaps."""

    window: Window
    responses: Responses
    cpg: int
    grams: Grams
    priors: Priors

    def __post_init__(self) -> None:
        design, responses, j = self.window.design, self.responses, self.cpg
        self.effects: list[Effect] = []
        self.y, self._basis = responses.residuals[j, 1], design.basis
        self._observed = np.ones(design.n_samples, bool)
        self._observed[responses.gaps[responses.gap_start[j] : responses.gap_start[j + 1]]] = False
        if responses.n[j] < design.n_samples:
            self._basis = responses.gap_whitener[j] @ design.basis * self._observed
        seen = design.proportions * self._observed
        self._usual_gram = (seen @ seen.T + self.grams.ridge)[None]

    def add(self, variant: int) -> None:
        """Start an effect at this variant, and fit it."""
        error, near = self._error(), np.array([variant])
        values, _, mean = self._exact(error, error @ error / self.responses.n[self.cpg], near)
        none = np.empty(0)
        self.effects.append(Effect(none, none, none, 0, *self._fit(values, mean, np.ones(1))))
        self.refit(len(self.effects) - 1)

    def refit(self, index: int) -> None:
        window, dosages = self.window, self.window.dosages
        error = self._clipped(self._error(), self.effects[index].per_allele)
        variance, r = self._variance(error), error + self.effects[index].fitted

        # Rough Bayes factors take a variant's A to be what a dosage of its variance would give.
        cross = window.products(window.design.proportions * r)
        squares = dosages.residual_squares[window.first : window.stop] / len(r)
        beta_bulk = cross.sum(axis=0) / (squares * self.responses.n[self.cpg])
        log_bf, _ = bayes_factors(
            self._usual_gram, cross / np.sqrt(squares), variance, self.priors.rough
        )
        best = log_bf.max()
        cut = min(max(NEAR_SHARE * best - NEAR_LOG_BF, MIN_NEAR_LOG_BF), best - 1)
        near = np.flatnonzero(log_bf >= cut)
        values, exact, mean = self._exact(r, variance, window.first + near)
        # Where the rough values run high, the far variants must not gain by it.
        log_bf -= max(best - exact.max(), 0)
        log_bf[near] = exact

        pip = np.exp(log_bf - exact.max())
        log_mean_bf = exact.max() + np.log(pip.mean())
        pip /= pip.sum()
        fit = self._fit(values, mean, pip[near])
        self.effects[index] = Effect(log_bf, pip, beta_bulk, log_mean_bf, *fit)

    def settle(self) -> None:
        """Cycle over the effects, the newest of which is fitted, until no `pip` moves."""
        count, quiet = len(self.effects), 0
        for step in range(MAX_CYCLES * count):
            if quiet >= count - 1:
                return
            before = self.effects[step % count].pip
            self.refit(step % count)
            moved = np.abs(self.effects[step % count].pip - before).sum() / 2
            quiet = quiet + 1 if moved < SETTLED else 0

    def _error(self) -> np.ndarray:
        return self.y - sum(effect.fitted for effect in self.effects)

    def _residual(self, values: np.ndarray) -> np.ndarray:
        return values * self._observed - (self._basis @ values) @ self._basis

    def _clipped(self, error: np.ndarray, per_allele: np.ndarray) -> np.ndarray:
        """An error of one allele's size stays: that person may be what tells two variants apart."""
        sizes = np.abs(error[self._observed])
        sizes.partition(len(sizes) // 2)
        limit = np.maximum(CLIP_SDS * SD_PER_MAD * sizes[len(sizes) // 2], np.abs(per_allele))
        return self._residual(np.minimum(np.maximum(error, -limit), limit))

    def _variance(self, error: np.ndarray) -> float:
        """Relatives widen it as they do the bulk effect's."""
        design, squares = self.window.design, error @ error
        if len(design.related):
            among = 2 * error[design.related].prod(axis=1) @ design.relationship
            squares = max(squares, (squares + among) * design.relationship_scale())
        degrees = self.responses.n[self.cpg] - self.responses.rank[self.cpg] - len(self.effects)
        return max(squares, 1e-8 * self.y @ self.y) / degrees

    def _exact(
        self, r: np.ndarray, variance: float, variants: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The variants' dosages, log Bayes factors and (types, variants) means per allele."""
        dosages = self.window.dosages
        values, sd = dosages.values[variants].astype(np.float64), dosages.sd[variants]
        cross = (self.window.design.proportions * r) @ values.T / sd
        grams = self.grams.of(self.cpg, variants)
        log_bf, mean = bayes_factors(grams, cross, variance, self.priors.exact)
        return values, log_bf, mean / sd

    def _fit(
        self, values: np.ndarray, mean: np.ndarray, pip: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        proportions = self.window.design.proportions
        fitted = np.einsum("kn,kn->n", proportions, (mean * pip) @ values)
        return mean[:, pip.argmax()] @ proportions, self._residual(fitted)
