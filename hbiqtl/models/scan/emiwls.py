"""HBI's posterior mode by EM-IWLS (Cheng et al. 2024), for many pairs side by side.

    beta | tau ~ N(mu, T R T)     tau_k^2 ~ Exp(s_k^2 / 2)     s_k ~ Gamma(a, b_k)

In d = beta - mu, from d = A^-1 u0 and phi = 1, repeat

    tau_k^2 = |d_k| (|d_k| + b_k) / (1 + a)
    S = (A + phi (T R T)^-1)^-1         d = S u0         phi = (yy0 - d'u0) / n

The objective has several modes, so the start and the order of updates are part of the method.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.lanes import WIDTH, Lanes, Rows, unrolled
from hbiqtl.models.kernels.small_matrices import aligned_zeros

SHAPE = 0.5
MAX_ITERATIONS = 1000
MIN_TAU_SQUARED = 1e-100
"""A null coefficient's tau goes to 0. This floor keeps 1 / tau and its products finite."""


class Problems(NamedTuple):
    """One entry a pair, per ALT allele."""

    grams: np.ndarray
    """(distinct, K, K): A = Z'Z."""
    gram_of: np.ndarray
    cross: np.ndarray
    """(pairs, K): u = Z'r."""
    sum_squares: np.ndarray
    n: np.ndarray
    sd: np.ndarray
    """Of the dosage. The prior is on effects per SD."""
    skip: np.ndarray


class HbiPrior(NamedTuple):
    """What sorted cells add, per ALT allele."""

    mean: np.ndarray
    """(pairs, K)."""
    variance: np.ndarray
    """(pairs, K): of the mean."""
    correlation: np.ndarray
    """(groups, K, K): R, positive definite."""
    group: np.ndarray
    """(pairs,): which R a pair has, such as its CpG's."""


class HbiEstimates(NamedTuple):
    beta: np.ndarray
    """(pairs, K), per ALT allele; NaN for skipped pairs."""
    se: np.ndarray
    converged: np.ndarray


def default_shrinkage(mean_proportions: np.ndarray) -> np.ndarray:
    """The Gamma rate b of each type."""
    return np.where(mean_proportions < 0.05, 5.0, 0.2)


def fit_hbi(
    problems: Problems, shrinkage: np.ndarray, tolerance: float, prior: HbiPrior | None = None
) -> HbiEstimates:
    count, types = problems.cross.shape
    if prior is not None:
        prior = prior._replace(correlation=np.linalg.inv(prior.correlation))
    # Types run first in memory, as the columns of a table do.
    beta, se = np.empty((2, types, count))
    converged = np.ones(count, bool)
    _run(problems, prior, tuple(map(float, shrinkage)), float(tolerance), beta, se, converged)
    beta[:, problems.skip] = se[:, problems.skip] = np.nan
    return HbiEstimates(beta.T, se.T, converged)


# WIDTH pairs' state is a (rows, WIDTH) array: these five rows, and then those of `_rows`.
SUM_SQUARES, COUNT, PHI, MOVED, STEPS = range(5)


@register_jitable
def _rows(types: int) -> tuple[int, int, int, int, int, int, int]:
    """Where b, u0, d, A, R^-1 and the factor of S^-1 start, and where they end."""
    vectors, square = 5 + 3 * types, types * types
    return (
        5,
        5 + types,
        5 + 2 * types,
        vectors,
        vectors + square,
        vectors + 2 * square,
        vectors + 3 * square,
    )


def _iterate(state: Rows, types: int, correlated: bool) -> None:
    """One E step and one M step. Leaves L of S^-1 = L D L', with 1 / D on its diagonal."""
    rate, cross, effect, gram, precision, factor, _ = _rows(types)
    d, u = ([state[start + k] for k in range(types)] for start in (effect, cross))
    weight = state[PHI] * (1 + SHAPE)
    penalty = [
        weight / (abs(d[k]) * (abs(d[k]) + state[rate + k]) + MIN_TAU_SQUARED) for k in range(types)
    ]
    m = [[state[gram + i * types + j] for j in range(i + 1)] for i in range(types)]
    if correlated:
        root = [value.sqrt() for value in penalty]
        for i in range(types):
            for j in range(i + 1):
                m[i][j] += state[precision + i * types + j] * root[i] * root[j]
    else:
        for k in range(types):
            m[k][k] += penalty[k]

    solution = _solve(m, u)
    phi, moved = state[SUM_SQUARES], abs(solution[0] - d[0])
    for i in range(types):
        phi -= solution[i] * u[i]
        moved = moved.at_least(abs(solution[i] - d[i]))
        state[effect + i] = solution[i]
        for j in range(i + 1):
            state[factor + i * types + j] = m[i][j]
    # The floor is for a perfect fit, where rounding could leave phi negative.
    phi = phi.at_least(state[SUM_SQUARES] * 1e-15) / state[COUNT]
    steps = state[STEPS]
    state[PHI], state[MOVED] = steps.if_above(0, phi, 1), steps.if_above(0, moved, np.inf)
    state[STEPS] = steps + 1


def _solve(m: list[list[Lanes]], u: list[Lanes]) -> list[Lanes]:
    """Solve by L D L', which replaces the lower triangle `m`."""
    size, x = len(u), list(u)
    for j in range(size):
        m[j][j] = 1 / m[j][j]
        column = {i: m[i][j] for i in range(j + 1, size)}
        for i in column:
            m[i][j] *= m[j][j]
            x[i] -= m[i][j] * x[j]
            for k in range(j + 1, i + 1):
                m[i][k] -= m[i][j] * column[k]
    for j in reversed(range(size)):
        x[j] *= m[j][j]
        for i in reversed(range(j + 1, size)):
            x[j] -= m[i][j] * x[i]
    return x


_step = unrolled(functools.partial(_iterate, correlated=False))
_correlated_step = unrolled(functools.partial(_iterate, correlated=True))


@kernel
def _run(
    problems: Problems,
    prior: HbiPrior | None,
    shrinkage: Any,
    tolerance: float,
    beta: np.ndarray,
    se: np.ndarray,
    converged: np.ndarray,
) -> None:
    """Iterate all lanes together, and give a lane the next pair when its own converges.

    Here prior.correlation holds R^-1.
    """
    count, types = len(problems.n), len(shrinkage)
    rate, cross, effect, gram, precision, factor, end = _rows(types)
    grams, crosses, skip = problems.grams, problems.cross, problems.skip
    state, pair_in = aligned_zeros(end, WIDTH), np.full(WIDTH, -1)
    inverse, covariance = np.zeros((types, types)), np.zeros((types, types))
    for lane in range(WIDTH):
        for k in range(types):
            state[rate + k, lane], state[gram + k * types + k, lane] = shrinkage[k], 1.0
    waiting = busy = 0
    while True:
        for lane in range(WIDTH):
            pair, settled = pair_in[lane], state[MOVED, lane] <= tolerance
            if pair >= 0:
                if not settled and state[STEPS, lane] <= MAX_ITERATIONS:
                    continue
                for i in range(types):
                    inverse[i, i] = 1.0
                    for j in range(i):
                        total = 0.0
                        for k in range(j, i):
                            total -= state[factor + i * types + k, lane] * inverse[k, j]
                        inverse[i, j] = total
                for i in range(types):
                    for j in range(i if prior is None else 0, i + 1):
                        total = 0.0
                        for k in range(i, types):
                            pivot = state[factor + k * types + k, lane]
                            total += inverse[k, i] * inverse[k, j] * pivot
                        covariance[i, j] = covariance[j, i] = total
                scale = 1 / problems.sd[pair]
                for k in range(types):
                    mean = state[effect + k, lane] * scale
                    variance = state[PHI, lane] * covariance[k, k] * scale * scale
                    if prior is not None:
                        mean += prior.mean[pair, k]
                        for j in range(types):
                            # (I - S A)_kj is how far beta_k follows mu_j.
                            follows = 1.0 if j == k else 0.0
                            for i in range(types):
                                entry = state[gram + max(i, j) * types + min(i, j), lane]
                                follows -= covariance[k, i] * entry
                            variance += follows**2 * prior.variance[pair, j]
                    beta[k, pair], se[k, pair] = mean, np.sqrt(variance)
                converged[pair], pair_in[lane], busy = settled, -1, busy - 1
            while waiting < count and skip[waiting]:
                waiting += 1
            if waiting == count:
                continue
            pair, waiting, busy = waiting, waiting + 1, busy + 1
            own, scale = problems.gram_of[pair], 1 / problems.sd[pair]
            sum_squares = problems.sum_squares[pair]
            for k in range(types):
                u = crosses[pair, k]
                for j in range(k + 1):
                    state[gram + k * types + j, lane] = grams[own, k, j] * scale * scale
                if prior is not None:
                    for j in range(types):
                        u -= grams[own, k, j] * prior.mean[pair, j]
                        entry = prior.correlation[prior.group[pair], k, j]
                        state[precision + k * types + j, lane] = entry
                    sum_squares -= prior.mean[pair, k] * (crosses[pair, k] + u)
                state[cross + k, lane], state[effect + k, lane] = u * scale, 0.0
            state[SUM_SQUARES, lane], state[COUNT, lane] = sum_squares, problems.n[pair]
            # With no penalty, the first step gives the least-squares start.
            state[PHI, lane], state[STEPS, lane], pair_in[lane] = 0.0, 0.0, pair
        if not busy:
            return
        if prior is None:
            _step(state, shrinkage)
        else:
            _correlated_step(state, shrinkage)
