from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.errors import InputError
from hbiqtl.models.lineage import Lineage
from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.effects import (
    GroupDifference,
    Validation,
    estimate_effects,
    range_probabilities,
)
from hbiqtl.models.markers.evidence import STATUSES, SortedDesign, weigh
from hbiqtl.models.markers.fit import Method, bayes_fdr_panel, fit_group, ranked
from scripts.studies import markers as study
from tests.reference import markers as twin

SMALL = Lineage.from_newick("(((A,B),C),D);")
EXAMPLE = np.array(
    [
        [0.20, 0.23, 0.80, 0.84, 0.79, 0.81, 0.82, 0.83],
        [0.10, 0.13, 0.12, 0.12, 0.09, 0.14, 0.11, np.nan],
        [0.30, 0.34, 0.41, 0.42, 0.70, 0.75, 0.72, 0.74],
    ]
)
TYPES, DONORS = np.repeat(np.arange(4), 2), np.tile([0, 1], 4)


@pytest.mark.parametrize(
    ("robust", "g", "squares", "log_p", "z", "effect"),
    [
        (False, 847.353, (0.888457, 0.886257), (13.392498, -3.713337),
         (0.960793, 0.875003, 0.965585), (-0.599293, 0.018976)),
        (True, 1513.486, (0.54095, 0.54), (13.518622, -0.897757),
         (0.966842, 0.893443, 0.978489 + 0.007281), (-0.599604, 0.014752)),
    ],
)  # fmt: skip
def test_worked_example(robust, g, squares, log_p, z, effect):
    models = Candidates.of(SMALL, robust)
    fit = fit_group(EXAMPLE, TYPES, DONORS, models, Method(robust))
    a, ab, found_g = models.names.index("A"), models.names.index("A+B"), fit.estimate.prior.g
    assert len(models.blocks) == (10 if robust else 7)
    assert fit.design.b0 == pytest.approx(0 if robust else 0.456957, abs=5e-7)
    assert found_g == pytest.approx(g, abs=5e-4)
    s0, evidence = fit.design.equations(EXAMPLE).total[0], weigh(EXAMPLE, fit.design, models)
    e, d = s0 * (1 - evidence.unexplained[[a, 0], 0]), fit.design.degrees(models)[[a, 0]]
    assert_allclose([s0, e[0]], squares, rtol=0, atol=5e-7)
    assert_allclose(twin.log_marginal(s0, e, evidence.nu[0], d, found_g), log_p, rtol=0, atol=5e-7)
    # The last z is the sum of two rounded figures.
    assert_allclose(fit.probabilities[[a, 0, ab], [0, 1, 2]], z, rtol=0, atol=1e-6)
    found = fit.panels[a].effects
    assert_allclose([found.delta.item(), found.sd.item()], effect, rtol=0, atol=5e-7)


def test_the_papers_twelve_models_and_the_robust_splits():
    assert study.PAPER.names == (
        *("null", "all", "B", "CD4T", "CD8T", "NK", "Mono", "Neu"),
        *("PanT", "Myeloid", "LymphocyteII", "LymphocyteI"),
    )
    assert study.PAPER.blocks[10].tolist() == [0, 1, 2, 3, 0, 0]
    credited = [study.ROBUST.names[name] for name in study.ROBUST.credit[12:]]
    assert credited == ["PanT", "Myeloid", "LymphocyteII"] + ["off_lineage"] * 22


def test_many_types_get_only_clade_cuts_and_pairs():
    tree = Lineage.from_newick("((A,B,C),(D,E,F,G),H,I);")
    assert len(Candidates.of(tree, True).blocks) == (2 + 9 + 2) + 2 + 36
    assert Candidates.of(Lineage.from_newick("(A,B);"), True).names == ("null", "all")
    with pytest.raises(InputError, match="called 'all'"):
        Candidates.of(Lineage.from_newick("(A,B,all);"), True)


@pytest.mark.parametrize(("robust", "paired"), [(False, False), (True, False), (True, True)])
def test_unbalanced_samples_with_gaps_match_the_twin(robust, paired):
    rng = np.random.default_rng(1)
    kept = [*range(8), *range(9, 22), 25, 26, 28, 30, 35, 0, 0]
    values = study.simulate(study.Scenario(null=0.3, donor_sd=0.3), 30, 1)[0][:, kept]
    values += rng.normal(0, 0.01, values.shape)
    values[rng.random(values.shape) < 0.1] = np.nan
    types, donors = study.TYPES[kept], study.DONORS[kept]
    values[0, donors == 2] = np.nan
    models = Candidates.of(study.BLOOD, robust)
    fit = fit_group(values, types, donors if paired else None, models, Method(robust))
    assert fit.design.paired == paired
    assert not fit.status.any()
    strata, b0 = (donors * paired if robust else None), np.nanmean(values)
    squares = twin.table(values, models.blocks, types, strata, b0)
    g, weights, z = twin.em(*squares, 1000 if robust else 1, robust)
    # The product stops at steps of 1e-8, which leaves it a few such steps from the limit.
    assert_allclose(fit.estimate.prior.g, g, rtol=1e-6)
    assert_allclose(fit.estimate.prior.weights, weights, atol=1e-7)
    assert_allclose(fit.probabilities, models.by_name(z.T), atol=1e-6)
    for model in (1, 3, 10):
        found = estimate_effects(values, np.arange(4), fit.design, models, model, g)
        blocks = models.blocks[model]
        for row, column in np.ndindex(found.mean.shape):
            given, own = (values[row], blocks[types]), blocks[models.members[model][column]]
            mean = twin.block_mean(*given, robust, b0, g, own)
            assert_allclose([found.mean[row, column], found.mean_sd[row, column]], mean, rtol=1e-9)
            if model > 1:
                delta = twin.contrast(
                    *given, strata, b0, g, own, blocks[models.reference(model)[0]]
                )
                assert_allclose([found.delta[row, column], found.sd[row, column]], delta, rtol=1e-8)


def test_hundreds_of_samples_do_not_underflow():
    rng, types = np.random.default_rng(2), np.repeat(np.arange(4), 150)
    values = rng.normal(0.2, 0.01, (6, 600)) + np.outer([0, 0, 0.002, 0.004, 0.6, 0.7], types == 0)
    models = Candidates.of(SMALL, True)
    z = twin.em(*twin.table(values, models.blocks, types, 0 * types, 0), 1000, True)[2]
    fit = fit_group(values, types, None, models, Method())
    assert_allclose(fit.probabilities, models.by_name(z.T), atol=1e-6)


def test_each_skipped_cpg_has_its_reason():
    types, donors = np.tile(np.arange(4), 6), np.repeat(np.arange(6), 4)
    values = np.random.default_rng(3).random((6, 24))
    values[1, types == 2] = np.nan
    values[2, 4:] = np.nan
    values[3] = 0.3
    values[4, (types < 2) == (donors < 3)] = np.nan
    values[5] = donors / 10
    status = weigh(values, SortedDesign(types, donors), Candidates.of(SMALL, True)).status
    assert [STATUSES[code] for code in status] == [
        *("tested", "missing_cell_type", "too_few_values"),
        *("constant", "unlinked_cell_types", "constant"),
    ]
    assert weigh(values, SortedDesign(types, None, 0.5), Candidates.of(SMALL, False)).status[3] == 3


@pytest.mark.parametrize(
    ("donors", "paired"),
    [("aaaabbbb", True), ("aabbcddc", True), ("aaaabbbc", False), ("aabbccdd", False)],
)
def test_donors_pair_only_if_each_has_two_types_and_they_link_all(donors, paired):
    design = SortedDesign.paired_if_possible(np.tile(np.arange(4), 2), np.array(list(donors)))
    assert design.paired == paired


def test_bayes_fdr_panel():
    z = np.array([0.4, 0.999, 0.85, np.nan, 0.99, 0.97, 0.98])
    chosen = bayes_fdr_panel(z, 0.05, 0)
    assert chosen.tolist() == [1, 4, 6, 5, 2]
    assert ranked(z[chosen])[1][-1] == pytest.approx(0.0422)
    carried = np.array([1.0] * 20 + [0.3])
    assert [len(bayes_fdr_panel(carried, 0.05, least)) for least in (0, 0.5)] == [21, 20]


def test_range_and_sex_probabilities():
    ranges = range_probabilities(np.array([-0.2, 0.0, 0.9]), np.array([0.01, 0.1, 0.01]))
    assert_allclose(ranges[:, 0], [0, 0.5, 0.5, 0, 0, 0], atol=1e-12)
    assert_allclose(ranges[:2, 1], [0.682689, 0.271810], atol=1e-6)
    assert ranges[5, 2] == 1
    between = GroupDifference(np.array([0.35]), np.array([0.2]), np.array([0.03]))
    assert between.probability.item() == pytest.approx(0.95221, abs=5e-6)
    assert between.flagged.item()


def test_perfect_replication_fills_the_predictive_interval():
    rng = np.random.default_rng(4)
    found, new = rng.normal(0.7, 0.02, (2, 4000, 36)) - 0.4 * np.isin(study.TYPES, [1, 2])
    design = SortedDesign(study.TYPES, study.DONORS)
    effects = estimate_effects(found, np.arange(4000), design, study.ROBUST, 8, 1e6)
    check = Validation.of(effects, new, study.TYPES, study.ROBUST, 8)
    # Both sets are equally noisy, and the noise is estimated on 28 degrees of freedom.
    credible, predictive = 1 - 2 * stats.t.sf([1.96 / np.sqrt(2), 1.96], 28)
    assert check.in_credible.mean() == pytest.approx(credible, abs=0.01)
    assert check.in_predictive.mean() == pytest.approx(predictive, abs=0.01)
    assert check.same_direction.all()


@pytest.mark.parametrize(
    ("scenario", "fdr", "power"),
    list(
        zip(
            study.SCENARIOS.values(),
            [4, 4.1, 4.8, 5.1, 7.6, 19.3],
            [92, 90, 92, 92, 89, 81],
            strict=True,
        )
    ),
    ids=list(study.SCENARIOS),
)
def test_robust_fdr_and_power(scenario, fdr, power):
    counts = study.tally(scenario, 12_000, 1)["`robust`"]
    found_fdr, found_power = study.rates(counts)
    # The targets are means over far more CpGs, so allow this one run two standard errors.
    assert found_fdr < fdr / 100 + 2 * np.sqrt(fdr / 100 / counts[..., 0].sum())
    assert found_power > power / 100 - 2 * np.sqrt((1 - power / 100) / counts[..., 2].sum())
    assert (counts[..., 1] > 0.5 * counts[..., 2]).all()


def test_a_panel_under_a_ceiling_is_kept_but_never_invented():
    rare, outnumbered, _, absent = study.CEILINGS.values()
    rare, outnumbered, absent = (study.tally(s, 12_000, 1) for s in (rare, outnumbered, absent))
    for counts in (rare, outnumbered):
        assert counts["`robust`"][0, -1, 0] > 50
        assert study.rates(counts["`robust`, nearly true"][:, -1])[0] < 0.05
    assert rare["`robust`, z alone"][0, -1, 0] == 0
    assert study.rates(rare["`robust`"][:, -1])[1] > 0.6
    assert study.rates(rare["`robust`"])[0] < 0.076
    assert absent["`robust`"][0, -1, 0] == 0


@pytest.mark.parametrize("fdr", [0.05, 0.005])
def test_clean_markers_survive_a_rival_a_hundred_times_commoner(fdr):
    rng = np.random.default_rng(5)
    means = np.array(
        [[0.1, 0.3, 0.2, 0.4, 0.9, 0.9]] * 20 + [[0.1, 0.3, 0.2, 0.4, 0.6, 0.9]] * 2000
    )
    values = means[:, study.TYPES] + rng.normal(0, 0.015, (2020, 36))
    method = Method(fdr=fdr, g=1000)
    fit = fit_group(values, study.TYPES, study.DONORS, study.ROBUST, method)
    panel = fit.panels[11]
    assert fit.probabilities[11].max() < 0.5
    assert set(panel.rows) <= set(range(20))
    assert len(panel.rows) >= 17
    assert panel.rescued.all()
    assert panel.q_value.max() <= fdr
    assert not np.isin(panel.rows, fit.panels[1].rows).any()
    strict = fit_group(
        values, study.TYPES, study.DONORS, study.ROBUST, replace(method, min_delta=0.6)
    )
    assert not len(strict.panels[11].rows)
