import errno
import fcntl
import io
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pysam
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.stages.export import locus as export_locus
from hbiqtl.stages.export import pairs as export_pairs
from hbiqtl.store.tsv import body_lines, header_line, rounded
from tests.cohorts import inputs, small_cohort
from tests.support import hbiqtl, program, refusal, shared


def export(run, out, *options):
    hbiqtl("export", run, "--out", out, "--jobs=1", *options)
    return pd.read_csv(out, sep="\t", engine="pyarrow")


@pytest.mark.parametrize("name", ["out.tsv", "out.tsv.gz"])
def test_tsv_holds_the_table_exactly(study, tmp_path, name):
    found = export(study.run, tmp_path / name, "--format=tsv")
    stored = pd.read_parquet(study.run / "meqtls.parquet")
    pd.testing.assert_frame_equal(found.astype(stored.dtypes), stored, check_exact=True)


def test_a_region_chooses_cpgs(study, tmp_path):
    pairs = pd.read_parquet(study.run / "pairs")
    wanted = pairs[
        (pairs.chrom == "chr1") & (pairs.pos - pairs.distance).between(1_200_000, 1_900_000)
    ]
    options = ["--format=tsv", "--table=pairs", "--region=1:1,200,000-1,900,000"]
    found = export(study.run, tmp_path / "out.tsv", *options)
    assert found.variant_id.tolist() == wanted.variant_id.tolist() and len(found)


def test_text_stays_text():
    words = ["=1+1", "@x", "-2+3", " +A1", "-", "a\tb", 'say "hi"', "two\nlines", None]
    text = header_line(["=name", "x"]) + body_lines(pa.table({"a": words, "x": [-1.5] * 9}))
    found = pd.read_csv(io.BytesIO(text), sep="\t", keep_default_na=False)
    assert found["'=name"].tolist() == ["'" + word for word in words[:4]] + [*words[4:8], "NA"]
    assert (found.x == -1.5).all()


def test_rounding_keeps_the_range_and_leaves_no_tail():
    values = [1.23456e-300, -0.000999996, 123456.0, 0.0, 5e-324, np.inf, np.nan, None]
    table = pa.table({"p": values, "x": pa.array([0.1 + 1e-6] * 8, pa.float32())})
    words = body_lines(rounded(table, 4)).decode().split()
    assert words[::2] == ["1.235e-300", "-0.001", "123500", "0", "5e-324", "inf", "NA", "NA"]
    assert set(words[1::2]) == {"0.1"}


def test_dense_holds_every_pair_and_agrees_with_the_scan(study, dense):
    cpgs = pd.read_parquet(study.run / "cpgs.parquet").set_index("cpg_id")
    assert (
        dense.groupby("cpg_id").size().to_dict() == cpgs.n_variants[cpgs.n_variants > 0].to_dict()
    )
    for stored in map(pd.read_parquet, (study.run / "pairs", study.run / "meqtls.parquet")):
        again = stored[["cpg_id", "variant_id"]].merge(dense)
        numbers = [name for name in stored.select_dtypes("number") if name in dense]
        assert_allclose(again[numbers], stored[numbers], rtol=1e-7, atol=1e-12)


def test_dense_in_many_parts_is_one_indexed_file(study, dense, tmp_path, monkeypatch):
    monkeypatch.setattr(export_pairs, "CHUNK_PAIRS", 700)
    found = export(study.run, tmp_path / "d.gz", "--format=dense", "--region=chr1")
    pd.testing.assert_frame_equal(found, dense[dense.chrom == "chr1"], rtol=1e-7)
    low, high = found.pos.quantile([0.3, 0.6], interpolation="nearest")
    lines = list(pysam.TabixFile(str(tmp_path / "d.gz")).fetch(region=f"chr1:{low}-{high}"))
    assert len(lines) == found.pos.between(low, high).sum()
    assert sorted(path.name for path in tmp_path.iterdir())[1:] == ["d.gz", "d.gz.tbi"]


@pytest.mark.parametrize("layout", ["dense", "smr", "hbi"])
def test_a_stopped_export_resumes_only_with_the_same_settings(study, tmp_path, monkeypatch, layout):
    monkeypatch.setattr(export_pairs, "CHUNK_PAIRS", 2000)
    write_chunk, written, stops = export_pairs._write_chunk, [], []

    def until_stopped(job, chunk, writers):
        if chunk in stops:
            raise KeyboardInterrupt
        written.append(chunk)
        return write_chunk(job, chunk, writers)

    def attempt(name, region, stop=None):
        written[:], stops[:] = [], [stop]
        options = [f"--format={layout}", f"--region={region}", "--jobs=1", "--out", tmp_path / name]
        (refusal if stop else hbiqtl)("export", study.run, *options)
        return list(written)

    monkeypatch.setattr(export_pairs, "_write_chunk", until_stopped)
    chunks = attempt("whole.gz", 1)
    assert len(chunks) > 3
    for name, first_region, left in (("same.gz", 1, chunks[2:]), ("other.gz", 2, chunks)):
        assert attempt(name, first_region, stop=2) == [0, 1] and not (tmp_path / name).exists()
        assert attempt(name, 1) == left
        assert (tmp_path / name).read_bytes() == (tmp_path / "whole.gz").read_bytes()
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_an_export_needs_no_locks_where_it_is_written(study, dense, tmp_path, monkeypatch):
    def flock_elsewhere(file, operation, flock=fcntl.flock):
        if Path(file.name).is_relative_to(tmp_path):
            raise OSError(errno.ENOLCK, "No locks available")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock_elsewhere)
    found = export(study.run, tmp_path / "d.gz", "--format=dense", "--region=chr1")
    pd.testing.assert_frame_equal(found, dense[dense.chrom == "chr1"])


def test_tabix_shows_the_header_of_a_dense_export(study, dense):
    command = [program("tabix"), "-h", study.folder / "dense.tsv.gz", "chr1"]
    found = pd.read_csv(io.BytesIO(subprocess.check_output(command)), sep="\t", engine="pyarrow")
    pd.testing.assert_frame_equal(found, dense[dense.chrom == "chr1"])


@pytest.mark.parametrize("options", [["--format=tsv"], ["--format=dense", "--region=1"]])
def test_a_full_disk_names_the_file_and_the_cause(study, dense, tmp_path, options):
    script = "import sys, tests.jobs; tests.jobs.command_on_small_disk(20_000, *sys.argv[1:])"
    arguments = ["export", study.run, *options, "--out", tmp_path / "out.gz", "--jobs=1"]
    job = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    message = job.stderr.splitlines()[-1]
    assert job.returncode == 1 and f"{tmp_path}/out.gz:" in message and "too large" in message
    assert not list(tmp_path.iterdir())


def test_smr_gets_one_word_for_each_variant(tmp_path):
    cohort = small_cohort(n_cpgs=20, n_variants=80)
    odd = ["1:123[b37]A,G", "rs1;rs2", "rs1,rs2", "twice", "twice", "\u03b1"]
    ids = [*odd, *cohort.variants.index[len(odd) :]]
    renamed = cohort.changed(
        variants=cohort.variants.set_axis(ids),
        cpgs=cohort.cpgs.rename("{} a,b".format),
        methylation=cohort.methylation.rename("{} a,b".format),
    )
    run = renamed.fit(tmp_path, "--window=4000000", "--maf=0", "--min-carriers=1")
    found = export(run, tmp_path / "q.txt", "--format=smr", "--region=1")
    assert {len(re.split("[ ,;\t]", line)) for line in (tmp_path / "q.txt").open()} == {14}
    variants, pos = found.drop_duplicates(["SNP", "BP"]), cohort.variants.pos.to_numpy()
    assert variants.SNP.is_unique and found.Probe.str.endswith("_a_b").all()
    assert variants.SNP[:6].tolist() == ["1:123[b37]A_G", *(f"1:{p}:A:G" for p in pos[1:5]), "_"]


def test_the_design_matrix_reproduces_the_estimates_and_is_private(study, tmp_path):
    data, random = study.folder, np.random.default_rng(0)
    covariates = pd.read_csv(data / "covariates.tsv", sep="\t", index_col=0)
    covariates[["age"]].to_csv(tmp_path / "per_type.csv")
    local = pd.DataFrame(random.integers(0, 3, (2, len(covariates))), columns=covariates.index)
    segments = pd.DataFrame({"#chr": "chr1", "start": [0, 1_500_000], "end": [1_500_000, 10**8]})
    segments.join(local).to_csv(tmp_path / "ancestry.bed", sep="\t", index=False)
    options = [
        "--cell-covariates",
        tmp_path / "per_type.csv",
        "--local-covariates",
        tmp_path / "ancestry.bed",
    ]
    run = tmp_path / "run"
    hbiqtl("fit", *inputs(data), *options, "--out", run, "--jobs=1")
    hbiqtl("call", run, "--jobs=1")
    pair = pd.read_parquet(run / "meqtls.parquet").query("is_lead and n < 250").iloc[-1]
    table = export(run, tmp_path / "design.tsv", "--format=design", "--cpg", pair.cpg_id)
    assert stat.S_IMODE((tmp_path / "design.tsv").stat().st_mode) == 0o600
    assert table.dosage.tolist() == study.dosage[pair.variant_id].tolist()
    table = table.dropna()
    terms, bulk = table.filter(regex="^(w|c\\d+|g)_"), table.filter(regex="^(w_|c\\d+_|dosage)")
    assert len(table) == pair.n and np.linalg.matrix_rank(terms) == terms.shape[1]
    per_type = np.linalg.lstsq(terms, table.y_mixing)[0][-3:]
    assert_allclose(per_type, [pair[f"ls_beta_{name}"] for name in study.types], rtol=1e-7)
    assert np.linalg.lstsq(bulk, table.y)[0][0] == pytest.approx(pair.beta_bulk)

    place = f"--variant={pair.chrom}:{pair.pos}:{pair.ref}:{pair.alt}"
    by_place = export(run, tmp_path / "again.tsv", "--format=design", "--cpg", pair.cpg_id, place)
    pd.testing.assert_frame_equal(by_place.dropna(), table)


@pytest.mark.parametrize("bulk", [True, False])
def test_smr_has_whole_windows_of_the_cpgs_with_a_meqtl(study, dense, calls, tmp_path, bulk):
    name, prefix = ("bulk", "") if bulk else (study.types[1], "ls_")
    found = export(study.run, tmp_path / "q.txt", "--format=smr", "--cell-type", name)
    assert (
        " ".join(found) == "SNP Chr BP A1 A2 Freq Probe Probe_Chr Probe_bp Gene Orientation b se p"
    )
    expected = dense[dense.cpg_id.isin(calls.cpg_id[calls.cell_type == name])]
    both = found.merge(expected, left_on=["Probe", "SNP"], right_on=["cpg_id", "variant_id"])
    assert len(both) == len(found) == len(expected) and both.A1.equals(both.alt)
    assert found.Chr.dtype == np.int64
    assert_allclose(both[["b", "se"]], both[[f"{prefix}beta_{name}", f"{prefix}se_{name}"]], 1e-7)
    assert_allclose(found.p, 2 * stats.norm.sf(np.abs(found.b / found.se)))


def planted(study, n):
    """The strongest CpG that has one causal variant, and gaps if n says so."""
    truth = pd.read_csv(study.folder / "truth.tsv", sep="\t").dropna(subset="variant_id")
    leads = pd.read_parquet(study.run / "meqtls.parquet").query(f"is_lead and {n}")
    single = truth.drop_duplicates("cpg_id", keep=False)[["cpg_id", "variant_id"]]
    return single.merge(leads[["cpg_id", "p_bulk"]]).sort_values("p_bulk").iloc[0]


@pytest.mark.parametrize("bulk", [True, False])
def test_a_locus_has_the_ld_of_its_statistics(study, dense, tmp_path, monkeypatch, bulk):
    monkeypatch.setattr(export_locus, "BLOCK_VARIANTS", 30)
    cpg, name = planted(study, "n < 250").cpg_id, "bulk" if bulk else study.types[0]
    options = ["--format=locus", "--cpg", cpg, "--cell-type", name, "--flank=200000"]
    found = export(study.run, tmp_path / "locus.tsv", *options)
    assert stat.S_IMODE((tmp_path / "locus.tsv").stat().st_mode) == 0o600
    pairs = dense[(dense.cpg_id == cpg) & (dense.distance.abs() <= 200_000)]
    assert found[["snp", "alt"]].values.tolist() == pairs[["variant_id", "alt"]].values.tolist()
    design = export(study.run, tmp_path / "design.tsv", "--format=design", "--cpg", cpg)
    seen, shares = design.y.notna(), design.filter(regex="^w_").to_numpy()
    shares, own = np.ones((250, 1)) if bulk else shares, []
    for variant in found.snp:
        terms = np.c_[shares * study.dosage[variant][:, None], design.filter(regex="^(w|c\\d+)_")]
        own.append(np.linalg.pinv(terms[seen])[0])
    ld = found.filter(regex="^r_").to_numpy()
    assert_allclose(ld, np.corrcoef(own), atol=2e-6)
    assert (ld == ld.T).all() and ld.min() < -0.2
    if bulk:
        assert_allclose(found[["beta", "se"]], pairs[["beta_bulk", "se_bulk"]], rtol=1e-5)
    else:
        beta, se = (pairs[f"ls_{what}_{name}"].to_numpy() for what in ("beta", "se"))
        best = np.isclose(found.beta, beta, rtol=1e-5)
        assert best.any() and (found.se[best] > 0.99 * se[best]).all()
    monkeypatch.setattr(export_locus, "MAX_VARIANTS", 10)
    assert "Change --flank" in refusal("export", study.run, *options, "--out", tmp_path / "b")


def test_the_manual_s_r_finds_the_planted_variant(study, tmp_path):
    r, truth = program("Rscript"), planted(study, "n > 0")
    if subprocess.run([r, "-e", "library(coloc)"], capture_output=True).returncode:
        pytest.skip("needs R's coloc and susieR")
    export(study.run, tmp_path / "locus.tsv", "--format=locus", "--cpg", truth.cpg_id)
    manual = (Path(__file__).parents[3] / "docs/export.md").read_text()
    (tmp_path / "a.R").write_text(re.search(r"## `locus`.*?```r\n(.*?)```", manual, re.DOTALL)[1])
    printed = subprocess.check_output([r, "a.R"], cwd=tmp_path, text=True)
    sets = printed.split("$L")[1:]
    assert len(sets) == 2 and all(f'"{truth.variant_id}"' in one for one in sets)


def test_hbi_layout_matches_the_authors_output(tmp_path):
    data = shared("golden/hbi/simulated")
    expected = pd.read_csv(data / "expected.tsv", sep="\t")
    shrinkage = "--shrinkage=0.2,CD4T=0.05,CD8T=0.05,Gran=5"
    unfiltered = ["--maf=0", "--hwe=0", "--min-carriers=0", "--scale=as-is", "--jobs=1"]
    hbiqtl("fit", *inputs(data), shrinkage, *unfiltered, "--out", tmp_path / "run")
    found = export(
        tmp_path / "run", tmp_path / "all.tsv", "--format=hbi", "--region=22", "--per-sd"
    )
    assert list(found) == list(expected)
    found = expected[["probe", "snp"]].merge(found)
    assert found.iloc[:, :7].reindex(columns=expected.columns[:7]).equals(expected.iloc[:, :7])
    close = (found.filter(like="BETA_") - expected.filter(like="BETA_")).abs().max(axis=1) < 0.005
    assert close.mean() > 0.99
    kept = export(tmp_path / "run", tmp_path / "kept.tsv", "--format=hbi")
    assert_allclose(
        kept.filter(like="P_"), kept[["probe", "snp"]].merge(found).filter(like="P_"), 1e-6
    )


def test_nothing_is_overwritten_unasked_and_inputs_never(study, run, tmp_path):
    def message(out, *options):
        return refusal("export", run, "--format=tsv", "--out", out, *options)

    (tmp_path / "notes.txt").write_text("mine")
    assert "--overwrite" in message(tmp_path / "notes.txt")
    (tmp_path / "link").symlink_to(study.folder / "covariates.tsv")
    (tmp_path / "link to notes").symlink_to(tmp_path / "notes.txt")
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    assert "text file" in message(run / "cpgs.parquet", "--overwrite")
    for out in (
        study.folder / "covariates.tsv",
        *(tmp_path / name for name in ("link", "link to notes", "dangling")),
        run / "pairs" / "new.tsv",
        run / "stages" / "call.json",
        run / "run.json",
        run,
    ):
        assert "Choose another --out" in message(out, "--overwrite")
    assert "no table 'coloc'" in message(tmp_path / "new", "--table=coloc")
    assert "'cgX'" in message(tmp_path / "new", "--cpg=cgX")
    assert (tmp_path / "notes.txt").read_text() == "mine" and not (tmp_path / "new").exists()
    assert len(export(run, tmp_path / "notes.txt", "--format=tsv", "--overwrite"))


def test_a_moved_run_with_priors_gives_the_estimates_that_it_stored(study, tmp_path):
    data = shutil.copytree(
        study.folder, tmp_path / "old", ignore=shutil.ignore_patterns("run", "cache")
    )
    sorted_cells = [
        f"--sorted={p.stem.removeprefix('sorted_')}={p}" for p in data.glob("sorted_*.tsv")
    ]
    donors = ["--genotypes", data / "sorted_genotypes.vcf.gz", *sorted_cells]
    hbiqtl("priors", *donors, "--out", data / "priors", "--jobs=1")
    hbiqtl("fit", *inputs(data), "--priors", data / "priors", "--out", tmp_path / "run", "--jobs=1")
    data.rename(tmp_path / "new")
    record = ["--out", next((tmp_path / "new" / "priors").rglob("*.json")), "--overwrite"]
    moved = f"--moved={data}={tmp_path / 'new'}"
    assert "among the inputs" in refusal("export", tmp_path / "run", "--format=tsv", *record, moved)
    assert len(export(tmp_path / "run", tmp_path / "new/priors/mine.tsv", "--format=hbi", moved))
    options = ["--format=dense", "--region=1"]
    assert "--moved" in refusal("export", tmp_path / "run", *options, "--out", tmp_path / "d.gz")
    found = export(tmp_path / "run", tmp_path / "d.gz", *options, moved)
    stored, plain = (
        pd.read_parquet(run / "pairs").query("chrom == 'chr1'")
        for run in (tmp_path / "run", study.run)
    )
    again = stored[["cpg_id", "variant_id"]].merge(found).filter(like="hbi_beta")
    assert_allclose(again, stored.filter(like="hbi_beta"), rtol=1e-6, atol=1e-9)
    assert again.abs().sum().sum() != pytest.approx(plain.filter(like="hbi_beta").abs().sum().sum())
