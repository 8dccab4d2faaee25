"""Which variants are tested. Every rule is the same if REF and ALT change places."""

# NumPy scalars set the widths that numba compiles; mypy does not count them as int or float.
# mypy: disable-error-code="assignment, return-value"

import functools
import math

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.genome.contigs import PARTLY_HAPLOID
from hbiqtl.settings.common import VariantFilters

REASONS = (
    "failed FILTER",
    "spanning deletion",
    "low imputation quality",
    "dosage outside 0 to 2",
    "too many missing",
    "monomorphic",
    "low MAF",
    "too few carriers",
    "Hardy-Weinberg",
    "duplicate",
)
"""A variant is counted under the first reason that applies."""
PASSED = -1
FAILED, SPANNING, QUALITY = range(3)
_RANGE, _MISSING, _MONOMORPHIC, _MAF, _CARRIERS, _HWE, DUPLICATE = range(3, len(REASONS))

DEFAULT_CARRIERS = 20
# Files round dosages to two or three decimals, which can carry one just past its range.
_DOSAGE_SLACK = 0.02
# Dosages are single precision, so a frequency that lies on a bound can land either side of it.
_FREQUENCY_SLACK = 1e-7


def apply_filters(
    values: np.ndarray,
    haploid: np.ndarray,
    reasons: np.ndarray,
    filters: VariantFilters,
    contig: str,
) -> np.ndarray:
    """Give a reason to each row that has PASSED so far but fails now; return the ALT frequencies.

    The rows that pass move to the top of `values`, with their gaps filled.
    """
    frequencies = np.full(len(values), np.nan)
    carriers = DEFAULT_CARRIERS if filters.min_carriers is None else filters.min_carriers
    bounds = (float(filters.max_missing), float(filters.maf), float(carriers), float(filters.hwe))
    log_factorials = _log_factorials(values.shape[1])
    _filter(values, haploid, contig in PARTLY_HAPLOID, bounds, log_factorials, reasons, frequencies)
    return frequencies


@functools.cache
def _log_factorials(n_samples: int) -> np.ndarray:
    return np.array([math.lgamma(k + 1) for k in range(2 * n_samples + 1)])


@kernel
def in_equilibrium(hets: int, minor: int, n: int, min_p: float, log_factorials: np.ndarray) -> bool:
    """Whether `minor` alleles in n people have an exact p (Wigginton et al. 2005) >= min_p."""
    f, major = log_factorials, 2 * n - minor
    constant = f[n] + f[minor] + f[major] - f[2 * n]
    observed = hets * math.log(2) - f[hets] - f[(minor - hets) // 2] - f[(major - hets) // 2]
    # The p-value includes the observed count's own probability, which settles most variants.
    if math.exp(constant + observed) >= min_p:
        return True
    p = 0.0
    for k in range(minor % 2, minor + 1, 2):
        term = k * math.log(2) - f[k] - f[(minor - k) // 2] - f[(major - k) // 2]
        if term <= observed + 1e-8:
            p += math.exp(constant + term)
    return p * (1 + 1e-9) >= min_p


@kernel
def _tally(dosages: np.ndarray) -> tuple[float, int, int, int, int, int]:
    """The sum; how many are called, below 0.5, above 1.5, out of range, and unlike the first."""
    first = np.float32(np.nan)
    for dosage in dosages:
        first = dosage
        if not np.isnan(dosage):
            break
    total = 0.0
    called = low = high = outside = unlike = np.int32(0)
    for sample in range(len(dosages)):
        dosage = dosages[sample]
        is_called = dosage == dosage
        total += dosage if is_called else np.float32(0)
        called = np.int32(called + is_called)
        low = np.int32(low + (dosage < np.float32(0.5)))
        high = np.int32(high + (dosage > np.float32(1.5)))
        is_outside = abs(dosage - np.float32(1)) > np.float32(1 + _DOSAGE_SLACK)
        outside = np.int32(outside + is_outside)
        unlike = np.int32(unlike + (is_called & (dosage != first)))
    return total, called, low, high, outside, unlike


@kernel
def _tally_haploids(dosages: np.ndarray, haploid: np.ndarray) -> tuple[int, int, int]:
    """How many are called, below 0.5 and above 1.5."""
    called = low = high = 0
    for sample in range(len(dosages)):
        if haploid[sample] and not np.isnan(dosages[sample]):
            called += 1
            low += dosages[sample] < 0.5
            high += dosages[sample] > 1.5
    return called, low, high


@kernel
def _filter(
    values: np.ndarray,
    haploid: np.ndarray,
    partly_haploid: bool,
    bounds: tuple[float, float, float, float],
    log_factorials: np.ndarray,
    reasons: np.ndarray,
    frequencies: np.ndarray,
) -> None:
    max_missing, min_maf, min_carriers, min_p = bounds
    n, kept = values.shape[1], 0
    for row in range(len(values)):
        if reasons[row] != PASSED:
            continue
        dosages, flags, any_haploid = values[row], haploid[row], False
        for sample in range(n):
            any_haploid |= flags[sample]
        haploids = _tally_haploids(dosages, flags) if any_haploid else (0, 0, 0)
        total, called, low, high, outside, unlike = _tally(dosages)
        frequency = frequencies[row] = total / (2 * called)
        if abs(frequency - 0.5) <= _FREQUENCY_SLACK:
            carriers = called - max(low, high)
        else:
            carriers = called - (low if frequency < 0.5 else high)
        diploids, refs, alts = called - haploids[0], low - haploids[1], high - haploids[2]
        hets = diploids - refs - alts
        # Males written as homozygotes would fail nearly every common variant on X.
        knows_ploidy = any_haploid or not partly_haploid
        if outside:
            reasons[row] = _RANGE
        elif called == 0 or n - called > max_missing * n + 1e-9:
            reasons[row] = _MISSING
        elif unlike == 0:
            reasons[row] = _MONOMORPHIC
        elif min_maf > 0 and min(frequency, 1 - frequency) < min_maf - _FREQUENCY_SLACK:
            reasons[row] = _MAF
        elif carriers < min_carriers:
            reasons[row] = _CARRIERS
        elif knows_ploidy and not in_equilibrium(
            hets, hets + 2 * min(refs, alts), diploids, min_p, log_factorials
        ):
            reasons[row] = _HWE
        else:
            if called < n:
                for sample in range(n):
                    if np.isnan(dosages[sample]):
                        dosages[sample] = 2 * frequency
            if kept < row:
                out = values[kept]
                for sample in range(n):
                    out[sample] = dosages[sample]
            kept += 1
