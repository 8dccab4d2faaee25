from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from hbiqtl.errors import InputError
from hbiqtl.models.lineage import Lineage
from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.effects import (
    GroupDifference,
    Validation,
    estimate_effects,
    range_probabilities,
)
from hbiqtl.models.markers.evidence import STATUSES, SortedDesign
from hbiqtl.models.markers.fit import Method, bayes_fdr_panel, fit_group
from hbiqtl.models.markers.paper import Explained
from hbiqtl.models.markers.robust import TypeMeans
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


def partitions(models):
    return [models.blocks(model).argmax(axis=0) for model in range(len(models.members))]


def test_the_papers_worked_example():
    models = Candidates.of(SMALL, False)
    fit = fit_group(EXAMPLE, TYPES, DONORS, models, Method(robust=False))
    a, ab = models.names.index("A"), models.names.index("A+B")
    assert len(models.names) == 7
    assert fit.design.b0 == pytest.approx(0.456957, abs=5e-7)
    assert fit.prior.g == pytest.approx(847.353, abs=5e-4)
    s0, part = fit.design.equations(EXAMPLE).total[0], Explained.of(EXAMPLE, fit.design, models)
    e, d = s0 * part.share[[a, 0], 0], fit.prior.degrees[[a, 0]]
    log_p, found = twin.log_marginal(s0, e, part.nu[0], d, fit.prior.g), fit.panels[a].effects
    for values, expected in [
        ([s0, e[0]], (0.888457, 0.886257)),
        (log_p, (13.392498, -3.713337)),
        (fit.probabilities[[a, 0, ab], [0, 1, 2]], (0.960793, 0.875003, 0.965585)),
        ([found.delta.item(), found.sd.item()], (-0.599293, 0.018976)),
    ]:
        assert_allclose(values, expected, rtol=0, atol=5e-7)


def test_the_papers_twelve_models_and_the_sets_off_the_lineage():
    assert study.PAPER.names == (
        *("null", "all", "B", "CD4T", "CD8T", "NK", "Mono", "Neu"),
        *("PanT", "Myeloid", "LymphocyteII", "LymphocyteI"),
    )
    assert partitions(study.PAPER)[10].tolist() == [3, 0, 1, 2, 3, 3]
    assert study.ROBUST.names == (*study.PAPER.names, "off_lineage")
    assert len(study.ROBUST.off_lineage) == 15 + 20 + 15 - 4


def test_many_types_get_only_pairs_off_the_lineage():
    tree = Lineage.from_newick("((A,B,C),(D,E,F,G),H,I);")
    assert len(Candidates.of(tree, True).off_lineage) == 36
    assert Candidates.of(Lineage.from_newick("(A,B);"), True).names == ("null", "all")
    with pytest.raises(InputError, match="called 'all'"):
        Candidates.of(Lineage.from_newick("(A,B,all);"), True)


def unbalanced():
    """Values with gaps, their types and their donors."""
    rng, scenario = np.random.default_rng(1), replace(study.TISSUE, null=0.3, opposite=0.5)
    kept = [*range(8), *range(9, 22), 25, 26, 28, 30, 35, 0, 0]
    values = study.simulate(scenario, 30, 1)[0][:, kept] * rng.uniform(0.98, 1, (30, len(kept)))
    values[rng.random(values.shape) < 0.1] = np.nan
    types, donors = (labels[kept] for labels in scenario.samples)
    values[0, donors == 2] = np.nan
    return values, types, donors


@pytest.mark.parametrize("repeats", [1, 25])
def test_the_papers_posteriors_match_the_twin(repeats):
    values, types, _ = unbalanced()
    values, types = np.tile(values, repeats), np.tile(types, repeats)
    fit = fit_group(values, types, None, study.PAPER, Method(robust=False))
    g, z = twin.em(*twin.table(values, partitions(study.PAPER), types, np.nanmean(values)))
    # The product finds log g to 1e-8.
    assert_allclose(fit.prior.g, g, rtol=1e-6)
    assert_allclose(fit.probabilities, z.T, atol=1e-6)


@pytest.mark.parametrize("paired", [False, True])
def test_robust_posteriors_match_the_twin(paired):
    values, types, donors = unbalanced()
    fit = fit_group(values, types, donors if paired else None, study.ROBUST, Method())
    assert fit.design.paired == paired
    assert not fit.status.any()
    unit = TypeMeans.of(values, fit.design).unit_variance
    for row in range(5):
        means, covariance, squares, degrees = twin.type_means(values[row], types, donors * paired)
        contrasts = np.eye(6)[1:] - np.eye(6)[0]
        # Donors who lack types correlate the means a little, which the product leaves out.
        exact = np.diag(contrasts @ covariance @ contrasts.T)
        assert_allclose(
            np.sqrt(contrasts**2 @ unit[:, row]), np.sqrt(exact), rtol=0.15 if paired else 1e-9
        )
        variances = unit[:, row] * (squares + 5 * fit.prior.noise) / (degrees + 5)
        z = twin.robust_posteriors(means, variances, degrees + 5, study.ROBUST, fit.prior)
        # The product works in single precision.
        assert_allclose(fit.probabilities[:, row], z, rtol=1e-3)


@pytest.mark.parametrize(("g", "paired"), [(300, False), (None, False), (None, True)])
def test_effects_match_the_twin(g, paired):
    values, types, donors = unbalanced()
    design = Method(robust=not g).design(values, types, donors if paired else None)
    for model in (1, 3, 10):
        found = estimate_effects(values, np.arange(4), design, study.PAPER, model, g)
        blocks = partitions(study.PAPER)[model]
        unit = np.eye(blocks.max() + 1)
        for at in np.ndindex(found.mean.shape):
            given, own = (values[at[0]], blocks[types]), unit[at[1]]
            mean = twin.contrast(*given, None, design.b0, g, own)
            assert_allclose([found.mean[at] - design.b0, found.mean_sd[at]], mean, rtol=1e-8)
            if model > 1:
                strata = donors if paired else None
                delta = twin.contrast(*given, strata, design.b0, g, own - unit[-1])
                assert_allclose([found.delta[at], found.sd[at]], delta, rtol=1e-8)


@pytest.mark.parametrize(("n_types", "repeats"), [(2, 6), (3, 6), (4, 150), (20, 3)])
def test_clean_markers_are_found_in_any_design(n_types, repeats):
    rng, types = np.random.default_rng(2), np.repeat(np.arange(n_types), repeats)
    tree = Lineage("", tuple(Lineage(f"t{k}") for k in range(n_types)))
    shifts = np.outer([9] * 5 + [2] * 15 + [0] * 100, types == 0)
    values = expit(rng.normal(-2, 0.05, shifts.shape) + shifts)
    fit = fit_group(values, types, None, Candidates.of(tree, True), Method())
    assert_allclose(fit.probabilities.sum(axis=0), 1)
    found = {model: sorted(panel.rows) for model, panel in fit.panels.items() if len(panel.rows)}
    assert found == {min(n_types - 1, 2): list(range(20))}


def test_each_skipped_cpg_has_its_reason():
    types, donors = np.tile(np.arange(4), 6), np.repeat(np.arange(6), 4)
    values = np.random.default_rng(3).random((6, 24))
    values[1, types == 2] = np.nan
    values[2, 4:] = np.nan
    values[3] = 0.3
    values[4, (types < 2) == (donors < 3)] = np.nan
    values[5] = donors / 10
    status = TypeMeans.of(values, SortedDesign(types, donors)).status
    assert [STATUSES[code] for code in status] == [
        *("tested", "missing_cell_type", "too_few_values"),
        *("constant", "unlinked_cell_types", "constant"),
    ]
    paper = Explained.of(values, SortedDesign(types, None, 0.5), Candidates.of(SMALL, False))
    assert paper.status[3] == 3


@pytest.mark.parametrize(
    ("donors", "paired"),
    [("aaaabbbb", True), ("aabbcddc", True), ("aaaabbbc", False), ("aabbccdd", False)],
)
def test_donors_pair_only_if_each_has_two_types_and_they_link_all(donors, paired):
    design = SortedDesign.paired_if_possible(np.tile(np.arange(4), 2), np.array(list(donors)))
    assert design.paired == paired


def test_bayes_fdr_panel():
    z = np.array([0.4, 0.999, 0.85, np.nan, 0.99, 0.97, 0.98])
    chosen, q_value = bayes_fdr_panel(z, 0.05, 0)
    assert chosen.tolist() == [1, 4, 6, 5, 2]
    assert q_value[-1] == pytest.approx(0.0422)
    carried = np.array([1.0] * 20 + [0.3])
    assert [len(bayes_fdr_panel(carried, 0.05, least)[0]) for least in (0, 0.5)] == [21, 20]


def test_range_and_sex_probabilities():
    ranges = range_probabilities(np.array([-0.2, 0.0, 0.9]), np.array([0.01, 0.1, 0.01]))
    assert_allclose(ranges[:, 0], [0, 0.5, 0.5, 0, 0, 0], atol=1e-12)
    assert_allclose(ranges[:2, 1], [0.682689, 0.271810], atol=1e-6)
    assert ranges[5, 2] == 1
    between = GroupDifference(np.array([0.35]), np.array([0.2]), np.array([0.03]))
    assert between.probability.item() == pytest.approx(0.95221, abs=5e-6)
    assert between.flagged.item()


def test_perfect_replication_fills_the_predictive_interval():
    rng, (types, donors) = np.random.default_rng(4), study.TISSUE.samples
    found, new = rng.normal(0.7, 0.02, (2, 4000, 36)) - 0.4 * np.isin(types, [1, 2])
    design = SortedDesign(types, donors)
    effects = estimate_effects(found, np.arange(4000), design, study.ROBUST, 8, None)
    check = Validation.of(effects, new, types, study.ROBUST, 8)
    # Both sets are equally noisy, and the noise is estimated on 28 degrees of freedom.
    credible, predictive = 1 - 2 * stats.t.sf(1.96 * np.sqrt(28 / 26 / np.array([2, 1])), 28)
    assert check.in_credible.mean() == pytest.approx(credible, abs=0.01)
    assert check.in_predictive.mean() == pytest.approx(predictive, abs=0.01)
    assert check.same_direction.all()


@pytest.mark.parametrize("name", list(study.SCENARIOS)[2:])
def test_robust_fdr_and_power(name):
    counts = study.tally(study.SCENARIOS[name], 12_000, 1)
    for pooled in (counts, counts[1:]):
        fdr, power = study.rates(pooled.sum(axis=0))
        assert fdr <= 0.075
        assert power >= 0.75
    # The bound of 15% is for five larger runs, so a panel fails if it is surely above that.
    chosen, right, _ = counts.T
    assert (chosen - right <= stats.binom.ppf(0.975, chosen, 0.15)).all()
    assert right[1:].min() > 0


def test_small_differences_in_every_type_make_no_markers():
    assert not study.tally(study.CONTROL, 8000, 1).any()
    # If their size varies among CpGs, a few are as large as a marker's.
    assert study.tally(replace(study.CONTROL, uneven=0.5), 8000, 1).sum() < 8


def test_the_order_of_cpgs_does_not_matter():
    values, samples = study.simulate(study.TISSUE, 4000, 0)[0], study.TISSUE.samples
    first, second = (fit_group(v, *samples, study.ROBUST, Method()) for v in (values, values[::-1]))
    assert_allclose(first.probabilities, second.probabilities[:, ::-1], atol=1e-6)
    assert first.prior.tau == pytest.approx(0.09, abs=0.02)


def test_min_delta_trims_the_panels():
    values, samples = study.simulate(study.TISSUE, 500, 0)[0], study.TISSUE.samples
    whole, trimmed = (
        fit_group(values, *samples, study.ROBUST, Method(min_delta=d)).panels[2] for d in (0, 0.2)
    )
    assert 0 < len(trimmed.rows) < len(whole.rows)
    assert trimmed.rows.tolist() == whole.rows[np.abs(whole.effects.delta[:, 0]) >= 0.2].tolist()
