"""Input as people bring it, through `check`, `fit` and `call`."""

import gzip
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.cohorts import inputs, small_cohort, table
from tests.support import hbiqtl, program, refusal

COHORT = small_cohort()
SAMPLES = COHORT.proportions.index


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return analysed(COHORT.write(folder), folder / "run")


def analysed(options, run=Path("run")):
    hbiqtl("check", *options)
    hbiqtl("fit", *options, "--out", run, "--jobs", 1)
    hbiqtl("call", run)
    return run


def written(cohort=COHORT, **files):
    """The cohort's options, with `files` in place of its own or beside them."""
    options = cohort.write(Path("data"))
    paths = dict(zip(options[::2], options[1::2], strict=True))
    paths |= {f"--{name.replace('_', '-')}": path for name, path in files.items()}
    return [item for pair in paths.items() for item in pair]


def record(run):
    return json.loads((run / "run.json").read_text())


def assert_same(run, clean):
    expected = table(clean, "meqtls.parquet")
    assert len(expected) > 30
    assert_frame_equal(table(run, "meqtls.parquet"), expected, rtol=1e-6, atol=1e-9)


def refused_alike(options):
    message = refusal("check", *options).splitlines()[-1]
    assert refusal("fit", *options, "--out", "run").splitlines()[-1] == message
    return message


def test_people_outside_the_study_are_counted_but_not_named():
    Path("keep.txt").write_text("\n".join(SAMPLES.drop("s002")) + "\n")
    cohort = COHORT.changed(
        methylation=COHORT.methylation.drop(columns="s000"),
        genotypes=COHORT.genotypes.drop(columns="s001"),
        covariates=COHORT.covariates.drop(index="s003"),
    )
    run = analysed(written(cohort, samples="keep.txt"))
    reasons = ["no methylation", "no genotypes", "not in --samples", "no covariates"]
    assert record(run)["samples_dropped"] == dict.fromkeys(reasons, 1)
    assert record(run)["samples_incomplete"] == {"no covariates": ["s003"]}
    text = "".join(path.read_text() for path in run.rglob("*.json"))
    assert [sample for sample in SAMPLES if sample not in text] == ["s000", "s001", "s002"]


def test_parquet_with_epicv2_ids_array_ids_and_a_manifest(clean):
    arrays = [f"2001_R{i}C1" for i in range(len(SAMPLES))]
    beta = COHORT.methylation.set_axis(arrays, axis=1).rename(index=lambda cpg: f"{cpg}_TC21")
    beta.to_parquet("beta.parquet")
    pd.DataFrame({"donor": SAMPLES, "array": arrays}).to_csv("map.csv", index=False)
    COHORT.proportions.set_axis(arrays).T.to_csv("cells.csv", sep=";", decimal=",")
    sites = COHORT.cpgs.rename(columns={"BP": "MAPINFO"}).to_csv(index_label="IlmnID")
    Path("450k.csv").write_text(f"Illumina, Inc.\n[Heading]\n[Assay]\n{sites}[Controls]\n1,a\n")
    files = {"methylation": "beta.parquet", "proportions": "cells.csv", "positions": "450k.csv"}
    found = table(analysed(written(sample_map="map.csv", **files)), "meqtls.parquet")
    expected = table(clean, "meqtls.parquet")
    assert_frame_equal(found, expected.assign(cpg_id=expected["cpg_id"] + "_TC21"))


def test_a_geo_matrix_with_numeric_sample_ids(clean):
    ids = [sample[1:] for sample in SAMPLES]
    cohort = COHORT.changed(
        genotypes=COHORT.genotypes.set_axis(ids, axis=1),
        proportions=COHORT.proportions.set_axis(ids),
        covariates=COHORT.covariates.set_axis(ids),
    )
    rows = COHORT.methylation.set_axis(ids, axis=1).to_csv(
        sep="\t", index_label="ID_REF", na_rep="null"
    )
    text = f'!Series_title\t"Blood"\n!series_matrix_table_begin\n{rows}!series_matrix_table_end\n'
    Path("geo.txt.gz").write_bytes(gzip.compress(text.encode()))
    COHORT.cpgs.to_csv("sites.csv", index_label="cpg")
    assert_same(analysed(written(cohort, methylation="geo.txt.gz", positions="sites.csv")), clean)


def test_first_base_settles_a_start_and_is_part_of_the_caches_keys(clean):
    cpgs = table(clean, "cpgs.parquet")
    starts = cpgs.assign(start=cpgs.cpg_pos - 1)[["cpg_id", "chrom", "start"]]
    starts.to_csv("starts.csv", index=False)
    options = written(positions="starts.csv")
    assert "--first-base" in refused_alike(options)
    for first_base in (0, 1):
        run = Path(f"from{first_base}")
        hbiqtl(
            "fit",
            *options,
            "--first-base",
            first_base,
            "--cache",
            "cache",
            "--out",
            run,
            "--jobs",
            1,
        )
        found = table(run, "cpg_stats").set_index("cpg_id").cpg_pos[cpgs.cpg_id]
        assert found.tolist() == (cpgs.cpg_pos - first_base).tolist()


def test_one_unindexed_file_a_chromosome(clean):
    options = written(genotypes="2.vcf")
    with gzip.open("data/genotypes.vcf.gz", "rt") as file:
        lines = list(file)
    first, second = ("".join(x for x in lines if x[0] in f"#{contig}") for contig in "12")
    Path("1.vcf.gz").write_bytes(gzip.compress(first.encode()))
    Path("2.vcf").write_text(second)
    assert_same(analysed([*options, "--genotypes", "1.vcf.gz"]), clean)
    assert not [*Path().glob("*.tbi"), *Path().glob("*.csi")]


def plink(kind):
    command = [program("plink2"), "--vcf", "data/genotypes.vcf.gz", f"--make-{kind}", "--out", "p"]
    subprocess.run(command, check=True, capture_output=True)


@pytest.mark.parametrize("kind", ["bed", "pgen"])
def test_plink_files(clean, kind):
    options = written(genotypes=f"p.{kind}")
    plink(kind)
    assert_same(analysed(options), clean)


def test_males_on_x_count_as_homozygotes():
    genotypes = COHORT.genotypes.copy()
    genotypes.iloc[:, :60] = genotypes.iloc[:, :60].replace(1, 2)
    cohort = COHORT.changed(
        genotypes=genotypes,
        variants=COHORT.variants.replace({"chrom": {"2": "chrX"}}),
        cpgs=COHORT.cpgs.replace({"CHR": {"2": "23"}}),
    )
    diploid = analysed(written(cohort), Path("diploid"))
    with gzip.open("data/genotypes.vcf.gz", "rt") as file:
        rows = [line.split("\t") for line in file]
    for row in rows:
        if row[0] == "chrX":
            row[9:69] = [call[0] for call in row[9:69]]
    Path("haploid.vcf").write_text("".join(map("\t".join, rows)))
    found = table(analysed(written(cohort, genotypes="haploid.vcf")), "meqtls.parquet")
    assert (found["chrom"] == "chrX").sum() > 10
    assert_frame_equal(found, table(diploid, "meqtls.parquet"))


def test_merged_types_equal_types_merged_beforehand(clean):
    split = COHORT.proportions.eval("D = C * A").eval("C = C - D").rename(columns={"D": "CD4+ T"})
    options = written(COHORT.changed(proportions=split), merge_types="C=C+CD4+ T")
    assert_same(analysed(options), clean)


def test_odd_type_names_and_paths(clean):
    names = ['-\u03b2 "x"', "a/b,c", "1"]
    folder = Path("-r\u00e9 'a' [*]%20")
    COHORT.changed(proportions=COHORT.proportions.set_axis(names, axis=1)).write(folder)
    found = table(analysed(inputs(folder), folder.absolute()), "meqtls.parquet")
    for name, own in zip("ABC", names, strict=True):
        expected = table(clean, "meqtls.parquet")[f"hbi_beta_{name}"]
        assert found[f"hbi_beta_{own}"].tolist() == pytest.approx(expected.tolist())


def test_results_in_the_current_folder_leave_its_inputs_alone(clean):
    options = COHORT.write(Path())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert_same(analysed(options, Path()), clean)
    assert before == {path: path.read_bytes() for path in before}


def test_one_cpg_and_two_types():
    options = written(COHORT.changed(methylation=COHORT.methylation[1:2]), merge_types="BC=B+C")
    assert set(table(analysed(options), "meqtls.parquet")["cpg_id"]) == {"cg0001"}


def test_siblings_are_found_and_kinship_overrides_them():
    cohort, rng = small_cohort(n=60, n_variants=4000), np.random.default_rng(0)
    parents = rng.random((2, 2, 4000, 30)) < rng.uniform(0.2, 0.5, (4000, 1))
    children = [
        np.where(rng.random((2, 4000, 30)) < 0.5, *parents).sum(axis=0) for _ in ("old", "young")
    ]
    cohort.genotypes[:] = np.hstack(children)
    assert record(analysed(written(cohort)))["related_pairs"] == 30
    Path("king.kin0").write_text("ID1 ID2 Kinship\ns000 s030 0.25\n")
    assert record(analysed(written(cohort, kinship="king.kin0"), Path("b")))["related_pairs"] == 1


@pytest.mark.parametrize("name", ["genotypes.vcf.gz", "methylation.tsv", "proportions.tsv"])
def test_a_compressed_file_cut_short_is_refused(name):
    options, path = written(), Path("data", name)
    content = path.read_bytes() if path.suffix == ".gz" else gzip.compress(path.read_bytes())
    path.write_bytes(content[:-40])
    message = refused_alike(options)
    assert name in message and "cut short" in message


@pytest.mark.parametrize("factor", [1, 100])
def test_unscaled_proportions_among_the_covariates_are_redundant(clean, factor):
    sums = np.random.default_rng(0).uniform(0.92, 1.08, len(SAMPLES))
    unscaled = COHORT.proportions.mul(sums, axis=0)
    covariates = COHORT.covariates.join((factor * unscaled).round(4))
    run = analysed(written(COHORT.changed(proportions=unscaled, covariates=covariates)))
    assert record(run)["covariates_dropped"] == ["A", "B", "C"]
    assert_same(run, clean)


def test_a_cohort_too_small_for_any_variant_is_refused():
    options = written(small_cohort(n=20))
    assert "20 samples" in refused_alike(options) and "20 carriers" in refused_alike(options)
    assert record(analysed([*options, "--min-carriers", 8]))["counts"]["pairs"] > 0


def test_check_refuses_as_fit_does_without_an_index():
    options = written()
    Path("data/genotypes.vcf.gz.tbi").unlink()
    assert "60 not_selected" in refused_alike([*options, "--region", 9])


def test_a_scan_of_no_pairs_says_so(caplog):
    analysed(written(COHORT.changed(cpgs=COHORT.cpgs.assign(BP=90_000_000))))
    assert "No pair was tested" in caplog.text


@pytest.mark.parametrize(
    ("listed", "warns"), [("cg0001\ncg9\n", False), ("1 cg0001\n7 x\n", False), ("cg9999\n", True)]
)
def test_a_probe_list_that_matches_nothing_is_noticed(caplog, listed, warns):
    Path("probes.txt").write_text(listed)
    hbiqtl("check", *written(exclude_probes="probes.txt"))
    assert ("none is left out" in caplog.text) == warns


def test_a_code_for_missing_is_not_taken_for_a_covariates_value():
    bmi = np.r_[-9, -9, np.linspace(18, 35, len(SAMPLES) - 2)]
    coded = COHORT.changed(covariates=COHORT.covariates.assign(bmi=bmi))
    assert "'bmi' is -9 for 's000', 's001'" in refused_alike(written(coded))
    signed = COHORT.changed(covariates=COHORT.covariates.assign(days=np.arange(len(SAMPLES)) - 9))
    assert "days" in hbiqtl("check", *written(signed))


def test_check_estimates_a_large_file_from_its_start(monkeypatch):
    copies = [f"{cpg}.{i}" for i in range(200) for cpg in COHORT.cpgs.index]
    frames = {name: getattr(COHORT, name) for name in ("cpgs", "methylation")}
    large = {name: pd.concat([frame] * 200).set_axis(copies) for name, frame in frames.items()}
    options = [*written(COHORT.changed(**large)), "--jobs", 1]
    whole = hbiqtl("check", *options)
    monkeypatch.setattr("hbiqtl.stages.check.VALUES_READ", 1)
    start = hbiqtl("check", *options)
    assert "what follows is for the first" in start and "Methylation: 12,000 CpGs" in whole
    pairs = [int(re.search(r"Pairs: about (\S+)", t)[1].replace(",", "")) for t in (start, whole)]
    assert pairs[0] == pytest.approx(pairs[1], rel=0.1)


def test_a_map_mends_a_swap_and_proportions_follow_the_arrays(clean):
    swap = {"s000": "s001", "s001": "s000"}
    cohort = COHORT.changed(
        methylation=COHORT.methylation.rename(columns=swap),
        proportions=COHORT.proportions.rename(index=swap),
    )
    Path("map.txt").write_text("s000 s001\ns001 s000\n")
    # Both tables head their IDs with IID, as they did before the swap was known.
    assert "donor_id or array_id" in refused_alike(written(cohort, sample_map="map.txt"))
    COHORT.covariates.to_csv("donors.csv", index_label="donor_id")
    assert_same(analysed(written(cohort, sample_map="map.txt", covariates="donors.csv")), clean)
