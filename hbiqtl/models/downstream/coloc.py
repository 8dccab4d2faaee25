"""Do two traits share a causal variant? HyPrColoc (Foley et al. 2021) and H0 to H4.

With B1_j and B2_j the Bayes factors of variant j, every probability follows from four sums:

    first  = sum B1_j         second = sum B2_j
    shared = sum B1_j B2_j    apart  = sum over i != j of B1_i B2_j
"""

from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel

COLOCALIZED_ABOVE = 0.5
M_VALUE_PRIOR_SD = 1.0
_TIE = 1e-9
"""Variants in perfect LD differ by rounding alone; the first of them is the candidate."""
_NEGLIGIBLE = -50.0
"""A term this far below a sum's largest, in logs, cannot change it in double precision."""


class RegionSums(NamedTuple):
    """Per region. The sums are logs, and NaN where fewer than two variants have both traits."""

    n_variants: np.ndarray
    candidate: np.ndarray
    """The entry with the largest B1 B2, or -1."""
    candidate_share: np.ndarray
    first: np.ndarray
    second: np.ndarray
    shared: np.ndarray
    apart: np.ndarray


def log_bayes_factors(beta: np.ndarray, se: np.ndarray, prior_sd: float | np.ndarray) -> np.ndarray:
    """Wakefield's (2009) approximation; NaN without a finite effect and a positive error."""
    with np.errstate(all="ignore"):
        ratio = (prior_sd / se) ** 2
        log_bf = 0.5 * (ratio / (1 + ratio) * (beta / se) ** 2 - np.log1p(ratio))
    return np.where((se > 0) & np.isfinite(se) & np.isfinite(log_bf), log_bf, np.nan)


def region_sums(
    first: np.ndarray,
    second: np.ndarray,
    starts: np.ndarray,
    n_rest: np.ndarray | int = 0,
    rest: np.ndarray | float = -np.inf,
) -> RegionSums:
    """Region r is the entries starts[r]:starts[r + 1] of two traits' log Bayes factors.

    n_rest, rest: its further variants, where B1 is negligible, and the log of their sum of B2.
    """
    (n, candidate), logs = _region_sums(first, second, starts)
    n = n + n_rest
    share, one, two, shared, apart = np.where(n < 2, np.nan, logs)
    with np.errstate(invalid="ignore"):
        two, apart = np.logaddexp(two, rest), np.logaddexp(apart, one + rest)
    return RegionSums(n, np.where(n < 2, -1, candidate), share, one, two, shared, apart)


def hyprcoloc(
    sums: RegionSums, prior: float = 1e-4, conditional: float = 0.02
) -> tuple[np.ndarray, np.ndarray]:
    """The regional and alignment probabilities, whose product is the PPFC.

    prior: that a variant is causal for one trait. conditional: that it then is for the other.
    """
    one = np.log(prior)
    both = one + np.log(conditional) + sums.shared
    # The reference counts `apart` once for each trait and weighs the total by a quarter.
    separately = np.log(0.5) + 2 * one + sums.apart
    regional = _normalised(both, np.zeros_like(both), one + sums.first, one + sums.second)[0]
    return regional, _normalised(both, separately)[0]


def five_hypotheses(sums: RegionSums) -> np.ndarray:
    """Posteriors of H0 to H4 (Giambartolomei et al. 2014) at that paper's priors: (5, regions)."""
    n = sums.n_variants
    one, both = (np.log(np.where(prior * n >= 1, 1 / (n + 1), prior)) for prior in (1e-4, 1e-5))
    return _normalised(
        np.zeros(len(n)),
        one + sums.first,
        one + sums.second,
        2 * one + sums.apart,
        both + sums.shared,
    )


def credible_set(joint: np.ndarray, level: float = 0.95) -> np.ndarray:
    """The fewest entries of one region, best first, that hold `level` of the sum of B1 B2."""
    weights = np.exp(np.nan_to_num(joint - np.nanmax(joint), nan=-np.inf))
    order = np.argsort(-weights.round(9), kind="stable")
    return order[: np.searchsorted(np.cumsum(weights[order]), level * weights.sum()) + 1]


def _normalised(*logs: np.ndarray) -> np.ndarray:
    weights = np.exp(np.stack(logs) - np.max(logs, axis=0))
    return weights / weights.sum(axis=0)


@kernel
def _region_sums(
    first: np.ndarray, second: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    regions = len(starts) - 1
    counts = np.full((2, regions), -1)
    logs = np.full((5, regions), np.nan)
    for region in range(regions):
        entries = range(starts[region], starts[region + 1])
        n, peak, top_joint = 0, -1, -np.inf
        for j in entries:
            if not np.isnan(first[j] + second[j]):
                n += 1
                top_joint = max(top_joint, first[j] + second[j])
                if peak < 0 or second[j] > second[peak]:
                    peak = j
        counts[0, region] = n
        if n == 0:
            continue

        # `apart` is sum_j B1_j (second - B2_j). That difference cancels only at the second
        # trait's peak, so the peak is kept out of every sum and added at the end.
        top_first, top_second = -np.inf, -np.inf
        for j in entries:
            if j != peak and not np.isnan(first[j] + second[j]):
                top_first, top_second = max(top_first, first[j]), max(top_second, second[j])
        rest_first, rest_second, rest_both, joint = 0.0, 0.0, 0.0, 0.0
        for j in entries:
            below = first[j] + second[j] - top_joint
            if np.isnan(below):
                continue
            if below > _NEGLIGIBLE:
                joint += np.exp(below)
                if counts[1, region] < 0 and below >= -_TIE * (1 + abs(top_joint)):
                    counts[1, region] = j
            if j != peak:
                x, y = np.exp(first[j] - top_first), np.exp(second[j] - top_second)
                rest_first += x
                rest_second += y
                rest_both += x * y
        off_peak = top_second + np.log(rest_second)
        total = np.logaddexp(second[peak], off_peak)
        others = np.log(rest_first - rest_both * np.exp(top_second - total)) + top_first + total
        logs[0, region] = 1 / joint
        logs[1, region] = np.logaddexp(first[peak], top_first + np.log(rest_first))
        logs[2, region] = total
        logs[3, region] = top_joint + np.log(joint)
        logs[4, region] = np.logaddexp(first[peak] + off_peak, others)
    return counts, logs
