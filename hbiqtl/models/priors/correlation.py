"""R: how alike the genetic effects on one CpG are in two cell types.

With H the donors' relationship matrix over the CpG's window, and its diagonal set to 0,

    q_jk = y_j' H y_k       rho = q_jk / sqrt(q_jj q_kk)       R_jk = (1 - adjusted p) rho

p comes from permuting the donors, all types together, so noise that a donor's types share stays
shared. Permuting stops at the 30th that matches |q_jk| (Besag and Clifford 1991), which keeps p
valid and takes about a seventh of the work.
"""

import functools

import numpy as np

from hbiqtl.accelerate import kernel

PERMUTATIONS = 999
ENOUGH_MATCHES = 30
LANES = 64
MAX_RHO = 0.95
MIN_EIGENVALUE = 0.05


@functools.cache
def permutations(donors: int) -> np.ndarray:
    """(batches, donors, LANES), the same for every CpG and every run."""
    batches = -(-PERMUTATIONS // LANES)
    order = np.tile(np.arange(donors, dtype=np.uint32), (batches, LANES, 1))
    shuffled = np.random.default_rng(donors).permuted(order, axis=2)
    return np.ascontiguousarray(shuffled.transpose(0, 2, 1))


def genetic_correlations(
    residuals: np.ndarray, dosages: np.ndarray, first: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """rho and its unadjusted p, both (cpgs, types, types).

    residuals: (cpgs, types, donors), 0 where a donor has no value. dosages: (variants, donors).
    CpG j's window is first[j]:stop[j], both ascending in j.
    """
    count, types, donors = residuals.shape
    rho, p = np.zeros((count, types, types)), np.ones((count, types, types))
    standard = dosages - dosages.mean(axis=1, keepdims=True, dtype=np.float64)
    standard /= np.maximum(np.linalg.norm(standard, axis=1, keepdims=True), 1e-6)
    if types > 1:
        _slide(residuals.astype(np.float32), standard, first, stop, permutations(donors), rho, p)
    return rho, p


def prior_correlations(
    residuals: np.ndarray, dosages: np.ndarray, first: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """R, (cpgs, types, types) and positive definite. Arguments as for `genetic_correlations`."""
    rho, p = genetic_correlations(residuals, dosages, first, stop)
    measured = residuals.any(axis=2).sum(axis=1)
    tests = measured * (measured - 1) / 2
    weighted = np.maximum(1 - p * tests[:, None, None], 0) * rho
    r = weighted + np.eye(residuals.shape[1])
    # By Gershgorin's theorem, no other matrix can have an eigenvalue below the floor.
    suspect = np.abs(weighted).sum(axis=2).max(axis=1) > 1 - MIN_EIGENVALUE
    values, vectors = np.linalg.eigh(r[suspect])
    floored = (vectors * np.maximum(values, MIN_EIGENVALUE)[:, None]) @ vectors.mT
    sd = np.sqrt(np.einsum("ijj->ij", floored))
    r[suspect] = floored / sd[:, :, None] / sd[:, None]
    return r


@kernel
def _slide(
    residuals: np.ndarray,
    standard: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    orders: np.ndarray,
    rho: np.ndarray,
    p: np.ndarray,
) -> None:
    """Move the window along, adding the variants that enter H and taking out those that leave."""
    _, types, donors = residuals.shape
    total, change = np.zeros((donors, donors)), np.empty((donors, donors))
    h = np.empty((donors, donors), np.float32)
    spare = np.empty((2, types, donors, LANES), np.float32)
    low = high = 0
    for cpg in range(len(residuals)):
        if first[cpg] == stop[cpg]:
            continue
        if first[cpg] >= high:
            total.fill(0.0)
            low = high = first[cpg]
        for sign, start, end in ((1.0, high, stop[cpg]), (-1.0, low, first[cpg])):
            if end > start:
                np.dot(standard[start:end].T, standard[start:end], change)
                for a in range(donors):
                    for b in range(donors):
                        total[a, b] += sign * change[a, b]
        low, high = first[cpg], stop[cpg]
        for a in range(donors):
            for b in range(donors):
                h[a, b] = total[a, b]
            h[a, a] = 0.0
        y = residuals[cpg]
        q = np.dot(np.dot(y, h), y.T)
        for j in range(types):
            for k in range(j):
                if q[j, j] > 0 and q[k, k] > 0:
                    ratio = q[j, k] / np.sqrt(q[j, j]) / np.sqrt(q[k, k])
                    rho[cpg, j, k] = rho[cpg, k, j] = min(max(ratio, -MAX_RHO), MAX_RHO)
        _permute(y, h, q, rho[cpg], orders, spare, p[cpg])


@kernel
def _permute(
    y: np.ndarray,
    h: np.ndarray,
    q: np.ndarray,
    rho: np.ndarray,
    orders: np.ndarray,
    spare: np.ndarray,
    p: np.ndarray,
) -> None:
    types, donors = y.shape
    shuffled, related = spare[0], spare[1]
    matches, shuffled_in = np.zeros((types, types), np.int64), np.zeros(types, np.int64)
    statistic = np.empty(LANES, np.float32)
    for batch in range(len(orders)):
        done = batch * LANES
        for j in range(types):
            has_related = False
            for k in range(j):
                if rho[j, k] == 0 or matches[j, k] == ENOUGH_MATCHES:
                    continue
                for one in (j, k):
                    if shuffled_in[one] <= batch:
                        shuffled_in[one] = batch + 1
                        for a in range(donors):
                            for lane in range(LANES):
                                shuffled[one, a, lane] = y[one, orders[batch, a, lane]]
                if not has_related:
                    np.dot(h, shuffled[j], related[j])
                    has_related = True
                statistic.fill(0.0)
                for a in range(donors):
                    for lane in range(LANES):
                        statistic[lane] += related[j, a, lane] * shuffled[k, a, lane]
                # A tie must count as a match, whatever rounding did to it.
                observed = abs(q[j, k]) * (1 - 1e-5)
                value = 1.0
                for lane in range(min(LANES, PERMUTATIONS - done)):
                    matches[j, k] += abs(statistic[lane]) >= observed
                    value = (matches[j, k] + 1) / (PERMUTATIONS + 1)
                    if matches[j, k] == ENOUGH_MATCHES:
                        value = ENOUGH_MATCHES / (done + lane + 1)
                        break
                p[j, k] = p[k, j] = value
