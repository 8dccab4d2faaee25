"""What the commands make of several genotype files, small cohorts and other species."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from tests.cohorts import small_cohort, table, write_vcf
from tests.pages import Page
from tests.support import hbiqtl

COHORT = small_cohort(n=53, n_cpgs=12)


def renamed(genotypes, methylation):
    """With other names for the contigs 1 and 2."""
    variants, cpgs = COHORT.variants, COHORT.cpgs
    return COHORT.changed(
        variants=variants.assign(chrom=np.where(variants["chrom"] == "1", *genotypes)),
        cpgs=cpgs.assign(CHR=np.where(cpgs["CHR"] == "1", *methylation)),
    )


def cpg_counts(run):
    return table(run, "cpg_stats")[["cpg_id", "status", "n_variants"]]


@pytest.mark.parametrize(
    ("genotypes", "methylation", "is_human"),
    [
        (("23", "X"), ("chr23", "chrX"), False),
        (("25", "29"), ("25", "29"), False),
        (("1", "23"), ("chr1", "chrX"), True),
        (("1", "X"), ("1", "23"), True),
    ],
)
def test_23_is_x_only_in_people(tmp_path, genotypes, methylation, is_human):
    run = renamed(genotypes, methylation).fit(tmp_path / "renamed", "--hwe", 0)
    assert_frame_equal(cpg_counts(run), cpg_counts(COHORT.fit(tmp_path / "plain", "--hwe", 0)))
    # This is how a GWAS, an annotation or a second study finds its place.
    genome = OpenRun.of(run, MovedInputs()).variants.genome
    assert (genome.start("23") == genome.start("chrX") == genome.start("25")) == is_human


def test_each_genotype_file_and_the_true_maf_bound_are_stated(tmp_path):
    options = COHORT.write(tmp_path)[2:]
    for name, strangers in (("1", []), ("2", ["x", "y"])):
        own = COHORT.variants["chrom"] == name
        calls = COHORT.genotypes[own].assign(**dict.fromkeys(strangers, 0))
        write_vcf(tmp_path / f"chr{name}.vcf", COHORT.variants[own], calls)
        options += ["--genotypes", tmp_path / f"chr{name}.vcf.gz"]
    checked = " ".join(hbiqtl("check", *options, "--jobs", 1).split())
    summary = hbiqtl("fit", *options, "--out", tmp_path / "run", "--jobs", 1)
    hbiqtl("call", tmp_path / "run", "--jobs", 1)
    hbiqtl("report", tmp_path / "run", "--signals", 0)
    page = Page(tmp_path / "run")
    assert "chr1.vcf.gz 53 53" in checked and "chr2.vcf.gz 55 53" in checked
    assert "chr1.vcf.gz 53; chr2.vcf.gz 55; methylation.tsv 53" in page.text
    # 1 - (1 - 0.21) ** 2 of 53 people are 20.
    for text in (checked, summary, page.text):
        assert "about 0.21 (for 20 carriers among 53 samples)" in text
