"""How many tests a window of variants in LD counts as, by the bound of Hunter (1976).

A variant adds the chance that it passes a level while its partner, an earlier variant, does not.
Any partner gives a bound, so one is picked from calls packed into bits, which is far faster
than the dosages' products. Only its correlation is exact, and of residuals, as the tests' is.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import last_largest
from hbiqtl.models.scan.dosages import Dosages

NEIGHBOURS = 128
CPG_Z = 4.3
"""About the z at which a CpG is decided. Variants in LD count for more at a higher one."""
WEIGHT_STEPS = 1024
"""Weights are rounded, so that sums are exact and variants in perfect LD count once."""


class PackedCalls(NamedTuple):
    """Dosages rounded to -1, 0 or 1 about the heterozygote, so that swapping alleles negates."""

    homozygous: np.ndarray
    """(words, variants): a bit for each person."""
    alt: np.ndarray
    total: np.ndarray
    scale: np.ndarray
    """1 / (n SD), or 0 for a constant."""
    n: int


def count_tests(
    dosages: Dosages, first: np.ndarray, stop: np.ndarray, z: float = CPG_Z
) -> np.ndarray:
    """For the windows first[j]:stop[j], with `first` ascending. Nothing outside one affects it."""
    return _count(pack_calls(dosages.values), dosages, first, stop, z)


@kernel
def pack_calls(values: np.ndarray) -> PackedCalls:
    count, n = values.shape
    words = (n + 63) // 64
    homozygous, alt = np.empty((words, count), np.uint64), np.empty((words, count), np.uint64)
    total, scale = np.empty(count, np.int64), np.zeros(count)
    for v in range(count):
        signed, squares = 0, 0
        for word in range(words):
            people, low, high = values[v, 64 * word : 64 * word + 64], np.uint64(0), np.uint64(0)
            for t in range(len(people)):
                low |= np.uint64(people[t] < np.float32(0.5)) << np.uint64(t)
                high |= np.uint64(people[t] > np.float32(1.5)) << np.uint64(t)
            homozygous[word, v], alt[word, v] = low | high, high
            signed += _count_bits(high) - _count_bits(low)
            squares += _count_bits(high | low)
        total[v] = signed
        if n * squares > signed * signed:
            scale[v] = 1 / math.sqrt(n * squares - signed * signed)
    return PackedCalls(homozygous, alt, total, scale, n)


@kernel
def call_correlations(
    calls: PackedCalls, v: int, low: int, sums: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the |correlation| of variant v with those from `low` on. sums: spare."""
    for u in range(len(out)):
        sums[u] = 0
    for word in range(len(calls.alt)):
        homozygous, alt = calls.homozygous[word, low:], calls.alt[word, low:]
        own_homozygous, own_alt = calls.homozygous[word, v], calls.alt[word, v]
        for u in range(len(out)):
            both = homozygous[u] & own_homozygous
            sums[u] += _count_bits(both) - 2 * _count_bits(both & (alt[u] ^ own_alt))
    total, scale = calls.total[low:], calls.scale[low:]
    own_total, own_scale = calls.total[v], calls.scale[v]
    for u in range(len(out)):
        out[u] = abs(calls.n * sums[u] - total[u] * own_total) * scale[u] * own_scale


@kernel
def residual_correlation(these: Dosages, u: int, those: Dosages, v: int) -> float:
    """Of what the covariates leave of two variants."""
    mean_u, mean_v, total = these.mean[u], those.mean[v], 0.0
    for t in range(these.values.shape[1]):
        total += (these.values[u, t] - mean_u) * (those.values[v, t] - mean_v)
    for a in range(these.fitted.shape[1]):
        total -= these.fitted[u, a] * those.fitted[v, a]
    total /= math.sqrt(these.residual_squares[u] * those.residual_squares[v])
    return min(max(total, -1.0), 1.0)


@kernel
def _count(
    calls: PackedCalls, dosages: Dosages, first: np.ndarray, stop: np.ndarray, z: float
) -> np.ndarray:
    partner, weight = np.full(len(calls.total), -1), np.empty(len(calls.total), np.int64)
    sums, near = np.empty(NEIGHBOURS, np.int64), np.empty(NEIGHBOURS, np.float32)
    out = np.empty(len(first))
    for j in range(len(first)):
        start, total = first[j], 0
        for v in range(start, stop[j]):
            # A partner stays the best until the windows have moved past it.
            if partner[v] < start:
                partner[v], weight[v] = v, WEIGHT_STEPS
                if v > start:
                    low = max(start, v - NEIGHBOURS)
                    call_correlations(calls, v, low, sums, near[: v - low])
                    partner[v] = low + last_largest(near[: v - low])
                    rho = abs(residual_correlation(dosages, partner[v], dosages, v))
                    chance = math.erf(z * math.sqrt((1 - rho) / (1 + rho) / 2))
                    weight[v] = int(chance * WEIGHT_STEPS + 0.5)
            total += weight[v]
        out[j] = total / WEIGHT_STEPS
    return out


def _population_count(_: Any, word: types.Type) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


_count_bits: Any = intrinsic(_population_count)
