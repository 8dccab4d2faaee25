"""The published analysis on clumps, and the reading of traits, which signals share."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.cohorts import inputs
from tests.reference import downstream as reference
from tests.support import hbiqtl, refusal


@pytest.fixture(scope="module")
def gwas(study):
    return pd.read_csv(study.folder / "gwas.tsv.gz", sep="\t").sample(frac=0.9, random_state=1)


def coloc(run, table, *options, calls="published"):
    options = (f"--calls={calls}", *options)
    table.to_csv(run.parent / "trait.tsv", sep="\t", index=False)
    hbiqtl(
        "coloc", run, "--gwas", f"t={run.parent / 'trait.tsv'}", "--jobs=1", "--overwrite", *options
    )
    return pd.read_parquet(run / "coloc.parquet")


def notes(run, stage="coloc"):
    return json.loads((run / "stages" / f"{stage}.json").read_text())


@pytest.mark.parametrize("region", ["window", "clump"])
def test_matches_the_plain_twin_on_the_dense_statistics(run, dense, gwas, region):
    found = coloc(run, gwas, "--region", region, "--meqtl-prior-sd=0.5", "--binary=t")
    members = pd.read_parquet(run / "clump_members.parquet").groupby("clump_id").variant_id
    by_cpg = dense.merge(gwas, left_on="variant_id", right_on="rsid").groupby("cpg_id")
    assert found.colocalized.any() and (region == "window" or found.ppfc.isna().any())
    for row in pd.concat([found[::7], found[found.colocalized][:8]]).itertuples():
        pairs = by_cpg.get_group(row.cpg_id)
        if region == "window":
            pairs = pairs[(pairs.pos - row.pos).abs() <= 250_000]
        else:
            pairs = pairs[pairs.variant_id.isin(members.get_group(row.clump_id))]
        assert row.n_variants == len(pairs)
        if len(pairs) < 2:
            assert np.isnan(row.ppfc) and row.status != "tested" and not row.colocalized
            continue
        prefix = "" if row.cell_type == "bulk" else "ls_"
        beta, se = (pairs[f"{prefix}{name}_{row.cell_type}"] for name in ("beta", "se"))
        first = reference.log_bayes_factor(beta, se, 0.5)
        second = reference.log_bayes_factor(pairs.beta, pairs.standard_error, 0.2)
        assert row.ppfc == pytest.approx(reference.ppfc(first, second), rel=1e-7)
        best = (first + second).round(7).argmax()
        candidate = pairs.iloc[best]
        sign = 1 if candidate.effect_allele == candidate.alt else -1
        assert (row.candidate_id, row.gwas_beta) == (candidate.variant_id, sign * candidate.beta)
        assert row.meqtl_beta == pytest.approx(beta.iloc[best])
        if row.colocalized:
            assert row.credible_set.split(",")[0] == row.candidate_id


def test_a_wrong_build_is_refused_and_ids_get_round_it(run, gwas):
    right = coloc(run, gwas)
    moved = gwas.assign(base_pair_location=gwas.base_pair_location + 12_345)
    moved.to_csv(run.parent / "moved.csv", index=False)
    message = refusal("coloc", run, "--gwas", f"t={run.parent / 'moved.csv'}", "--overwrite")
    assert all(words in message for words in ("moved.csv", "genome build", "--match id"))
    pd.testing.assert_frame_equal(pd.read_parquet(run / "coloc.parquet"), right)
    pd.testing.assert_frame_equal(coloc(run, moved, "--match=id"), right)


def test_the_other_strand_costs_only_the_signs_of_a_t_variants(study, run, gwas):
    names, other = ["effect_allele", "other_allele"], str.maketrans("ACGT", "TGCA")
    right = coloc(run, gwas)
    found = coloc(run, gwas.assign(**{name: gwas[name].str.translate(other) for name in names}))
    variants = study.variants
    ambiguous = variants.variant_id[variants.ref.str.translate(other) == variants.alt]
    unsigned = right.candidate_id.isin(ambiguous)
    assert unsigned.any()
    pd.testing.assert_frame_equal(found, right.assign(gwas_beta=right.gwas_beta.mask(unsigned)))


def test_a_trait_in_large_units_needs_its_own_prior(run, gwas):
    right = coloc(run, gwas)
    large = gwas.assign(beta=gwas.beta * 1000, standard_error=gwas.standard_error * 1000)
    np.testing.assert_allclose(coloc(run, large, "--prior-sd=t=150").ppfc, right.ppfc)
    assert "--prior-sd u=SD" in refusal(
        "coloc", run, f"--gwas=u={run.parent}/trait.tsv", "--calls=published"
    )


def test_clumps_are_kept_if_they_fit_and_remade_if_not(run, gwas):
    hbiqtl("clump", run, "--r2=0.5", "--calls=published", "--jobs=1")
    before = (run / "clumps.parquet").stat().st_mtime_ns
    coloc(run, gwas)
    assert (run / "clumps.parquet").stat().st_mtime_ns == before
    hbiqtl("clump", run, "--r2=0.5", "--jobs=1", "--overwrite")
    found = coloc(run, gwas)
    assert notes(run, "clump")["result_settings"] == {
        "calls": "published",
        "r2": 0.5,
        "max_distance": None,
    }
    assert found.variant_id.equals(pd.read_parquet(run / "clumps.parquet").variant_id)
    hbiqtl("clump", run, "--jobs=1", "--overwrite")
    assert not (run / "coloc.parquet").exists()


def test_a_bad_file_does_not_cost_the_results_of_the_other_calls(run, gwas):
    right = coloc(run, gwas, calls="calibrated")
    gwas[:500].assign(base_pair_location=7).to_csv(run.parent / "bad.csv", index=False)
    assert "build" in refusal(
        "coloc", run, f"--gwas=t={run.parent}/bad.csv", "--calls=published", "--overwrite"
    )
    pd.testing.assert_frame_equal(pd.read_parquet(run / "coloc.parquet"), right)


def test_cpgs_at_one_position_in_different_chunks(study, gwas, tmp_path):
    real = pd.read_csv(study.folder / "methylation.tsv", sep="\t", index_col=[0, 1, 2])[:30]
    twins = real.rename(lambda name: f"{name}x", level=0)
    twins[:] = np.random.default_rng(0).uniform(0.3, 0.6, real.shape)
    pd.concat([real, twins]).to_csv(tmp_path / "twins.tsv", sep="\t")
    files = inputs(study.folder)
    files[files.index("--methylation") + 1] = tmp_path / "twins.tsv"
    hbiqtl("fit", *files, "--chunk-pairs=100", "--jobs=1", "--out", tmp_path / "run")
    hbiqtl("call", tmp_path / "run", "--jobs=1")
    found, clumps = coloc(tmp_path / "run", gwas), pd.read_parquet(tmp_path / "run/clumps.parquet")
    assert len(found) and found.clump_id.equals(clumps.clump_id)


def test_a_window_with_a_second_index_is_flagged(run, gwas):
    hbiqtl("clump", run, "--r2=0.8", "--calls=published", "--jobs=1")
    found = coloc(run, gwas, "--flank=30000")
    others = found.groupby(["cpg_id", "cell_type"]).pos.transform(
        lambda pos: (np.abs(np.subtract.outer(*[pos.to_numpy()] * 2)) <= 30_000).sum(axis=1) > 1
    )
    assert found.other_index_in_region.tolist() == others.tolist() and 0 < others.mean() < 1


def test_a_sheet_of_traits_and_their_cell_type_enrichment(study, run, gwas, tmp_path):
    truth = pd.read_csv(study.folder / "truth.tsv", sep="\t")
    strong = gwas.assign(beta=gwas.standard_error * 9 * gwas.rsid.isin(truth.variant_id[::3]))
    for name, rows in strong.groupby(strong.index % 2):
        rows.rename(columns={"beta": "slope x"}).to_csv(tmp_path / f"{name}.csv", index=False)
    gwas.assign(beta=0).to_csv(tmp_path / "flat.csv", index=False)
    sheet = (
        "trait,file,binary,beta\nmany,0.csv,yes,slope x\nmany,1.csv,yes,slope x\n=flat,flat.csv,,\n"
    )
    (tmp_path / "traits.csv").write_text(sheet)
    printed = hbiqtl(
        "coloc",
        run,
        "--gwas-sheet",
        tmp_path / "traits.csv",
        "--leave-out",
        study.types[0],
        "--calls=published",
    )
    assert "too few to test" in printed.splitlines()[2]
    many, flat = notes(run)["notes"]["traits"]
    assert (many["prior_sd"], flat["prior_sd"], many["variants"]["used"]) == (0.2, 0.15, len(gwas))

    rows = pd.read_parquet(run / "coloc.parquet").query("trait == 'many'")
    counts = rows.groupby("cell_type").colocalized.agg(["sum", "size"]).drop(study.types[0])
    table = (
        pd.read_parquet(run / "coloc_enrichment.parquet").set_index("cell_type").loc[counts.index]
    )
    x, n = counts["sum"], counts["size"]
    np.testing.assert_allclose(table.score, x / x.sum() / (n / n.sum()))
    np.testing.assert_allclose(table.p_exact, stats.hypergeom.sf(x - 1, n.sum(), n, x.sum()))
    assert (table.threshold == 0.05 / 3).all() and set(table.trait) == {"many"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--leave-out=Gran", "--calls=published"], "--leave-out names 'Gran'"),
        (["--leave-out=bulk"], "--leave-out concerns clumps"),
        (["--region=clump"], "--region clump concerns clumps"),
        (["--meqtl-prior-sd=1"], "--meqtl-prior-sd concerns clumps"),
        (["--binary=u"], "--binary names 'u'"),
        (["--gwas-column=beta=B1"], "has no column 'B1'"),
        (["--gwas-column=t:weight=n"], "'weight' is not one of"),
    ],
)
def test_mistakes_are_named(study, run, options, words):
    assert words in refusal("coloc", run, f"--gwas=t={study.folder / 'gwas.tsv.gz'}", *options)
