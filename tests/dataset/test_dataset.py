"""The dataset in the cache: what it holds, what it needs, and how it is mended."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pysam
import pytest
from pandas.testing import assert_frame_equal

from hbiqtl.dataset import genotypes
from hbiqtl.inputs.genotypes import Variants, inspect_genotypes, open_genotypes
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from hbiqtl.store.cache import Cache
from tests.cohorts import inputs, small_cohort, table
from tests.support import hbiqtl, refusal


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    run = small_cohort().fit(folder)
    hbiqtl("call", run, "--jobs", 1)
    return folder


@pytest.fixture
def study(original, tmp_path):
    """A copy whose record names its own inputs."""
    folder = shutil.copytree(
        original, tmp_path / "study", ignore=shutil.ignore_patterns(".claim-*")
    )
    hbiqtl("fit", *inputs(folder), "--out", folder / "run", "--jobs", 1)
    return folder


def dense(study, name):
    out = study.parent / f"{name}.tsv.gz"
    hbiqtl("export", study / "run", "--format=dense", "--region=1", "--out", out, "--jobs=1")
    return pd.read_csv(out, sep="\t")


def entries(cache, name):
    return sorted(cache.glob(f"{name}-*"))


@pytest.mark.parametrize("seed", range(6))
def test_dosages_come_back_exactly_from_one_or_two_bytes(seed):
    rng, decimals = np.random.default_rng(seed), [0, 0, 2, 3, 4, 4][seed]
    values = rng.uniform(-0.02 * bool(decimals), 2.02, (30, 50)).round(decimals)
    values[rng.random(values.shape) < 0.05 * (seed % 2)] = np.nan
    af = np.nanmean(values, axis=1) / 2
    dosages = np.where(np.isnan(values), 2 * af[:, None], values).astype(np.float32)
    labels = pa.array(["A"] * 30)
    kept, _ = genotypes._encode(Variants(np.arange(30), labels, labels, labels, af, dosages))
    assert kept["codes"].nbytes == dosages.size * (2 if decimals else 1)
    decoded = np.empty_like(dosages)
    genotypes._decode(kept, decoded)
    assert np.array_equal(decoded, dosages)


def test_any_region_is_as_the_files_give_it(study, monkeypatch):
    monkeypatch.setattr(genotypes, "MAX_BIN_BITS", 17)
    shutil.rmtree(study / "run.cache")
    run, rng = OpenRun.of(study / "run", MovedInputs()), np.random.default_rng(0)
    files = inspect_genotypes([study / "genotypes.vcf.gz"])
    reader = open_genotypes(files, None, run.folder.scan["samples"], run.folder.settings)
    stored = genotypes.StoredGenotypes(run.sources, run.folder.settings, run.folder.scan["samples"])
    for start, end in np.sort(rng.integers(4_200_000, size=(20, 2))).tolist():
        ours, theirs = stored.read("2", start, end), reader.read("2", start, end)
        assert ours.ids.equals(theirs.ids) and np.array_equal(ours.dosages, theirs.dosages)
        assert {k: v.tolist() for k, v in ours.dropped.items()} == {
            k: v.tolist() for k, v in theirs.dropped.items()
        }


def test_later_stages_need_none_of_the_users_files(study):
    before = dense(study, "before")
    for path in study.glob("*.*"):
        if path.is_file():
            path.unlink()
    assert_frame_equal(dense(study, "after"), before)
    hbiqtl("clump", study / "run", "--jobs", 1)
    assert len(table(study / "run", "clumps.parquet")) > 30


@pytest.mark.parametrize("damage", ["delete", "cut", "overwrite"])
def test_a_damaged_file_of_the_cache_is_built_again(study, damage):
    expected = dense(study, "whole")
    files = [p for p in (study / "run.cache").rglob("[!.]*") if p.is_file()]
    assert len(files) > 12
    for number, chosen in enumerate([files[::3], files[1::3], files[2::3], files]):
        for path in filter(lambda path: path.exists(), chosen):
            content = path.read_bytes()
            path.unlink()
            if damage != "delete":
                half = content[: len(content) // 2]
                path.write_bytes(half if damage == "cut" else half.ljust(len(content), b"\1"))
        assert_frame_equal(dense(study, f"damaged-{number}"), expected)


def test_an_index_made_after_the_scan_changes_nothing(study):
    before = dense(study, "before")
    (study / "genotypes.vcf.gz.tbi").unlink()
    pysam.tabix_index(str(study / "genotypes.vcf.gz"), preset="vcf", csi=True)
    shutil.rmtree(study / "run.cache")
    assert_frame_equal(dense(study, "after"), before)
    assert "Pairs, tested" in hbiqtl("fit", *inputs(study), "--out", study / "run", "--jobs", 1)


def test_a_copied_study_uses_its_own_inputs_when_the_originals_change(study, tmp_path):
    before, copy = dense(study, "before"), shutil.copytree(study, tmp_path / "copy")
    for folder in (study, copy):
        shutil.rmtree(folder / "run.cache")
    (study / "covariates.tsv").write_text("edited")
    assert_frame_equal(dense(copy, "after"), before)
    assert "covariates.tsv: this input has changed" in refusal("clump", study / "run")


def test_leaving_a_sample_out_keeps_the_matrix_and_evicts_the_rest(study):
    cache, listed = study / "run.cache", study / "samples.txt"
    listed.write_text("\n".join(f"s{i:03d}" for i in range(1, 120)))
    matrix, old = entries(cache, "methylation"), entries(cache, "dataset")
    options = [*inputs(study), "--samples", listed, "--jobs", 1]
    hbiqtl("fit", *options, "--out", study / "run", "--overwrite")
    assert entries(cache, "methylation") == matrix
    (dataset,) = entries(cache, "dataset")
    assert [dataset] != old and len(entries(cache, "dosages")) == 1
    assert "s000\tnot in --samples" in (dataset / "dropped_samples.tsv").read_text()
    hbiqtl("fit", *options, "--out", study / "fresh")
    assert_frame_equal(table(study / "run", "pairs"), table(study / "fresh", "pairs"))


def test_entries_stay_while_any_run_uses_them(tmp_path):
    cache, runs = Cache(tmp_path / "cache"), [tmp_path / name for name in "abc"]
    shared, own, other = (cache.entry(name, 1, lambda folder: None) for name in "xyz")
    for run in runs:
        run.mkdir()
    cache.claim(runs[0], [shared.name, own.name])
    cache.claim(runs[1], [shared.name, other.name])
    cache.claim(runs[0], [])
    assert [folder.exists() for folder in (shared, own, other)] == [True, False, True]
    runs[1].rmdir()
    cache.claim(runs[2], [other.name])
    assert [folder.exists() for folder in (shared, other)] == [False, True]


def test_one_cpg_decodes_only_its_own_bins(study, monkeypatch):
    monkeypatch.setattr(genotypes, "MAX_BIN_BITS", 19)
    hbiqtl("fit", *inputs(study), "--out", study / "one", "--cpg", "cg0001", "--jobs", 1)
    assert 1 <= len(list((study / "one.cache").glob("dosages-*/*.arrow"))) <= 3


def test_dropped_variants_can_be_looked_up(study):
    dropped, tested = (table(study / "run", name) for name in ("qc/dropped_variants", "variants"))
    counts = OpenRun.of(study / "run", MovedInputs()).folder.scan["counts"]
    assert dropped["reason"].value_counts().to_dict() == counts["variants_dropped"] != {}
    listed = pd.concat([dropped, tested])[["chrom", "pos"]].values.tolist()
    assert sorted(listed) == sorted(small_cohort().variants[["chrom", "pos"]].values.tolist())


@pytest.mark.parametrize("command", ["check", "prepare"])
def test_an_empty_folder_is_no_priors(study, command):
    (study / "priors").mkdir()
    out = ["--out", study / "new"] if command == "prepare" else []
    assert "no results of `hbiqtl priors`" in refusal(
        command, *inputs(study), "--priors", study / "priors", *out
    )
