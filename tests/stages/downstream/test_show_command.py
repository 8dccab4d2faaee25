"""`show`, `run.signals` and the export of signals, against the whole tables."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hbiqtl import InputError, open_run
from hbiqtl.store import signals as schemas
from tests.cohorts import small_cohort
from tests.pages import Page
from tests.support import hbiqtl, refusal


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """EPICv2 IDs, genes that overlap, variants in pairs of perfect LD, and many row groups."""
    folder, cohort = tmp_path_factory.mktemp("show"), small_cohort(n=200, missing=0)
    genotypes, variants = (
        cohort.genotypes,
        cohort.variants.assign(chrom="chr" + cohort.variants.chrom),
    )
    twins = variants.assign(pos=variants.pos + 1).rename("{}b".format)
    order = pd.concat([variants, twins]).sort_values(["chrom", "pos"])
    genes = [("chr1", 0, 3_000_000, "Abc1"), ("chr1", 1_500_000, 4_000_000, "ABC10")]
    pd.DataFrame(genes).to_csv(folder / "genes.bed", sep="\t", header=False, index=False)
    run = cohort.changed(
        variants=order,
        genotypes=pd.concat([genotypes, genotypes.rename("{}b".format)]).loc[order.index],
        cpgs=cohort.cpgs.rename("{}_TC21".format),
        methylation=cohort.methylation.rename("{}_TC21".format),
    ).fit(folder, "--genes", folder / "genes.bed")
    hbiqtl("call", run, "--jobs=1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schemas, "GROUP_ROWS", 5)
        hbiqtl("finemap", run, "--jobs=1")
    return run


@pytest.fixture(scope="module")
def signals(mapped):
    return pd.read_parquet(mapped / "signals.parquet")


def test_each_search_finds_what_a_filter_of_the_table_finds(mapped, signals):
    one, other = signals.iloc[-3], signals.iloc[2]
    sets = pd.read_parquet(mapped / "credible_sets.parquet")
    member = sets[(sets.cpg_id == one.cpg_id) & (sets.variant_id != one.variant_id)].iloc[0]
    holds = signals.cpg_id.isin(sets.cpg_id[sets.variant_id == member.variant_id])
    genes = signals.gene.fillna("").str.split(";")
    in_abc1, on_first = genes.map(lambda own: "Abc1" in own), signals.cpg_chrom == "chr1"
    assert genes.map(len).max() == 2 and not in_abc1[signals.gene.notna()].all()
    for search, wanted in [
        ({}, signals.signal > 0),
        ({"gene": "aBC1"}, in_abc1),
        ({"gene": ["abc1", "abc10"]}, signals.gene.notna()),
        ({"cpg": one.cpg_id}, signals.cpg_id == one.cpg_id),
        ({"cpg": [one.cpg_id[:-5], other.cpg_id]}, signals.cpg_id.isin([one.cpg_id, other.cpg_id])),
        ({"variant": member.variant_id}, holds),
        ({"variant": f"2:{member.pos:,}"}, holds),
        ({"variant": f"CHR2:{member.pos}:a:g"}, holds),
        ({"region": "1"}, on_first),
        ({"region": f"02:{one.cpg_pos}-{one.cpg_pos}"}, signals.cpg_id == one.cpg_id),
        ({"region": "1:2000000-9000000", "gene": "ABC1"}, in_abc1 & (signals.cpg_pos >= 2e6)),
    ]:
        assert wanted.any(), search
        expected = signals[wanted].reset_index(drop=True)
        pd.testing.assert_frame_equal(open_run(mapped).signals(**search), expected)
    for search in (
        {"gene": "ABC"},
        {"gene": []},
        {"cpg": one.cpg_id[:-6]},
        {"cpg": one.cpg_id[:-5] + "_BC11"},
        {"variant": f"1:{member.pos}"},
        {"variant": f"2:{member.pos}:A:T"},
        {"region": "X"},
    ):
        found = open_run(mapped).signals(**search)
        assert found.empty and list(found) == list(signals), search


def test_the_screen_has_the_table_s_numbers(mapped, signals):
    row = signals[signals.verdict == "shared"].iloc[0]
    twin = row.variant_id.removesuffix("b") if "b" in row.variant_id else row.variant_id + "b"
    lines = hbiqtl("show", mapped, "--variant", twin, "--cpg", row.cpg_id).splitlines()
    assert lines[1].split()[:2] == [row.cpg_id, f"{row.cpg_chrom}:{row.cpg_pos}"]
    shown = dict(zip(lines[0].split(), lines[2].split(), strict=True))
    assert (shown["Variant"], shown["Set"], shown["Verdict"]) == (row.variant_id, "2", "shared")
    assert float(shown["PIP"]) == 0.5 and float(shown["p"]) == pytest.approx(row.p_any, 0.05, 0)
    for name in "ABC":
        assert float(shown[name].strip("*")) == pytest.approx(row[f"points_{name}"], abs=0.05)
        assert shown[name].endswith("*") == (row[f"lfsr_{name}"] < 0.05)
    assert lines[3].strip() == f"{twin} is in its set, with PIP 0.5"
    text = hbiqtl("show", mapped, "--top=3")
    assert f"the strongest 3 of {len(signals)} signals" in text
    assert all(cpg in text for cpg in signals.nlargest(3, "neg_log10_p").cpg_id)


def test_traits_stand_by_their_own_signal(study, run):
    hbiqtl("coloc", run, "--gwas", f"ldl={study.folder}/gwas.tsv.gz", "--jobs=1")
    rows = pd.read_parquet(run / "coloc.parquet").query("colocalized")
    expected = {(row.cpg_id, row.signal): f"{row.ppfc:.2f}" for row in rows.itertuples()}
    found = {}
    for line in hbiqtl("show", run, "--top=1000").splitlines():
        if line.startswith("cg"):
            cpg = line.split()[0]
        elif line[:3].strip().isdigit():
            signal = int(line[:3])
        elif "colocalizes with ldl (PPFC " in line:
            found[cpg, signal] = line[-5:-1]
    assert found == expected != {}
    hbiqtl("report", run, "--signals=1")
    listed = Page(run).table("PIP", "Colocalizes with")
    named = {(row["CpG"][:10], int(row["#"])) for row in listed if row["Colocalizes with"] == "ldl"}
    assert named == set(expected)


def test_nothing_found_is_explained(mapped, study, run):
    null = pd.read_parquet(mapped / "cpgs.parquet").query("q_value > 0.5").iloc[0]
    assert f"has no signal (q = {null.q_value:.2g})" in hbiqtl("show", mapped, "--cpg", null.cpg_id)
    assert "No CpG of this run" in hbiqtl("show", mapped, "--gene=ABC")
    assert "No credible set" in hbiqtl("show", mapped, "--variant=rs99999")
    assert "give a contig" in refusal("show", mapped, "--region=1:9-2")
    assert "not a folder from" in refusal("show", study.folder)
    with pytest.raises(InputError, match="hbiqtl finemap"):
        open_run(run).signals()
    assert "knows no genes" in refusal("show", run, "--gene=ABC1")
    assert (run / "signals.parquet").exists()


def test_show_loads_little_and_writes_nothing(mapped, tmp_path):
    run = shutil.copytree(mapped, tmp_path / "run", ignore=shutil.ignore_patterns("*.lock"))
    before = sorted(run.rglob("*"))
    script = (
        "import sys; from hbiqtl.cli import cli\n"
        "for words in (['--gene=abc1', '--region=1'], ['--cpg=cg0001'], ['--variant=1:5']):\n"
        "    cli(['show', sys.argv[1], *words], standalone_mode=False)\n"
        "print(sorted({'numba', 'pandas', 'scipy'} & sys.modules.keys()))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, run], text=True)
    assert "Verdict" in printed and printed.endswith("\n[]\n")
    assert sorted(run.rglob("*")) == before


def test_signals_are_the_default_export_with_four_digits_or_all(mapped, signals, tmp_path):
    def exported(*options):
        hbiqtl("export", mapped, "--format=tsv", "--out", tmp_path / "a", "--overwrite", *options)
        return pd.read_csv(tmp_path / "a", sep="\t", engine="pyarrow")

    numbers = signals.select_dtypes("floating").columns.drop("neg_log10_p")
    short = signals[numbers].map(lambda x: float(f"{x:.4g}"))
    assert list(exported()) == list(signals)
    kinds = signals.dtypes[numbers]
    assert_allclose(exported()[numbers].astype(kinds), short.astype(kinds), rtol=0)
    assert_allclose(exported("--digits=17")[numbers].astype(kinds), signals[numbers], rtol=0)
    assert "is_lead" in exported("--table=meqtls")
