"""The `robust` model. On the logit scale, and with donors removed, a type's mean is

    level + [it is a member] (+/- size + N(0, (scatter * size)^2)) + N(0, tau^2) + noise

So every type differs a little at every CpG, and a marker is never a tiny shift. In `all` the types
are N(level, width^2 + tau^2). In `null` tau is multiplied by a width, or else the CpGs that happen
to vary most would be taken for markers. The level has a flat prior. The noise variance is
estimated, so the normals become a multivariate t on its degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.evidence import SortedDesign, invert, statuses

SIZES = np.array([0.35, 0.7, 1.4, 2.8])
WIDTHS = np.outer([1, np.sqrt(2)], SIZES)
"""They take the place of ways and sizes in `null` and `all`, which have no shifts."""
OFFSET = 0.01
"""Added to both shares before the logit, which would magnify trifles near 0 and 1."""
PRIOR_DEGREES = 5
"""The weight of the typical CpG's noise in each CpG's own."""
TAU_RANGE, SCATTER_RANGE = (0.01, 0.35), (0.25, 1.0)
MAX_SCALE_CPGS, MAX_WEIGHT_CPGS = 3000, 30_000
SCALE_STEPS, WEIGHT_STEPS = 20, 100


@dataclass(frozen=True)
class TypeMeans:
    status: np.ndarray
    """Per CpG. The other arrays cover the tested CpGs only."""
    means: np.ndarray
    """(types, tested), as logits."""
    unit_variance: np.ndarray
    """(types, tested): each mean's variance, if the noise had variance 1."""
    squares: np.ndarray
    """Of the residuals, on `degrees` degrees of freedom."""
    degrees: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, design: SortedDesign) -> "TypeMeans":
        """values: (cpgs, samples) beta values, NaN where missing."""
        beta = values.clip(0, 1)
        equations = design.equations(np.log((beta + OFFSET) / (1 - beta + OFFSET)))
        k = len(equations.score)
        # Only contrasts are known. Adding 1 / k holds the means' sum at 0.
        inverse, linked = invert(equations.information + 1 / k)
        status = statuses(values, equations, k - 1, linked)
        tested = status == 0
        means = np.einsum("ijn,jn->in", inverse, equations.score)[:, tested]
        # Independent means with these variances have the contrasts' own, exactly so unless donors
        # lack types.
        centred = np.einsum("iin->in", inverse)[:, tested] - 1 / k
        typical = centred.mean(axis=0)
        variance = typical * k / (k - 1) + (centred - typical) * k / max(k - 2, 1)
        variance = np.maximum(variance, 1 / equations.counts[:, tested])
        squares = equations.total[tested] - (means * equations.score[:, tested]).sum(axis=0)
        return cls(status, means, variance, squares.clip(0), equations.nu[tested] - (k - 1))

    def moderated(self, noise: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means, their variances and their degrees of freedom, given the typical noise."""
        degrees = self.degrees + PRIOR_DEGREES
        own = (self.squares + PRIOR_DEGREES * noise) / degrees
        return self.means, own * self.unit_variance, degrees


@dataclass(frozen=True)
class ShiftPrior:
    models: Candidates
    noise: float
    """The typical CpG's variance."""
    tau: float
    scatter: float
    components: np.ndarray
    """The weights, as (models, ways, sizes). Members go one way (0), or opposite ways (1)."""

    @classmethod
    def learn(cls, parts: Sequence[TypeMeans], models: Candidates) -> "ShiftPrior":
        """Maximise the likelihood of CpGs at even ranks of variation, whatever their order."""
        noise = float(np.median(np.concatenate([part.squares / part.degrees for part in parts])))
        cpgs = [np.hstack(x) for x in zip(*(part.moderated(noise) for part in parts), strict=True)]
        order = np.argsort(cpgs[0].var(axis=0))

        def fitted(scales: np.ndarray, most: int, steps: int) -> tuple[np.ndarray, float]:
            stride = -(-len(order) // most)
            means, variances, degrees = (x.take(order[stride // 2 :: stride], -1) for x in cpgs)
            each = likelihoods(means, variances, degrees, models, *scales)
            return _learn_weights(each, models, steps)

        bounds = np.log([TAU_RANGE, SCATTER_RANGE])
        best = minimize(
            lambda logs: -fitted(np.exp(logs), MAX_SCALE_CPGS, SCALE_STEPS)[1],
            np.log([0.1, 0.4]),
            bounds=bounds,
            options={"gtol": 1e-3, "eps": 1e-4},
        )
        tau, scatter = np.exp(best.x).tolist()
        return cls(
            models, noise, tau, scatter, fitted(np.exp(best.x), MAX_WEIGHT_CPGS, WEIGHT_STEPS)[0]
        )

    @property
    def weights(self) -> np.ndarray:
        return self.components.sum(axis=(1, 2))

    def posteriors(self, part: TypeMeans) -> np.ndarray:
        """z, as (models, tested CpGs)."""
        # Single precision is faster, and moves z by under 1e-4 of itself.
        means, variances, degrees = (
            x.astype(np.float32, order="C") for x in part.moderated(self.noise)
        )
        each = likelihoods(means, variances, degrees, self.models, self.tau, self.scatter)
        z = np.einsum("mws,mwsn->mn", self.components, each)
        return z / z.sum(axis=0)


def likelihoods(
    means: np.ndarray,
    variances: np.ndarray,
    degrees: np.ndarray,
    models: Candidates,
    tau: float,
    scatter: float,
) -> np.ndarray:
    """(models, ways, sizes, cpgs), up to a constant, from `TypeMeans.moderated`.

    A member is taken to have moved to the side of the reference on which it lies. Shifts are large,
    so the other signs would add little.
    """
    sizes, widths = (x.astype(means.dtype)[..., None, None] for x in (SIZES, WIDTHS))
    power = degrees + len(means) - 1

    def density(
        total: np.ndarray, first: np.ndarray, second: np.ndarray, logs: np.ndarray
    ) -> np.ndarray:
        """From the types' `_sums`, with the level integrated out."""
        tail = np.log(1 + (second - first**2 / total) / degrees)
        return np.exp((logs - np.log(total) - power * tail) / 2, dtype=float)

    staying = 1 / (variances + tau**2)
    moving = 1 / (variances + tau**2 + (scatter * sizes) ** 2)
    out = np.zeros((len(models.names), 2, len(SIZES), means.shape[1]))
    out[0] = density(*_sums(means, 1 / (variances + (tau * widths) ** 2)))
    out[1] = density(*_sums(means, 1 / (variances + tau**2 + widths**2)))
    for number, members in enumerate([*models.members[2:], *models.off_lineage], 2):
        inside = np.bincount(members, minlength=len(means)) > 0
        total, first, second, logs = _sums(means[~inside], staying[~inside])
        level = first / total
        shifts = means[inside] - level
        own = _sums(shifts - sizes * np.copysign(1, shifts), moving.compress(inside, axis=1))
        fit = density(total + own[0], own[1], second - first * level + own[2], logs + own[3])
        opposite = (shifts.min(axis=0) < 0) & (shifts.max(axis=0) > 0)
        model = min(number, len(models.members))
        out[model, 0] += fit * (~opposite / 2)
        out[model, 1] += fit * (opposite / max(2 ** len(members) - 2, 1))
    out[len(models.members) :] /= len(models.off_lineage)
    return out


def _sums(x: np.ndarray, precisions: np.ndarray) -> list[np.ndarray]:
    """Over the types: the sums of w, w x, w x^2 and log w."""
    weighted = precisions * x
    return [term.sum(axis=-2) for term in (precisions, weighted, weighted * x, np.log(precisions))]


def _learn_weights(each: np.ndarray, models: Candidates, steps: int) -> tuple[np.ndarray, float]:
    """EM for `ShiftPrior.components`, and the mean log likelihood.

    Models with a reference share their weights of ways and of sizes. Left free, the small shifts
    of large sets lose all their weight to `all`, whose panel then takes their CpGs.
    """
    flat = each.reshape(-1, each.shape[-1])
    single = [model for model in models.panels if len(models.members[model]) == 1]
    several = [model for model in range(2, len(each)) if model not in single]
    weights = np.ones(each.shape[:-1]) / len(flat)
    for _ in range(steps):
        counts = weights * (flat @ (1 / (weights.ravel() @ flat))).reshape(weights.shape)
        sizes, ways = counts[2:].sum(axis=(0, 1)) + 1, counts[several].sum(axis=(0, 2)) + 1
        weights = counts + 1 / counts[0].size
        totals = weights.sum(axis=(1, 2), keepdims=True)
        weights[single] = totals[single] * np.outer([1, 0], sizes / sizes.sum())
        weights[several] = totals[several] * np.outer(ways / ways.sum(), sizes / sizes.sum())
        weights /= weights.sum()
    return weights, float(np.log(weights.ravel() @ flat).mean())
