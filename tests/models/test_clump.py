import numpy as np
import pytest

from hbiqtl.models.downstream.clump import clump, unit_dosages
from tests.reference import downstream as reference


def linked_dosages(random, variants=40, samples=120):
    latent = np.cumsum(random.standard_normal((variants + 8, 2, samples)), axis=0)
    return ((latent[8:] - latent[:-8]) > 0).sum(axis=1).astype(np.float32)


@pytest.mark.parametrize(("min_r2", "max_distance"), [(0.1, np.inf), (0.4, np.inf), (0.1, 250)])
def test_groups_match_the_plain_twin_in_any_order(min_r2, max_distance):
    random = np.random.default_rng(1)
    dosages, positions = linked_dosages(random), np.arange(40) * 100
    group, variant = random.permutation(np.argwhere(random.random((12, 40)) < 0.6)).T
    strength = random.integers(1, 9, len(group)).astype(float)  # many ties
    units = unit_dosages(dosages)
    owner, r2 = clump(units, positions, variant, group, strength, min_r2, max_distance)
    for g in range(12):
        rows = np.flatnonzero(group == g)
        mine = variant[rows]
        want = reference.clump(dosages[mine], positions[mine], strength[rows], min_r2, max_distance)
        assert owner[rows].tolist() == rows[want].tolist()
    np.testing.assert_allclose(r2, np.corrcoef(dosages)[variant, variant[owner]] ** 2, atol=1e-12)


def test_nothing_to_clump():
    none = np.zeros(0, int)
    assert [len(x) for x in clump(np.zeros((0, 5)), none, none, none, np.zeros(0), 0.1)] == [0, 0]
