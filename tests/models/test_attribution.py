from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.models.attribution.kernels import PRODUCTS, Plan
from hbiqtl.models.attribution.leakage import Leakage
from hbiqtl.models.attribution.mixture import Mixture
from hbiqtl.models.attribution.model import Attribution, Unshrunk
from hbiqtl.models.attribution.patterns import CONFINED, SHARED, UNRESOLVED, Patterns, judge
from hbiqtl.models.scan.multiple_testing import bh_q_values, pair_level
from hbiqtl.scan.effects import EffectModel, Evidence
from scripts.studies import attribution as study
from tests.reference import attribution as reference

SHARES = np.array([0.45, 0.15, 0.12, 0.1, 0.1, 0.08])
CLADES = [[0, 1], [2, 3], [2, 3, 4], [2, 3, 4, 5]]
PATTERNS = Patterns.of(6, CLADES)


def leads(people=3000, count=1200, error="none", graded=False, seed=1):
    """Least squares as it behaves in a large sample, with the truth and the true L."""
    rng = np.random.default_rng(seed)
    true = rng.dirichlet(25 * SHARES, people)
    given = study.given_proportions(true, error, rng)
    kinds = [np.ones((1, 6), bool), PATTERNS.nodes[:-1], PATTERNS.members]
    members = [rng.choice(kinds[kind]) for kind in rng.choice(3, count, p=[0.3, 0.55, 0.15])]
    truth = members * rng.choice([-1, 1], (count, 1)) * rng.lognormal(0, 0.5, (count, 1))
    if graded:
        truth *= rng.lognormal(0, 0.6, truth.shape) * [2, 2, 1, 1, 1, 1]
    leak, unit = np.linalg.lstsq(given, true)[0], np.linalg.inv(given.T @ given)
    sd = rng.uniform(0.5, 1.5, (count, 1))
    b = truth @ leak.T + sd * rng.multivariate_normal(np.zeros(6), unit, count)
    return Unshrunk(b, sd[:, :, None] ** 2 * unit), truth, given.mean(axis=0), leak


def rates(estimates, truth, w):
    return study.in_memory([(estimates, truth, w, PATTERNS)])


def test_patterns_are_every_set_of_a_few_types_and_stay_few_with_many():
    assert len({*map(tuple, PATTERNS.members)}) == len(PATTERNS.members) == 2**6 - 1
    assert np.bincount(PATTERNS.families)[:3].tolist() == [20 - 1, 15 - 1, 6]
    assert PATTERNS.nodes.sum(axis=1).tolist() == [1] * 6 + [2, 2, 3, 4, 6]
    for clades in ([], [range(size) for size in range(2, 20)]):
        members = Patterns.of(20, clades).members
        assert members[-1].all()
        assert 20 + 190 < len(members) < 20 + 190 + 20 + 2**7


@pytest.mark.parametrize(("types", "clades"), [(3, [()]), (6, CLADES)])
def test_posterior_matches_the_twin(types, clades):
    b, s, _ = leads(300, 70)[0]
    b, s = b[:, :types], s[:, :types, :types]
    components = Mixture.even(b, s, Patterns.of(types, clades)).fitted(b, s).components()
    found = Plan.of(components, PRODUCTS).sums(b, s)
    for i in (0, 69):
        for ours, theirs in zip(
            found[1:], reference.posterior(b[i], s[i], components), strict=True
        ):
            # The kernel has its own polynomials for exp and the normal tail.
            assert_allclose(ours[i], theirs, rtol=1e-7, atol=1e-12)


def test_weights_are_a_fixed_point_of_plain_em():
    b, s, _ = leads(300, 200)[0]
    mixture = Mixture.even(b, s, PATTERNS)
    pseudo, grid = 26 * mixture.weights, mixture._grid[0]
    for _ in range(7):
        mixture = mixture.fitted(b, s)
    total = s[:, None] + np.array(list(reference.covariances(grid)))
    misfit = (np.linalg.solve(total, b[:, None, :, None])[..., 0] * b[:, None]).sum(axis=2)
    joint = grid.weights * mixture.weights[grid.columns] * np.exp(-misfit / 2)
    joint /= np.sqrt(np.linalg.det(total))
    claims = np.bincount(grid.columns, (joint.T / joint.sum(axis=1)).sum(axis=1))
    # EM stops a little before the weights do.
    assert_allclose((claims + pseudo) / 226, mixture.weights, atol=2e-4)


def test_scores_are_the_gradient_of_the_likelihood():
    (b, s, _), _, w, _ = leads(count=20)
    components = Mixture.even(b, s, PATTERNS).components()
    values = np.random.default_rng(0).uniform(0, 0.05, 15 + 6)

    def at(values):
        leakage = replace(Leakage.none(s, w), trades=values[:15], log_sizes=values[15:])
        return leakage._scores(b, s, np.linalg.inv(s), Plan.of(components, PRODUCTS))

    slopes = [(at(values + step)[0] - at(values - step)[0]) / 2e-5 for step in 1e-5 * np.eye(21)]
    # Differences over so short a step keep about five digits.
    assert_allclose(at(values)[1].sum(axis=0), slopes, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("error", ["none", "0.04", "relative", "traded"])
def test_calls_intervals_and_verdicts_hold_whatever_the_proportions_error(error):
    estimates, truth, w, leak = leads(error=error)
    model = Attribution.learn(estimates, PATTERNS, w)
    found = study.rates([study.judged(model, estimates, truth)])
    assert found["False calls"] <= 0.05
    assert found["Coverage"] >= 0.9
    assert min(found["Shared"], found["Confined"]) > 100
    assert max(found["Wrongly shared"], found["Wrongly confined"]) <= 0.1
    assert_allclose(model.leakage.reliability()[0], np.diag(leak), atol=0.1)
    if error != "none":
        unaware = replace(model, leakage=Leakage.none(estimates.v, w))
        unaware = replace(unaware, mixture=model.mixture.fitted(*estimates[:2]))
        control = study.rates([study.judged(unaware, estimates, truth)])
        assert control["False calls"] > 2 * found["False calls"]


def test_graded_effects_are_not_taken_for_error():
    found = rates(*leads(graded=True)[:3])
    assert found["Least reliability"] > 0.9
    assert found["False calls"] <= 0.05
    assert found["Coverage"] >= 0.9


def test_few_leads_err_on_the_safe_side():
    draws = [(*leads(count=50, error="0.04", seed=seed)[:3], PATTERNS) for seed in range(5)]
    assert study.in_memory(draws)["False calls"] <= 0.05


def test_sorted_cells_add_calls_and_no_false_ones():
    estimates, truth, w, _ = leads(500, error="0.04")
    se = np.broadcast_to([np.nan, 0.2, 0.2, 0.2, np.nan, np.nan], truth.shape)
    measured = truth + se * np.random.default_rng(0).normal(size=truth.shape)
    found = rates(estimates._replace(sorted_cells=np.stack([measured, se], axis=1)), truth, w)
    assert found["True calls"] > 1.1 * rates(estimates, truth, w)["True calls"]
    assert found["False calls"] <= 0.05


@pytest.mark.parametrize("unit", [1, 1e-30])
def test_huge_effects_stay_finite_in_any_unit(unit):
    (b, v, _), _, w, _ = leads(count=50)
    b[0] = [300, -200, 0, 1000, 0, 0]
    estimates = Unshrunk(b * unit, v * unit**2)
    found = Attribution.learn(estimates, PATTERNS, w).posterior(estimates)
    assert (np.abs(found.mean[0] / unit - b[0]) < 2 * found.sd[0] / unit).all()
    assert (found.sd[0] / unit < 150).all()


def test_heterogeneity_is_the_wald_test_of_differences():
    estimates = leads(300, 40)[0]
    contrasts = np.diff(np.eye(6), axis=0)
    for b, v, p in zip(*estimates[:2], estimates.heterogeneity(), strict=True):
        statistic = contrasts @ b @ np.linalg.solve(contrasts @ v @ contrasts.T, contrasts @ b)
        assert_allclose(p, stats.chi2.sf(statistic, 5), rtol=1e-8)


def test_a_verdict_names_the_smallest_sure_node():
    within = np.array([[0.6, 0, 0.95, 1], [0.9, 0, 0.95, 1], [0, 0, 0.05, 1], [0, 0, 0.5, 1]])
    verdict, node, probability = judge(within, np.array([0, 0, 0.92, 0.5]))
    assert verdict.tolist() == [CONFINED, CONFINED, SHARED, UNRESOLVED]
    assert node[:2].tolist() == [2, 0]
    assert_allclose(probability, [0.95, 0.9, 0.92, np.nan])


def test_only_pairs_with_the_very_same_estimates_share_a_posterior():
    b, v = np.array([[1.0, 2], [1, 3], [1, 2], [1, 2], [np.nan] * 2]), np.ones((5, 2, 2))
    v[3, 1, 1] = 2
    distinct, twins = Evidence(b, v, np.ones(5), np.ones(5), b).distinct()
    assert (distinct.tolist(), twins.tolist()) == ([0, 1, 3], [0, 1, 0, 3, 4])


def test_the_uncertainty_of_trades_and_the_slack_widen_the_estimates():
    (b, v, _), _, w, _ = leads(count=3)
    leakage = replace(Leakage.none(v, w), trades=np.full(15, 0.03))
    inverse = np.linalg.inv(leakage.matrix)
    for one, given, beta, s in zip(b, v, *leakage.undone(b, v), strict=True):
        moves = [(replace(leakage, trades=x).matrix - np.eye(6)) @ beta for x in np.eye(15)]
        added = 0.15**2 * np.transpose(moves) @ moves + (0.05 * one @ w) ** 2 * np.eye(6)
        assert_allclose(leakage.matrix @ beta, one)
        assert_allclose(s, inverse @ (given + added) @ inverse.T)


def test_columns_are_in_points_and_know_what_the_scale_allows(tmp_path):
    estimates, _, w, _ = leads(count=300)
    learned = Attribution.learn(estimates, PATTERNS, w)
    EffectModel(list("ABCDEF"), PATTERNS, w, 300, learned).write(tmp_path / "model.json")
    model = EffectModel.read(tmp_path / "model.json")
    b = np.outer([1, 1, 1, 12, np.nan], [1, 1, 0, 0, 0, 0])
    levels = np.full(b.shape, 0.5)
    levels[1, 2:], levels[2, 3:] = 0.95, 0.95
    v = np.broadcast_to(estimates.v[0] / 10, (5, 6, 6))
    columns, within = model.attribute(Evidence(b, v, np.full(5, 0.7), np.full(5, 0.5), levels))
    assert columns["confined_to"].to_pylist() == ["A+B"] * 3 + [None] * 2
    assert columns["verdict"].to_pylist()[3:] == ["unresolved"] * 2
    assert columns["outside_saturated"].tolist() == [False, True, False, False, False]
    assert within[0, model.nodes.index("A+B")] == pytest.approx(columns["verdict_prob"][0])
    points = 100 * np.log(2) / 4
    assert columns["points_A"][0] == pytest.approx(points, rel=0.03)
    assert columns["points_bulk"][0] == pytest.approx(points * w[:2].sum())
    assert np.isnan(columns["lfsr_A"][3:]).all()


def test_q_values_match_scipy_and_skip_untested():
    p = np.random.default_rng(0).random(200) ** 4
    q = bh_q_values(np.r_[np.nan, p])
    assert np.isnan(q[0])
    assert_allclose(q[1:], stats.false_discovery_control(p))
    assert ((p <= pair_level(q, 0.05)) == (q[1:] <= 0.05)).all()
