"""`trans` on a cohort with planted far effects, against plain arithmetic on every pair."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from hbiqtl.report.figures.catalog import open_results
from hbiqtl.report.figures.trans import trans_map
from hbiqtl.stages.trans import cpgs, variants
from hbiqtl.store.folder import Folder
from tests.cohorts import Cohort, linked_genotypes, sites, table
from tests.pages import hidden_texts
from tests.reference import scan as reference
from tests.support import hbiqtl, refusal

N, SHIFTER, REGULATOR = 300, "rs300", "rs1500"


@pytest.fixture(scope="module")
def cohort():
    """CpGs 0:100 mark the types, 100:150 are regulated in B, and 150:300 have one far variant each.

    All those on contigs 1 and 2 have a cis effect too. Contig 3 has no genotypes.
    """
    rng, people = np.random.default_rng(0), [f"s{i}" for i in range(N)]
    g = linked_genotypes(rng, 2000, N).astype(int)
    g[[300, 1500]] = rng.binomial(2, 0.4, (2, N))
    places = sites(np.repeat(["1", "2"], 1000), np.tile(np.arange(1, 1001) * 12_000, 2))
    near, on = rng.integers(2000, size=400), rng.choice(["own", "3"], 400)
    on[100:150] = "3"
    chrom = np.where(on == "3", on, places["chrom"].to_numpy()[near])
    where = pd.DataFrame({"BP": places["pos"].to_numpy()[near] + 7, "CHR": chrom})
    where.index = [f"cg{i:03d}" for i in range(400)]

    true, x = rng.dirichlet([12, 5, 4], N), rng.normal(size=(N, 2))
    true *= np.exp(0.7 * g[300][:, None] * [1, 0, 0])
    true /= true.sum(axis=1, keepdims=True)
    given = np.abs(true + rng.normal(0, 0.06, true.shape))
    levels = np.where(np.arange(400)[:, None] < 100, rng.uniform(0.2, 0.8, (400, 3)), 0.5)
    beta = levels @ true.T + 0.01 * (x[:, 0] + rng.normal(size=(400, N)))
    cis = np.where(
        rng.random((400, 1)) < 0.5,
        [0.03, 0.03, 0.03],
        0.08 * rng.permuted(np.resize(np.eye(3), (400, 3)), axis=1),
    )
    beta += (on == "own")[:, None] * (cis @ true.T) * (g[near] - 1)
    beta[100:150] += rng.choice([-0.08, 0.08], (50, 1)) * true[:, 1] * (g[1500] - 1)
    beta[150:300] += rng.uniform(0.005, 0.012, (150, 1)) * g[rng.integers(2000, size=150)]
    beta[::7][rng.random(beta[::7].shape) < 0.02] = np.nan
    return Cohort(
        places,
        pd.DataFrame(g, places.index, people),
        where,
        pd.DataFrame(beta, where.index, people),
        pd.DataFrame(given / given.sum(axis=1, keepdims=True), people, ["A", "B", "C"]),
        pd.DataFrame(x, people, ["age", "pc1"]),
    )


@pytest.fixture(scope="module")
def called(cohort, tmp_path_factory):
    run = cohort.fit(tmp_path_factory.mktemp("trans"), "--window", 50_000, "--hwe", 0)
    hbiqtl("call", run, "--jobs", 1)
    return run


def scanned(run, *options):
    hbiqtl("trans", run, "--jobs", 1, "--overwrite", *options)
    return table(run, "trans.parquet").set_index(["cpg_id", "variant_id"])


def notes(run):
    return Folder(run).require("trans")["notes"]


@pytest.fixture(scope="module")
def exhaustive(called):
    return scanned(called, "--tag-r2", 1)


def test_it_finds_what_plain_arithmetic_does(cohort, called, exhaustive):
    w, x = cohort.proportions.to_numpy(), cohort.covariates.to_numpy()
    leads = table(called, "cpgs.parquet").query("significant").set_index("cpg_id")["variant_id"]
    g = cohort.genotypes[np.abs(cohort.genotypes.mean(axis=1) - 1) <= 0.9]
    residual_g, expected = reference.residual(np.c_[w, x], g.to_numpy(float).T), {}
    for name in cohort.cpgs.index[150:170]:
        y, cpg = cohort.methylation.loc[name].to_numpy(), cohort.cpgs.loc[name]
        y = np.log2(y / (1 - y))
        if name in leads:
            y = y - reference.bulk(y, lead := cohort.dosage(leads[name]), w, x)[0] * lead
        own = cohort.variants.loc[g.index]
        far = (own["chrom"] != cpg["CHR"]) | (np.abs(own["pos"] - cpg["BP"]) > 5e6)
        r, seen = np.zeros(N), ~np.isnan(y)
        r[seen] = reference.residual(np.c_[w, x][seen], y[seen])
        likely = np.abs(stats.zscore(r) @ stats.zscore(residual_g)) > 5 * np.sqrt(N)
        for variant in g.index[far & likely]:
            model = y, cohort.dosage(variant), w, x
            if (p := reference.p_values(*model)[1]) <= 1e-8:
                expected[name, variant] = p, *reference.bulk(*model)
    found = exhaustive.loc["cg150":"cg169"].query("p_bulk <= 1e-8")
    assert len(expected) > 30
    assert set(found.index) == set(expected)
    # Adjusted values are stored in single precision.
    columns = found[["p_bulk", "beta_bulk", "se_bulk"]]
    assert_allclose(columns, [expected[pair] for pair in found.index], rtol=1e-4)
    assert set(exhaustive["cpg_chrom"]) == {"1", "2", "3"}


def test_tags_lose_next_to_nothing_and_change_no_number(called, exhaustive):
    found, strong = scanned(called), exhaustive.query("p_bulk <= 1e-10")
    assert len(strong) > 500
    assert strong.index.isin(found.index).mean() >= 0.99
    assert_frame_equal(found, exhaustive.loc[found.index])
    record = notes(called)
    assert record["cpgs"] == 400
    assert 0.3 < record["n_tests"] / record["variants"] < 0.95
    assert found["significant"].equals(found["p_bulk"] <= 0.05 / 400 / record["n_tests"])
    best = found.groupby(["cpg_id", "chrom"])["p_bulk"].min()
    assert_allclose(found.query("is_lead").groupby(["cpg_id", "chrom"])["p_bulk"].min(), best)
    assert found["is_lead"].sum() < 1.2 * len(best)


def test_a_shift_in_composition_is_suspect_and_a_regulator_gets_its_type(called, exhaustive):
    shifted, regulated = (exhaustive.xs(name, level=1) for name in (SHIFTER, REGULATOR))
    assert len(shifted) >= 10
    assert (shifted["composition_share"] > 0.5).all()
    assert (shifted["p_proportions"] < 1e-6).all()
    assert len(regulated) == 50
    assert not regulated["composition_suspect"].any()
    hotspots = pd.read_parquet(called / "trans_hotspots.parquet").set_index("variant_id")
    assert hotspots["composition_suspect"].to_dict() == {REGULATOR: False, SHIFTER: True}
    assert hotspots.loc[REGULATOR, ["called_in", "confined_to"]].tolist() == ["B", "B"]


def test_shards_and_parts_change_nothing(called, exhaustive, monkeypatch):
    monkeypatch.setattr(cpgs, "PART_VALUES", 70 * N)
    options = "trans", called, "--tag-r2", 1, "--min-distance", 5_000_001, "--overwrite"
    assert "still owe" in hbiqtl(*options, "--jobs", 1, "--shard", "1/2")
    assert "Hotspot" in hbiqtl(*options, "--jobs", 1, "--shard", "2/2")
    assert_frame_equal(table(called, "trans.parquet").set_index(exhaustive.index.names), exhaustive)
    assert not list(called.parent.glob("run.cache/*/later/trans-????????????????"))


def test_lists_narrow_it_and_loosen_the_threshold(
    called, exhaustive, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(variants, "MAX_CHUNK_VARIANTS", 1)
    (tmp_path / "hits.txt").write_text(f"SNP\n{SHIFTER}\nchr2:6012000\nrs1501\n")
    (tmp_path / "cpgs.txt").write_text("\n".join(f"cg{i:03d}" for i in range(120)))
    (tmp_path / "mask.txt").write_text("cg100\n")
    found = scanned(
        *(called, "--variant-list", tmp_path / "hits.txt", "--cpg-list", tmp_path / "cpgs.txt"),
        *("--exclude-probes", tmp_path / "mask.txt"),
    )
    assert (notes(called)["cpgs"], notes(called)["variants"]) == (119, 3)
    assert found["significant"].all()
    assert 1e-8 < found["p_bulk"].max() <= 0.05 / 119 / 3
    both = found.index.intersection(exhaustive.index)
    assert len(both) > 30
    assert_frame_equal(found.loc[both], exhaustive.loc[both])


@pytest.mark.parametrize(
    ("option", "words"),
    [("--variant", "absent from the genotypes"), ("--cpg", "no CpG is left to test")],
)
def test_names_that_match_nothing_are_refused(called, option, words):
    assert words in refusal("trans", called, option, "nonesuch", "--overwrite", "--jobs", 1)


def test_the_report_maps_it(called):
    scanned(called)
    hbiqtl("report", called, "--signals", 0)
    page = (called / "report.html").read_text()
    section = page[page.index('<section id="trans">') :].partition("</section>")[0]
    assert all(words in section for words in (REGULATOR, SHIFTER, "suspect", "<img"))
    assert not hidden_texts(lambda: trans_map(open_results(called, "calibrated")))


def test_nothing_is_found_in_other_people_or_their_twins(cohort, tmp_path):
    g, beta = cohort.genotypes.copy(), cohort.methylation.copy()
    g[:] = np.tile(g.to_numpy()[:, N // 2 :], 2)
    beta[:] = np.tile(beta.to_numpy()[:, : N // 2], 2) + np.random.default_rng(1).normal(
        0, 0.005, beta.shape
    )
    pairs = pd.DataFrame({"ID1": g.columns[: N // 2], "ID2": g.columns[N // 2 :], "Kinship": 0.5})
    pairs.to_csv(tmp_path / "twins.kin0", sep="\t", index=False)
    twins = cohort.changed(genotypes=g, methylation=beta.iloc[100:])
    run = twins.fit(tmp_path, "--window", 50_000, "--hwe", 0, "--kinship", tmp_path / "twins.kin0")
    hbiqtl("call", run, "--jobs", 1)
    found = scanned(run, "--keep", 1e-4)
    assert 0.2 < len(found) / (1e-4 * notes(run)["pairs"]) < 1.5
    assert not found["significant"].any()
    assert scanned(run, "--keep", 1e-12).empty
    hbiqtl("report", run, "--signals", 0)
