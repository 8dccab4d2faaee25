import numpy as np
import pytest

from hbiqtl.genome.places import window_bounds
from hbiqtl.scan import plan


def genome(seed, window):
    rng = np.random.default_rng(seed)
    windows = []
    for _ in range(3):
        pos = np.sort((rng.beta(0.5, 2, rng.integers(1, 3000)) * 5e7).astype(int) + 1)
        variants = np.sort(rng.beta(2, 1, rng.integers(0, 100_000)) * 5e7)
        windows.append(window_bounds(variants, pos, window))
    return windows


@pytest.mark.parametrize("seed", range(20))
def test_chunks_cover_each_cpg_once_within_one_contig(seed):
    windows = genome(seed, 500_000)
    chunks = plan.plan_chunks(windows, 431, [None, 1, 300_000][seed % 3])
    ends = np.cumsum([len(first) for first, _ in windows])
    assert [chunk.start for chunk in chunks] == [0] + [chunk.stop for chunk in chunks[:-1]]
    assert all(chunk.stop > chunk.start for chunk in chunks)
    assert chunks[-1].stop == ends[-1]
    assert set(ends) <= {chunk.stop for chunk in chunks}


@pytest.mark.parametrize("seed", range(5))
def test_chunks_and_shards_have_similar_costs(seed):
    chunks = plan.plan_chunks(genome(seed, 100_000), 431, 100_000)
    costs = np.array([chunk.cost for chunk in chunks])
    assert costs.max() < 2 * 100_000
    assert np.median(costs) > 0.8 * 100_000
    loads = np.bincount(plan.assign_shards(costs.tolist(), 7), costs)[1:]
    assert np.ptp(loads) <= costs.max()


@pytest.mark.parametrize("seed", range(5))
def test_a_large_cohort_gets_chunks_that_fit_in_memory(seed):
    chunks = plan.plan_chunks(genome(seed, 100_000), 30_000, 1e12)
    assert max(chunk.variants for chunk in chunks) * 30_000 * 4 <= 1.01 * plan.DOSAGE_BYTES
