import numpy as np
import pytest

from hbiqtl.models.cohort.swaps import score_samples
from hbiqtl.models.scan.design import make_design


def study(seed, loci, n=431):
    rng = np.random.default_rng(seed)
    g = rng.binomial(2, rng.uniform(0.05, 0.5, (loci, 1)), (loci, n)).astype(float)
    # The first 40 people are twins, arrays differ in noise, and some values are wild or missing.
    g[:, 20:40] = g[:, :20]
    noise = rng.standard_t(4, (loci, n)) * rng.lognormal(0, 0.3, n)
    y = g / g.std(axis=1, keepdims=True) * rng.uniform(0.7, 2, (loci, 1)) + noise
    y[rng.random(y.shape) < 0.03] = np.nan
    return make_design(rng.dirichlet([5, 2, 1], n)), y, g


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_swapped_samples_are_named(seed):
    design, y, g = study(seed, loci=150)
    y[:, [50, 400]] = y[:, [400, 50]]
    scores = score_samples(design, y, g)
    assert np.flatnonzero(scores.suspect).tolist() == [50, 400]
    assert scores.best_match[[50, 400]].tolist() == [400, 50]


def test_false_alarms_are_rare_even_with_few_meqtls():
    scores = [score_samples(*study(seed, loci=70)) for seed in range(40)]
    assert sum(one.suspect.any() for one in scores) <= 2


def test_too_few_meqtls_give_no_verdict():
    assert score_samples(*study(0, loci=10)) is None


def test_both_halves_of_a_swap_are_named_when_one_array_is_noisy():
    design, y, g = study(0, loci=100)
    y[:, 50] += np.random.default_rng(0).normal(0, 3, 100)
    y[:, [50, 400]] = y[:, [400, 50]]
    assert score_samples(design, y, g).best_match[[50, 400]].tolist() == [400, 50]


def test_a_sample_without_values_has_no_score():
    design, y, g = study(0, loci=150)
    y[:, 0] = np.nan
    scores = score_samples(design, y, g)
    assert np.flatnonzero(np.isnan(scores.agreement)).tolist() == [0]
    assert not scores.suspect.any()
