import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.models.attribution import mixture as attribution
from hbiqtl.models.scan.multiple_testing import bh_q_values, pair_level
from tests.reference import attribution as reference


def effects(types, count, seed):
    """70% shared by all types, the rest in the first type only."""
    rng = np.random.default_rng(seed)
    members = np.where(rng.random((count, 1)) < 0.7, 1, np.arange(types) == 0)
    truth = members * rng.normal(0, 1, (count, 1))
    root = rng.normal(0, 0.05, (count, types, types)) + 0.15 * np.eye(types)
    noise = (root @ rng.normal(size=(count, types, 1)))[:, :, 0]
    return truth, truth + noise, root @ root.transpose(0, 2, 1)


def test_patterns_are_types_twos_clades_and_all():
    patterns = attribution.lineage_patterns(4, [[1, 0], [2, 1, 0], [0, 1, 2, 3]])
    assert len(patterns) == 4 + 6 + 1 + 1
    assert patterns[-2:] == [(0, 1, 2), (0, 1, 2, 3)]


@pytest.mark.parametrize("types", [2, 3, 6])
@pytest.mark.parametrize("null", [[], [()]])
def test_posterior_matches_the_twin(types, null):
    _, b, s = effects(types, 70, seed=types)
    patterns = attribution.lineage_patterns(types, [range(types - 1)]) + null
    mixture = attribution.learn_mixture(b, s, patterns)
    found = attribution.posterior(b, s, mixture)
    for i in (0, 63, 69):
        weights = mixture.weights.ravel()
        mean, sd, lfsr, by_pattern = reference.posterior(
            b[i], s[i], patterns, mixture.scales, weights
        )
        assert_allclose(found.mean[i], mean, rtol=1e-8)
        assert_allclose(found.sd[i], sd, rtol=1e-7)
        # The kernel has its own polynomials for exp and the normal tail.
        assert_allclose(found.lfsr[i], lfsr, rtol=1e-7, atol=1e-12)
        assert_allclose(found.patterns[i], by_pattern, rtol=1e-8)


def test_weights_are_a_fixed_point_of_plain_em():
    _, b, s = effects(3, 300, seed=1)
    patterns = attribution.lineage_patterns(3, [])
    mixture = attribution.learn_mixture(b, s, patterns)
    weights = mixture.weights.ravel()
    owner = np.array([index for index, _ in reference.components(patterns, mixture.scales, 3)])
    pseudo = 10 / len(patterns) / np.bincount(owner)[owner]
    joint = weights * [
        reference.likelihoods(*one, patterns, mixture.scales) for one in zip(b, s, strict=True)
    ]
    step = ((joint / joint.sum(axis=1, keepdims=True)).sum(axis=0) + pseudo) / 310
    # EM stops on the likelihood, a little before the weights do.
    assert_allclose(step, weights, atol=2e-4)


def test_calls_and_intervals_are_calibrated():
    truth, b, s = effects(5, 3000, seed=2)
    mixture = attribution.learn_mixture(b, s, attribution.lineage_patterns(5, []))
    found = attribution.posterior(b, s, mixture)
    assert mixture.pattern_weights()[[0, -1]] == pytest.approx([0.3, 0.7], abs=0.04)
    assert (found.mean * truth <= 0)[found.lfsr < 0.05].mean() < 0.02
    assert (np.abs(found.mean - truth) < 1.96 * found.sd).mean() > 0.93


def test_huge_effects_stay_finite():
    _, b, s = effects(4, 50, seed=3)
    b[0] = [300, -200, 0, 1000]
    mixture = attribution.learn_mixture(b, s, attribution.lineage_patterns(4, []))
    assert_allclose(attribution.posterior(b, s, mixture).mean[0], b[0], atol=0.3)


def test_q_values_match_scipy_and_skip_untested():
    p = np.random.default_rng(0).random(200) ** 4
    q = bh_q_values(np.r_[np.nan, p])
    assert np.isnan(q[0])
    assert_allclose(q[1:], stats.false_discovery_control(p))
    assert ((p <= pair_level(q, 0.05)) == (q[1:] <= 0.05)).all()
