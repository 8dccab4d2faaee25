from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from hbiqtl.models.scan.design import make_design
from hbiqtl.models.scan.dosages import make_dosages
from hbiqtl.models.scan.responses import make_responses
from hbiqtl.models.signals.bayes_factors import (
    Prior,
    RoughPrior,
    log_bayes_factors,
    log_sums,
    quadratics,
)
from hbiqtl.models.signals.conditional import estimate_given, next_variant
from hbiqtl.models.signals.normal_equations import unknown_grams
from hbiqtl.models.signals.search import find_signals, purity
from hbiqtl.models.signals.single_effects import SignalPriors, SingleEffects
from hbiqtl.models.signals.window import LocusColumns, Window, lead_correlations
from tests.cohorts import linked_genotypes
from tests.reference import scan as plain_scan
from tests.reference import signals as plain

SHAPES = [np.ones((3, 3)), np.eye(3), *map(np.diag, np.eye(3))]
PRIOR = Prior(np.full(15, 1 / 15), np.array([u * s**2 for u in SHAPES for s in (0.4, 1.5, 6)]))
LOG_LEVEL = np.log(0.03 / 100)


def locus(seed, n=300, count=200, twins=0, shares=(6, 3, 2), genotypes=None):
    rng = np.random.default_rng(seed)
    g = linked_genotypes(rng, count, n) if genotypes is None else genotypes
    g[:, twins : 2 * twins] = g[:, :twins]
    w, x, phi = rng.dirichlet(shares, n), rng.normal(size=(n, 2)), np.eye(n)
    pairs = np.c_[np.arange(twins), twins + np.arange(twins)]
    phi[pairs[:, 0], pairs[:, 1]] = phi[pairs[:, 1], pairs[:, 0]] = 1
    design = make_design(w).with_covariates(x)[0].with_relatives(pairs, np.ones(twins))
    dosages = make_dosages(design, g)
    window = Window(design, dosages, LocusColumns.of(dosages), 0, len(g))
    own = SimpleNamespace(rng=rng, g=g.astype(float), w=w, x=x, twins=twins, window=window)
    own.phi, own.priors = phi if twins else None, SignalPriors.of(PRIOR, design)
    return own


def draw(own, effects, gaps=0.0):
    """effects: each type's, by variant. Twins' errors correlate by 0.8."""
    y, t = own.rng.normal(size=len(own.w)), own.twins
    y[t : 2 * t] = 0.8 * y[:t] + 0.6 * y[t : 2 * t]
    y += own.x[:, 0] + sum(own.w @ np.array(beta) * own.g[v] for v, beta in effects.items())
    return np.where(own.rng.random(len(y)) < gaps, np.nan, y)


def model_of(own, y):
    design, dosages = own.window.design, own.window.dosages
    responses = make_responses(design, y[None], y[None])
    return SingleEffects(own.window, responses, 0, unknown_grams(design, dosages), own.priors)


def signals_of(own, y, lead=None):
    if lead is None:
        lead = int(model_of(own, y).fit(0, []).log_bf.argmax())
    return find_signals(model_of(own, y), y, np.arange(len(own.g)), lead, LOG_LEVEL, 5)


def test_bayes_factors_match_the_plain_twin():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(37, 20, 3))
    grams, cross = z.mT @ z, rng.normal(size=(37, 3)) * np.geomspace(1, 200, 37)[:, None]
    expected = [plain.log_bayes_factor(a, u, 2, *PRIOR) for a, u in zip(grams, cross, strict=True)]
    assert_allclose(log_bayes_factors(grams, cross, 2, PRIOR), expected, rtol=1e-9)
    rough = RoughPrior.of(PRIOR, grams[0])
    found = log_sums(*quadratics((rough.whitener @ cross.T).astype(np.float32), 2.0, *rough[1:]))
    expected = [plain.log_bayes_factor(grams[0], u, 2, *PRIOR) for u in cross]
    assert_allclose(found, expected, rtol=1e-5, atol=1e-5)  # It works in single precision.


@pytest.mark.parametrize("kept", [0, 4, 20])
def test_a_reduced_prior_keeps_the_covariance_and_the_largest_effects(kept):
    weights = np.random.default_rng(1).dirichlet(np.ones(15))
    reduced = Prior(weights, PRIOR.covariances).reduced(kept)
    assert len(reduced.weights) <= min(kept + 3, 15) and reduced.weights.sum() == pytest.approx(1)
    assert_allclose(np.tensordot(*reduced, 1), np.tensordot(weights, PRIOR.covariances, 1))
    assert reduced.covariances.max() > 3 * 1.5**2


@pytest.mark.parametrize(("gaps", "twins"), [(0, 0), (0.1, 60)])
@pytest.mark.parametrize("others", [[], [40], [40, 150]])
def test_an_effect_matches_the_plain_twin(gaps, twins, others):
    own = locus(2, twins=twins)
    y = draw(own, {90: [1, 1, 0], 40: [0.5, 0.5, 0.5], 150: [-1, 0, 0]}, gaps)
    y[5] += 30
    effect = model_of(own, y).fit(90, others)
    log_bf, beta = plain.single_effect(y, own.g, own.w, own.x, 90, others, *PRIOR, own.phi)
    likely = softmax(log_bf) > 0.002
    assert_allclose(effect.log_bf[likely], log_bf[likely], rtol=1e-6)
    # The unlikely variants' Bayes factors are rough, and so is the variance behind a bulk effect.
    assert np.abs(effect.pip - softmax(log_bf)).sum() < 0.01
    assert_allclose(effect.beta_bulk[likely], beta[likely], rtol=0.1)


@pytest.mark.parametrize(("gaps", "twins"), [(0, 0), (0.1, 60)])
def test_a_further_signal_must_pass_the_scans_own_test(gaps, twins):
    own = locus(3, n=200, count=40, twins=twins)
    y, given = draw(own, {5: [2, 2, 2], 30: [0.5, 0.5, 0]}, gaps), own.w * own.g[5][:, None]
    x = np.c_[own.x, given]
    free = np.flatnonzero(np.abs(np.corrcoef(own.g)[5]) < 0.99)
    p = np.array([2 * min(plain_scan.p_values(y, own.g[v], own.w, x, own.phi)) for v in free])
    best, passes = next_variant(own.window, y, [5], np.log(p.min() * 1.001))
    assert passes and p[free == best] == pytest.approx(p.min())
    assert not next_variant(own.window, y, [5], np.log(p.min() * 0.999))[1]

    found = estimate_given(own.window, y, y, best, [5])
    related = None if own.phi is None else own.phi - np.eye(len(y))
    b, v = plain_scan.evidence(y, own.g[best], own.w, x, related)
    assert np.exp(found.log_p_any[0]) == pytest.approx(p.min())
    assert_allclose(found.b[0], b, rtol=1e-7)
    assert_allclose(found.v[0], v, rtol=1e-7)


@pytest.mark.parametrize(("gaps", "twins"), [(0, 0), (0.05, 150)])
def test_sets_hold_their_causal_variants_and_one_cause_is_one_signal(gaps, twins):
    own, holds, alone = locus(4, twins=twins), [], []
    for trial in range(240):
        causal = own.rng.choice(len(own.g), 1 + trial % 2, replace=False)
        kinds = [[1, 1, 1], [1.5, 0, 0], [0, 3, -3]]
        signals = signals_of(own, draw(own, {v: own.rng.choice(kinds) for v in causal}, gaps))
        holds += [np.isin(causal, signal.members).any() for signal in signals]
        alone += [len(signals)] * (len(causal) == 1)
    assert len(holds) > 240 and np.mean(holds) >= 0.93
    assert np.mean(np.array(alone) > 1) < 0.05


def test_a_variant_that_tags_two_causal_ones_gives_way_to_them():
    rng, found = np.random.default_rng(9), 0
    for seed in range(20):
        alleles = rng.choice(5, (2, 300), p=[0.5, 0.21, 0.21, 0.04, 0.04])
        tag = np.isin(alleles, [1, 2, 3])
        g = np.sum([np.isin(alleles, [1, 4]), alleles == 2, tag], axis=1)
        own = locus(seed, genotypes=np.r_[g, rng.binomial(2, 0.3, (50, 300))].astype(np.float32))
        y = draw(own, {0: [1, 1, 1], 1: [1, 1, 1]})
        hint, passes = next_variant(own.window, y, [2], LOG_LEVEL)
        if hint is not None and not passes:
            found += 1
            assert sorted(signal.lead for signal in signals_of(own, y, lead=2)) == [0, 1]
    assert found >= 3


def test_noise_has_hardly_a_signal():
    own = locus(5)
    assert sum(len(signals_of(own, draw(own, {}))) for _ in range(100)) <= 5


def test_variants_in_perfect_ld_share_a_set_and_the_nearest_leads():
    g = np.random.default_rng(6).binomial(2, 0.3, (40, 300)).astype(np.float32)
    g[10:40:2], g[11:40:2] = g[9], 2 - g[9]
    own = locus(6, genotypes=g)
    (signal,) = signals_of(own, draw(own, {9: [2, 2, 2]}), lead=25)
    assert signal.members.tolist() == list(range(9, 40)) and signal.purity == pytest.approx(1)


def test_one_person_tells_two_variants_apart_where_the_effect_is_huge():
    g = np.random.default_rng(7).binomial(2, 0.4, (10, 300)).astype(np.float32)
    g[1] = g[0]
    g[1, 0] = abs(g[0, 0] - 1)
    own = locus(7, genotypes=g)
    (signal,) = signals_of(own, draw(own, {0: [15, 15, 15]}), lead=1)
    assert signal.members.tolist() == [0]


def test_an_outlier_rich_in_a_rare_type_does_not_choose_the_variant():
    own, moved = locus(8, shares=(6, 3, 0.05)), 0
    for causal in range(0, 200, 5):
        y = draw(own, {causal: [1, 1, 1]})
        y[own.w[:, 2].argmax()] += 40
        moved += not any(causal in signal.members for signal in signals_of(own, y, causal))
    assert moved <= 3


def test_ld_and_purity_are_the_plain_correlations_where_variants_repeat():
    rng = np.random.default_rng(10)
    g = linked_genotypes(rng, 60, 300)[rng.integers(60, size=150)]
    whole, r = locus(10, genotypes=g).window, np.corrcoef(g)
    copies = [(g == row).all(axis=1).argmax() for row in g]
    assert whole.dosages.first_copies().tolist() == copies
    columns = LocusColumns.of(whole.dosages)
    windows = [Window(whole.design, whole.dosages, columns, v, v + 70) for v in range(0, 80, 10)]
    leads = [rng.integers(window.first, window.stop) for window in windows]
    each = lead_correlations(windows, columns, leads, 127)
    for window, lead, found in zip(windows, leads, each, strict=True):
        assert_allclose(found, 127 * r[lead, window.first : window.stop], atol=0.51)
        members = rng.choice(150, 5)
        assert purity(whole.dosages, members) == pytest.approx(abs(r[members][:, members]).min())


def test_a_window_knows_nothing_of_copies_and_signals_outside_it():
    rng = np.random.default_rng(11)
    g = linked_genotypes(rng, 90, 300)[rng.integers(90, size=200)]
    own, alone = locus(11, genotypes=g), locus(11, genotypes=g[70:130].copy())
    design, dosages = own.window.design, own.window.dosages
    own.window = Window(design, dosages, LocusColumns.of(dosages), 70, 130)
    for trial in range(10):
        y = draw(own, {100: [1, 1, 1], trial: [2, 2, 2]})
        found, expected = model_of(own, y).fit(100, []), model_of(alone, y).fit(30, [])
        assert_allclose(found.pip, expected.pip, atol=1e-4)
        variant, passes = next_variant(alone.window, y, [30], LOG_LEVEL)
        shifted = None if variant is None else variant + 70
        assert next_variant(own.window, y, [100], LOG_LEVEL) == (shifted, passes)
