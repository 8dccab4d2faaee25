import numpy as np
import pandas as pd
import pytest
from cyvcf2 import VCF
from scipy import stats

from hbiqtl.models.lineage import Lineage
from hbiqtl.models.scale import m_values
from hbiqtl.models.simulation.genome import lay_out
from tests.support import hbiqtl, refusal

TINY = ("--cpgs", 40, "--variants", 300, "--samples", 80, "--jobs", 1)


def table(path, **options):
    return pd.read_csv(path, sep="\t", **options)


def dosages(path):
    vcf = VCF(str(path), gts012=True)
    return pd.DataFrame({v.ID: v.gt_types.copy() for v in vcf}, index=vcf.samples, dtype=float)


def matrix(path):
    return table(path, index_col=0).drop(columns=["BP", "CHR"], errors="ignore")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    out = tmp_path_factory.mktemp("cohort")
    hbiqtl("simulate", "--out", out, "--cpgs", 1500, "--variants", 12_000, "--jobs", 1)
    return out


@pytest.fixture(scope="module")
def genotypes(cohort):
    return dosages(cohort / "genotypes.vcf.gz")


def test_variants_are_common_indexed_and_as_linked_as_real_ones(cohort, genotypes):
    assert genotypes.shape == (431, 12_000)
    assert (0.5 - (genotypes.mean() / 2 - 0.5).abs()).min() >= 0.06
    vcf = VCF(str(cohort / "genotypes.vcf.gz"))
    assert [sum(1 for _ in vcf(name)) for name in vcf.seqnames] == [4000] * 3
    z = stats.zscore(genotypes.to_numpy(np.float32)) / np.sqrt(431, dtype=np.float32)
    # Europeans on chromosome 22, at the same distances of 0.6, 9, 23, 93 and 465 kb.
    for apart, real in {1: 0.46, 15: 0.30, 38: 0.20, 150: 0.063, 750: 0.005}.items():
        r = (z[:, apart:] * z[:, :-apart]).sum(axis=0)
        assert (r**2).mean() == pytest.approx(real, rel=0.3)
    untagged, tags = np.ones(12_000, bool), 0
    for i in range(12_000):
        if untagged[i]:
            tags += 1
            untagged[i : i + 257] &= (z[:, i] @ z[:, i : i + 257]) ** 2 < 0.8
    assert 3.3 < 12_000 / tags < 5.7


def test_the_defaults_are_hard_and_options_make_them_easy(cohort, tmp_path):
    def difficulties(folder):
        truth = table(folder / "truth.tsv")
        assert not truth.duplicated(["cpg_id", "variant_id"]).any()
        logs = np.log(truth.query("pattern == 'all'").filter(like="beta_").abs())
        given, true = (table(folder / f"{t}proportions.tsv", index_col=0) for t in ("", "truth_"))
        assert given.min(axis=None) >= 0
        signals = truth.cpg_id.value_counts()
        return signals.mean(), logs.var(axis=1).mean() ** 0.5, (given - true).to_numpy().std()

    assert difficulties(cohort) == pytest.approx((11 / 7, 0.4, 0.02), rel=0.15)
    easy = "--max-signals", 1, "--graded", 0, "--proportion-error", 0
    hbiqtl("simulate", "--out", tmp_path, *TINY, *easy)
    assert difficulties(tmp_path) == pytest.approx((1, 0, 0), abs=1e-7)


@pytest.mark.parametrize("people", [431, 10_000])
def test_the_published_size_has_the_published_number_of_pairs(people):
    segments = lay_out(4_600_000, 852_073, 1625, people)
    assert sum(len(s.variants) for s in segments) == 4_600_000
    assert sum(len(s.cpgs) for s in segments) == 852_073
    assert max(len(s.variants) for s in segments) * people <= 4_000_000
    megabases = sum(s.length for s in segments) / 1e6
    assert 852_073 * 4_600_000 / megabases == pytest.approx(1.385e9, rel=0.01)


def test_truth_predicts_bulk_and_sorted_effects(cohort, genotypes):
    truth = table(cohort / "truth.tsv", index_col="cpg_id")
    assert truth.index.nunique() == 255
    assert {"all", "CD4T", "CD4T+CD8T"} <= set(truth.pattern)

    def slopes(name, people):
        values = m_values(matrix(cohort / name)[people.index])
        people = people - people.mean()
        by_cpg = truth.groupby("cpg_id").variant_id
        return np.concatenate(
            [np.linalg.lstsq(people[ids], values.loc[cpg])[0] for cpg, ids in by_cpg]
        )

    shares = table(cohort / "truth_proportions.tsv", index_col=0).mean()
    average = truth[[f"beta_{name}" for name in shares.index]].to_numpy() @ shares
    donors = dosages(cohort / "sorted_genotypes.vcf.gz")
    for expected, observed in [
        (average, slopes("methylation.tsv", genotypes)),
        (truth.beta_CD8T, slopes("sorted_CD8T.tsv", donors)),
    ]:
        line = stats.linregress(expected, observed)
        assert line.slope == pytest.approx(1, abs=0.1)
        assert line.rvalue > 0.9


def test_markers_recover_the_proportions(cohort):
    markers = table(cohort / "truth_markers.tsv", index_col=0)
    sheet = table(cohort / "marker_samples.tsv", index_col=0)
    cells = matrix(cohort / "marker_methylation.tsv").loc[markers.index].T
    profiles = cells.groupby(sheet.cell_type).mean()
    bulk = matrix(cohort / "methylation.tsv").loc[markers.index]
    estimates = np.linalg.lstsq(profiles.T, bulk)[0].T
    proportions = table(cohort / "truth_proportions.tsv", index_col=0)[profiles.index]
    assert np.abs(estimates - proportions.to_numpy()).mean() < 0.02
    by_sex = cells.groupby([sheet.sex, sheet.cell_type]).mean()
    gap = (by_sex.loc["F"] - by_sex.loc["M"]).abs().max().groupby(markers.sex_effect).median()
    assert gap[True] > 0.15 > 0.08 > gap[False]


def test_the_gwas_peaks_at_its_causal_variants_and_is_null_elsewhere(cohort, genotypes):
    gwas = table(cohort / "gwas.tsv.gz", index_col="rsid")
    loci = table(cohort / "truth_gwas.tsv")
    z = gwas.beta / gwas.standard_error
    assert z[loci.gwas_variant_id].abs().min() > 4
    unit = (genotypes - genotypes.mean()) / genotypes.std(ddof=0) / np.sqrt(431)
    unlinked = ((unit.T @ unit[loci.gwas_variant_id]) ** 2).max(axis=1) < 0.015
    assert 0.6 < z[unlinked].abs().median() < 0.95
    assert set(loci.kind) == {"shared", "distinct"}
    assert loci.r2[loci.kind == "distinct"].max() < 0.3
    truth = table(cohort / "truth.tsv")
    shared = truth.assign(later=truth.duplicated("cpg_id")).merge(loci.query("kind == 'shared'"))
    assert set(shared.later) == {False, True}


def test_the_replication_table_has_honest_standard_errors(cohort):
    truth = table(cohort / "truth.tsv").drop_duplicates("cpg_id", keep=False)
    rows = table(cohort / "replication.tsv").merge(
        truth, left_on=["probe", "snp"], right_on=["cpg_id", "variant_id"], suffixes=("", "_true")
    )
    z = (rows.beta_Mono - rows.beta_Mono_true) / rows.se_Mono
    assert z.std() == pytest.approx(1, abs=0.2)
    reported = stats.norm.isf(rows.p_Mono / 2)
    np.testing.assert_allclose(reported, rows.beta_Mono.abs() / rows.se_Mono, atol=0.02)


def test_causal_variants_are_enriched_in_enhancers_only(cohort):
    gwas = table(cohort / "gwas.tsv.gz", index_col="rsid")
    causal = gwas.index.isin(table(cohort / "truth.tsv").variant_id)

    def enrichment(name):
        inside = np.zeros(len(gwas), bool)
        for chrom, start, end in table(cohort / name, header=None).to_numpy():
            inside |= (gwas.chromosome == int(chrom[3:])) & gwas.base_pair_location.between(
                start + 1, end
            )
        return inside[causal].mean() / inside.mean()

    assert enrichment("enhancers.bed") > 2 > 1.5 > enrichment("control.bed")


def test_files_depend_on_the_seed_but_not_on_jobs_or_extras(tmp_path):
    hbiqtl("simulate", "--out", tmp_path / "one", *TINY)
    hbiqtl("simulate", "--out", tmp_path / "two", *TINY[:-1], 2)
    hbiqtl("simulate", "--out", tmp_path / "bare", *TINY, "--no-extras", "--sorted-donors", 0)
    hbiqtl("simulate", "--out", tmp_path / "other", *TINY, "--seed", 2)
    one, bare = contents(tmp_path / "one"), contents(tmp_path / "bare")
    assert one == contents(tmp_path / "two")
    assert len(bare) == 8
    assert bare.items() <= one.items()
    assert contents(tmp_path / "other")["methylation.tsv"] != one["methylation.tsv"]


def test_twins_gaps_and_imputation(tmp_path):
    options = ["--twins", 0.5, "--imputed", "--missing-methylation", 0.1]
    options += ["--missing-genotypes", 0.02, "--covariates", 0, "--meqtl-share", 0]
    hbiqtl("simulate", "--out", tmp_path, "--cpgs", 200, *TINY[2:], *options)
    twins = table(tmp_path / "truth_twins.tsv")
    assert len(twins) == 20
    calls = dosages(tmp_path / "genotypes.vcf.gz").replace(3, np.nan)
    assert calls.isna().to_numpy().mean() == pytest.approx(0.02, abs=0.005)
    assert np.nanmax(np.abs(calls.loc[twins["first"]].values - calls.loc[twins.second].values)) == 0
    for record in VCF(str(tmp_path / "genotypes.vcf.gz")):
        expected = record.format("GP") @ [0, 1, 2]
        np.testing.assert_allclose(record.format("DS")[:, 0], expected, atol=0.002)
        assert 0.7 < record.INFO["R2"] <= 1
    values = matrix(tmp_path / "methylation.tsv").T
    assert values.isna().to_numpy().mean() == pytest.approx(0.1, abs=0.01)
    first, second = (values.loc[twins[side]].reset_index(drop=True) for side in twins)
    assert first.corrwith(second).median() > 0.3


@pytest.mark.parametrize("types", [2, 3, 7, 8, 20])
def test_any_number_of_cell_types(tmp_path, types):
    hbiqtl("simulate", "--out", tmp_path, *TINY, "--cell-types", types, "--covariates", 1)
    proportions = table(tmp_path / "proportions.tsv", index_col=0)
    np.testing.assert_allclose(proportions.sum(axis=1), 1, atol=1e-6)
    leaves = Lineage.from_newick((tmp_path / "lineage.nwk").read_text()).leaves
    assert sorted(leaves) == sorted(proportions.columns)
    assert len(leaves) == types


def test_only_our_own_files_are_replaced_and_only_when_asked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    hbiqtl("simulate", "--out", tmp_path, *TINY)
    first = contents(tmp_path)
    hbiqtl("simulate", "--out", tmp_path, *TINY)
    assert "--overwrite" in refusal("simulate", "--out", tmp_path, *TINY, "--seed", 2)
    assert contents(tmp_path) == first
    hbiqtl("simulate", "--out", tmp_path, *TINY, "--no-extras", "--overwrite")
    assert not (tmp_path / "gwas.tsv.gz").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_real_data_in_the_folder_are_never_replaced(tmp_path):
    (tmp_path / "methylation.tsv").write_text("real")
    assert "methylation.tsv" in refusal("simulate", "--out", tmp_path, *TINY, "--overwrite")
    assert contents(tmp_path) == {"methylation.tsv": b"real"}


def test_the_default_cohort_gives_its_proportions_to_the_blood_panel(tmp_path):
    hbiqtl("simulate", "--out", tmp_path, *TINY[2:])
    hbiqtl(
        "proportions", "--methylation", tmp_path / "methylation.tsv", "--out", tmp_path / "w.tsv"
    )
    found, true = (
        table(tmp_path / name, index_col=0) for name in ("w.tsv", "truth_proportions.tsv")
    )
    assert (found - true).abs().mean(axis=None) < 0.01
    manifest = pd.read_csv(tmp_path / "manifest.csv").to_numpy().tolist()
    assert manifest == table(tmp_path / "methylation.tsv")[["probe", "CHR", "BP"]].values.tolist()
