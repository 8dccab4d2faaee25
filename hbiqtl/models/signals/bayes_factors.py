"""Each variant's Bayes factor for having an effect.

In units of the noise, with the Gram matrix A and u = Z'r, least squares gives b = S u, S = A^-1.
Under the prior sum_c w_c N(0, U_c),

    BF = sum_c w_c exp((b'u - b'(S + U_c)^-1 b) / 2) sqrt(det S / det(S + U_c))
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.lanes import WIDTH, Rows, sweep, unrolled
from hbiqtl.models.kernels.small_matrices import aligned_zeros


class Prior(NamedTuple):
    """Of the effects per SD of the dosage."""

    weights: np.ndarray
    covariances: np.ndarray
    """(components, types, types)."""

    def reduced(self, kept: int) -> "Prior":
        """The heaviest components, and one for the others of each size.

        That one has their weight and mean covariance, so no kind of effect is ruled out.
        """
        order = np.argsort(-self.weights, kind="stable")[: np.count_nonzero(self.weights)]
        weights, covariances = self.weights[order], self.covariances[order]
        largest = np.diagonal(covariances, axis1=1, axis2=2).max(axis=1)
        size = np.rint(np.log(largest / largest.min()) / np.log(4))
        group = np.where(np.arange(len(order)) < kept, -1 - np.arange(len(order)), size)
        shares = (np.unique(group)[:, None] == group) * weights
        totals = shares.sum(axis=1)
        return Prior(totals / totals.sum(), np.tensordot(shares / totals[:, None], covariances, 1))


class RoughPrior(NamedTuple):
    """For variants that share one A. Each component's log Bayes factor is then a quadratic in u."""

    whitener: np.ndarray
    log_weights: np.ndarray
    spreads: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, prior: Prior, gram: np.ndarray) -> "RoughPrior":
        root = np.linalg.cholesky(gram)
        spreads, axes = np.linalg.eigh(root.T @ prior.covariances @ root)
        return cls(np.linalg.inv(root), np.log(prior.weights), np.maximum(spreads, 0), axes)


def log_sums(largest: np.ndarray, each: np.ndarray) -> np.ndarray:
    """From `quadratics` to log Bayes factors. NumPy's exp is several times as fast as numba's."""
    return largest + np.log(np.add.reduce(np.exp(each, each)))


@kernel
def quadratics(
    z: np.ndarray, variance: float, log_weights: np.ndarray, spreads: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's largest log of a weight times a Bayes factor, and all of them less that.

    z: (types, variants) in single precision, `whitener` @ u. variance: of the noise.
    """
    (types, count), components = z.shape, len(log_weights)
    each, largest = np.empty((components, count), np.float32), np.empty(count, np.float32)
    shrinkage = np.empty(types)
    for c in range(components):
        offset = log_weights[c]
        for k in range(types):
            offset -= math.log1p(spreads[c, k] / variance) / 2
            shrinkage[k] = spreads[c, k] / (spreads[c, k] + variance) / variance
        for v in range(count):
            each[c, v] = offset
        for i in range(types):
            for j in range(i + 1):
                entry = 0.0
                for k in range(types):
                    entry += axes[c, i, k] * axes[c, j, k] * shrinkage[k]
                weight = np.float32(entry / 2 if i == j else entry)
                for v in range(count):
                    each[c, v] += weight * z[i, v] * z[j, v]
        for v in range(count):
            largest[v] = max(largest[v], each[c, v]) if c else each[c, v]
    for c in range(components):
        for v in range(count):
            # The floor keeps clear of subnormal numbers, which are slow.
            each[c, v] = max(each[c, v] - largest[v], np.float32(-50))
    return largest, each


def log_bayes_factors(
    grams: np.ndarray, cross: np.ndarray, variance: float, prior: Prior
) -> np.ndarray:
    """grams: (variants, types, types). cross: (variants, types). variance: of the noise."""
    return _evaluate(grams, cross, variance, *prior, (0,) * cross.shape[1])


# WIDTH variants' state is a (rows, WIDTH) array: these three rows, and then those of `_rows`.
WEIGHT, ROOT, TOTAL = range(3)


@register_jitable
def _rows(types: int) -> tuple[int, int, int]:
    """Where the variants' matrix and U_c start, and end.

    That matrix is [[A, .], [u', 0]] at first, and then [[-S, .], [b', -b'u]].
    """
    return 3, 3 + (types + 1) ** 2, 3 + 2 * (types + 1) ** 2


def _lower(types: int) -> dict[tuple[int, int], int]:
    return {(i, j): i * (types + 1) + j for i in range(types + 1) for j in range(i + 1)}


def _invert_code(state: Rows, types: int) -> None:
    own, places = _rows(types)[0], _lower(types)
    m = {at: state[own + place] for at, place in places.items()}
    state[ROOT] = functools.reduce(operator.mul, sweep(m, types)).sqrt()
    for at, place in places.items():
        state[own + place] = m[at]


def _add_code(state: Rows, types: int) -> None:
    (own, prior, _), places = _rows(types), _lower(types)
    m = {at: state[own + place] for at, place in places.items()}
    for (i, j), place in places.items():
        if i < types:
            m[i, j] = state[prior + place] - m[i, j]
    m[types, types] *= 0
    root = functools.reduce(operator.mul, sweep(m, types)).sqrt()
    state[TOTAL] += state[WEIGHT] * state[ROOT] * root * (m[types, types] * 0.5).exp()


_invert, _add = unrolled(_invert_code), unrolled(_add_code)


@kernel
def _evaluate(
    grams: np.ndarray,
    cross: np.ndarray,
    variance: float,
    weights: np.ndarray,
    covariances: np.ndarray,
    sized: Any,
) -> np.ndarray:
    types, count = len(sized), len(cross)
    own, prior, end = _rows(types)
    state, out = aligned_zeros(end, WIDTH), np.empty(count)
    for first in range(0, count, WIDTH):
        for s in range(WIDTH):
            v = min(first + s, count - 1)
            state[TOTAL, s] = state[prior - 1, s] = 0.0
            for i in range(types):
                state[prior - 1 - types + i, s] = cross[v, i] / math.sqrt(variance)
                for j in range(i + 1):
                    state[own + i * (types + 1) + j, s] = grams[v, i, j]
        _invert(state, sized)
        for c in range(len(weights)):
            for s in range(WIDTH):
                state[WEIGHT, s] = weights[c]
            for i in range(types):
                for j in range(i + 1):
                    value = covariances[c, i, j] / variance
                    for s in range(WIDTH):
                        state[prior + i * (types + 1) + j, s] = value
            _add(state, sized)
        for s in range(min(WIDTH, count - first)):
            out[first + s] = math.log(state[TOTAL, s]) - state[prior - 1, s] / 2
    return out
