"""Each kernel of the scan against its slow twin."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from hbiqtl.models.kernels.products import rounded_columns
from hbiqtl.models.scan import emiwls
from hbiqtl.models.scan.association import associate, find_leads
from hbiqtl.models.scan.bulk import bulk_effects, bulk_only
from hbiqtl.models.scan.design import dependent_types, make_design
from hbiqtl.models.scan.dosages import make_dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.scan.linkage import count_tests
from hbiqtl.models.scan.responses import STATUSES, make_responses
from hbiqtl.models.scan.screen import bin_edges, histogram_of, screen
from hbiqtl.models.scan.tails import interpolated_log_r2_tail, log_r2_tail
from tests.cohorts import linked_genotypes
from tests.reference import scan as reference


def cohort(types, seed=0, n=120, cpgs=3, variants=4, twins=0):
    rng = np.random.default_rng(seed)
    w, x = rng.dirichlet(np.linspace(1, 4, types), n), rng.normal(size=(n, 3))
    g = rng.binomial(2, 0.3, (variants, n)).astype(np.float32)
    y = rng.standard_t(3, (cpgs, n)) * 0.2 + 2 * g[0] * w[:, -1] + x[:, 0]
    # Every other CpG has gaps.
    y[1::2][rng.random(y[1::2].shape) < 0.1] = np.nan
    related = np.arange(2 * twins).reshape(twins, 2)
    design = make_design(w).with_covariates(x)[0].with_relatives(related, np.full(twins, 0.8))
    c = SimpleNamespace(w=w, x=x, g=g.astype(float), y=y, mixing=np.tanh(y), design=design)
    c.responses, c.dosages = make_responses(design, y, c.mixing), make_dosages(design, g)
    c.cpg, c.variant = np.divmod(np.arange(cpgs * variants), variants)
    c.pairs = list(enumerate(zip(c.cpg, c.variant, strict=True)))
    c.related = np.zeros((n, n))
    c.related[related[:, 0], related[:, 1]] = c.related[related[:, 1], related[:, 0]] = 1
    return c


def fitted(c):
    tests = associate(c.design, c.responses, c.dosages, c.cpg, c.variant)
    everything = np.ones(len(c.cpg), bool)
    return tests, least_squares(c.design, c.responses, c.dosages, c.cpg, c.variant, everything)


def problems(c):
    tests, fit = fitted(c)
    per_cpg = c.responses.sum_squares[c.cpg], c.responses.n[c.cpg]
    return emiwls.Problems(
        fit.grams, fit.gram_of, tests.cross, *per_cpg, c.dosages.sd[c.variant], fit.singular
    )


def test_a_repeated_pair_gets_the_same_fit_whichever_wants_evidence():
    c, rng = cohort(3), np.random.default_rng(1)
    fit, rows = fitted(c)[1], np.sort(rng.integers(len(c.cpg), size=60))
    wants = rng.random(60) < 0.7
    found = least_squares(c.design, c.responses, c.dosages, c.cpg[rows], c.variant[rows], wants)
    assert_array_equal(found.grams[found.gram_of], fit.grams[fit.gram_of[rows]])
    assert_array_equal(found.beta, fit.beta[rows[wants]])
    assert_array_equal(found.covariance, fit.covariance[rows[wants]])


@pytest.mark.parametrize("terms", [1, 2, 3, 6, 7, 20])
@pytest.mark.parametrize("extra", [1, 2, 30, 400, 100_000])
def test_tail_matches_scipy(terms, extra):
    r2 = np.r_[0, np.geomspace(1e-9, 0.999, 400)]
    expected = stats.beta.sf(r2, terms / 2, extra / 2)
    found = log_r2_tail(r2, terms, terms + extra)
    usable = expected > 1e-280
    # Log-gamma terms of size 5e5 cancel at the largest sample, which costs digits.
    assert_allclose(np.exp(found[usable]), expected[usable], rtol=1e-8)
    assert np.isfinite(found).all()
    assert (np.diff(found) <= 0).all()
    assert_allclose(interpolated_log_r2_tail(r2, terms, terms + extra), found, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("types", "twins"), [(2, 0), (3, 30), (6, 0), (7, 30), (12, 0)])
def test_tests_and_least_squares_match_the_twin(types, twins):
    c = cohort(types, seed=types, twins=twins)
    tests, fit = fitted(c)
    beta, se = bulk_effects(c.design, c.responses, c.dosages, tests, fit)
    # Only the order of sums differs.
    for i, (j, v) in c.pairs:
        phi = np.eye(120) + 0.8 * c.related
        expected = reference.p_values(c.y[j], c.g[v], c.w, c.x, phi)
        assert_allclose(np.exp([tests.log_p_joint[i], tests.log_p_bulk[i]]), expected, rtol=1e-8)
        assert_allclose([beta[i], se[i]], reference.bulk(c.y[j], c.g[v], c.w, c.x, phi), rtol=1e-8)
        b, covariance = reference.evidence(c.mixing[j], c.g[v], c.w, c.x, c.related)
        assert_allclose(fit.beta[i], b, rtol=1e-7)
        assert_allclose(fit.covariance[i], covariance, rtol=1e-7)


def errors_in_families(size, relationship, alike, effect, gaps=0.0, n=400, count=3000):
    """Each CpG's (estimate - effect) / se at a variant of its own, with and without the relatives.

    alike: the correlation of relatives' errors. A relationship of 1 makes them identical twins.
    """
    rng, family = np.random.default_rng(size), np.arange(n) // size
    alleles = rng.random((2, 2, count, n // size)) < 0.3
    side = rng.integers(2, size=(2, count, n)) * (relationship < 1)
    g = np.where(side, alleles[0][..., family], alleles[1][..., family]).sum(0, np.float32)
    shared, own = rng.normal(size=(count, n // size))[:, family], rng.normal(size=(count, n))
    y = effect * g + np.sqrt(alike) * shared + np.sqrt(1 - alike) * own
    y[rng.random(y.shape) < gaps] = np.nan
    covariates = rng.normal(size=(n // size, 5))[family]
    unrelated = make_design(rng.dirichlet([6, 3, 2], n)).with_covariates(covariates)[0]
    pairs = np.argwhere(np.triu(family[:, None] == family, 1))
    for design in (unrelated.with_relatives(pairs, np.full(len(pairs), relationship)), unrelated):
        model = design, make_responses(design, y, y), make_dosages(design, g)
        beta, se = bulk_only(*model, np.arange(count), np.arange(count))
        yield (beta - effect) / se


@pytest.mark.parametrize(
    ("size", "relationship", "alike", "effect", "gaps"),
    [(2, 1, 0.8, 0, 0), (2, 1, 0.8, 4, 0.05), (2, 1, 0, 4, 0), (10, 0.5, 0.4, 0, 0)],
)
def test_bulk_standard_errors_hold_among_relatives(size, relationship, alike, effect, gaps):
    allowed, ignored = errors_in_families(size, relationship, alike, effect, gaps)
    # The SD of 3,000 draws is itself uncertain by 0.013.
    assert allowed.std() == pytest.approx(1, abs=0.05)
    assert (ignored.std() > 1.25) == (alike > 0)


@pytest.mark.parametrize("types", range(2, 13))
@pytest.mark.parametrize("sorted_cells", [False, True])
def test_hbi_matches_the_augmented_regression(types, sorted_cells):
    c, rng = cohort(types, seed=100 + types, cpgs=2, variants=3), np.random.default_rng(types)
    b, prior = rng.choice([0.05, 0.2, 5], types), None
    if sorted_cells:
        mean = rng.normal(0, 0.5, (6, types)) * (rng.random((6, types)) < 0.5)
        correlation = np.array([np.corrcoef(rng.normal(size=(types, 30))) for _ in range(2)])
        prior = emiwls.HbiPrior(mean, (mean / 3) ** 2, correlation, c.cpg)
    found = emiwls.fit_hbi(problems(c), b, 1e-4, prior)
    for i, (j, v) in c.pairs:
        extra = (prior.mean[i], prior.variance[i], prior.correlation[j]) if prior else ()
        beta, se = reference.hbi(c.y[j], c.g[v], c.w, c.x, b, *extra)
        # The same iterations, so only rounding differs.
        assert_allclose(found.beta[i], beta, rtol=1e-6, atol=1e-9)
        assert_allclose(found.se[i], se, rtol=1e-6, atol=1e-9)


def test_hbi_does_not_depend_on_which_pairs_share_the_lanes():
    many = problems(cohort(4, cpgs=20, variants=20))
    together = emiwls.fit_hbi(many, np.full(4, 0.2), 1e-4)
    some = emiwls.Problems(many.grams, *(a[::7].copy() for a in many[1:]))
    few = emiwls.fit_hbi(some, np.full(4, 0.2), 1e-4)
    assert_array_equal(together.beta[::7], few.beta)


def test_hbi_flags_pairs_that_hit_the_iteration_limit():
    found = emiwls.fit_hbi(problems(cohort(3)), np.full(3, 0.2), -1.0)
    assert not found.converged.any()
    assert np.isfinite(found.beta).all()


def screened(design, responses, dosages, *windows):
    rounded = rounded_columns(dosages.values, dosages.mean)
    return screen(design, responses, dosages, rounded, *windows)


@pytest.mark.parametrize("seed", range(5))
def test_screen_loses_no_pair_and_counts_them_all(seed):
    c, rng = cohort(5, seed, cpgs=40, variants=300), np.random.default_rng(seed)
    centres = np.sort(rng.integers(-20, 320, 40))
    first, stop = np.clip(centres - 15, 0, 300), np.clip(centres + 15, 0, 300)
    cut = np.log(rng.choice([1e-5, 0.05, 0.5, 1], 40))
    cpg, variant, counts = screened(c.design, c.responses, c.dosages, first, stop, cut)
    tests = fitted(c)[0].take((c.variant >= first[c.cpg]) & (c.variant < stop[c.cpg]))
    wanted = tests.log_p_any <= cut[tests.cpg]
    for log_p in (tests.log_p_joint, tests.log_p_bulk):
        wanted[find_leads(tests.cpg, log_p, tests.variant)] = True
    found = np.isin(tests.cpg * 300 + tests.variant, cpg * 300 + variant)
    assert found.sum() == len(cpg)
    assert found[wanted].all()
    assert found.sum() <= 1.1 * wanted.sum()
    unskewed = c.dosages._replace(skewness=np.zeros(300))
    others = associate(c.design, c.responses, unskewed, tests.cpg[~found], tests.variant[~found])
    # Only a pair within the rounding's margin of a bin's edge may be on its other side.
    for test, (terms, log_p) in enumerate([(5, others.log_p_joint), (1, others.log_p_bulk)]):
        df = c.design.residual_df
        roots = np.sqrt(stats.beta.isf(np.exp(log_p), terms / 2, (df - terms) / 2))
        edges = np.sqrt(bin_edges(terms, df)[0][1:])
        least, most = (np.searchsorted(np.sort(roots), edges + side) for side in (-1e-4, 1e-4))
        below = np.cumsum(counts[test])[:-1]
        assert ((least <= below) & (below <= most)).all()
    assert_array_equal(histogram_of(c.design, others).sum(axis=1), len(others))
    assert_array_equal(counts.sum(axis=1), len(others))


def test_screen_finds_leads_that_skew_puts_first():
    rng = np.random.default_rng(0)
    design, y = make_design(rng.dirichlet([6, 3, 2], 80)), rng.lognormal(0, 1.5, (200, 80))
    g = rng.binomial(2, rng.uniform(0.08, 0.92, (300, 1)), (300, 80)).astype(np.float32)
    responses, dosages = make_responses(design, y, y), make_dosages(design, g)
    windows = np.zeros(200, int), np.full(200, 300), np.full(200, -50.0)
    cpg, variant, _ = screened(design, responses, dosages, *windows)
    every = np.divmod(np.arange(60_000), 300)
    tests = associate(design, responses, dosages, *every)
    raw = associate(design, responses, dosages._replace(skewness=np.zeros(300)), *every)
    for name in ("log_p_joint", "log_p_bulk"):
        best, raw_best = (getattr(one, name).reshape(200, 300).argmin(1) for one in (tests, raw))
        assert (best != raw_best).sum() > 20
        assert np.isin(np.arange(200) * 300 + best, cpg * 300 + variant).all()


@pytest.mark.parametrize("imputed", [False, True])
def test_count_of_tests_matches_the_twin_whatever_the_alleles_and_other_windows(imputed):
    c, rng = cohort(3), np.random.default_rng(1)
    g = linked_genotypes(rng, 500, 120)
    if imputed:
        g = np.abs(g - rng.integers(0, 20, g.shape) / 64).astype(np.float32)
    first, stop = np.array([0, 3, 3, 90, 200, 499, 500]), np.array([2, 9, 300, 400, 500, 500, 500])
    found = count_tests(make_dosages(c.design, g), first, stop)
    expected = [reference.n_tests(g[a:b], c.w, c.x) for a, b in zip(first[:5], stop, strict=False)]
    # Each weight is rounded to a thousandth.
    assert_allclose(found, [*expected, 1, 0], rtol=5e-4)
    assert found[3] < 0.9 * 310
    swapped = np.where(rng.random((500, 1)) < 0.5, 2 - g, g)
    assert_array_equal(count_tests(make_dosages(c.design, swapped), first, stop), found)
    for a, b, count in zip(first, stop, found, strict=True):
        alone = make_dosages(c.design, g[a:b]), np.array([0]), np.array([b - a])
        assert count_tests(*alone) == count


def test_tied_leads_go_to_the_nearest_then_the_lower_position():
    log_p = np.array([-50, -50 + 1e-9, -50, -49.9, -3, -4])
    distance = np.array([-90, -20, 20, 0, 1, 500])
    assert find_leads(np.array([0, 0, 0, 0, 2, 2]), log_p, distance).tolist() == [1, 5]


def test_untestable_cpgs_get_a_status():
    c = cohort(3, cpgs=4)
    c.y[0], c.y[1], c.y[2, 8:] = 0.3, 2 * c.x[:, 0] + 1, np.nan
    statuses = [STATUSES[s] for s in make_responses(c.design, c.y, c.y).status]
    assert statuses == ["constant", "constant", "too_few_samples", "tested"]


def test_gaps_that_remove_a_whole_batch_give_complete_case_estimates():
    c = cohort(3)
    c.x[:, 2] = np.arange(120) < 4
    c.y[0, :4] = np.nan
    c.design = make_design(c.w).with_covariates(c.x)[0]
    c.responses = make_responses(c.design, c.y, c.y)
    c.dosages = make_dosages(c.design, c.dosages.values)
    tests, fit = fitted(c)
    beta, se = bulk_effects(c.design, c.responses, c.dosages, tests, fit)
    assert_allclose([beta[0], se[0]], reference.bulk(c.y[0], c.g[0], c.w, c.x), rtol=1e-8)


def test_a_variant_with_too_few_carriers_is_singular():
    c = cohort(6)
    c.dosages.values[0] = np.arange(120) < 3
    c.dosages = make_dosages(c.design, c.dosages.values)
    tests, fit = fitted(c)
    assert_array_equal(fit.singular, c.variant == 0)
    assert np.isfinite(tests.log_p_any).all()
    hbi = emiwls.fit_hbi(problems(c), np.full(6, 0.2), 1e-4)
    assert_array_equal(np.isnan(hbi.beta).any(axis=1), c.variant == 0)


def test_redundant_columns_are_found():
    c = cohort(3)
    dummy = (c.x[:, 0] > 0) * 1.0
    columns = np.c_[np.full(120, 0.1), dummy, 1 - dummy, c.w[:, 0].round(4), c.x[:, 1] + 1e6]
    assert make_design(c.w).with_covariates(columns)[1] == [0, 2, 3]
    assert dependent_types(np.c_[c.w[:, :2], c.w[:, 2] / 3, c.w[:, 2] * 2 / 3]) == [3]
