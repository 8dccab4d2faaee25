from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hbiqtl.models.downstream import coloc
from tests.reference import downstream as reference


def golden(name):
    path = Path(__file__).parents[1] / "data" / "hyprcoloc" / f"{name}.tsv"
    return pd.read_csv(path, sep="\t", index_col="region", keep_default_na=False)


def one_region(first, second):
    return coloc.region_sums(first, second, np.array([0, len(first)]))


@pytest.mark.parametrize("region", [f"r{number:02}" for number in range(1, 15)])
def test_agrees_with_the_r_packages(region):
    settings, inputs = golden("regions").loc[region], golden("inputs").loc[region]
    factors = [
        coloc.log_bayes_factors(
            rows.beta.to_numpy(),
            rows.se.to_numpy(),
            0.2 if name in settings.binary_traits else 0.15,
        )
        for name, rows in inputs.groupby("trait")
    ]
    sums = one_region(*factors)
    (regional,), (alignment,) = coloc.hyprcoloc(sums, settings.prior_1, settings.prior_c)
    joint = golden("expected_joint").loc[region]
    assert_allclose(
        [regional, alignment, regional * alignment, sums.candidate_share[0]],
        joint.drop("candidate_snp").astype(float),
        rtol=1e-10,
    )
    assert inputs.snp.iloc[sums.candidate[0]] == joint.candidate_snp
    # coloc finds H3 by a subtraction that cancels to 0 in r11, so the tolerance is absolute.
    five = coloc.five_hypotheses(sums)[:, 0]
    assert_allclose(five, golden("expected_coloc_abf").loc[region], rtol=0, atol=1e-10)
    cluster = golden("expected_clusters").loc[region]
    assert (min(regional, alignment) > 0.5) == (cluster.traits == "T1,T2")
    assert regional == pytest.approx(float(cluster.regional_prob), abs=6e-5)
    if cluster.traits != "None":
        assert regional * alignment == pytest.approx(float(cluster.posterior_prob), abs=6e-5)


def test_worked_example():
    meqtl = coloc.log_bayes_factors(np.array([0.5, 0.42, 0.1]), np.array([0.07, 0.07, 0.08]), 0.15)
    trait = coloc.log_bayes_factors(np.array([30, 28, 4]) / 1e3, np.array([7, 7, 8]) / 1e3, 0.2)
    assert_allclose(meqtl, [20.087506, 13.920368, -0.145532], atol=1e-6)
    assert_allclose(trait, [5.819418, 4.637193, -3.094875], atol=1e-6)
    sums = one_region(meqtl, trait)
    found = [*coloc.hyprcoloc(sums), sums.candidate_share, coloc.five_hypotheses(sums)[4]]
    assert_allclose(np.ravel(found), [0.870560, 0.999229, 0.999357, 0.970831], atol=1e-6)
    assert coloc.credible_set(meqtl + trait).tolist() == [0]


@pytest.mark.parametrize("spread", [1, 30, 3000])
def test_sums_match_the_plain_twin_when_one_variant_dominates(spread):
    random = np.random.default_rng(spread)
    starts = np.cumsum([0, 0, 1, *random.integers(2, 30, 40)])
    first, second = random.exponential(spread, (2, starts[-1]))
    second[::2] += first[::2]
    first[random.random(len(first)) < 0.1] = np.nan
    second[random.random(len(first)) < 0.1] = np.nan
    sums = coloc.region_sums(first, second, starts)
    for region in range(len(starts) - 1):
        rows = np.arange(starts[region], starts[region + 1])
        rows = rows[~np.isnan(first + second)[rows]]
        found = [x[region] for x in (sums.first, sums.second, sums.shared, sums.apart)]
        assert sums.n_variants[region] == len(rows)
        if len(rows) < 2:
            assert np.isnan(found).all() and sums.candidate[region] == -1
            continue
        assert_allclose(found, reference.region_sums(first[rows], second[rows]), rtol=1e-12)
        assert sums.candidate[region] == rows[(first + second)[rows].argmax()]


def test_variants_in_perfect_ld_tie_and_share_the_credible_set():
    first = np.array([1.0, 50, 50 + 1e-12, np.nan])
    assert one_region(first, np.ones(4)).candidate[0] == 1
    assert coloc.credible_set(first + 1).tolist() == [1, 2]


def test_unusable_estimates_have_no_bayes_factor():
    beta, se = np.array([[1, 0], [1, -1], [np.inf, 1], [1, np.inf], [np.nan, 1]]).T
    assert np.isnan(coloc.log_bayes_factors(beta, se, 0.15)).all()


def test_priors_shrink_in_a_region_of_very_many_variants():
    n = 20_000
    h0, h1, *_ = coloc.five_hypotheses(one_region(np.zeros(n), np.zeros(n)))[:, 0]
    assert h1 / h0 == pytest.approx(n / (n + 1))
