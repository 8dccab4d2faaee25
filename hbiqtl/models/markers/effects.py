"""How far a marker's cell types lie from its reference, between groups and in new samples."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import ndtr

from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.evidence import Equations, SortedDesign, chunks, quadratic_form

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
    g: float,
) -> MarkerEffects:
    """values: (cpgs, samples), of which `rows` are tested CpGs."""
    members, reference = models.members[model], models.reference(model)
    identity = np.eye(len(models.cell_types))
    blocks = identity[list(members)]
    if reference:
        blocks = np.vstack([blocks, identity[reference].sum(axis=0)])
    parts = [
        _effects(values[rows[part]], design, blocks, len(members), g / (1 + g))
        for part in chunks(len(rows), values.shape[1])
    ]
    return MarkerEffects(*np.concatenate(parts, axis=1))


def _effects(
    values: np.ndarray, design: SortedDesign, blocks: np.ndarray, n_members: int, s: float
) -> np.ndarray:
    """Effects' fields, stacked. `blocks` has the members first, then any reference."""
    free = blocks if design.strata is None else blocks[:-1]

    def noise_variance(equations: Equations) -> np.ndarray:
        explained = quadratic_form(*equations.project(free))[0].clip(0, equations.total)
        return (equations.total - s * explained) / (equations.nu - 2)

    # Donors differ in level, and that variation counts for the means but not for contrasts.
    plain = design.without_donors().equations(values)
    v, counts, sums = noise_variance(plain), blocks @ plain.counts, blocks @ plain.sums
    centre, centre_variance = design.b0, 0.0
    if design.strata is not None:
        centre, centre_variance = sums.sum(axis=0) / counts.sum(axis=0), 1 / counts.sum(axis=0)
    mean = centre + s * (sums / counts - centre)
    mean_sd = np.sqrt(v * (s / counts + (1 - s) * centre_variance))
    if n_members == len(blocks):
        reference_mean = delta = sd = np.full(len(values), np.nan)
    elif design.paired:
        paired = design.equations(values)
        c, u = paired.project(free)
        inverse = np.linalg.inv(c.transpose(2, 0, 1))
        v, reference_mean = noise_variance(paired), mean[-1]
        delta = s * np.einsum("kij,jk->ik", inverse, u)
        sd = np.sqrt(s * v * np.einsum("kii->ik", inverse))
    else:
        reference_mean, delta = mean[-1], mean[:-1] - mean[-1]
        sd = np.sqrt(s * v * (1 / counts[:-1] + 1 / counts[-1]))
    columns = (mean[:n_members], mean_sd[:n_members], reference_mean, delta, sd, v)
    return np.stack(np.broadcast_arrays(*columns)).transpose(0, 2, 1)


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
