"""Traits, annotations and studies gather in a run, and survive shards, kills and accidents."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import hbiqtl as api
from hbiqtl.stages.coloc import on_clumps, on_signals, regions
from tests.pages import Page
from tests.support import hbiqtl, refusal

PUBLISHED = "--calls=published"
TABLES = {
    "clump": ["clumps", "clump_members"],
    "coloc": ["coloc", "coloc_enrichment"],
    "enrich": ["enrichment_annotations", "enrichment_gene_sets"],
    "replicate": ["replication", "replication_pairs"],
}


def tables(run, stage):
    return [pd.read_parquet(run / f"{name}.parquet") for name in TABLES[stage]]


def assert_same(run, other, stage):
    for found, expected in zip(tables(run, stage), tables(other, stage), strict=True):
        assert_frame_equal(found, expected)


@pytest.fixture
def run(mapped):
    return mapped


@pytest.fixture
def twin(run, tmp_path):
    return shutil.copytree(run, tmp_path / "twin")


@pytest.fixture(scope="module")
def traits(study, tmp_path_factory):
    """Three files, each with signals at other meQTLs."""
    folder = tmp_path_factory.mktemp("traits")
    gwas, truth = (pd.read_csv(study.folder / n, sep="\t") for n in ("gwas.tsv.gz", "truth.tsv"))
    for i in range(3):
        beta = gwas.standard_error * 9 * gwas.rsid.isin(truth.variant_id[i::3])
        gwas.assign(beta=beta).to_csv(folder / f"{i}.csv", index=False)
    return [folder / f"{i}.csv" for i in range(3)]


def add(run, *options, **files):
    named = (f"--gwas={name}={path}" for name, path in files.items())
    return hbiqtl("coloc", run, *named, *options, "--jobs=1")


def test_traits_added_one_by_one_equal_those_given_together(run, twin, traits):
    add(run, a=traits[0])
    (alone,) = set(tables(run, "coloc")[1].threshold)
    add(run, b=traits[1])
    printed = add(run, a=traits[0])
    assert printed == add(twin, a=traits[0], b=traits[1])
    assert_same(run, twin, "coloc")
    assert set(tables(run, "coloc")[1].threshold) == {alone / 2}


def test_overwriting_a_trait_replaces_it_alone(run, twin, traits):
    add(run, a=traits[0], b=traits[1])
    assert "'a', the input differs" in refusal("coloc", run, f"--gwas=a={traits[2]}")
    message = refusal("coloc", run, f"--gwas=a={traits[0]}", "--prior-sd=a=0.3")
    assert "--prior-sd was 0.15 and is now 0.3" in message
    add(run, "--overwrite", a=traits[2])
    add(twin, a=traits[2], b=traits[1])
    assert_same(run, twin, "coloc")
    first = [f"--gwas=a={traits[0]}", f"--gwas=b={traits[1]}", "--shard=1/1"]
    assert "--overwrite" in refusal("coloc", run, *first)


def test_a_setting_that_all_traits_share_says_what_it_would_cost(run, traits):
    add(run, a=traits[0])
    message = refusal("coloc", run, f"--gwas=b={traits[1]}", "--flank=1000")
    assert "--flank was 250000" in message and "deletes those of 'a'" in message
    add(run, "--flank=1000", "--overwrite", b=traits[1])
    assert set(tables(run, "coloc")[0].trait) == {"b"}


def test_two_traits_at_once_are_both_kept(run, traits, monkeypatch):
    work = on_signals.colocalize

    def interrupted(*arguments):
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool:
            pool.submit(api.coloc, run, gwas={"b": traits[1]}, jobs=1).result(60)
        return work(*arguments)

    monkeypatch.setattr(on_signals, "colocalize", interrupted)
    add(run, a=traits[0])
    sizes = tables(run, "coloc")[0].groupby("trait").size()
    assert sizes.to_dict() == dict.fromkeys("ab", len(pd.read_parquet(run / "signals.parquet")))


def test_annotations_and_gene_sets_are_corrected_together(study, run, twin, tmp_path):
    data = study.folder
    sets = (data / "gene_sets.gmt").read_text().splitlines(keepends=True)
    for name, lines in (("x.gmt", sets[:3]), ("y.gmt", sets[3:])):
        (tmp_path / name).write_text("".join(lines))
    x, y = ([f"--gene-sets={tmp_path}/{n}.gmt", f"--genes={data}/genes.bed"] for n in "xy")
    a, b = f"--annotation=a={data}/enhancers.bed", f"--annotation=a:b={data}/genes.bed"
    other_a = f"--annotation=a={data}/genes.bed"
    for options in ([other_a], x, [b], y):
        hbiqtl("enrich", run, *options)
    assert "annotation 'a', the input differs" in refusal("enrich", run, a)
    hbiqtl("enrich", run, a, "--overwrite")
    hbiqtl("enrich", twin, b, a, *x, y[0])
    assert_same(run, twin, "enrich")
    found = tables(run, "enrich")[1].query("cell_type == 'any'")
    assert set(found.file) == {"x.gmt", "y.gmt"}
    assert found.q_value.tolist() == pytest.approx(stats.false_discovery_control(found.p_value))
    assert "--calls was calibrated" in refusal("enrich", run, a, "--calls=published")


def test_second_studies_gather_and_are_reported(study, run, tmp_path):
    first, second = study.folder / "replication.tsv", tmp_path / "v1.2.tsv.gz"
    pd.read_csv(first, sep="\t")[::2].to_csv(second, sep="\t", index=False)
    hbiqtl("replicate", run, "--against", first, "--jobs=1")
    before = tables(run, "replicate")
    hbiqtl("replicate", run, "--against", second, "--jobs=1")
    changed = ["replicate", run, "--against", second, "--no-proxies", "--jobs=1"]
    assert "--proxies was True" in refusal(*changed)
    hbiqtl(*changed, "--overwrite")
    printed = hbiqtl(*changed, "--study=<again>")
    for found, earlier in zip(tables(run, "replicate"), before, strict=True):
        assert found.study.unique().tolist() == ["replication", "v1.2", "<again>"]
        assert_frame_equal(found[found.study == "replication"], earlier)
    assert set(found.query("study == 'v1.2'").match) == {"direct", "none"}
    hbiqtl("report", run, "--signals=0")
    for text in (printed, Page(run).text):
        assert all(name in text for name in ("replication", "v1.2", "<again>"))


def test_results_of_format_1_are_not_mixed_with_those_of_signals(tmp_path):
    data = shutil.copytree(Path(__file__).parents[2] / "data" / "format1", tmp_path / "study")
    run, cohort = data / "run", data / "cohort"
    assert set(api.open_run(run).table("replication").study) == {"replication"}
    for stage, table, *options in (
        ("coloc", "coloc", f"--gwas=more={cohort}/gwas.tsv.gz", "--jobs=1"),
        ("replicate", "replication", f"--against={cohort}/replication.tsv", "--study=more"),
        ("enrich", "enrichment_annotations", f"--annotation=more={cohort}/enhancers.bed"),
    ):
        before = (run / f"{table}.parquet").read_bytes()
        assert "not made from signals" in refusal(stage, run, *options)
        assert (run / f"{table}.parquet").read_bytes() == before
        hbiqtl(stage, run, *options, "--overwrite")
        found = pd.read_parquet(run / f"{table}.parquet")
        assert set(found.filter(["trait", "study", "annotation"]).squeeze()) == {"more"}


@pytest.mark.parametrize("stage", ["clump", "coloc", "replicate"])
def test_shards_give_the_same_tables(study, run, twin, traits, stage, monkeypatch):
    options = {
        "clump": [],
        "coloc": [f"--gwas=a={traits[0]}", f"--gwas=b={traits[1]}"],
        "replicate": ["--against", study.folder / "replication.tsv"],
    }[stage]
    whole = hbiqtl(stage, twin, *options, "--jobs=1")
    monkeypatch.setattr(on_signals, "CHUNK_SIGNALS", 7)
    printed = [hbiqtl(stage, run, *options, f"--shard={i}/3", "--jobs=1") for i in (2, 3, 1, 3)]
    assert "still owe" in printed[1] and printed[2:] == [whole, whole]
    assert_same(run, twin, stage)
    assert not list(run.glob("stages/.*.chunks-*"))


def test_an_interrupted_coloc_resumes(run, twin, traits, monkeypatch):
    work, done, stop_at = on_signals.colocalize, [], [2]

    def counted(shared, chunk, writers):
        if len(done) in stop_at:
            raise KeyboardInterrupt
        done.append(chunk)
        return work(shared, chunk, writers)

    add(twin, a=traits[0])
    monkeypatch.setattr(on_signals, "CHUNK_SIGNALS", 7)
    monkeypatch.setattr(on_signals, "colocalize", counted)
    with pytest.raises(KeyboardInterrupt):
        api.coloc(run, gwas={"a": traits[0]}, jobs=1)
    stop_at.clear()
    add(run, a=traits[0])
    assert sorted(done) == list(range(len(tables(run, "coloc")[0][::7])))
    assert_same(run, twin, "coloc")


def test_files_gone_from_the_cache_change_nothing(study, run, twin, traits):
    add(twin, PUBLISHED, a=traits[0])
    cached = sorted(study.folder.glob("cache/**/regions-*/*.npz"))
    assert len(cached) > 2
    for path in cached[::2]:
        path.unlink()
    add(run, PUBLISHED, a=traits[0])
    assert_same(run, twin, "coloc")


def test_the_size_of_a_block_changes_nothing(run, twin, traits, monkeypatch):
    for region in ("window", "clump"):
        add(twin, PUBLISHED, "--overwrite", f"--region={region}", a=traits[0])
        with monkeypatch.context() as patch:
            patch.setattr(regions, "BLOCK_ENTRIES", 1500)
            add(run, PUBLISHED, "--overwrite", f"--region={region}", a=traits[0])
        assert_same(run, twin, "coloc")


def test_clumping_during_coloc_is_refused_and_spoils_nothing(run, twin, traits, monkeypatch):
    work = on_clumps.colocalize

    def reclumped(*arguments):
        api.clump(run, r2=0.9, overwrite=True, jobs=1)
        return work(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(on_clumps, "colocalize", reclumped)
        assert "`clump` changed" in refusal(
            "coloc", run, PUBLISHED, f"--gwas=a={traits[0]}", "--flank=9999", "--jobs=1"
        )
    assert not (run / "coloc.parquet").exists()
    hbiqtl("clump", run, PUBLISHED, "--overwrite", "--jobs=1")
    add(run, PUBLISHED, "--flank=9999", a=traits[0])
    add(twin, PUBLISHED, "--flank=9999", f"--cache={twin}.cache", a=traits[0])
    assert_same(run, twin, "coloc")


def test_published_calls_are_said_to_cover_the_kept_pairs(study, run, traits):
    for stage, *options in (
        ["clump", "--jobs=1"],
        ["coloc", f"--gwas=a={traits[0]}", "--jobs=1"],
        ["enrich", f"--annotation=e={study.folder}/enhancers.bed"],
        ["replicate", "--against", study.folder / "replication.tsv", "--jobs=1"],
    ):
        assert "kept pairs only" in hbiqtl(stage, run, *options, "--calls=published")
    hbiqtl("report", run, "--signals=0")
    assert "published calls among the kept pairs" in Page(run).text
