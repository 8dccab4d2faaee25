"""Every pair's R2 roughly, from products of integers, to find the few worth a closer look."""

import functools
import math
from itertools import pairwise

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.products import Rounded, products, rounded_rows
from hbiqtl.models.kernels.small_matrices import last_largest
from hbiqtl.models.scan.association import Tests, corrected_r2, pair_products
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.responses import Responses
from hbiqtl.models.scan.tails import log_r2_tail

# The top bits of a float32 are a logarithm for free: 64 bins to each doubling of R2.
BIN_SHIFT = 17
FIRST_BIN = int(np.float32(2.0**-24).view(np.int32)) >> BIN_SHIFT
N_BINS = 24 * 64

LOADING_ROWS = 12
"""What a product spends on taking in a variant, in its rows."""


@functools.cache
def bin_edges(terms: int, residual_df: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest R2 of each histogram bin, and its log p."""
    bits = (FIRST_BIN + np.arange(N_BINS, dtype=np.int32)) << BIN_SHIFT
    r2 = bits.view(np.float32).astype(np.float64)
    r2[0] = 0
    return r2, log_r2_tail(r2, terms, residual_df)


def least_r2(design: Design, log_p_any: np.ndarray | float) -> list[np.ndarray]:
    """For the joint test and for the bulk's: an R2 below which no pair has so small a p_any."""
    # p_any is twice the smaller p, and is capped at 1.
    needed = (log_p_any - math.log(2)) * (log_p_any < 0)
    edges = _descending_edges(design.n_types, design.residual_df)
    return [r2[log_p.searchsorted(needed, "right")] for r2, log_p in edges]


@functools.cache
def _descending_edges(types: int, residual_df: int) -> list[tuple[np.ndarray, np.ndarray]]:
    both = (bin_edges(terms, residual_df) for terms in (types, 1))
    return [(r2[::-1], log_p[:0:-1].copy()) for r2, log_p in both]


def screen(
    design: Design,
    responses: Responses,
    dosages: Dosages,
    rounded: Rounded,
    first: np.ndarray,
    stop: np.ndarray,
    log_p_cut: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each CpG's best pairs by either test, and all that may have log p_any <= its cut.

    CpG j is tested against variants first[j]:stop[j], both ascending in j. rounded: the dosages.
    Returns the pairs' CpGs and variants, in that order, and (2, N_BINS) counts of the other
    pairs' R2, which are not corrected for skew.
    """
    cuts = np.sqrt(np.column_stack(least_r2(design, log_p_cut)))
    per_cpg = design.n_types + 1
    rows = rounded_rows(responses.screen_rows.reshape(-1, design.n_samples))
    counts = np.zeros((2, N_BINS), np.int64)
    found = np.empty((2, int((stop - first).sum())), np.int64)
    n_found = 0
    bounds = blocks(first, stop, per_cpg).tolist()
    for a, b in pairwise(bounds):
        scores, start = products(rows, a * per_cpg, b * per_cpg, rounded, first[a], stop[b - 1])
        model = design, responses.status, responses.rows, dosages
        n_found = _select(
            scores, first[a] - start, a, b, first, stop, *model, cuts, counts, found, n_found
        )
    return found[0, :n_found].copy(), found[1, :n_found].copy(), counts


def histogram_of(design: Design, tests: Tests) -> np.ndarray:
    """Counts of tested pairs, in the bins of `screen`."""
    counts = np.empty((2, N_BINS), np.int64)
    for test, (terms, log_p) in enumerate(
        ((design.n_types, tests.log_p_joint), (1, tests.log_p_bulk))
    ):
        edges = -bin_edges(terms, design.residual_df)[1][1:]
        counts[test] = np.bincount(np.searchsorted(edges, -log_p, side="right"), minlength=N_BINS)
    return counts


@kernel
def blocks(first: np.ndarray, stop: np.ndarray, rows_per_cpg: int) -> np.ndarray:
    """Cut the CpGs into runs, each grown while one product for it is cheaper than two."""
    bounds = np.zeros(len(first) + 1, np.int64)
    count, start, wanted, cost_per_pair = 0, 0, 0, np.inf
    for j in range(len(first)):
        own = stop[j] - first[j]
        cost = ((j - start + 1) * rows_per_cpg + LOADING_ROWS) * (stop[j] - first[start])
        if j > start and cost > cost_per_pair * (wanted + own) * 1.02:
            count += 1
            bounds[count], start, wanted, cost_per_pair = j, j, 0, np.inf
            cost = (rows_per_cpg + LOADING_ROWS) * own
        wanted += own
        cost_per_pair = min(cost_per_pair, cost / max(wanted, 1))
    bounds[count + 1] = len(first)
    return bounds[: count + 2]


@kernel
def _select(
    scores: np.ndarray,
    origin: int,
    a: int,
    b: int,
    first: np.ndarray,
    stop: np.ndarray,
    design: Design,
    status: np.ndarray,
    rows: np.ndarray,
    dosages: Dosages,
    cuts: np.ndarray,
    counts: np.ndarray,
    found: np.ndarray,
    n_found: int,
) -> int:
    """Append the candidates of CpGs a:b, whose products start at variant `origin`."""
    per_cpg, cpg, best = len(scores) // (b - a), np.empty(1, np.int64), np.empty(1, np.int64)
    r2, near = np.empty((2, scores.shape[1]), np.float32), np.empty(scores.shape[1], np.bool_)
    for j in range(a, b):
        size, offset = stop[j] - first[j], first[j] - origin
        if status[j] or not size:
            continue
        own = scores[(j - a) * per_cpg : (j - a + 1) * per_cpg]
        scale = dosages.screen_scale[first[j] : stop[j]]
        margin = dosages.screen_margin[first[j] : stop[j]]
        for v in range(size):
            near[v] = False
        for test in range(2):
            low, high, values = test * (per_cpg - 1), per_cpg - 1 + test, r2[test, :size]
            cpg[0] = j
            best[0] = first[j] + _fill(own[low:high], offset, scale, values, counts[test])
            # Correcting only lowers an R2, so the lead's is at least this pair's corrected one.
            exact = pair_products(rows, 0, dosages, cpg, best)
            least = corrected_r2(design, rows, low, high, exact, dosages, cpg, best)[0]
            cut = np.float32(min(cuts[j, test], np.sqrt(least)))
            for v in range(size):
                near[v] |= np.sqrt(values[v]) + margin[v] >= cut
        for v in range(size):
            if near[v]:
                found[0, n_found], found[1, n_found] = j, first[j] + v
                n_found += 1
                counts[0, _bin(r2[0, v])] -= 1
                counts[1, _bin(r2[1, v])] -= 1
    return n_found


@kernel
def _fill(
    scores: np.ndarray, offset: int, scale: np.ndarray, out: np.ndarray, counts: np.ndarray
) -> int:
    """Work out the R2 and count them. Returns the place of the largest."""
    for v in range(len(out)):
        out[v] = 0
    for k in range(len(scores)):
        row = scores[k, offset : offset + len(out)]
        for v in range(len(out)):
            out[v] += row[v] * row[v] * scale[v]
    for v in range(len(out)):
        counts[_bin(out[v])] += 1
    return last_largest(out)


@kernel
def _bin(r2: np.float32) -> np.uint64:
    bits = int(np.float32(r2).view(np.int32))
    return np.uint64(min(max((bits >> BIN_SHIFT) - FIRST_BIN, 0), N_BINS - 1))
