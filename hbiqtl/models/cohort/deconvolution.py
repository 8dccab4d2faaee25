"""Cell proportions from bulk beta values (Houseman et al. 2012), and the panel to find them by."""

import itertools
from dataclasses import dataclass

import numpy as np

MIN_SEPARATION = 0.1
"""Below this, noise of 0.02 at each probe moves some proportions by over 0.2."""
NOISE_FLOOR = 0.02
"""Error that sorted samples cannot show, such as between laboratories, in beta units."""
HUBER = 1.345 * 1.4826
"""Times the median absolute residual: the usual bound, which costs normal errors 5% in variance."""
MIN_BOUND, TOLERANCE, MAX_ROUNDS = 1e-3, 2e-4, 30


def _contrasts(profiles: np.ndarray) -> np.ndarray:
    """(probes, types - 1): the profiles in an orthonormal basis of changes that keep the sum."""
    n_types = profiles.shape[1]
    return profiles @ np.linalg.eigh(np.eye(n_types) - 1 / n_types)[1][:, 1:]


def singular_values(profiles: np.ndarray) -> np.ndarray:
    """How far the probes move as proportions are traded in each direction; the least first."""
    contrasts = _contrasts(profiles)
    return np.sqrt(np.linalg.eigvalsh(contrasts.T @ contrasts).clip(0))


@dataclass(frozen=True)
class Mixtures:
    proportions: np.ndarray
    """(samples, types). NaN for a sample whose probes are too few or do not part the types."""
    n_probes: np.ndarray
    rmse: np.ndarray
    r_squared: np.ndarray


def project(bulk: np.ndarray, profiles: np.ndarray, least_probes: int) -> Mixtures:
    """Huber's regression over each sample's own probes, with proportions >= 0 that sum to 1.

    bulk: (probes, samples), NaN where missing. profiles: (probes, types).
    """
    observed = ~np.isnan(bulk.T)
    proportions = np.full((len(observed), profiles.shape[1]), np.nan)
    rmse, r_squared = np.full((2, len(observed)), np.nan)
    for sample, seen in enumerate(observed):
        y, x = bulk[seen, sample], profiles[seen]
        if len(y) < least_probes or singular_values(x)[0] < MIN_SEPARATION:
            continue
        proportions[sample] = _robust_mix(x - y[:, None])
        error = np.mean((y - x @ proportions[sample]) ** 2)
        rmse[sample] = np.sqrt(error)
        r_squared[sample] = 1 - error / y.var() if np.ptp(y) else np.nan
    return Mixtures(proportions, observed.sum(axis=1), rmse, r_squared)


def _robust_mix(gaps: np.ndarray) -> np.ndarray:
    """Reweighted least squares. gaps: each type's profile less the sample's values.

    As sum(w) = 1, the residual is gaps w. The best w is then the direction of the v >= 0 that
    minimises |gaps v|^2 + (sum(v) - 1)^2, which is plain NNLS.
    """
    from scipy.optimize import nnls  # Slow to import, and choosing a panel does without it.

    n, n_types = gaps.shape
    system, target = np.vstack([gaps, np.ones(n_types)]), np.append(np.zeros(n), 1)
    w = np.zeros(n_types)
    for _ in range(MAX_ROUNDS):
        v = nnls(system, target, maxiter=100 * n_types)[0]
        before, w = w, v / v.sum()
        if np.abs(w - before).max() < TOLERANCE:
            break
        size = np.abs(gaps @ w)
        bound = max(HUBER * np.partition(size, n // 2)[n // 2], MIN_BOUND)
        system[:n] = gaps * np.sqrt(bound / np.maximum(size, bound))[:, None]
    return w


def choose_panel(profiles: np.ndarray, variance: np.ndarray, size: int) -> np.ndarray:
    """Add, one at a time, the probe that most lowers the proportions' summed variance.

    profiles: (probes, types) means. variance: each probe's, within types. Returns the rows in
    the order chosen. A shift of all probes is a nuisance term of this A-optimal design, so it
    balances probes that gain methylation in a type against those that lose it.
    """
    if not len(profiles):
        return np.empty(0, int)
    precision = 1 / np.sqrt(variance + NOISE_FLOOR**2)[:, None]
    pool = _most_telling(profiles * precision, size)
    rows = np.column_stack([_contrasts(profiles[pool]), np.ones(len(pool))]) * precision[pool]
    # Each row times the inverse of the information so far, which starts as the identity.
    solved = rows.copy()
    chosen: list[int] = []
    for _ in range(min(size, len(pool))):
        leverage = 1 + np.einsum("ij,ij->i", solved, rows)
        gain = np.einsum("ij,ij->i", solved[:, :-1], solved[:, :-1]) / leverage
        gain[chosen] = -1
        best = int(gain.argmax())
        solved -= np.outer(solved @ rows[best], solved[best] / leverage[best])
        chosen.append(best)
    return pool[chosen]


def _most_telling(scaled: np.ndarray, size: int) -> np.ndarray:
    """A shortlist of at least `size` rows: the best for each ordered pair of types."""
    n_types = scaled.shape[1]
    if len(scaled) <= 2 * size:
        return np.arange(len(scaled))
    columns, depth = scaled.T.copy(), max(1, 2 * size // n_types)
    best = [np.argpartition(-scaled.var(axis=1), size)[:size]]
    for first, second in itertools.permutations(range(n_types), 2):
        best.append(np.argpartition(columns[first] - columns[second], depth)[:depth])
    return np.unique(np.concatenate(best))
