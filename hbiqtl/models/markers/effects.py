"""How far a marker's cell types lie from its reference, between groups and in new samples."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import ndtr

from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.evidence import MIN_VARIATION, SortedDesign, chunks, invert

Z_95 = 1.959964
RANGE_EDGES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
SEX_DIFFERENCE, SEX_PROBABILITY = 0.10, 0.95


@dataclass(frozen=True)
class MarkerEffects:
    """Posteriors under one model, each (cpgs, members). NaN where it needs an absent reference."""

    mean: np.ndarray
    mean_sd: np.ndarray
    reference_mean: np.ndarray
    delta: np.ndarray
    sd: np.ndarray
    noise_variance: np.ndarray
    """v, the posterior mean of sigma^2."""

    def take(self, rows: np.ndarray) -> "MarkerEffects":
        return MarkerEffects(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def least_difference(self) -> np.ndarray:
        """The member nearest the reference; without a reference, the range of the means."""
        nearest = np.abs(self.delta).min(axis=1)
        return np.where(np.isnan(nearest), np.ptp(self.mean, axis=1), nearest)


def estimate_effects(
    values: np.ndarray,
    rows: np.ndarray,
    design: SortedDesign,
    models: Candidates,
    model: int,
    g: float | None,
) -> MarkerEffects:
    """values: (cpgs, samples), of which `rows` are tested CpGs. Without g the prior is flat."""
    blocks, n_members = models.blocks(model), len(models.members[model])
    parts = [
        _effects(values[rows[part]], design, blocks, n_members, g / (1 + g) if g else 1)
        for part in chunks(len(rows), values.shape[1])
    ]
    return MarkerEffects(*np.concatenate(parts, axis=1))


def _effects(
    values: np.ndarray, design: SortedDesign, blocks: np.ndarray, n_members: int, s: float
) -> np.ndarray:
    """MarkerEffects' fields, stacked. `blocks` has the members first, then any reference."""
    # Donors differ in level, and that variation counts for the means but not for contrasts.
    plain = SortedDesign(design.types, None, design.b0)
    mean, variance, v = _posterior(values, plain, blocks, s)
    mean += design.b0
    if n_members == len(blocks):
        reference_mean = delta = delta_variance = np.full(len(values), np.nan)
    elif design.paired:
        reference_mean = mean[-1]
        delta, delta_variance, v = _posterior(values, design, blocks[:-1], s)
    else:
        reference_mean = mean[-1]
        delta, delta_variance = mean[:-1] - mean[-1], variance[:-1] + variance[-1]
    mean_sd, sd = np.sqrt(variance[:n_members]), np.sqrt(delta_variance)
    columns = (mean[:n_members], mean_sd, reference_mean, delta, sd, v)
    return np.stack(np.broadcast_arrays(*columns)).transpose(0, 2, 1)


def _posterior(
    values: np.ndarray, design: SortedDesign, blocks: np.ndarray, s: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The blocks' coefficients shrunk by s, their variances, and the noise variance."""
    equations = design.equations(values)
    c, u = equations.project(blocks)
    inverse = invert(c)[0]
    coefficients = s * np.einsum("ijn,jn->in", inverse, u)
    squares = np.maximum(equations.total - (coefficients * u).sum(axis=0), MIN_VARIATION)
    # Under a flat prior each coefficient costs a degree of freedom.
    v = squares / np.maximum(equations.nu - 2 - (s == 1) * len(blocks), 1)
    return coefficients, s * v * np.einsum("iin->in", inverse), v


def probability_beyond(size: float, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """P(|x| >= size) for a normal x."""
    return ndtr((mean - size) / sd) + ndtr((-mean - size) / sd)


def range_probabilities(delta: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The chance that |delta| lies from each of RANGE_EDGES to the next, along a new first axis."""
    beyond = [probability_beyond(edge, delta, sd) for edge in RANGE_EDGES[1:]]
    return np.abs(np.diff([np.ones_like(delta), *beyond, 0 * delta], axis=0))


@dataclass(frozen=True)
class GroupDifference:
    """Two groups' means and the sd of their difference, each (cpgs, members)."""

    first: np.ndarray
    second: np.ndarray
    sd: np.ndarray

    @classmethod
    def between(cls, first: MarkerEffects, second: MarkerEffects) -> "GroupDifference":
        return cls(first.mean, second.mean, np.hypot(first.mean_sd, second.mean_sd))

    @property
    def difference(self) -> np.ndarray:
        return self.second - self.first

    @property
    def probability(self) -> np.ndarray:
        return probability_beyond(SEX_DIFFERENCE, self.difference, self.sd)

    @property
    def flagged(self) -> np.ndarray:
        return self.probability > SEX_PROBABILITY


def type_totals(
    values: np.ndarray, types: np.ndarray, n_types: int
) -> tuple[np.ndarray, np.ndarray]:
    """Counts and sums of the observed values, each (cpgs, types)."""
    indicators = np.eye(n_types)[types]
    counts, sums = np.empty((2, len(values), n_types))
    for part in chunks(len(values), max(1, len(types))):
        observed = ~np.isnan(values[part])
        counts[part] = observed @ indicators
        sums[part] = np.where(observed, values[part], 0) @ indicators
    return counts, sums


def type_means(values: np.ndarray, types: np.ndarray, n_types: int) -> np.ndarray:
    """(cpgs, types), NaN where a type has no value."""
    counts, sums = type_totals(values, types, n_types)
    with np.errstate(invalid="ignore"):
        return sums / counts


@dataclass(frozen=True)
class Validation:
    """Each (cpgs, members). `delta` is NaN, and the rest false, where samples are lacking."""

    delta: np.ndarray
    in_credible: np.ndarray
    in_predictive: np.ndarray
    same_direction: np.ndarray

    @classmethod
    def of(
        cls,
        effects: MarkerEffects,
        values: np.ndarray,
        types: np.ndarray,
        models: Candidates,
        model: int,
    ) -> "Validation":
        """values: (the effects' CpGs, independent samples)."""
        counts, sums = type_totals(values, types, len(models.cell_types))
        members, reference = list(models.members[model]), models.reference(model)
        n_reference = counts[:, reference].sum(axis=1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            level = sums[:, reference].sum(axis=1, keepdims=True) / n_reference
            delta = sums[:, members] / counts[:, members] - level
            noise = effects.noise_variance * (1 / counts[:, members] + 1 / n_reference)
        miss = np.abs(delta - effects.delta) / Z_95
        predictive_sd = np.sqrt(effects.sd**2 + noise)
        return cls(delta, miss <= effects.sd, miss <= predictive_sd, delta * effects.delta > 0)
