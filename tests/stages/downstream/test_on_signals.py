"""`coloc`, `enrich` and `replicate` with calibrated calls."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.scan.run import OpenRun
from scripts.studies import downstream as studies
from tests.pages import Page
from tests.reference import downstream as reference
from tests.support import hbiqtl, refusal


@pytest.fixture(scope="module")
def signals(finemapped):
    return pd.read_parquet(finemapped / "signals.parquet")


@pytest.fixture
def planter(study, mapped):
    truth = pd.read_csv(study.folder / "truth.tsv", sep="\t")[["cpg_id", "variant_id"]]
    return studies.Planter(mapped, study.folder / "genotypes.vcf.gz", truth.merge(study.variants))


def test_coloc_matches_the_plain_twin_without_raw_data(
    study, mapped, signals, planter, monkeypatch
):
    causal = planter.spaced(planter.found, 300_000).causal
    others = [(planter.other(v, 100_000, 0.1), 12, 60) for v in causal[::2]]
    gwas = planter.gwas([(v, 5, 12) for v in causal] + others)
    gwas.loc[gwas.sample(frac=0.3, random_state=1).index, "beta"] = np.nan
    monkeypatch.delattr(OpenRun, "dataset")
    found = planter.coloc([gwas], flank=100_000)[0]
    assert found[["cpg_id", "signal", "verdict"]].equals(signals[["cpg_id", "signal", "verdict"]])
    assert set(found.status) == {"tested", "not_covered"}
    assert found.colocalized[found.other_trait_signal].any() and found.proxy_r.notna().any()

    stored = pd.read_parquet(mapped / "signal_variants.parquet").set_index(["row", "variant"])
    gwas["log_bf"] = reference.log_bayes_factor(gwas.beta, gwas.se, 0.15)
    for row, ld in pd.read_parquet(mapped / "signal_ld.parquet").iterrows():
        signal, r = signals.iloc[row], np.frombuffer(ld.r, np.int8) / 127
        window, lead = gwas[ld["first"] :][: len(r)], ld.lead - ld["first"]
        dosages = [study.dosage[name] for name in window.variant_id]
        assert_allclose(r, np.corrcoef(dosages)[lead], atol=0.005)  # Half a step of a byte.
        assert window.variant_id.iloc[lead] == signal.variant_id
        own = stored.loc[row].reindex(window.index).astype(float)
        near = (window.pos - signal.pos).abs() <= 100_000
        arrays = own.log_bf, own.pip, r, near, window.beta / window.se, window.log_bf
        expected = reference.signal_ppfc(*map(np.asarray, arrays), lead, signal.n)
        assert found.ppfc[row] == pytest.approx(expected, rel=1e-6, nan_ok=True)


def test_shared_variants_colocalize_and_distinct_ones_do_not(planter):
    shared, distinct = (studies.colocalized(planter, 10, one).colocalized for one in (True, False))
    assert len(shared) > 40 and shared.mean() >= 0.9 and distinct.mean() <= 0.05


@pytest.fixture
def confined(study, mapped, planter):
    """Few signals of so small a study are resolved, so twelve are declared to be of one type."""
    nodes, name = pd.read_parquet(mapped / "signal_nodes.parquet"), study.types[-1]
    chosen = planter.spaced(planter.found, 300_000, 12).assign(pattern=name)
    rows = nodes.merge(chosen, "left", ["cpg_id", "signal"]).pattern.notna()
    nodes.loc[rows, [column for column in nodes if name in column]] = np.float32(0.95)
    nodes.to_parquet(mapped / "signal_nodes.parquet")
    return chosen


def test_traits_name_the_smallest_right_node_or_none(study, planter, confined):
    assert (studies.named_nodes(planter, 20, None) == studies.NOTHING_NAMED).mean() >= 0.95
    planter.found = confined
    assert set(studies.named_nodes(planter, 2, study.types[-1])) == {study.types[-1]}


def test_annotations_weigh_variants_by_pip_and_contrast_verdicts(study, mapped, signals, confined):
    sets = pd.read_parquet(mapped / "credible_sets.parquet")
    sets["share"] = sets.pip / sets.groupby(["cpg_id", "signal"]).pip.transform("sum")
    sets = sets.merge(signals[["cpg_id", "signal", "verdict"]])
    truth = pd.read_csv(study.folder / "truth.tsv", sep="\t")[["variant_id"]].merge(study.variants)
    regions = {"causal": (truth, 0), "confined": (confined, 0)}
    tests = studies.annotated(mapped, regions).set_index(["annotation", "cell_type"])
    for name, own in (("any", sets), ("shared", sets[sets.verdict == "shared"])):
        inside = own.share[own.variant_id.isin(truth.variant_id)].sum()
        row = tests.loc["causal", name]
        assert [row.leads, row.leads_inside] == pytest.approx([own.share.sum(), inside], rel=1e-5)
    assert tests.significant["causal", "any"] and not (tests.p_contrast["causal"] < 0.05).any()
    own = tests.loc["confined", study.types[-1]]
    assert own.q_contrast < 0.05 and own.fold_contrast > 2


def test_replication_is_as_expected_where_effects_are_true(study, mapped, signals, tmp_path):
    """The second study has the posterior's effects, each variant tested alone, with known noise."""
    random, name, hints = np.random.default_rng(3), study.types[0], []
    pairs = signals.merge(signals, on="cpg_id", suffixes=("", "_other"))
    dosages = (
        (study.dosage[a], study.dosage[b])
        for a, b in pairs[["variant_id", "variant_id_other"]].values
    )
    pairs["part"] = pairs[f"beta_{name}_other"] * [np.polyfit(*both, 1)[0] for both in dosages]
    alone = pairs.groupby(["cpg_id", "signal"], sort=False).part.sum().to_numpy()
    se, identity = np.abs(alone).mean() / 2, ["cpg_id", "variant_id", "chrom", "pos", "ref", "alt"]
    second = signals[identity].assign(cell_type=name, beta=random.normal(alone, se), se=se)
    means = pd.read_parquet(mapped / "cpgs.parquet").set_index("cpg_id").mean_beta[second.cpg_id]
    step = (np.log(2) * means * (1 - means)).to_numpy()
    for study_name, table, *options in (
        ("m", second, "--units=m"),
        ("beta", second.assign(beta=second.beta * step, se=se * step), "--units=beta"),
        ("false", second.assign(beta=random.normal(0, se, len(second))), "--units=m"),
        ("unknown", second),
    ):
        table.to_csv(path := tmp_path / f"{study_name}.csv", index=False)
        printed = hbiqtl("replicate", mapped, "--against", path, *options, "--jobs=1")
        hints.append(printed.count("--units"))
    assert hints == [0, 0, 0, 1]

    found = pd.read_parquet(mapped / "replication_pairs.parquet").query("study == 'm'")
    called = signals.assign(alone=alone)[signals[f"lfsr_{name}"] < 0.05]
    both = found.merge(called, on=["cpg_id", "signal"])
    assert len(both) == len(found) == len(called)
    assert_allclose(both.beta, both.alone, rtol=1e-4, atol=1e-6)
    single = both[~both.cpg_id.isin(signals.cpg_id[signals.signal > 1])]
    chance = stats.norm.sf(1.959964 * se, single.alone.abs(), np.hypot(se, single[f"sd_{name}"]))
    assert_allclose(single.expected, chance, rtol=1e-4)
    rates = pd.read_parquet(mapped / "replication.parquet").groupby("study").first()
    assert_allclose(rates.expected[["beta", "false"]], rates.expected["m"], rtol=1e-4)
    # Two standard errors of a share of this many signals.
    assert abs(rates.replicated["m"] - rates.expected["m"]) < len(found) ** -0.5
    assert (
        rates.replicated["false"] < 0.15 < rates.expected["false"]
        and rates.expected.isna()["unknown"]
    )
    assert "--units is for" in refusal("replicate", mapped, "--against", study.run, "--units=m")


def test_signals_are_found_on_demand_and_reported(study, run, planter, tmp_path):
    causal = planter.spaced(planter.found, 300_000).causal
    planter.gwas([(v, 8, 12) for v in causal]).to_csv(tmp_path / "t.csv", index=False)
    assert "Signals tested" in hbiqtl("coloc", run, f"--gwas=t={tmp_path}/t.csv", "--jobs=1")
    assert (run / "signals.parquet").exists() and not (run / "clumps.parquet").exists()
    hbiqtl("enrich", run, f"--annotation=e={study.folder}/enhancers.bed")
    hbiqtl("replicate", run, "--against", study.folder / "replication.tsv", "--units=m", "--jobs=1")
    hbiqtl("report", run, "--signals=0")
    text = Page(run).text
    for words in (
        "Colocalized signals",
        "strength and allele",
        "against matched",
        "expected share",
    ):
        assert words in text
