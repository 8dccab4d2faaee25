"""Each variant's Bayes factor for having an effect, and its effect if it has one.

In units of the noise, with the Gram matrix A and u = Z'r, least squares gives b = S u, S = A^-1.
Under the prior sum_c w_c N(0, U_c), with x_c = (S + U_c)^-1 b,

    BF = sum_c w_c exp((b'u - b'x_c) / 2) sqrt(det S / det(S + U_c))        mean = b - S E[x_c]
"""

import math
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


def bayes_factors(
    grams: np.ndarray, cross: np.ndarray, variance: float, prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """The log Bayes factors, and (types, variants) posterior means.

    grams: (variants, types, types), or one for all. cross: (types, variants). variance: of noise.
    """
    sd, sized = math.sqrt(variance), (0,) * len(cross)
    out = _evaluate(grams, cross / sd, prior.weights, prior.covariances / variance, sized)
    return np.log(out[-2]) + out[-1] / 2, out[:-2] * sd


# WIDTH variants' state is a (rows, WIDTH) array: these three rows, and then those of `_rows`.
WEIGHT, ROOT, TOTAL = range(3)


@register_jitable
def _rows(types: int) -> tuple[int, int, int, int]:
    """Where the weighted sum of the x_c, the variants' matrix and U_c start, and end.

    That matrix is [[A, .], [u', 0]] at first, and then [[-S, .], [b', -b'u]].
    """
    return 3, 3 + types, 3 + types + (types + 1) ** 2, 3 + types + 2 * (types + 1) ** 2


def _lower(types: int) -> dict[tuple[int, int], int]:
    return {(i, j): i * (types + 1) + j for i in range(types + 1) for j in range(i + 1)}


def _invert_code(state: Rows, types: int) -> None:
    own, places = _rows(types)[1], _lower(types)
    m = {at: state[own + place] for at, place in places.items()}
    state[ROOT] = math.prod(sweep(m, types), start=state[WEIGHT]).sqrt()
    for at, place in places.items():
        state[own + place] = m[at]


def _add_code(state: Rows, types: int) -> None:
    (sums, own, prior, _), places = _rows(types), _lower(types)
    m = {at: state[own + place] for at, place in places.items()}
    for (i, j), place in places.items():
        if i < types:
            m[i, j] = state[prior + place] - m[i, j]
    m[types, types] *= 0
    first, *inverses = sweep(m, types)
    root = math.prod(inverses, start=first).sqrt()
    weight = state[WEIGHT] * state[ROOT] * root * (m[types, types] * 0.5).exp()
    state[TOTAL] += weight
    for i in range(types):
        state[sums + i] += weight * m[types, i]


def _shrink_code(state: Rows, types: int) -> None:
    (sums, own, _, _), places = _rows(types), _lower(types)
    x = [state[sums + i] / state[TOTAL] for i in range(types)]
    for i in range(types):
        terms = (state[own + places[max(i, j), min(i, j)]] * x[j] for j in range(types))
        state[sums + i] = sum(terms, state[own + places[types, i]])


_invert, _add, _shrink = map(unrolled, (_invert_code, _add_code, _shrink_code))


@kernel
def _evaluate(
    grams: np.ndarray, cross: np.ndarray, weights: np.ndarray, covariances: np.ndarray, sized: Any
) -> np.ndarray:
    """Rows of the means, of the Bayes factor over exp(b'u / 2), and of b'u."""
    types, count = len(sized), cross.shape[1]
    sums, own, prior, end = _rows(types)
    state, out = aligned_zeros(end, WIDTH), np.empty((types + 2, count))
    for first in range(0, count, WIDTH):
        size = min(WIDTH, count - first)
        for s in range(WIDTH):
            state[WEIGHT, s], state[TOTAL, s], state[prior - 1, s] = 1.0, 0.0, 0.0
        for i in range(types):
            for s in range(WIDTH):
                state[sums + i, s] = 0.0
                state[prior - 1 - types + i, s] = cross[i, min(first + s, count - 1)]
            for j in range(i + 1):
                for s in range(WIDTH):
                    state[own + i * (types + 1) + j, s] = grams[
                        min(first + s, len(grams) - 1), i, j
                    ]
        _invert(state, sized)
        for c in range(len(weights)):
            weight = weights[c]
            for s in range(WIDTH):
                state[WEIGHT, s] = weight
            for i in range(types):
                for j in range(i + 1):
                    value = covariances[c, i, j]
                    for s in range(WIDTH):
                        state[prior + i * (types + 1) + j, s] = value
            _add(state, sized)
        _shrink(state, sized)
        for s in range(size):
            for i in range(types):
                out[i, first + s] = state[sums + i, s]
            out[types, first + s], out[types + 1, first + s] = state[TOTAL, s], -state[prior - 1, s]
    return out
