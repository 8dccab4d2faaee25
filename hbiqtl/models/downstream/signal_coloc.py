"""A signal against a trait that may lack its lead variant, or have another signal nearby.

The signal's Bayes factors allow for its CpG's other signals, but a GWAS is marginal. Two things
follow from r, each variant's correlation with the signal's lead:

- Where the GWAS lacks the lead, its best proxy takes over the lead's Bayes factor.
- If variant j caused the trait's association at the lead, the lead's z would be near r z_j. A
  stronger variant that falls well short of that is another signal's, and does not compete.
"""

from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.downstream.coloc import RegionSums, region_sums

MIN_PROXY_R2 = 0.8
MIN_COVERED = 0.5
"""With less of a signal's `pip` in the GWAS, what is left would pass for the causal variant."""
OTHER_SIGNAL_Z = 3.5
LD_MISMATCH = 0.05
"""The SD of r between our cohort and the trait's, beyond that of sampling."""
_MAX_LOG = 600.0
"""Smaller Bayes factors can be added as they are."""


class SignalWindows(NamedTuple):
    """A variant is an index into `pos`, and into a trait's arrays."""

    pos: np.ndarray
    lead: np.ndarray
    n: np.ndarray
    """The people from whom each signal's r comes."""
    first: np.ndarray
    r_starts: np.ndarray
    r: np.ndarray
    """r[r_starts[s]:r_starts[s + 1]] belong to the variants from first[s] on."""
    starts: np.ndarray
    """Entries starts[s]:starts[s + 1] of the next three are the variants that may be causal."""
    variant: np.ndarray
    pip: np.ndarray
    log_bf: np.ndarray


class Overlap(NamedTuple):
    sums: RegionSums
    variant: np.ndarray
    first: np.ndarray
    second: np.ndarray
    """By entry: the variant compared, and its two log Bayes factors, or NaN."""
    covered: np.ndarray
    proxy_r: np.ndarray
    """NaN unless a proxy stands in for the lead."""
    other_signal: np.ndarray


def overlap(signals: SignalWindows, z: np.ndarray, log_bf: np.ndarray, flank: int) -> Overlap:
    """z, log_bf: the trait's, NaN where it has none. Its variants within `flank` compete."""
    owner = np.repeat(np.arange(len(signals.lead)), np.diff(signals.starts))
    nearest, r = _nearest_in_ld(signals, z)
    by_proxy = (nearest != signals.lead) & (r**2 >= MIN_PROXY_R2)
    is_lead = signals.variant == signals.lead[owner]
    variant = np.where(is_lead & by_proxy[owner], nearest[owner], signals.variant)
    covered = np.bincount(owner, signals.pip * ~np.isnan(z[variant]), len(r))

    # A proxy that is an entry itself must not count twice.
    first, twice = signals.log_bf.copy(), ~is_lead & by_proxy[owner] & (variant == nearest[owner])
    joined = np.flatnonzero(is_lead)[owner[twice]]
    first[joined], first[twice] = np.logaddexp(first[joined], first[twice]), np.nan
    factors = log_bf, np.exp(np.minimum(log_bf, _MAX_LOG))
    compared = np.where(twice, -1, variant)
    second, *rest, other = _competitors(signals, compared, nearest, r, np.abs(z), *factors, flank)
    second[covered[owner] < MIN_COVERED] = np.nan
    sums = region_sums(first, second, signals.starts, *rest)
    return Overlap(sums, variant, first, second, covered, np.where(by_proxy, r, np.nan), other)


@kernel
def _nearest_in_ld(signals: SignalWindows, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each lead, or else the trait's variant with the highest r^2 to it; and their r."""
    nearest, best = signals.lead.copy(), np.ones(len(signals.lead))
    for s in range(len(best)):
        if np.isnan(z[nearest[s]]):
            best[s], r = 0.0, signals.r[signals.r_starts[s] : signals.r_starts[s + 1]]
            for j in range(len(r)):
                if abs(r[j]) > abs(best[s]) and not np.isnan(z[signals.first[s] + j]):
                    nearest[s], best[s] = signals.first[s] + j, r[j]
    return nearest, best


@kernel
def _competitors(
    signals: SignalWindows,
    variant: np.ndarray,
    nearest: np.ndarray,
    nearest_r: np.ndarray,
    z: np.ndarray,
    log_bf: np.ndarray,
    bf: np.ndarray,
    flank: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The trait's log Bayes factor at each entry; and by signal, the number and the log sum of its
    others, and whether any was left out as another signal's. z has no sign.
    """
    count = len(nearest)
    second, entry = np.full(len(variant), np.nan), np.full(len(z), -1)
    n_rest, rest, other = np.zeros(count, np.int64), np.empty(count), np.zeros(count, np.bool_)
    for s in range(count):
        for e in range(signals.starts[s], signals.starts[s + 1]):
            if variant[e] >= 0:
                entry[variant[e]] = e
        r = signals.r[signals.r_starts[s] : signals.r_starts[s + 1]]
        here, centre = z[nearest[s]], signals.pos[signals.lead[s]]
        r_variance = 1 / signals.n[s] + LD_MISMATCH**2 + 1 - nearest_r[s] ** 2
        small, large = 0.0, -np.inf
        for j in range(len(r)):
            v = signals.first[s] + j
            is_entry = entry[v] >= signals.starts[s]
            if np.isnan(z[v]) or not (is_entry or abs(signals.pos[v] - centre) <= flank):
                continue
            if z[v] > here > OTHER_SIGNAL_Z:
                sd = np.sqrt(1 - r[j] ** 2 + z[v] ** 2 * r_variance)
                if here - abs(r[j]) * z[v] > OTHER_SIGNAL_Z * sd:
                    other[s] = True
                    continue
            if is_entry:
                second[entry[v]] = log_bf[v]
                continue
            n_rest[s] += 1
            if log_bf[v] < _MAX_LOG:
                small += bf[v]
            else:
                large = np.logaddexp(large, log_bf[v])
        rest[s] = np.logaddexp(large, np.log(small))
    return second, n_rest, rest, other
