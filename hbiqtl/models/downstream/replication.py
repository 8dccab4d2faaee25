"""Proxies for variants that a second study lacks, and how well its effects agree."""

from typing import NamedTuple

import numpy as np
from scipy import special

from hbiqtl.models.downstream.clump import unit_dosages
from hbiqtl.models.kernels.small_matrices import paired_dots

SIGNIFICANT_BELOW = 0.05
_BLOCK = 128


class Agreement(NamedTuple):
    """Shares are NaN where nothing lies under the line."""

    matched: int
    significant: float
    same_sign: float
    replicated: float
    replicated_of_significant: float
    effect_correlation: float


def proxy_candidates(
    units: np.ndarray,
    positions: np.ndarray,
    wanted: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    min_r2: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every (wanted variant, variant in LD with it, their r), each variant's best first.

    units: see `clump.unit_dosages`. wanted: ascending rows of it, each with the rows first:stop
    that must be searched. The highest r^2 is best, then the nearest, then the lower position.
    """
    single = units.astype(np.float32)
    found = [np.empty((2, 0), np.int64)]
    for start in range(0, len(wanted), _BLOCK):
        block = slice(start, start + _BLOCK)
        low, high = first[block].min(), stop[block].max()
        rough = np.abs(single[wanted[block]] @ single[low:high].T)
        rows, columns = np.nonzero(rough > np.sqrt(min_r2) - 1e-4)
        found.append(np.array([wanted[block][rows], columns + low]))
    target, proxy = np.concatenate(found, axis=1)
    r = np.clip(paired_dots(units, target, units, proxy), -1, 1)
    order = np.lexsort(
        (proxy, np.abs(positions[proxy] - positions[target]), -(r**2).round(9), target)
    )
    order = order[r[order] ** 2 > min_r2]
    return target[order], proxy[order], r[order]


def marginal_effects(
    dosages: np.ndarray,
    variant: np.ndarray,
    owner: np.ndarray,
    lead: np.ndarray,
    beta: np.ndarray,
    sd: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """What each `variant` would show when tested alone, and the SD of that.

    It takes up each of its CpG's signals as far as it is in LD with them. The last four have an
    entry for each such signal: whose it is, its lead, and its effect given the others, with an SD.
    """
    spread, units = dosages.std(axis=1), unit_dosages(dosages)
    r = paired_dots(units, variant[owner], units, lead)
    slope = r * spread[lead] / spread[variant[owner]]
    return np.bincount(owner, slope * beta), np.sqrt(np.bincount(owner, (slope * sd) ** 2))


def chance_to_replicate(
    beta: np.ndarray, sd: np.ndarray, replication: np.ndarray, p: np.ndarray
) -> np.ndarray:
    """If the true effect is N(beta, sd^2). The second study's effect and p give only its error."""
    with np.errstate(divide="ignore", invalid="ignore"):
        se = np.abs(replication) / -special.ndtri(np.maximum(p, 1e-300) / 2)
    se = np.where(np.isfinite(se) & (se > 0), se, np.nan)
    needed = -special.ndtri(SIGNIFICANT_BELOW / 2) * se
    return special.ndtr((np.abs(beta) - needed) / np.hypot(sd, se))


def outcomes(
    discovery: np.ndarray, replication: np.ndarray, p: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each pair is significant again, and has the same sign. Zero agrees with nothing."""
    return p < SIGNIFICANT_BELOW, np.sign(discovery) * np.sign(replication) > 0


def agreement(discovery: np.ndarray, replication: np.ndarray, p: np.ndarray) -> Agreement:
    """Summarise matched pairs, whose effects are for the same allele."""
    significant, same_sign = outcomes(discovery, replication, p)
    both = significant & same_sign
    return Agreement(
        len(p),
        _share(significant.sum(), len(p)),
        _share(same_sign.sum(), len(p)),
        _share(both.sum(), len(p)),
        _share(both.sum(), significant.sum()),
        _correlation(discovery[both], replication[both]),
    )


def _share(part: int, whole: int) -> float:
    return float(part / whole) if whole else np.nan


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return np.nan
    return float(np.corrcoef(x, y)[0, 1])
