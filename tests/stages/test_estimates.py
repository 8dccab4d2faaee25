"""What `fit` works out when it is given only genotypes and methylation."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from hbiqtl.dataset.panel import panel_for, read_panels
from tests.cohorts import sites, table, write_vcf
from tests.support import hbiqtl, program, refusal, shared

N, VARIANTS, CPGS, BATCHES = 160, 2400, 4400, 4
PEOPLE = [f"p{i:03d}" for i in range(N)]
PANELS = read_panels(None)


def profiles(panel):
    return pd.DataFrame(panel.profiles, panel.ids.to_pylist(), panel.cell_types)


class Study:
    """Four chromosomes of 30 Mb. One CpG in 20 has a meQTL, and 200 more share one variant."""

    def __init__(self, folder, structured):
        self.folder, rng = folder, np.random.default_rng(structured)
        self.group = np.arange(N) % 2 * structured
        variants = sites(np.repeat(list("1234"), 600), np.tile(np.arange(1, 601) * 50_000, 4))
        frequency = rng.uniform(0.25, 0.75, (VARIANTS, 1))
        g = rng.binomial(
            2, rng.beta(9 * frequency, 9 - 9 * frequency, (VARIANTS, 2))[:, self.group]
        )
        g[300] = rng.binomial(2, 0.5, N)
        write_vcf(folder / "g.vcf", variants, pd.DataFrame(g, variants.index, PEOPLE))
        blood = profiles(PANELS[0])
        self.shares = pd.DataFrame(rng.dirichlet([11, 3, 2, 2, 1, 1], N), PEOPLE, blood.columns)
        self.batches = rng.normal(size=(N, BATCHES)) * structured
        near = np.r_[rng.integers(VARIANTS, size=CPGS + 600), [300] * 200]
        ids = [f"x{i}" for i in range(CPGS)] + list(blood.index) + [f"y{i}" for i in range(200)]
        size = np.r_[0.9 * (np.arange(CPGS + 600) % 20 == 0), [4] * 200]
        noise = rng.normal(size=(len(ids), N)) + size[:, None] * (g[near] - 1)
        noise += rng.normal(0, 0.4, (len(ids), BATCHES)) @ self.batches.T
        noise += rng.normal(0, 1.5, (len(ids), 1)) * self.group
        self.beta = pd.DataFrame(0.5 + 0.02 * noise, ids, PEOPLE)
        self.beta.loc[blood.index] += blood @ self.shares.T - 0.5
        self.beta.clip(0.001, 0.999).to_parquet(folder / "beta.parquet")
        shift = np.r_[rng.integers(-25_000, 25_000, CPGS + 600), np.arange(-100, 100) * 2_000]
        places = {"chr": variants.chrom.to_numpy()[near], "pos": variants.pos.values[near] + shift}
        pd.DataFrame(places, ids).to_csv(folder / "positions.csv", index_label="probe")
        self.truth = set(self.beta.index[size > 0])

    def options(self, methylation="beta.parquet"):
        files = {"genotypes": "g.vcf.gz", "methylation": methylation, "positions": "positions.csv"}
        return [*(f"--{name}={self.folder / file}" for name, file in files.items()), "--jobs=1"]

    def fit(self, name, *options):
        out = self.folder / name
        hbiqtl("fit", *self.options(), "--window=200000", "--out", out, *options)
        return out

    def true_and_false(self, run):
        hbiqtl("call", run, "--jobs=1")
        found = set(table(run, "cpgs.parquet").query("significant").cpg_id)
        return len(found & self.truth), len(found - self.truth)

    def saved(self, name, frame):
        frame.to_csv(self.folder / name, index_label="IID")
        return self.folder / name


def record(run):
    return json.loads((run / "run.json").read_text())


def estimated(run, name):
    [path] = run.parent.glob(f"{run.name}.cache/dataset-*/estimated_{name}.tsv")
    return pd.read_csv(path, sep="\t", index_col=0)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("structured"), True)


@pytest.fixture(scope="module")
def short(study):
    return study.fit("short")


def test_two_files_do_as_well_as_the_true_covariates(study, short):
    known = pd.DataFrame(np.c_[study.group, study.batches], PEOPLE, list("abcde"))
    files = [study.saved("a.csv", known[["a"]]), study.saved("b.csv", known.drop(columns="a"))]
    given = [f"--covariates={file}" for file in files]
    told = study.fit("told", *given, "--proportions", study.saved("cells.csv", study.shares))
    assert record(told)["covariates"] == list("abcde")
    assert not record(told)["estimated"]["genotype_pcs"]["left"]
    true, false = study.true_and_false(short)
    assert false < 0.075 * (true + false) and true > 0.93 * study.true_and_false(told)[0]
    assert table(told, "cpgs.parquet").in_reference.isna().all()
    flagged = table(short, "cpgs.parquet").query("in_reference").cpg_id
    assert set(flagged) == set(profiles(PANELS[0]).index)
    hbiqtl("finemap", short, "--jobs=1")
    signals = table(short, "signals.parquet")
    assert signals.in_reference.any() and signals.in_reference.equals(signals.cpg_id.isin(flagged))
    assert_allclose(estimated(short, "proportions"), study.shares, atol=0.05)
    assert estimated(short, "covariates").filter(like="pc").shape[1] == 1


def test_covariates_that_leave_ancestry_are_used_as_given_with_a_warning(study, caplog):
    given = [
        "--covariates",
        study.saved("c.csv", pd.DataFrame(study.batches, PEOPLE, list("abcd"))),
    ]
    assert "strong ancestry" in hbiqtl("check", *study.options(), *given)
    assert "strong ancestry" not in hbiqtl("check", *study.options(), *given, "--genotype-pcs=auto")
    run = study.fit("left", *given, "--region=2")
    assert "strong ancestry" in caplog.text and record(run)["covariates"] == list("abcd")
    true, false = study.true_and_false(run)
    assert false > 0.2 * (true + false)


def test_without_structure_nothing_is_added_not_even_for_a_cluster(tmp_path):
    plain = Study(tmp_path, False)
    found = record(plain.fit("auto", "--cpg=y0"))
    assert found["covariates"] == [] and found["estimated"]["hidden_factors"]["rows"] > 4000
    forced = record(plain.fit("forced", "--cpg=y0", "--hidden-factors=2", "--genotype-pcs=1"))
    assert forced["covariates"] == ["genotype_pc1", "hidden_factor2"]
    assert forced["estimated"]["hidden_factors"]["genetic"] == [0]


def test_a_region_check_and_a_new_cache_give_the_same_values(study, short):
    part = study.fit("part", "--region=3:1-2000000")
    for name in ("proportions", "covariates"):
        assert_frame_equal(estimated(part, name), estimated(short, name), check_exact=True)
    shutil.rmtree(study.folder / "part.cache")
    cpg, out = table(part, "cpg_stats").query("status == 'tested'").cpg_id.iloc[0], part / "d.tsv"
    hbiqtl("export", part, "--format=design", "--cpg", cpg, "--out", out)
    again = pd.read_csv(out, sep="\t").filter(regex=r"^c\d")
    assert_allclose(again, estimated(short, "covariates"), atol=1e-12)
    shown = hbiqtl("check", *study.options())
    assert f"Covariates: {', '.join(record(short)['covariates'])}\n" in shown
    assert "600 of the built-in 450K blood panel's" in shown


def test_check_says_when_the_head_lacks_the_panel(study, monkeypatch):
    monkeypatch.setattr("hbiqtl.stages.check.VALUES_READ", 1)
    monkeypatch.setattr("hbiqtl.inputs.columnar._BATCH_CELLS", 1)
    shown = hbiqtl("check", *study.options())
    assert "Too few of the panel's CpGs" in shown and "Genotype PCs: 1," in shown


def test_the_report_tells_what_was_estimated_and_names_nobody(short):
    hbiqtl("call", short, "--jobs=1")
    hbiqtl("report", short, "--signals=0")
    page = (short / "report.html").read_text()
    for words in ("Reinius", "1 principal component ", "--figure ancestry", "--figure factors"):
        assert words in page
    assert "p001" not in page


def test_the_first_pc_is_plinks(study, short):
    command = [program("plink2"), "--vcf", "g.vcf.gz", "--maf", "0.05", "--pca", "1", "--silent"]
    subprocess.run([*command, "--make-bed", "--threads", "1"], cwd=study.folder, check=True)
    bed = ["--genotypes", study.folder / "plink2.bed", *study.options()[1:]]
    assert "Genotype PCs: 1," in hbiqtl("check", *bed)
    theirs = pd.read_csv(study.folder / "plink2.eigenvec", sep="\t", index_col=0)
    assert abs(estimated(short, "covariates").genotype_pc1.corr(theirs.PC1)) > 0.999


def test_the_command_and_a_panel_in_a_file_give_fits_proportions(study, short):
    out = study.folder / "cells.tsv"
    hbiqtl("proportions", study.options()[1], "--reference=blood", "--out", out)
    found = estimated(short, "proportions")
    assert_allclose(pd.read_csv(out, sep="\t", index_col=0), found, atol=1e-5)
    panel = ["--reference", study.saved("panel.csv", profiles(PANELS[0]))]
    run = study.fit("own", *panel, "--cpg=x0", "--merge-types=T=CD4T+CD8T", "--hidden-factors=0")
    assert_allclose(estimated(run, "proportions")["T"], found.CD4T + found.CD8T)


def test_what_cannot_be_estimated_is_refused(study):
    beta, out = study.beta.loc[profiles(PANELS[0]).index], ["--out", study.folder / "refused"]
    for frame, options, message in (
        (beta.set_axis(np.roll(beta.index, 250)), [], "does not look like blood"),
        (beta[:50], [], "has only 50 of the 600 CpGs"),
        (beta.assign(p007=np.nan), [], "proportions of 'p007'"),
        (beta, ["--scale=as-is"], "need --proportions"),
        (beta, ["--hidden-factors=139"], "need at least 161"),
        (beta, ["--genotype-pcs=some"], "give auto, or a number"),
        (beta, ["--reference=blood", "--proportions", study.folder / "positions.csv"], "not both"),
        (beta, ["--memory=300M"], "Allow at least"),
    ):
        frame.to_parquet(study.folder / "bad.parquet")
        assert message in refusal("fit", *study.options("bad.parquet"), *out, *options)


def test_the_panel_follows_the_array():
    old, epic = (panel.ids.to_pylist() for panel in PANELS)
    on_450k = old + [name for name in epic if name not in old][:93]
    for ids, array in (
        (on_450k, "450K"),
        (on_450k[::3], "450K"),
        (old[:560] + epic, "EPIC"),
        ([f"{name}_TC21" for name in old[:520] + epic[:480]], "EPIC"),
    ):
        assert panel_for(PANELS, pa.array(ids)).array == array


def test_real_blood_fits_the_built_in_panel(tmp_path):
    blood, out = shared("data/gse42861-whole-blood"), tmp_path / "cells.tsv"
    hbiqtl(
        "proportions",
        "--methylation",
        blood / "epidish_beta.tsv.gz",
        "--min-probes=30",
        "--out",
        out,
    )
    published = pd.read_csv(blood / "omicwas_cell_proportions.tsv", sep="\t", index_col=0)
    assert pd.read_csv(out, sep="\t", index_col=0).Neu.corr(published.Nue) > 0.9
