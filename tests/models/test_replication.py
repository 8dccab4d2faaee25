import numpy as np
import pytest

from hbiqtl.models.downstream.clump import unit_dosages
from hbiqtl.models.downstream.replication import agreement, proxy_candidates


def test_worked_example():
    through_proxy = -0.2 * np.sign(-0.9)
    found = agreement(
        np.array([0.5, -0.4, 0.3, 0.2]),
        np.array([0.4, -0.1, -0.3, through_proxy]),
        np.array([0.001, 0.2, 0.01, 0.03]),
    )
    assert found == pytest.approx((4, 0.75, 0.75, 0.5, 2 / 3, 1))


def test_zero_disagrees_and_empty_denominators_are_missing():
    found = agreement(np.array([0.0, 1]), np.array([0.0, 0]), np.array([0.5, 0.05]))
    assert found == pytest.approx((2, 0, 0, 0, np.nan, np.nan), nan_ok=True)
    assert np.isnan(agreement(*np.zeros((3, 0)))[1:]).all()


def test_proxy_is_the_most_correlated_then_nearest_then_lower():
    random = np.random.default_rng(0)
    g, unrelated = random.integers(0, 3, (2, 200)).astype(float)
    close = np.where(np.arange(200) < 20, unrelated, g)
    units = unit_dosages(np.array([g, 2 - g, close, g, g, unrelated]))
    positions = np.array([10, 50, 99, 100, 150, 200])

    target, proxy, r = proxy_candidates(units, positions, *np.array([[3], [0], [6]]), 0.6)
    assert target.tolist() == [3] * 5
    assert proxy.tolist() == [3, 1, 4, 0, 2]
    np.testing.assert_allclose(r, [1, -1, 1, 1, np.corrcoef(g, close)[0, 1]])
