import numpy as np
import pytest
from cyvcf2 import VCF
from numpy.testing import assert_allclose, assert_array_equal

from hbiqtl.models.priors.adjustment import Adjustment, p_histogram
from hbiqtl.models.priors.correlation import (
    genetic_correlations,
    permutations,
    prior_correlations,
)
from hbiqtl.models.priors.likelihood import estimate_platform
from hbiqtl.models.priors.regression import SortedType, donor_design
from hbiqtl.models.scan.multiple_testing import bh_q_values
from scripts.studies import shared_donors
from tests.reference import priors as reference
from tests.support import shared

DONORS = 36


def windows(cpgs, variants, width):
    first = np.linspace(0, variants - width, cpgs).astype(np.int64)
    return first, first + width


@pytest.fixture(scope="module", params=[(0, 0.0), (3, 0.1)], ids=["plain", "covariates and gaps"])
def study(request):
    n_covariates, missing = request.param
    rng = np.random.default_rng(1)
    dosages = rng.binomial(2, rng.uniform(0.25, 0.5, (120, 1)), (120, DONORS)).astype(np.float32)
    covariates = rng.normal(size=(DONORS, n_covariates))
    first, stop = windows(30, 120, 40)
    y = rng.normal(size=(30, DONORS)) + covariates.sum(axis=1)
    y += rng.uniform(0, 2.5, (30, 1)) * dosages[first + 7]
    y[::2][rng.random((15, DONORS)) < missing] = np.nan
    cpg = np.repeat(np.arange(30), 40)
    variant = first[cpg] + np.tile(np.arange(40), 30)
    expected = [
        reference.regression(y[j], dosages[v], covariates)
        for j, v in zip(cpg, variant, strict=True)
    ]
    cells = SortedType.of(donor_design(covariates)[0], y, 3 * y)
    return cells, dosages, first, stop, cpg, variant, np.array(expected).T


def test_effects_match_complete_case_least_squares(study):
    cells, dosages, _, _, cpg, variant, (beta, se, p) = study
    effects = cells.effects(dosages, cpg, variant)
    assert_allclose(effects.beta, [beta, 3 * beta], rtol=1e-8, atol=1e-11)
    assert_allclose(effects.se, [se, 3 * se], rtol=1e-8)
    assert_allclose(effects.weights(Adjustment(1200)), np.maximum(1 - 1200 * p, 0), atol=1e-8)


@pytest.mark.parametrize("method", ["bonferroni", "bh"])
def test_the_screen_finds_exactly_the_strong_pairs(study, method):
    cells, dosages, first, stop, cpg, variant, (_, _, p) = study
    adjustment = Adjustment(cells.count_tests(first, stop))
    assert adjustment.tests == 1200
    if method == "bh":
        adjustment = Adjustment.benjamini_hochberg(1200, cells.histogram(dosages, first, stop))
    weights = cells.effects(dosages, cpg, variant).weights(adjustment)
    if method == "bh":
        # Two binnings each raise p by up to 1%.
        assert_allclose(1 - weights, bh_q_values(p), rtol=0.02, atol=1e-6)
    strong = weights >= 0.5
    assert strong.sum() > 10
    found = cells.strong_pairs(dosages, first, stop, adjustment)
    assert_array_equal(found, [cpg[strong], variant[strong]])


def test_binned_bh_is_close_and_never_generous():
    rng = np.random.default_rng(2)
    p = np.concatenate([rng.random(50_000), 10 ** rng.uniform(-15, -2, 500)])
    adjustment = Adjustment.benjamini_hochberg(len(p), p_histogram(np.log(p)))
    ratio = (1 - adjustment.weights(np.log(p)) + 1e-12) / (bh_q_values(p) + 1e-12)
    assert ratio.min() >= 1 - 1e-3
    assert ratio.max() < 1.006


def test_pairs_without_information_have_no_estimate():
    rng = np.random.default_rng(3)
    y = rng.normal(size=(4, 20))
    y[0], y[1, 4:], y[2, :3] = 1.0, np.nan, np.nan
    dosages = np.array([[1] * 3 + [0] * 17], np.float32)
    cells = SortedType.of(donor_design(np.empty((20, 0)))[0], y, y)
    effects = cells.effects(dosages, np.arange(4), np.zeros(4, np.int64))
    # Constant; too few donors; all the carriers missing; fine.
    assert np.isnan(effects.beta[0]).tolist() == [True, True, True, False]
    assert effects.weights(Adjustment(1))[:3].tolist() == [0, 0, 0]


def centred(y):
    return y - y.mean(axis=-1, keepdims=True)


def test_genetic_correlation_matches_its_twin():
    rng = np.random.default_rng(4)
    dosages = rng.binomial(2, 0.4, (200, DONORS)).astype(np.float32)
    first = np.array([0, 0, 3, 9, 11, 60, 61, 150, 155, 170, 180, 190])
    stop = first + 10
    y = rng.normal(size=(12, 3, DONORS)) + rng.normal(0, 1.2, (12, 3, 1)) * dosages[first, None]
    y = centred(y)
    y[::3, 2] = 0
    rho, p = genetic_correlations(y, dosages, first, stop)
    orders = permutations(DONORS).transpose(0, 2, 1).reshape(-1, DONORS)[:999]
    for cpg in range(12):
        for j, k in [(0, 1), (0, 2), (1, 2)]:
            window = dosages[first[cpg] : stop[cpg]]
            expected = reference.genetic_correlation(y[cpg, j], y[cpg, k], window, orders)
            # Single precision.
            assert_allclose((rho[cpg, j, k], p[cpg, k, j]), expected, atol=1e-4)
    assert p.min() < 0.01


def test_r_is_positive_definite_and_has_the_effects_signs():
    rng = np.random.default_rng(5)
    dosages = rng.binomial(2, 0.4, (100, DONORS)).astype(np.float32)
    first, stop = windows(40, 100, 5)
    signs = np.array([1, 1, -1, 1])
    y = centred(rng.normal(size=(40, 4, DONORS)) + 3 * signs[:, None] * dosages[first, None])
    r = prior_correlations(y, dosages, first, stop)
    assert_allclose(np.einsum("ikk->ik", r), 1)
    assert np.linalg.eigvalsh(r).min() > 0.04
    assert_allclose(np.median(r, axis=0), np.outer(signs, signs), atol=0.1)


def test_correlated_noise_on_real_ld_gives_valid_p_values():
    vcf = VCF(str(shared("data/geuvadis-chr22/genotypes.vcf.gz")), gts012=True)
    dosages = np.array([v.gt_types[:30].copy() for v in vcf("chr22:20000000-24000000")], np.float32)
    rng = np.random.default_rng(6)
    y = centred(rng.normal(size=(6000, 2, 30)) + 2 * rng.normal(size=(6000, 1, 30)))
    _, p = genetic_correlations(y, dosages, *windows(6000, len(dosages), 1500))
    for level in (0.005, 0.05, 0.2):
        assert np.mean(p[:, 0, 1] <= level) <= level + 3 * np.sqrt(level / 6000)


def two_sources(factor=1.0, leads=400, seed=7):
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 0.5, (leads, 1)) + rng.normal(0, 0.7, (leads, 4))
    root = rng.normal(0, 0.1, (leads, 4, 4)) + 0.2 * np.eye(4)
    beta = truth + np.einsum("ijk,ik->ij", root, rng.normal(size=(leads, 4)))
    se = np.full((leads, 4), 0.15 * factor)
    se[:, 0] = np.nan
    return truth, beta, root @ root.mT, factor * truth + se * rng.normal(size=se.shape), se


@pytest.mark.parametrize("factor", [0.3, 1.0, 3.0])
def test_the_platform_factor_is_found_and_the_update_is_calibrated(factor):
    truth, *sources = two_sources(factor)
    platform = estimate_platform(*sources)
    assert platform.factor == pytest.approx(factor, rel=0.05)
    assert platform.used.tolist() == [False, True, True, True]
    beta, covariance = platform.combine(*sources)
    assert (beta != sources[0]).all(axis=1).mean() > 0.99
    z = (beta - truth) / np.sqrt(np.einsum("ikk->ik", covariance))
    assert 0.85 < z.std() < 1.1
    first, spread, b_seq, se = (x[0] for x in sources)
    variance = (se / platform.factor) ** 2 + platform.excess
    expected = reference.combined(first, spread, b_seq / platform.factor, variance)
    assert_allclose(beta[0], expected[0], rtol=1e-9)
    assert_allclose(covariance[0], expected[1], rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("shared", [0, 100])
def test_donors_who_are_in_the_bulk_too_leave_the_errors_valid(shared):
    alone, independent, allowed = shared_donors.compare(100, 100, shared, 1500)
    # An SD from 1,500 pairs is good to 0.02, and the worst of four is taken.
    assert (independent[0] > 1.1) == bool(shared)
    # The allowance is a bound, so where everyone is shared it errs on the wide side.
    assert (0.85 if shared else 0.95) < allowed[0] < 1.06
    assert allowed[1] < alone[1] / 2


@pytest.mark.parametrize("spoil", [lambda b: b[::-1], lambda b: -b, lambda b: b * np.nan])
def test_sorted_cells_that_disagree_count_for_nothing(spoil):
    _, beta, covariance, b_seq, se = two_sources()
    platform = estimate_platform(beta, covariance, spoil(b_seq), se)
    updated = platform.combine(beta, covariance, spoil(b_seq), se)
    assert_array_equal(updated[0], beta)
    assert_array_equal(updated[1], covariance)
    assert platform.describe()["platform_factor"] is None


def test_two_types_with_swapped_labels_are_left_out():
    _, beta, covariance, b_seq, se = two_sources()
    platform = estimate_platform(beta, covariance, b_seq[:, [0, 1, 3, 2]], se)
    assert platform.used.tolist() == [False, True, False, False]
    assert platform.factor == pytest.approx(1, abs=0.1)


def test_one_contradicted_pair_keeps_its_bulk_evidence():
    _, beta, covariance, b_seq, se = two_sources()
    platform = estimate_platform(beta, covariance, b_seq, se)
    b_seq[5, 2] += 4
    updated, _ = platform.combine(beta, covariance, b_seq, se)
    assert (updated[4] != beta[4]).all()
    assert_array_equal(updated[5], beta[5])
