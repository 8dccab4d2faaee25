import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from hbiqtl.models.downstream import enrichment, lead_enrichment
from hbiqtl.models.downstream.lead_enrichment import LeadNull
from tests.reference import downstream as reference


def test_fisher_worked_example():
    assert_allclose(
        enrichment.fisher(30, 170, 70, 1730), [1.472780, 1.016991, 1.928570, 7.58805e-9], 1e-6
    )


def test_fisher_with_empty_cells():
    found = enrichment.fisher(0, 10, 5, 5)
    assert found.log_odds_ratio == pytest.approx(np.log(0.5 / 10.5))
    assert found.p_fisher == pytest.approx(2 * 252 / 15504)
    assert np.isnan(enrichment.fisher(0, 0, 5, 5)).all()


@pytest.mark.parametrize(
    ("clumps", "x", "total", "expected"),
    [
        (4568, 7, 74, (6.3238, 1.22997e-7, 1.25144e-4)),
        (4211, 5, 59, (6.1457, 1.95310e-5, 1.34272e-3)),
        (7766, 31, 281, (4.3381, 5.13565e-19, 1.25960e-11)),
        (4211, 12, 281, (3.0969, 4.91148e-5, 6.21579e-4)),
    ],
)
def test_published_cell_type_enrichments(clumps, x, total, expected):
    found = enrichment.cell_type_enrichment(
        np.array([x, total - x]), np.array([clumps, 305378 - clumps])
    )
    assert_allclose(np.array(found)[:, 0], expected, rtol=2e-5)


def test_lead_test_matches_the_plain_twin():
    random = np.random.default_rng(2)
    places = np.sort(random.integers(0, 8_000_000, 600))
    block = places // lead_enrichment.BLOCK_BP
    leads = random.poisson(random.gamma(0.5, 1, 32)[block])
    expected = random.dirichlet(np.full(600, 5)) * leads.sum()
    inside = np.array([random.random(600) < 0.3, block % 3 == 0, (leads > 1) | (block == 1)])
    found = LeadNull(leads, expected, places).test(sparse.csr_array(1.0 * inside))
    assert_allclose(
        found.p_more, [reference.lead_p_more(i, leads, expected, block) for i in inside], 1e-8
    )


def test_nothing_to_compare_gives_no_p_value():
    inside = sparse.csr_array(np.array([[0.0, 0, 0], [1, 1, 1], [1, 0, 0]]))
    places = np.arange(3) * 10**6
    found = LeadNull(np.array([0, 1, 1]), np.full(3, 2 / 3), places).test(inside)
    assert np.isnan(found.p_more[:2]).all() and found.p_more[2] == 1
    assert np.isnan(LeadNull(*np.zeros((2, 3)), places).test(inside).p_more).all()


def test_probe_rich_places_and_shared_signals_are_not_enrichment():
    random = np.random.default_rng(3)
    places = np.sort(random.integers(0, 30_000_000, 6000))
    islands = random.integers(0, 30_000_000, 100)
    cpgs = np.sort(np.r_[np.repeat(islands, 10), random.integers(0, 30_000_000, 500)])
    af = random.uniform(0.05, 0.95, len(places))
    near_islands = np.abs(places[:, None] - islands).min(axis=1) < 20_000
    planted = random.random(len(places)) < 0.1
    inside = sparse.csr_array(1.0 * np.array([near_islands, planted]))
    pull = np.exp(-np.abs(cpgs[:, None] - places) / 20_000) * (1 + 4 * planted)
    p, published = [], []
    for _ in range(100):
        chosen = random.integers(0, len(cpgs), 200)
        lead = np.array([random.choice(len(places), p=w / w.sum()) for w in pull[chosen]])
        lead, chosen = np.repeat([lead, chosen], random.geometric(0.5, 200), axis=1)
        leads = np.bincount(lead, minlength=len(places))
        covariates = lead_enrichment.exposure_covariates(
            places, af, cpgs, places[lead] - cpgs[chosen], 500_000
        )
        expected = lead_enrichment.expected_leads(leads, covariates)
        p.append(LeadNull(leads, expected, places).test(inside).p_more)
        cells = np.bincount(2 * ~near_islands + (leads == 0))
        published.append(enrichment.fisher(*cells).p_fisher)
    false, power = (np.array(p) < 0.05).mean(axis=0)
    assert false <= 0.07 and power > 0.9
    assert np.mean(np.array(published) < 0.05) > 0.9


def test_many_cpgs_at_one_locus_are_one_piece_of_evidence():
    places = np.arange(20_000) * 10**6
    leads = np.r_[20, np.resize([1, 0, 0, 0], 19_999)]
    inside = sparse.csr_array(1.0 * (places == 0)[None])
    found = LeadNull(leads, np.full(len(leads), leads.mean()), places).test(inside)
    assert found.observed[0] == 20 and found.p_more[0] > 0.01
