import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hbiqtl import open_run
from hbiqtl.scan.signals import Signals
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import RowWriter
from scripts.studies.signals import judge
from tests.cohorts import inputs, per_type, small_cohort, table
from tests.reference import scan as plain
from tests.support import hbiqtl, refusal

TABLES = ["signals", "credible_sets", "signal_nodes", "signal_variants", "cpg_signals"]
KEY = ["cpg_id", "signal"]


def finemapped(run, *options):
    hbiqtl("finemap", run, "--jobs=1", *options)
    return {name: pd.read_parquet(run / f"{name}.parquet") for name in TABLES}


def from_cohort(cohort, folder, *options):
    run = cohort.fit(folder, *options)
    hbiqtl("call", run, "--jobs=1")
    return finemapped(run)


@pytest.fixture(scope="module")
def mapped(study, tmp_path_factory):
    run = shutil.copytree(study.run, tmp_path_factory.mktemp("finemap") / "run")
    return run, finemapped(run)


def test_signals_hold_the_causal_variants(study, mapped):
    judged = judge(mapped[1]["credible_sets"], pd.read_csv(study.folder / "truth.tsv", sep="\t"))
    assert len(judged) > 30 and judged["holds"].mean() > 0.85 and (judged["signal"] == 2).any()


def test_the_tables_agree_with_one_another(study, mapped):
    run, tables = mapped
    signals, sets, nodes, variants, counts = tables.values()
    cpgs = pd.read_parquet(run / "cpgs.parquet")
    assert counts["cpg_id"].equals(cpgs["cpg_id"]) and nodes[KEY].equals(signals[KEY])
    assert signals["cpg_id"].tolist() == cpgs["cpg_id"].repeat(counts["n_signals"]).tolist()
    assert not counts["n_signals"][~cpgs["significant"]].any()
    by_cpg, by_set = signals.groupby("cpg_id"), sets.groupby(KEY, sort=False)
    assert (by_cpg.cumcount() + 1).equals(signals["signal"])
    assert (by_cpg["neg_log10_p"].diff().dropna() <= 0).all()
    pd.testing.assert_frame_equal(by_set.head(1).reset_index(drop=True), signals[sets.columns])
    assert by_set.size().tolist() == signals["credible_size"].tolist()
    assert by_set["pip"].sum().between(0.9499, 1.0001).all() and (signals["purity"] >= 0.5).all()

    named = variants.assign(variant_id=study.variants["variant_id"].to_numpy()[variants["variant"]])
    named = named.join(signals[KEY], on="row")
    assert len(sets.merge(named, on=[*KEY, "variant_id", "pip"])) == len(sets)
    assert variants.groupby("row")["pip"].sum().between(0.999, 1.0001).all()
    total = (signals["log_bf"] + np.log(signals["n_variants"])).to_numpy()[variants["row"]]
    assert_allclose(variants["log_bf"] - total, np.log(variants["pip"]), atol=1e-3)
    confined = signals.query("verdict == 'confined'")
    within = [nodes.at[row, f"within_{node}"] for row, node in confined["confined_to"].items()]
    assert within == confined["verdict_prob"].tolist()
    assert open_run(run).table("cpg_signals")["n_signals"].sum() == len(signals)


def test_a_lone_signal_is_the_scans_pair(study, mapped):
    signals, meqtls = mapped[1]["signals"], table(study.run, "meqtls.parquet")
    alone = signals.drop_duplicates("cpg_id", keep=False)
    both = alone.merge(meqtls, on=["cpg_id", "variant_id"], suffixes=("", "_pair"))
    assert len(both) > 20
    for name in ("p_any", "beta_bulk", "se_bulk", "points_bulk", f"points_{study.types[0]}"):
        # The scan's evidence was stored in single precision.
        assert_allclose(both[name], both[f"{name}_pair"], rtol=1e-3, atol=1e-6)


def test_shards_workers_and_chunks_change_nothing(study, mapped, run, tmp_path):
    assert "Other shards" in hbiqtl("finemap", run, "--shard=1/2", "--jobs=2")
    whole = tmp_path / "whole"
    hbiqtl("fit", *inputs(study.folder), "--out", whole, "--chunk-pairs=10000000", "--jobs=1")
    hbiqtl("call", whole, "--jobs=1")
    for tables in (finemapped(run, "--shard=2/2"), finemapped(whole)):
        for name in TABLES:
            pd.testing.assert_frame_equal(tables[name], mapped[1][name])


def test_other_settings_need_overwrite(mapped, tmp_path):
    run = shutil.copytree(mapped[0], tmp_path / "run")
    assert "--overwrite" in refusal("finemap", run, "--max-signals=1")
    assert finemapped(run, "--max-signals=1", "--overwrite")["signals"]["signal"].max() == 1


def test_the_reader_never_splits_a_signal(mapped, tmp_path):
    run = shutil.copytree(mapped[0], tmp_path / "run")
    reader, stored = Signals(RunFolder(run)), mapped[1]["signal_variants"]
    with RowWriter(run / "signal_variants.parquet", next(reader.variants()).schema, 40) as writer:
        writer.add(stored)
    parts = [part.to_pandas() for part in reader.variants()]
    assert len(parts) > 5 and sum(part["row"].nunique() for part in parts) == len(reader.table())
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), stored)
    nodes, within = reader.within()
    assert_allclose(within, per_type(mapped[1]["signal_nodes"], "within", nodes))


def test_effects_are_conditional_with_local_covariates_and_an_as_is_phenotype(tmp_path):
    cohort, rng = small_cohort(n=200, n_cpgs=6, missing=0), np.random.default_rng(0)
    g = rng.binomial(2, 0.4, (3, 200))
    cohort.genotypes.iloc[:3], w = g, cohort.proportions.to_numpy()
    cohort.cpgs.iloc[0] = cohort.variants["pos"].iloc[1], "1"
    # The third variant only follows the local covariate, which has a large effect.
    local = g[2] + rng.normal(0, 0.5, 200)
    y = 1e6 * (2 * g[0] + 3 * w[:, 0] * g[1] + 3 * local + rng.normal(size=200))
    y[:3] = np.nan
    cohort.methylation.iloc[0] = y
    segments = pd.DataFrame([local] * 2, columns=cohort.genotypes.columns)
    places = pd.DataFrame({"#chr": ["1", "2"], "start": 0, "end": 5_000_000})
    places.join(segments).to_csv(tmp_path / "local.bed", sep="\t", index=False)
    options = ["--scale=as-is", "--local-covariates", tmp_path / "local.bed"]
    signals = from_cohort(cohort, tmp_path, *options)["signals"].query("cpg_id == 'cg0000'")

    assert signals["variant_id"].tolist() == ["rs0", "rs1"]
    assert signals.filter(like="points").isna().all(axis=None) and (signals["n"] == 197).all()
    base = np.c_[cohort.covariates, local]
    for own, other, row in zip(g[:2], g[1::-1], signals.itertuples(), strict=True):
        x = np.c_[base, w * other[:, None]]
        assert row.p_any == pytest.approx(2 * min(plain.p_values(y, own, w, x)), rel=1e-3, abs=0)
        assert (row.beta_bulk, row.se_bulk) == pytest.approx(plain.bulk(y, own, w, x), rel=1e-4)
        total, before, after = (
            (plain.residual(np.c_[w, terms][3:], y[3:]) ** 2).sum()
            for terms in (base, x, np.c_[x, w * own[:, None]])
        )
        assert row.variance_explained == pytest.approx((before - after) / total, abs=0.01)


def test_few_leads_give_signals_but_no_verdict(tmp_path):
    tables = from_cohort(small_cohort(n_cpgs=3), tmp_path)
    assert len(tables["signals"]) and (tables["signals"]["verdict"] == "unresolved").all()
    assert tables["signal_nodes"].filter(like="within").isna().all(axis=None)


def test_no_significant_cpg_gives_empty_tables(tmp_path):
    cohort = small_cohort(n_cpgs=3)
    tables = from_cohort(cohort.changed(methylation=cohort.methylation[:1]), tmp_path)
    assert [len(rows) for rows in tables.values()] == [0, 0, 0, 0, 1]
    assert "0 signals" in hbiqtl("finemap", tmp_path / "run")
    assert list(Signals(RunFolder(tmp_path / "run")).variants()) == []


def test_it_asks_for_call_first(tmp_path):
    assert "call" in refusal("finemap", small_cohort(n_cpgs=3).fit(tmp_path))
