"""The calibrated test of chosen pairs, in double precision, and each CpG's lead."""

import math
from dataclasses import dataclass

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import (
    aligned_zeros,
    dots,
    product,
    sum_squares,
    times_related,
)
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages, centre
from hbiqtl.models.scan.responses import Responses
from hbiqtl.models.scan.tails import interpolated_log_r2_tail

TIE = 1e-9


@dataclass(frozen=True)
class Tests:
    """One entry a pair, sorted by CpG."""

    cpg: np.ndarray
    variant: np.ndarray
    log_p_joint: np.ndarray
    log_p_bulk: np.ndarray
    cross: np.ndarray
    """(pairs, types): u = Z'r, per ALT allele."""

    def __len__(self) -> int:
        return len(self.cpg)

    @property
    def log_p_least(self) -> np.ndarray:
        return np.minimum(self.log_p_joint, self.log_p_bulk)

    @property
    def log_p_any(self) -> np.ndarray:
        return np.minimum(self.log_p_least + np.log(2), 0)

    def take(self, indices: np.ndarray) -> "Tests":
        return Tests(*(array[indices] for array in vars(self).values()))


def associate(
    design: Design, responses: Responses, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> Tests:
    """Test the pairs (cpg[i], variant[i]), which are sorted by CpG."""
    types = design.n_types
    products = pair_products(responses.rows, 0, dosages, cpg, variant)
    joint = corrected_r2(design, responses.rows, 0, types, products, dosages, cpg, variant)
    bulk = corrected_r2(design, responses.rows, types, types + 1, products, dosages, cpg, variant)
    return Tests(
        cpg,
        variant,
        interpolated_log_r2_tail(joint, design.n_types, design.residual_df),
        interpolated_log_r2_tail(bulk, 1, design.residual_df),
        products[:, types + 1 :].copy(),
    )


def cross_products(
    responses: Responses, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> np.ndarray:
    """Tests.cross alone, for pairs that need no p-value."""
    return pair_products(responses.rows, responses.screen_rows.shape[1], dosages, cpg, variant)


@kernel
def find_leads(cpg: np.ndarray, log_p: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The index of each CpG's best pair. Ties go to the nearest variant, then to the first."""
    leads, count, start = np.empty(len(cpg), np.int64), 0, 0
    while start < len(cpg):
        stop, best = start, 0.0
        while stop < len(cpg) and cpg[stop] == cpg[start]:
            best = min(best, log_p[stop])
            stop += 1
        lead = -1
        for i in range(start, stop):
            tied = log_p[i] <= best * (1 - TIE)
            if tied and (lead < 0 or abs(distance[i]) < abs(distance[lead])):
                lead = i
        leads[count] = lead
        count, start = count + 1, stop
    return leads[:count]


@kernel
def pair_products(
    rows: np.ndarray, low: int, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> np.ndarray:
    """Each pair's dosages times its CpG's rows from `low` on."""
    values, mean = dosages.values, dosages.mean
    out, centred = np.empty((len(cpg), rows.shape[1] - low)), aligned_zeros(6, rows.shape[2])
    start = 0
    while start < len(cpg):
        size = 0
        while size < len(centred) and start + size < len(cpg) and cpg[start + size] == cpg[start]:
            v = variant[start + size]
            centre(values[v], mean[v], centred[size])
            size += 1
        dots(centred[:size], rows[cpg[start], low:], out[start : start + size])
        start += size
    return out


@kernel
def corrected_r2(
    design: Design,
    rows: np.ndarray,
    low: int,
    high: int,
    products: np.ndarray,
    dosages: Dosages,
    cpg: np.ndarray,
    variant: np.ndarray,
) -> np.ndarray:
    """Each pair's R2 on its CpG's rows low:high, lowered where skew makes its tail heavy.

    With O those rows, c = O g is a pair's products, and the test is of the direction O'c.
    """
    out, direction = np.empty(len(cpg)), aligned_zeros(2, rows.shape[2])
    weights, cubes = np.ones((1, high - low)), 0.0
    for i in range(len(cpg)):
        v, c = variant[i], products[i, low:high]
        # One row has one direction for all its variants.
        if len(c) > 1:
            for k in range(len(c)):
                weights[0, k] = c[k]
        if len(c) > 1 or i == 0 or cpg[i] != cpg[i - 1]:
            product(weights, rows[cpg[i], low:high], direction[:1])
            cubes = _third_cumulant(design, direction[0], direction[1])
        explained = sum_squares(c)
        u = dosages.skewness[v] / dosages.sd[v] * cubes * (1 / explained if len(c) > 1 else c[0])
        out[i] = explained / dosages.residual_squares[v] * _poisson_rate(u)
    return out


@kernel
def _third_cumulant(design: Design, o: np.ndarray, shared: np.ndarray) -> float:
    """Of o'x, for dosages x of skewness 1. Relatives share alleles, so twins act as one person."""
    times_related(o, design.related, design.relationship, shared)
    total = 0.0
    for t in range(len(o)):
        total += o[t] * (o[t] + shared[t]) ** 2
    return total


@kernel
def _poisson_rate(u: float) -> float:
    """A Poisson tail's exponent over the normal's, where u is z times the skewness. At most 1."""
    if u > 1e-4:
        return 2 * ((1 + u) * math.log1p(u) - u) / (u * u)
    return 1 - u / 3 + u * u / 6 if u > 0 else 1.0
