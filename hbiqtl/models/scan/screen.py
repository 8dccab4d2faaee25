"""Every pair's R2 in single precision, as matrix products, to find the few worth a closer look."""

import functools
from itertools import pairwise

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.responses import Responses
from hbiqtl.models.scan.tails import log_r2_tail

# The top bits of a float32 are a logarithm for free: 64 bins to each doubling of R2.
BIN_SHIFT = 17
FIRST_BIN = int(np.float32(2.0**-24).view(np.int32)) >> BIN_SHIFT
N_BINS = 24 * 64

PACKING_ROWS = 32
"""What BLAS spends on taking in a variant, in rows of the product."""


@functools.cache
def bin_edges(terms: int, residual_df: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest R2 of each histogram bin, and its log p."""
    bits = (FIRST_BIN + np.arange(N_BINS, dtype=np.int32)) << BIN_SHIFT
    r2 = bits.view(np.float32).astype(np.float64)
    r2[0] = 0
    return r2, log_r2_tail(r2, terms, residual_df)


def screen(
    design: Design,
    responses: Responses,
    dosages: Dosages,
    first: np.ndarray,
    stop: np.ndarray,
    log_p_cut: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each CpG's best pairs by either test, and all that may have log p_any <= its cut.

    CpG j is tested against variants first[j]:stop[j], both ascending in j.
    Returns the pairs' CpGs and variants, in that order, and (2, N_BINS) counts of all R2.
    """
    cuts = np.empty((len(first), 2))
    for test, terms in enumerate((design.n_types, 1)):
        r2, log_p = bin_edges(terms, design.residual_df)
        # p_any is twice the smaller p, and is capped at 1.
        needed = np.where(log_p_cut < 0, log_p_cut - np.log(2), 0)
        cuts[:, test] = np.sqrt(r2[np.maximum(np.searchsorted(-log_p, -needed) - 1, 0)])
    rows = responses.screen_rows
    counts = np.zeros((2, N_BINS), np.int64)
    found = np.empty((2, int((stop - first).sum())), np.int64)
    n_found = 0
    bounds = blocks(first, stop, rows.shape[1]).tolist()
    for a, b in pairwise(bounds):
        block = dosages.values[first[a] : stop[b - 1]]
        scores = rows[a:b].reshape(-1, design.n_samples) @ block.T
        n_found = _select(
            scores, a, b, first, stop, responses.status, dosages, cuts, counts, found, n_found
        )
    return found[0, :n_found].copy(), found[1, :n_found].copy(), counts


@kernel
def blocks(first: np.ndarray, stop: np.ndarray, rows_per_cpg: int) -> np.ndarray:
    """Cut the CpGs into runs, each grown while one product for it is cheaper than two."""
    bounds = np.zeros(len(first) + 1, np.int64)
    count, start, wanted, cost_per_pair = 0, 0, 0, np.inf
    for j in range(len(first)):
        own = stop[j] - first[j]
        cost = ((j - start + 1) * rows_per_cpg + PACKING_ROWS) * (stop[j] - first[start])
        if j > start and cost > cost_per_pair * (wanted + own) * 1.02:
            count += 1
            bounds[count], start, wanted, cost_per_pair = j, j, 0, np.inf
            cost = (rows_per_cpg + PACKING_ROWS) * own
        wanted += own
        cost_per_pair = min(cost_per_pair, cost / max(wanted, 1))
    bounds[count + 1] = len(first)
    return bounds[: count + 2]


@kernel
def _select(
    scores: np.ndarray,
    a: int,
    b: int,
    first: np.ndarray,
    stop: np.ndarray,
    status: np.ndarray,
    dosages: Dosages,
    cuts: np.ndarray,
    counts: np.ndarray,
    found: np.ndarray,
    n_found: int,
) -> int:
    """Append the candidates of CpGs a:b, whose products start at variant first[a]."""
    per_cpg = len(scores) // (b - a)
    joint, bulk = np.empty(scores.shape[1], np.float32), np.empty(scores.shape[1], np.float32)
    for j in range(a, b):
        size, offset = stop[j] - first[j], first[j] - first[a]
        if status[j] or not size:
            continue
        own = scores[(j - a) * per_cpg : (j - a + 1) * per_cpg]
        scale = dosages.screen_scale[first[j] : stop[j]]
        margin = dosages.screen_margin[first[j] : stop[j]]
        best_joint = _correlations(own[:-1], offset, scale, margin, joint[:size], counts[0])
        best_bulk = _correlations(own[-1:], offset, scale, margin, bulk[:size], counts[1])
        joint_cut, bulk_cut = min(cuts[j, 0], best_joint), min(cuts[j, 1], best_bulk)
        for v in range(size):
            if joint[v] >= joint_cut or bulk[v] >= bulk_cut:
                found[0, n_found], found[1, n_found] = j, first[j] + v
                n_found += 1
    return n_found


@kernel
def _correlations(
    scores: np.ndarray,
    offset: int,
    scale: np.ndarray,
    margin: np.ndarray,
    out: np.ndarray,
    counts: np.ndarray,
) -> np.floating:
    """Count the R2, leave an upper bound on each sqrt(R2), and return a lower one on the best."""
    for v in range(len(out)):
        out[v] = 0
    for k in range(len(scores)):
        row = scores[k, offset : offset + len(out)]
        for v in range(len(out)):
            out[v] += row[v] * row[v] * scale[v]
    bits = out.view(np.int32)
    for v in range(len(out)):
        counts[np.uint64(min(max((bits[v] >> BIN_SHIFT) - FIRST_BIN, 0), N_BINS - 1))] += 1
    # Positive floats sort as their bits do, and a maximum of integers is one that vectorises.
    best = np.int32(0)
    for v in range(len(out)):
        root = np.sqrt(out[v])
        best = max(best, np.float32(root - margin[v]).view(np.int32))
        out[v] = root + margin[v]
    return np.int32(best).view(np.float32)
