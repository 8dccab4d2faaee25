import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.models.cohort import components
from hbiqtl.models.cohort.components import (
    least_p,
    principal_components,
    standardised,
    thinned,
    unrelated,
)

N, ROWS = 150, 2000
EVERYONE, NO_PAIRS = np.arange(N), np.empty((0, 2), int)


def found_in(matrix, locus=None, fitted=EVERYONE):
    locus = np.arange(len(matrix)) if locus is None else locus
    return principal_components(lambda block: standardised(matrix[block]), locus, fitted, 12)


def with_factors(rng, sizes):
    factors = rng.normal(size=(len(sizes), N))
    return rng.normal(size=(ROWS, N)) + rng.normal(0, sizes, (ROWS, len(sizes))) @ factors, factors


def test_scores_match_a_singular_value_decomposition(monkeypatch):
    monkeypatch.setattr(components, "ROUNDS", 1)
    matrix, _ = with_factors(np.random.default_rng(0), [0.8, 0.5, 0.3])
    z = stats.zscore(matrix, axis=1)
    loadings = np.linalg.svd(z / np.linalg.norm(z, axis=0), full_matrices=False)[0][:, :3]
    expected = np.abs(stats.zscore(z.T @ loadings))
    assert_allclose(
        np.abs(found_in(matrix).scores[:, :3]), expected, atol=2e-3
    )  # Single precision.


@pytest.mark.parametrize("seed", range(3))
def test_weak_factors_are_counted_beside_strong_ones_and_noisy_samples(seed):
    rng = np.random.default_rng(seed)
    matrix, _ = with_factors(rng, [1, 0.5, 0.2, 0.15])
    matrix[:, :3] += rng.normal(0, 3, (ROWS, 3))
    assert 4 <= found_in(matrix).standing <= 5


@pytest.mark.parametrize("seed", range(3))
def test_what_one_locus_shares_is_no_structure(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(ROWS, N)) + rng.normal(size=(ROWS // 10, N)).repeat(10, axis=0)
    assert found_in(matrix, np.arange(ROWS) // 10).standing == 0
    assert found_in(matrix).standing == 12


def test_twins_make_no_component_and_everyone_is_projected(monkeypatch):
    monkeypatch.setattr(components, "MAX_FITTED", 100)
    matrix, factors = with_factors(np.random.default_rng(0), [0.5])
    matrix[:, 1], factors[:, 1] = matrix[:, 0], factors[:, 0]
    assert found_in(matrix, fitted=unrelated(N, NO_PAIRS)).standing == 2
    fitted = unrelated(N, np.array([[1, 0]]))
    found = found_in(matrix, fitted=fitted)
    assert (len(fitted), found.standing) == (99, 1)
    assert abs(np.corrcoef(found.scores[:, 0], factors[0])[0, 1]) > 0.99


def test_thinning_keeps_one_of_each_linked_set_and_no_constant():
    rows = np.random.default_rng(0).normal(size=(3, N))[[0, 0, 1, 0, 2, 2]]
    rows[2] = 1
    assert np.flatnonzero(thinned(standardised(rows))).tolist() == [0, 4]


def test_the_least_p_is_that_of_a_regression():
    rng = np.random.default_rng(0)
    dosages = rng.binomial(2, 0.3, (20, N)).astype(float)
    scores = (rng.normal(size=(2, N)) + np.outer([0.8, 0], dosages[13])).T
    expected = [min(stats.linregress(g, own).pvalue for g in dosages) for own in scores.T]
    found = least_p(scores, [dosages[:10], dosages[10:]], np.full((1, N), N**-0.5))
    assert_allclose(found, expected, rtol=1e-3)
