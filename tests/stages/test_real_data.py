"""fit and call against the authors' R, PLINK 2, and real methylation."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cyvcf2 import VCF
from numpy.testing import assert_allclose

from scripts.studies import attribution, realistic, whole_blood
from tests.cohorts import inputs, per_type, table
from tests.support import hbiqtl, program, shared

NO_FILTERS = ["--maf", 0, "--hwe", 0, "--min-carriers", 0, "--max-missing", 1]


@pytest.mark.parametrize(
    ("name", "shrinkage", "least_share", "z_tolerance"),
    [
        ("simulated", "CD4T=0.05,CD8T=0.05,NK=0.2,Bcell=0.2,Mono=0.2,Gran=5", 0.99, 0.001),
        ("gse79262", "0.2", 0.97, 0.02),
    ],
)
def test_hbi_agrees_with_the_authors(tmp_path, name, shrinkage, least_share, z_tolerance):
    ours = Path(__file__).parents[1] / "data/hbi"
    folder = ours if name == "simulated" else shared(f"golden/hbi/{name}")
    options = [*NO_FILTERS, "--keep", 1, "--shrinkage", shrinkage, "--jobs", 1]
    hbiqtl("fit", *inputs(folder), *options, "--out", tmp_path / "run")
    expected = pd.read_csv(folder / "expected.tsv", sep="\t")
    pairs = expected.merge(
        table(tmp_path / "run", "pairs"),
        how="left",
        left_on=["probe", "snp"],
        right_on=["cpg_id", "variant_id"],
    )
    types = [column[5:] for column in expected if column.startswith("BETA_")]
    sd = {v.ID: v.gt_types.std(ddof=1) for v in VCF(str(folder / "genotypes.vcf.gz"), gts012=True)}
    beta = per_type(pairs, "hbi_beta", types)
    error = beta * pairs["snp"].map(sd).to_numpy()[:, None] - per_type(pairs, "BETA", types)
    # The objective has several modes, and the R script starts and stops a little differently.
    agrees = (np.abs(error) <= 0.005).all(axis=1)
    print(f"{name}: {agrees.mean():.4f} of {len(agrees)} pairs agree")
    assert agrees.mean() >= least_share
    z, their_z = beta / per_type(pairs, "hbi_se", types), per_type(pairs, "STAT", types)
    strong = (np.abs(their_z) > 2) & agrees[:, None]
    assert strong.sum() > 20
    assert_allclose(z[strong], their_z[strong], rtol=z_tolerance)


@pytest.fixture(scope="module")
def blood():
    return whole_blood.read_blood(shared("data/gse42861-whole-blood"))


def test_null_p_values_hold_on_real_blood(blood, tmp_path):
    found = whole_blood.null_scan(blood, tmp_path, seed=1)
    print(found)
    assert found["pairs"] >= 10_000_000
    assert found["p <= 1e-4"] <= 1.3 * 1e-4 * found["pairs"]
    assert found["genome-wide"] == 0


def test_attribution_of_effects_planted_in_real_blood(tmp_path):
    cohort = realistic.Realistic(cpgs=600, variants=2000)
    found = attribution.by_command_line(cohort, shared("data"), tmp_path)
    print(found)
    assert found["Leads"] >= 150
    assert found["HBI's squared error"] >= 4 * found["Squared error"]
    assert found["False calls"] <= 0.05
    assert found["Coverage"] >= 0.9


def test_strong_t_cell_meqtls_are_found(tmp_path):
    data, run = shared("data/gse79262-tcell-meqtl"), tmp_path / "run"
    hbiqtl(
        *("fit", "--genotypes", data / "genotypes.vcf.gz", "--methylation", data / "beta.tsv.gz"),
        *("--positions", data / "cpg_positions.tsv", "--covariates", data / "covariates.tsv"),
        *("--proportions", data / "cell_proportions.tsv", "--out", run, "--jobs", 1),
    )
    print(hbiqtl("call", run))
    cpgs = table(run, "cpgs.parquet").set_index("cpg_id")
    assert len(cpgs) == 544
    # An independent look for the strong ones: plain correlation with a common variant nearby.
    beta = pd.read_csv(data / "beta.tsv.gz", sep="\t", index_col=0)
    vcf = VCF(str(data / "genotypes.vcf.gz"), gts012=True)
    tested = set(table(run, "variants")["variant_id"])
    pos, g = zip(*((v.POS, v.gt_types.copy()) for v in vcf if v.ID in tested), strict=True)
    r2 = np.corrcoef(beta[vcf.samples], g)[: len(beta), len(beta) :] ** 2
    near = np.abs(cpgs["cpg_pos"][beta.index].to_numpy()[:, None] - pos) <= 500_000
    strong = beta.index[(r2 * near).max(axis=1) > 0.5]
    print(len(strong), "strong")
    assert len(strong) >= 3
    assert cpgs["significant"][strong].all()
    assert json.loads((run / "run.json").read_text())["related_pairs"] == 0


def test_bulk_effects_equal_plink2(tmp_path):
    data, plink2 = shared("data/geuvadis-chr22"), program("plink2")
    covariates = pd.read_csv(data / "covariates.txt.gz", sep=r"\s+", index_col=0).T
    shares = np.random.default_rng(0).dirichlet([5, 2, 1], len(covariates))
    proportions = pd.DataFrame(shares, covariates.index, ["A", "B", "C"])
    proportions.to_csv(tmp_path / "cells.tsv", sep="\t")
    expression = pd.read_csv(data / "expression.bed.gz", sep="\t")
    genes = expression.set_index(expression.columns[3]).iloc[100:300:70]
    hbiqtl(
        *("fit", "--genotypes", data / "genotypes.vcf.gz", "--scale", "as-is", "--keep", 1),
        *("--methylation", data / "expression.bed.gz", "--proportions", tmp_path / "cells.tsv"),
        *("--covariates", data / "covariates.txt.gz", "--cpg", ",".join(genes.index)),
        *("--out", tmp_path / "run", "--jobs", 1),
    )
    pairs = table(tmp_path / "run", "pairs")
    stored = genes[covariates.index].T.astype(np.float32).astype(float)  # As the dataset holds it.
    theirs = {"pheno": stored, "covar": covariates.join(proportions[["A", "B"]])}
    command = [plink2, "--vcf", data / "genotypes.vcf.gz", "--glm", "hide-covar", "omit-ref"]
    for option, frame in theirs.items():
        frame.to_csv(tmp_path / option, sep="\t", index_label="#IID")
        command += [f"--{option}", tmp_path / option]
    (tmp_path / "ids").write_text("\n".join(pairs["variant_id"].unique()))
    command += ["--extract", tmp_path / "ids", "--covar-variance-standardize", "--threads", "1"]
    subprocess.run([*command, "--out", tmp_path / "plink"], check=True, capture_output=True)
    assert len(pairs) > 3000
    for gene, ours in pairs.groupby("cpg_id"):
        plink = pd.read_csv(tmp_path / f"plink.{gene}.glm.linear", sep="\t").set_index("ID")
        expected = plink.loc[ours["variant_id"], ["BETA", "SE"]]
        # PLINK prints six digits.
        assert_allclose(ours[["beta_bulk", "se_bulk"]], expected, rtol=1e-5, atol=1e-9)
