"""Cutting the CpGs into chunks of similar cost, and sharing chunks among shards.

The plan depends on the data alone, so a killed run can resume with other resources.
"""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hbiqtl.store.run import Chunk

# Costs are in pairs: preparing a CpG, or reading a variant, takes about as long as this many.
CPG_COST = 300
VARIANT_COST = 70
MIN_COST, MAX_COST, USUAL_CHUNKS = 500_000, 12_000_000, 32
DOSAGE_BYTES = 256 * 2**20
WORKER_BASE_BYTES = 600 * 2**20


Windows = tuple[np.ndarray, np.ndarray]
"""For the CpGs of one contig, in order: each has the variants first:stop."""


def plan_chunks(
    windows: Iterable[Windows], n_samples: int, chunk_cost: float | None = None
) -> list[Chunk]:
    totals = [_running_totals(*bounds) for bounds in windows]
    if chunk_cost is None:
        whole = sum(total.cost[-1] for total in totals)
        chunk_cost = min(max(whole / USUAL_CHUNKS, MIN_COST), MAX_COST)
    chunks, offset = [], 0
    for total in totals:
        count = len(total.width)
        # Even shares of a contig leave no stub at its end.
        share = total.cost[-1] / np.ceil(total.cost[-1] / chunk_cost)
        start = 0
        while start < count:
            by_cost = np.searchsorted(total.cost, total.cost[start] + share * (1 - 1e-9))
            # Where one window fills the budget, two are allowed, or reading would dominate.
            room = max(DOSAGE_BYTES / (4 * n_samples) - total.width[start], total.width[start])
            by_memory = np.searchsorted(total.read, total.read[start] + room, side="right")
            stop = int(max(start + 1, min(by_cost, by_memory, count)))
            variants = total.width[start] + total.read[stop - 1] - total.read[start]
            pairs = float(total.width[start:stop].sum())
            cost = pairs + CPG_COST * (stop - start) + VARIANT_COST * variants
            chunks.append(Chunk(offset + start, offset + stop, round(cost), round(variants)))
            start = stop
        offset += count
    return chunks


def worker_bytes(chunks: Sequence[Chunk], n_samples: int) -> int:
    """What a worker needs at most. Dosages may be there twice, and once more in 16 bits."""
    return int(WORKER_BASE_BYTES + 10 * n_samples * max(chunk.variants for chunk in chunks))


def assign_shards(costs: Sequence[float], n_shards: int) -> list[int]:
    """Each chunk's shard, from 1: the dearest chunk left goes to the least loaded shard."""
    loads = [(0.0, shard) for shard in range(1, min(n_shards, len(costs)) + 1)]
    shards = [0] * len(costs)
    for chunk in sorted(range(len(costs)), key=lambda chunk: -costs[chunk]):
        load, shards[chunk] = loads[0]
        heapq.heapreplace(loads, (load + costs[chunk], shards[chunk]))
    return shards


class _Totals(NamedTuple):
    width: np.ndarray
    """Variants in each CpG's window."""
    read: np.ndarray
    """Variants in the windows up to and including each CpG's."""
    cost: np.ndarray
    """Cost before each CpG, and after the last."""


def _running_totals(left: np.ndarray, right: np.ndarray) -> _Totals:
    new = right - np.maximum(left, np.r_[left[:1], right[:-1]])
    cost = right - left + CPG_COST + VARIANT_COST * new
    return _Totals(right - left, np.cumsum(new), np.r_[0, np.cumsum(cost)])
