import itertools

import numpy as np
from numpy.testing import assert_allclose

from hbiqtl.models.cohort.deconvolution import choose_panel, project, singular_values


def best_on_any_face(y, x):
    """The constrained optimum lies inside some face of the simplex, so try them all."""
    n_types, found = x.shape[1], []
    for size in range(1, n_types + 1):
        for first, *others in itertools.combinations(range(n_types), size):
            w = np.zeros(n_types)
            w[others] = np.linalg.lstsq(x[:, others] - x[:, [first]], y - x[:, first])[0]
            w[first] = 1 - w.sum()
            if w.min() >= 0:
                found.append(w)
    return min(found, key=lambda w: np.sum((y - x @ w) ** 2))


def plain_huber(y, x):
    root = np.ones(len(y))
    for _ in range(40):
        w = best_on_any_face(y * root, x * root[:, None])
        size = np.abs(y - x @ w)
        bound = max(1.345 * 1.4826 * np.sort(size)[len(y) // 2], 1e-3)
        root = np.sqrt(bound / np.maximum(size, bound))
    return w


def test_projection_matches_an_exhaustive_search(monkeypatch):
    monkeypatch.setattr("hbiqtl.models.cohort.deconvolution.TOLERANCE", 0)
    monkeypatch.setattr("hbiqtl.models.cohort.deconvolution.MAX_ROUNDS", 40)
    rng = np.random.default_rng(0)
    profiles = rng.random((40, 5))
    bulk = profiles @ rng.dirichlet([0.3] * 5, 12).T + rng.normal(0, 0.05, (40, 12))
    bulk[:, 0] = profiles[:, 2]
    bulk[rng.random(bulk.shape) < 0.2] = np.nan
    found = project(bulk, profiles, 10)
    for y, w, rmse in zip(bulk.T, found.proportions, found.rmse, strict=True):
        y, x = y[~np.isnan(y)], profiles[~np.isnan(y)]
        assert_allclose(w, plain_huber(y, x), atol=1e-9)
        assert_allclose(rmse, np.sqrt(np.mean((y - x @ w) ** 2)))


def test_failed_probes_hardly_move_the_proportions():
    rng = np.random.default_rng(0)
    profiles, truth = rng.beta(0.5, 0.5, (300, 4)), rng.dirichlet([3] * 4, 20)
    bulk = profiles @ truth.T + rng.normal(0, 0.01, (300, 20))
    bulk[np.argsort(profiles[:, 0] - profiles[:, 1])[:15]] = 0
    plain = np.array([best_on_any_face(y, profiles) for y in bulk.T])
    robust = project(bulk, profiles, 10).proportions
    assert np.abs(robust - truth).max() < 0.02 < 0.05 < np.abs(plain - truth).max()


def test_a_sample_without_the_probes_for_two_types_gets_no_estimate():
    profiles = np.repeat(np.eye(3), 10, axis=0)
    bulk = np.tile(profiles @ [0.2, 0.3, 0.5], (4, 1)).T
    bulk[:10, 1] = bulk[:20, 2] = bulk[::2, 3] = bulk[::3, 3] = bulk[:5, 3] = np.nan
    found = project(bulk, profiles, 10)
    assert_allclose(found.proportions[:2], [[0.2, 0.3, 0.5]] * 2)
    assert np.isnan(found.proportions[2:]).all()


def test_the_panel_finds_the_few_probes_that_part_two_close_types():
    rng = np.random.default_rng(1)
    profiles = rng.choice([0.05, 0.95], (5000, 3))[:, [0, 1, 2, 2]]
    profiles[:20] = [0.8, 0.8, 0.8, 0.4]
    variance = np.full(5000, 1e-4)
    variance[:5] = 0.5
    chosen = choose_panel(profiles, variance, 30)
    assert len(set(chosen)) == 30
    assert chosen.min() >= 5
    spread = singular_values(profiles[chosen])
    assert spread[-1] / spread[0] < 4
