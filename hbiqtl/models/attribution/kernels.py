"""Posteriors under a mixture of normals, for many pairs side by side.

With P = S^-1, a component that loads r coordinates with covariance U onto the types by G has

    M = G'PG + U^-1      mean = M^-1 G'Pb      covariance = M^-1
    likelihood ~ exp((b'PG mean - b'Pb) / 2) / sqrt(det M det U)

so most components, which have one or two coordinates, cost far less than a K x K solve.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.lanes import WIDTH, Rows, unrolled
from hbiqtl.models.kernels.small_matrices import aligned_zeros

MOMENTS = 4
"""The mean, the mean square, P(> 0) and P(< 0)."""


class Shapes(NamedTuple):
    """One entry for each pattern and correlation; a scale then makes it a component."""

    pattern: np.ndarray
    rank: np.ndarray
    coordinate: np.ndarray
    """(shapes, types): the coordinate that each type follows, or -1 for no effect."""
    precision: np.ndarray
    """(shapes, types, types): the inverse of the coordinates' correlation, at top left."""
    determinant: np.ndarray


class Sums(NamedTuple):
    """Sums over components of weight times likelihood, as (groups, ..., WIDTH) arrays."""

    moments: np.ndarray
    """(groups, types, MOMENTS + 1, WIDTH); the last is P(= 0)."""
    patterns: np.ndarray
    components: np.ndarray
    """Each component on its own, or no rows at all where that is not wanted."""


def evaluate(
    b: np.ndarray,
    s: np.ndarray,
    shapes: Shapes,
    scales: np.ndarray,
    weights: np.ndarray,
    each: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per pair: the posterior moments, patterns' probabilities and, if `each`, components'."""
    count, types = b.shape
    groups = -(-count // WIDTH)
    filled = np.arange(groups * WIDTH).clip(max=count - 1)
    # [[P, Pb], [b'P, b'Pb]] holds all that any component needs.
    with_b = np.concatenate([np.broadcast_to(np.eye(types), s.shape), b[:, :, None]], axis=2)
    whole = with_b.transpose(0, 2, 1) @ np.linalg.solve(s, with_b)
    whole = np.moveaxis(whole[filled].reshape(groups, WIDTH, types + 1, types + 1), 1, -1).copy()
    sums = Sums(
        np.zeros((groups, types, MOMENTS + 1, WIDTH)),
        np.zeros((groups, shapes.pattern.max() + 1, WIDTH)),
        np.zeros((groups, weights.size if each else 0, WIDTH)),
    )
    for rank in np.unique(shapes.rank):
        _add_shapes(whole, shapes, scales, weights, (0,) * (rank + 1), sums)
    total = sums.patterns.sum(axis=1).ravel()[:count]
    moments, patterns, components = (
        np.moveaxis(array, -1, 1).reshape(groups * WIDTH, *array.shape[1:-1])[:count]
        for array in sums
    )
    return moments / total[:, None, None], patterns / total[:, None], components / total[:, None]


# WIDTH pairs' state is a (rows, WIDTH) array: these four rows, and then those of `_rows`.
INVERSE_VARIANCE, PRIOR_WEIGHT, WEIGHT, SHAPE_WEIGHT = range(4)


@register_jitable
def _rows(size: int) -> tuple[int, int, int, int]:
    """Where the moments, the projected matrix and the prior precision start, and end."""
    matrices = 4 + MOMENTS * size
    return 4, matrices, matrices + size * size, matrices + 2 * size * size


def _add_component(state: Rows, size: int) -> None:
    """Sweep [[M, .], [t', q]] into [[-M^-1, .], [(M^-1 t)', q - t'M^-1 t]], and add it in."""
    rank, (moments, projected, precision, _) = size - 1, _rows(size)
    m = {(i, j): state[projected + i * size + j] for i in range(size) for j in range(i + 1)}
    for i, j in m:
        if i < rank:
            m[i, j] += state[precision + i * size + j] * state[INVERSE_VARIANCE]
    weight = state[PRIOR_WEIGHT]
    for j in range(rank):
        inverse = 1 / m[j, j]
        weight *= (inverse * state[INVERSE_VARIANCE]).sqrt()
        column = {i: m[max(i, j), min(i, j)] for i in range(size) if i != j}
        for i in column:
            m[max(i, j), min(i, j)] = scaled = column[i] * inverse
            for k in column:
                if k <= i:
                    m[i, k] -= scaled * column[k]
        m[j, j] = inverse * -1
    weight *= (m[rank, rank] * -0.5).exp()
    state[WEIGHT] = weight
    state[SHAPE_WEIGHT] += weight
    for i in range(rank):
        mean, variance = m[rank, i], m[i, i] * -1
        tail = weight * (abs(mean) / variance.sqrt()).normal_tail()
        positive, negative = (
            mean.if_above(0, weight - tail, tail),
            mean.if_above(0, tail, weight - tail),
        )
        values = (weight * mean, weight * (mean * mean + variance), positive, negative)
        for moment, value in enumerate(values):
            state[moments + MOMENTS * i + moment] += value


_component = unrolled(_add_component)


@kernel
def _add_shapes(
    whole: np.ndarray,
    shapes: Shapes,
    scales: np.ndarray,
    weights: np.ndarray,
    sized: Any,
    out: Sums,
) -> None:
    """Add the components of the shapes whose rank is one less than the length of `sized`."""
    size, types = len(sized), whole.shape[1] - 1
    moments, projected, precision, end = _rows(size)
    state, place = aligned_zeros(end, WIDTH), np.full(types + 1, size - 1)
    by_type, by_pattern, components = out
    for shape in range(len(shapes.rank)):
        if shapes.rank[shape] != size - 1:
            continue
        for k in range(types):
            place[k] = shapes.coordinate[shape, k]
        for i in range(size - 1):
            for j in range(size - 1):
                for s in range(WIDTH):
                    state[precision + i * size + j, s] = shapes.precision[shape, i, j]
        pattern, norm = shapes.pattern[shape], 1 / math.sqrt(shapes.determinant[shape])
        for group in range(len(whole)):
            for row in range(precision):
                for s in range(WIDTH):
                    state[row, s] = 0.0
            for a in range(types + 1):
                for b in range(types + 1):
                    if 0 <= place[b] <= place[a]:
                        for s in range(WIDTH):
                            state[projected + place[a] * size + place[b], s] += whole[
                                group, a, b, s
                            ]
            for level in range(len(scales)):
                inverse_variance, prior = 1 / scales[level] ** 2, weights[shape, level] * norm
                for s in range(WIDTH):
                    state[INVERSE_VARIANCE, s], state[PRIOR_WEIGHT, s] = inverse_variance, prior
                _component(state, sized)
                if components.shape[1]:
                    for s in range(WIDTH):
                        components[group, shape * len(scales) + level, s] = state[WEIGHT, s]
            for s in range(WIDTH):
                by_pattern[group, pattern, s] += state[SHAPE_WEIGHT, s]
            for k in range(types):
                if place[k] < 0:
                    for s in range(WIDTH):
                        by_type[group, k, MOMENTS, s] += state[SHAPE_WEIGHT, s]
                    continue
                for moment in range(MOMENTS):
                    for s in range(WIDTH):
                        by_type[group, k, moment, s] += state[
                            moments + MOMENTS * place[k] + moment, s
                        ]
