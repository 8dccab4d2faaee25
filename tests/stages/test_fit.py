"""fit and call on small cohorts, against the slow twin and against themselves."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from hbiqtl.scan.effects import EffectModel, Evidence
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from hbiqtl.store import schemas
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import read_parquet, table_of
from tests.cohorts import inputs, per_type, small_cohort, table
from tests.reference import scan as reference
from tests.support import hbiqtl, refusal

TYPES = ["A", "B", "C"]
TABLES = ["pairs", "variants", "cpgs.parquet", "meqtls.parquet", "meqtls_published.parquet"]


@pytest.fixture(scope="module")
def cohort():
    return small_cohort()


def analysed(cohort, folder, *options):
    run = cohort.fit(folder, *options)
    hbiqtl("call", run)
    return run


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    return analysed(cohort, tmp_path_factory.mktemp("default"))


@pytest.fixture(scope="module")
def dense(cohort, tmp_path_factory):
    return analysed(cohort, tmp_path_factory.mktemp("dense"), "--keep", 1)


def record(run):
    return json.loads((run / "run.json").read_text())


def assert_same_results(one, other):
    for name in TABLES:
        assert_frame_equal(table(one, name), table(other, name), rtol=1e-9, atol=1e-12)
    assert record(one)["counts"] == record(other)["counts"]


def test_written_values_match_the_twin(cohort, run):
    w, x = cohort.proportions.to_numpy(), cohort.covariates.to_numpy()
    pairs = table(run, "pairs").set_index(["cpg_id", "variant_id"])
    meqtls = table(run, "meqtls.parquet")[:12]
    assert meqtls["n"].min() < 120
    for _, row in meqtls.iterrows():
        beta, g = cohort.methylation.loc[row.cpg_id].to_numpy(), cohort.dosage(row.variant_id)
        beta = beta.astype(np.float32).astype(float)  # As the dataset holds it.
        y, mean = np.log2(beta / (1 - beta)), np.nanmean(beta)
        b, v = reference.evidence(beta / (np.log(2) * mean * (1 - mean)), g, w, x)
        p = reference.p_values(y, g, w, x)
        hbi = reference.hbi(y, g, w, x, 0.2)
        pair = pairs.loc[row.cpg_id, row.variant_id]
        expected = [
            (np.log(row[["p_joint", "p_bulk", "p_any"]].astype(float)), np.log([*p, 2 * min(p)])),
            (row[["beta_bulk", "se_bulk"]], reference.bulk(y, g, w, x)),
            (row[["af", "n"]], [g.mean() / 2, np.isfinite(y).sum()]),
            (per_type(row, "ls_beta", TYPES), b),
            (per_type(row, "ls_se", TYPES), np.sqrt(np.diag(v))),
            (per_type(row, "hbi_beta", TYPES), hbi[0]),
            (per_type(pair, "hbi_se", TYPES), hbi[1]),
        ]
        # A missing dosage is its variant's mean in single precision.
        for found, value in expected:
            assert_allclose(np.array(found, float), value, rtol=2e-5, atol=1e-12)


def test_every_pair_in_a_window_is_tested_once(cohort, dense):
    variants = table(dense, "variants")
    everything = cohort.cpgs.reset_index(names="cpg_id").merge(
        variants, left_on="CHR", right_on="chrom"
    )
    inside = everything[(everything["pos"] - everything["BP"]).abs() <= 500_000]
    pairs, counts = table(dense, "pairs"), record(dense)["counts"]
    keys = ["cpg_id", "variant_id"]
    assert pairs[keys].values.tolist() == sorted(inside[keys].values.tolist())
    assert counts["pairs"] == len(pairs)
    assert counts["variants"] + sum(counts["variants_dropped"].values()) == 400
    histograms = pd.read_parquet(dense / "qc/histograms")
    assert histograms.groupby("test")["count"].sum().tolist() == [len(pairs)] * 2


def test_the_window_includes_its_ends(cohort, tmp_path):
    pairs = table(cohort.fit(tmp_path / "in", "--window", 500, "--keep", 1), "pairs")
    assert pairs["distance"].min() == -500
    pairs = table(cohort.fit(tmp_path / "out", "--window", 499, "--keep", 1), "pairs")
    assert -500 not in pairs["distance"].values


def test_the_default_keeps_leads_and_all_that_can_be_called(run, dense):
    pairs = table(dense, "pairs")
    by_cpg = pairs.groupby("cpg_id")["p_any"]
    n_tests = pairs["cpg_id"].map(table(dense, "cpgs.parquet").set_index("cpg_id")["n_tests"])
    wanted = (pairs["p_any"] <= 0.05 / n_tests) | (pairs["p_any"] == by_cpg.transform("min"))
    assert_frame_equal(table(run, "pairs"), pairs[wanted].reset_index(drop=True))
    for name in ("cpgs.parquet", "meqtls.parquet"):
        assert_frame_equal(table(run, name), table(dense, name))


def test_keep_published_gives_the_published_analysis(cohort, dense, tmp_path):
    run, pairs = analysed(cohort, tmp_path, "--keep", "published"), table(dense, "pairs")
    beta, se = (per_type(pairs, name, TYPES).astype(float) for name in ("hbi_beta", "hbi_se"))
    p = 2 * stats.norm.sf(np.abs(beta / se))
    published = table(run, "meqtls_published.parquet")
    assert len(published) > 10
    assert_allclose(published["hbi_p"], p[p < 0.05 / len(pairs) / 3])
    assert_frame_equal(published, table(dense, "meqtls_published.parquet"))
    assert len(table(run, "pairs")) < len(pairs) / 10


def test_discovery_follows_bh_over_cpgs(dense):
    cpgs, pairs = table(dense, "cpgs.parquet").set_index("cpg_id"), table(dense, "pairs")
    size = pairs["cpg_id"].map(cpgs["n_tests"])
    for column, factor, q, name in (("p_any", 1, "q_value", ""), ("p_bulk", 2, "q_bulk", "_bulk")):
        scaled = factor * pairs[column] * size
        expected = stats.false_discovery_control(
            scaled.groupby(pairs["cpg_id"]).min().clip(upper=1)
        )
        assert_allclose(cpgs[q], expected)
        selected = pairs[scaled <= 0.05 * (expected <= 0.05).mean()]
        found = table(dense, f"meqtls{name}.parquet")
        assert found["variant_id"].tolist() == selected["variant_id"].tolist()
    leads = table(dense, "meqtls.parquet").query("is_lead").set_index("cpg_id")
    assert leads["variant_id"].equals(cpgs.query("significant")["variant_id"])
    assert leads["pattern"].notna().all()


def test_a_later_stage_gets_the_same_columns_from_the_stored_model(run):
    folder, meqtls = RunFolder(run), table(run, "meqtls.parquet")
    model = pickle.loads(pickle.dumps(EffectModel.load(folder)))
    parts = [read_parquet(folder.part(name, 0)) for name in ("evidence", "cpg_stats")]
    columns, within = model.attribute(Evidence.stored(*parts, TYPES))
    again = table_of(pa.schema(schemas.effects(TYPES)), columns).to_pandas()
    key = ["cpg_id", "variant_id"]
    pairs = pd.read_parquet(folder.part("pairs", 0)).iloc[parts[0]["pair"]].reset_index()
    again = meqtls[key].merge(again.join(pairs[key]))
    assert len(again) > 10
    assert_frame_equal(again, again[key].merge(meqtls)[again.columns])
    assert within.shape == (len(pairs), len(model.nodes))


def test_results_do_not_depend_on_jobs_or_chunks(cohort, run, tmp_path):
    hbiqtl(
        "fit",
        *cohort.write(tmp_path),
        "--out",
        tmp_path / "run",
        "--jobs",
        2,
        "--chunk-pairs",
        2000,
    )
    hbiqtl("call", tmp_path / "run")
    assert len(record(tmp_path / "run")["chunk_costs"]) > 15
    assert_same_results(run, tmp_path / "run")


@pytest.mark.parametrize("seed", range(2))
def test_results_do_not_depend_on_the_order_of_samples_or_rows(cohort, run, tmp_path, seed):
    rng = np.random.default_rng(seed)
    shuffled = cohort.changed(
        genotypes=cohort.genotypes.sample(frac=1, axis=1, random_state=rng),
        methylation=cohort.methylation.sample(frac=1, random_state=rng).sample(
            frac=1, axis=1, random_state=rng
        ),
        proportions=cohort.proportions.sample(frac=1, random_state=rng),
        covariates=cohort.covariates.sample(frac=1, random_state=rng),
    )
    assert_same_results(run, analysed(shuffled, tmp_path))


def test_results_do_not_depend_on_how_samples_are_named(cohort, run, tmp_path):
    names = dict(
        zip(cohort.genotypes, map(str, np.random.default_rng(0).permutation(120)), strict=True)
    )
    renamed = cohort.changed(
        **{
            name: getattr(cohort, name).rename(columns=names)
            for name in ("genotypes", "methylation")
        },
        **{
            name: getattr(cohort, name).rename(index=names)
            for name in ("proportions", "covariates")
        },
    )
    other = analysed(renamed, tmp_path)
    for name in TABLES:
        # Sums run in another order, and a shrinking coefficient squares its rounding each step.
        assert_frame_equal(table(run, name), table(other, name), rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("seed", range(2))
def test_swapping_ref_with_alt_only_flips_signs(cohort, run, tmp_path, seed):
    swap = np.random.default_rng(seed).random(400) < 0.5
    genotypes, variants = cohort.genotypes.copy(), cohort.variants.copy()
    genotypes[swap] = genotypes[swap].where(genotypes[swap] < 0, 2 - genotypes[swap])
    variants.loc[swap, ["ref", "alt"]] = ["G", "A"]
    other = analysed(cohort.changed(genotypes=genotypes, variants=variants), tmp_path)
    for name in ("pairs", "meqtls.parquet"):
        found = table(other, name)
        flipped = found["ref"] == "G"
        effects = found.filter(regex="beta|^points_(?!s[de]_)").columns
        found.loc[flipped, effects] *= -1
        found.loc[flipped, "af"] = 1 - found["af"]
        found.loc[flipped, ["ref", "alt"]] = ["A", "G"]
        assert flipped.any()
        # A missing dosage is its variant's mean in single precision.
        assert_frame_equal(found, table(run, name), rtol=1e-4, atol=1e-7)


def test_m_values_give_the_same_results_as_beta_values(cohort, run, tmp_path):
    m = np.log2(cohort.methylation / (1 - cohort.methylation))
    other = analysed(cohort.changed(methylation=m), tmp_path)
    assert (record(run)["scale"], record(other)["scale"]) == ("beta", "m")
    # Beta values and M-values round differently in single precision.
    tables = (table(folder, "meqtls.parquet") for folder in (run, other))
    assert_frame_equal(*tables, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("factor", "words"), [(100, "as-is"), (2, "--scale m")])
def test_values_of_no_clear_scale_are_refused(cohort, tmp_path, factor, words):
    options = cohort.changed(methylation=cohort.methylation * factor).write(tmp_path)
    message = refusal("fit", *options, "--out", tmp_path / "run")
    assert words in message
    assert "methylation.tsv" in message
    assert not (tmp_path / "run").exists()


def test_an_exactly_repeated_cpg_counts_once(cohort, run, tmp_path):
    options = cohort.write(tmp_path)
    lines = (path := tmp_path / "methylation.tsv").read_text().splitlines(keepends=True)
    path.write_text("".join([lines[0], lines[3], *lines[1:]]))
    hbiqtl("fit", *options, "--out", tmp_path / "run")
    assert_frame_equal(table(run, "pairs"), table(tmp_path / "run", "pairs"))
    assert record(tmp_path / "run")["repeated_rows"] == 1


def test_redundant_covariates_are_dropped_by_name(cohort, run, tmp_path):
    extra = cohort.covariates.assign(one=1, months=12 * cohort.covariates["age"]).join(
        cohort.proportions.round(4)
    )
    other = analysed(cohort.changed(covariates=extra), tmp_path)
    assert record(other)["covariates_dropped"] == ["one", "months", "A", "B", "C"]
    assert_same_results(run, other)


def test_cell_covariates_add_their_products_with_the_proportions(cohort, tmp_path):
    age = cohort.covariates["age"]
    age.to_csv(tmp_path / "age.csv")
    by_option = analysed(cohort, tmp_path / "a", "--cell-covariates", tmp_path / "age.csv")
    products = cohort.covariates.join(cohort.proportions.mul(age, axis=0).add_prefix("age_"))
    assert_same_results(by_option, analysed(cohort.changed(covariates=products), tmp_path / "b"))


def test_a_cpg_uses_the_local_covariates_of_its_segment(cohort, tmp_path):
    rng = np.random.default_rng(0)
    segments = pd.DataFrame({"#chr": "1", "start": [0, 1_500_000], "end": [1_500_000, 5_000_000]})
    ancestry = pd.DataFrame(rng.integers(0, 3, (2, 120)), columns=cohort.genotypes.columns)
    segments.join(ancestry).to_csv(tmp_path / "local.bed", sep="\t", index=False)
    run = analysed(cohort, tmp_path / "local", "--local-covariates", tmp_path / "local.bed")
    pairs, cpgs = table(run, "pairs"), table(run, "cpgs.parquet")
    assert set(cpgs.query("chrom == '2'")["status"]) == {"no_local_covariates"}
    assert table(run, "variants")["variant_id"].is_unique
    for i, (_, start, end) in segments.iterrows():
        fixed = cohort.changed(covariates=cohort.covariates.assign(ancestry=ancestry.loc[i]))
        expected = table(
            fixed.fit(tmp_path / str(i), "--region", f"chr1:{start + 1}-{end}"), "pairs"
        )
        own = pairs[(pairs["pos"] - pairs["distance"]).between(start + 1, end)]
        assert len(own) > 5
        assert_frame_equal(own.reset_index(drop=True), expected)


def test_bad_cpgs_and_variants_get_a_status_or_a_count(cohort, tmp_path):
    beta, cpgs = cohort.methylation.copy(), cohort.cpgs.astype({"BP": "Int64"})
    beta.iloc[0], beta.iloc[1, :30], beta.iloc[2] = 0.5, np.nan, np.nan
    cpgs.iloc[3, 0], cpgs.iloc[4, 0], cpgs.iloc[5, 1] = pd.NA, 90_000_000, "7"
    (tmp_path / "leave-out.txt").write_text("cg0006\n")
    genotypes = cohort.genotypes.copy()
    genotypes.iloc[10], genotypes.iloc[11] = 0, np.arange(120) % 3
    genotypes.iloc[12] = (np.arange(120) == 5).astype(int)
    covariates = cohort.covariates.assign(snp=genotypes.iloc[11])
    changed = cohort.changed(
        methylation=beta, cpgs=cpgs, genotypes=genotypes, covariates=covariates
    )
    options = ["--exclude-probes", tmp_path / "leave-out.txt", "--keep", 1]
    run = analysed(changed, tmp_path, *options, "--maf", 0, "--min-carriers", 0, "--hwe", 0)
    assert table(run, "cpgs.parquet")["status"].tolist() == [
        *("constant", "too_many_missing", "too_many_missing", "no_position", "no_variants"),
        *("contig_absent", "excluded", *["tested"] * 53),
    ]
    counts, pairs = record(run)["counts"], table(run, "pairs")
    assert counts["variants_dropped"]["explained_by_covariates"] == 1
    assert not {"rs10", "rs11"} & set(pairs["variant_id"])
    singleton = pairs.query("variant_id == 'rs12'")
    assert singleton["hbi_beta_A"].isna().all()
    assert singleton["p_any"].notna().all()
    assert counts["singular"] == pairs["hbi_beta_A"].isna().sum() >= len(singleton) > 0


def test_a_run_with_no_hits_keeps_its_columns(cohort, run, tmp_path):
    empty = analysed(cohort, tmp_path, "--window", 0)
    for name in TABLES:
        assert table(empty, name).columns.equals(table(run, name).columns)
    assert not len(table(empty, "meqtls.parquet"))
    assert set(table(empty, "cpgs.parquet")["status"]) == {"no_variants"}


def test_few_leads_give_estimates_but_no_patterns(cohort, run, tmp_path):
    few = analysed(cohort, tmp_path, "--cpg", "cg0001,cg0002", "--cpg", "cg0004")
    meqtls, cpgs = table(few, "meqtls.parquet"), table(few, "cpgs.parquet")
    assert meqtls["lfsr_A"].notna().all()
    assert len(meqtls) > 0
    assert meqtls[["pattern", "pattern_prob"]].isna().all(axis=None)
    assert cpgs["status"].value_counts().to_dict() == {"not_selected": 57, "tested": 3}


def test_call_refuses_a_level_that_the_kept_pairs_do_not_cover(cohort, tmp_path):
    run = analysed(cohort, tmp_path / "default")
    before = table(run, "meqtls.parquet")
    assert "--keep" in refusal("call", run, "--fdr", 0.4, "--overwrite")
    assert_frame_equal(table(run, "meqtls.parquet"), before)
    wide = cohort.fit(tmp_path / "wide", "--keep", 0.05)
    hbiqtl("call", wide, "--fdr", 0.4)
    assert len(table(wide, "meqtls.parquet").filter(like="beta").dropna()) > len(before)


def test_call_says_which_lineage_it_used(cohort, tmp_path):
    run = cohort.fit(tmp_path)
    assert "clustered lineage" in hbiqtl("call", run)
    (tmp_path / "tree.nwk").write_text("((A,C),(B,D));")
    assert "given lineage" in hbiqtl("call", run, "--overwrite", "--lineage", tmp_path / "tree.nwk")
    (tmp_path / "short.nwk").write_text("(A,B);")
    assert "short.nwk" in refusal("call", run, "--overwrite", "--lineage", tmp_path / "short.nwk")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--cpg", "cg9999"], "cg9999"),
        (["--region", "9"], "no CpG is left"),
        (["--region", "1:9-3"], "--region"),
        (["--keep", "most"], "--keep"),
        (["--shrinkage", "D=1"], "A, B, C"),
        (["--shrinkage", "0"], "--shrinkage"),
        (["--maf", "nan"], "--maf"),
        (["--priors", "nowhere"], "nowhere"),
        (["--window", 10**19], "at most"),
    ],
)
def test_a_mistake_leaves_earlier_results_untouched(run, options, words):
    before = table(run, "meqtls.parquet")
    assert words in refusal("fit", *inputs(run.parent), "--out", run, "--overwrite", *options)
    assert_frame_equal(table(run, "meqtls.parquet"), before)


@pytest.mark.parametrize("command", ["check", "fit"])
def test_check_and_fit_refuse_the_same_inputs(cohort, tmp_path, command):
    out = ["--out", tmp_path / "run"] if command == "fit" else []
    changes = {
        "16 samples": {"proportions": cohort.proportions[:16]},
        "'cg0000'": {"methylation": cohort.methylation.iloc[[0, 1, 0]].mul([1, 1, 0.9], axis=0)},
        "contig_absent": {"cpgs": cohort.cpgs.assign(CHR="NC_000001.11")},
        "follows from": {"proportions": cohort.proportions.eval("C = C / 2").eval("D = C")},
    }
    for words, change in changes.items():
        assert words in refusal(command, *cohort.changed(**change).write(tmp_path), *out)


def test_check_foresees_the_scan_and_writes_nothing(cohort, tmp_path):
    changed = cohort.changed(covariates=cohort.covariates.assign(one=1)[3:])
    options = changed.write(tmp_path)
    files = sorted(tmp_path.rglob("*"))
    text = hbiqtl("check", *options)
    assert sorted(tmp_path.rglob("*")) == files
    for words in ("no covariates: 3", "Dosage field: GT", "beta values", "redundant: one"):
        assert words in text
    scan = record(changed.fit(tmp_path, "--keep", 1))
    estimate = int(text.split("Pairs: about ")[1].split()[0].replace(",", ""))
    assert 0.5 < estimate / scan["counts"]["pairs"] < 2
    pairs = table(tmp_path / "run", "pairs")
    hbiqtl("call", tmp_path / "run")
    meqtls = table(tmp_path / "run", "meqtls.parquet")
    # Least squares' robust errors are a little wider than the expected, classical ones.
    measured = np.median(per_type(meqtls, "ls_se", TYPES) / meqtls[["se_bulk"]].to_numpy(), axis=0)
    assert len(pairs) == scan["counts"]["pairs"]
    assert_allclose(measured, scan["relative_standard_errors"], rtol=0.35)


def test_a_cache_that_cannot_be_made_names_its_option(run, tmp_path):
    below_a_file = run / "run.json/cache"
    assert "--cache" in refusal(
        "fit", *inputs(run.parent), "--out", tmp_path / "run", "--cache", below_a_file
    )


def test_a_moved_study_leaves_no_cache_at_its_old_place(cohort, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    analysed(cohort, old, "--cache", old / "scratch")
    old.rename(new)
    hbiqtl("clump", new / "run", "--jobs", 1)
    assert not old.exists()
    assert not (new / "run.cache").exists()


def test_a_run_travels_to_workers_as_paths(run):
    opened = OpenRun.of(run, MovedInputs())
    planned, message = opened.dataset.planned, pickle.dumps(opened)
    assert b"cg0000" not in message
    assert pickle.loads(message).dataset.planned.equals(planned)
