"""`report` and `plot`: the page's numbers against the tables, and pages of awkward studies."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from hbiqtl.models.attribution.patterns import VERDICTS
from hbiqtl.report.figures import quality, signal_figures
from hbiqtl.report.figures.catalog import figures_of, open_results
from hbiqtl.report.figures.featured import Choice, RawInputs, choose, find_featured
from hbiqtl.report.figures.gwas import gwas_tracks
from hbiqtl.report.figures.locus_figure import locus
from hbiqtl.report.page import log_p_value
from hbiqtl.settings.common import MovedInputs
from hbiqtl.settings.report import Plot
from hbiqtl.store.run import RunFolder
from tests.cohorts import inputs, small_cohort
from tests.pages import Page, chromium, hidden_texts
from tests.support import hbiqtl, refusal

SCRIPT = "<script>alert(1)</script>"
ODD_TYPES = [
    SCRIPT,
    r"$\frac{a$ & $b$",
    "CD4+/CD25+",
    '"><img src=x onerror=alert(1)>',
    "_private",
    *(f"Effector memory {i} T lymphocytes, sorted twice by flow cytometry" for i in range(7)),
]
ODD_TRAIT = "<b>HDL</b> $5/$6 </script>"


def number(text):
    return float(text.replace("\N{MINUS SIGN}", "-").replace(",", ""))


def analyse(data, trait, *options):
    run, markers = data.parent / "run", data.parent / "markers"
    hbiqtl("fit", *inputs(data), "--genes", data / "genes.bed", "--out", run, "--jobs", 1, *options)
    hbiqtl("call", run)
    hbiqtl("finemap", run, "--jobs", 1)
    hbiqtl("coloc", run, "--gwas", f"{trait}={data}/gwas.tsv.gz", "--jobs", 1)
    hbiqtl("replicate", run, "--against", data / "replication.tsv", "--jobs", 1)
    genes = ["--gene-sets", data / "gene_sets.gmt", "--genes", data / "genes.bed"]
    hbiqtl("enrich", run, "--annotation", f"{trait}={data}/enhancers.bed", *genes)
    sorted_cells = [
        f"--methylation={data}/marker_methylation.tsv",
        f"--samples={data}/marker_samples.tsv",
    ]
    checks = [f"--validation={data}/validation_methylation.tsv"]
    checks += [f"--validation-samples={data}/validation_samples.tsv"]
    hbiqtl("select-models", *sorted_cells, *checks, "--out", markers)
    return run, markers


def simulate(folder, *options):
    sizes = ["--cpgs", 300, "--variants", 2400, "--variants-per-mb", 200, "--meqtl-share", 0.8]
    hbiqtl("simulate", "--out", folder / "data", *sizes, "--covariates", 2, "--jobs", 1, *options)
    return folder / "data"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Blood, with one sample dropped and two swapped."""
    data = simulate(tmp_path_factory.mktemp("blood"))
    methylation = pd.read_csv(data / "methylation.tsv", sep="\t")
    methylation = methylation.rename(columns={"S011": "S012", "S012": "S011"})
    shares = pd.read_csv(data / "proportions.tsv", sep="\t", index_col=0)
    shares.drop(index="S007").to_csv(data / "proportions.tsv", sep="\t")
    methylation.to_csv(data / "methylation.tsv", sep="\t", index=False)
    run, markers = analyse(data, "asthma")
    assert hbiqtl("report", run).splitlines()[-1] == f"Wrote {run / 'report.html'}"
    hbiqtl("report", markers)
    return run, markers


@pytest.fixture(scope="module")
def odd_study(tmp_path_factory):
    data = simulate(tmp_path_factory.mktemp("odd"), "--cell-types", 12)
    names = {f"type{i:02d}": name for i, name in enumerate(ODD_TYPES, 1)}
    columns = {
        f"{prefix}{old}": f"{prefix}{new}"
        for old, new in names.items()
        for prefix in ("", "p_", "beta_")
    }
    for name in ("proportions", "replication", "marker_samples", "validation_samples"):
        table = pd.read_csv(data / f"{name}.tsv", sep="\t", dtype=str).rename(columns=columns)
        table = table.replace(names | {"F": "$F$ <i>"})
        table.to_csv(data / f"{name}.tsv", sep="\t", index=False)
    for name in ("methylation", "replication", "marker_methylation", "validation_methylation"):
        path = data / f"{name}.tsv"
        path.write_text(path.read_text().replace("\ncg00000", "\n<u>$/$'"))
    run, markers = analyse(data, ODD_TRAIT, "--genotype-pcs=2", "--hidden-factors=2")
    hbiqtl("report", run, "--signals", 1, "--individuals")
    hbiqtl("report", markers)
    return run, markers


@pytest.fixture
def copy(study, tmp_path):
    """A run to change. It still finds its inputs where they were."""
    return shutil.copytree(study[0], tmp_path / "run")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as driver:
        yield driver


def test_without_signals_each_cpg_stands_for_its_lead(study, copy):
    RunFolder(copy).remove("finemap")
    hbiqtl("report", copy, "--signals", 0)
    page, meqtls = Page(copy), pd.read_parquet(study[0] / "meqtls.parquet")
    leads = meqtls[meqtls.is_lead].set_index("cpg_id")
    assert (
        f"{len(leads)} of 300 tested CpGs have a meQTL at a false discovery rate of 5%" in page.text
    )
    plain = leads[~leads.outside_saturated]
    shared, confined, unresolved = ((plain.verdict == name).sum() for name in VERDICTS)
    assert f"{shared} of them, confined to a type or clade at {confined}, " in page.text
    assert f"unresolved at {unresolved}." in page.text
    types = page.table("CpGs called")
    assert [row["Cell type"] for row in types] == ["B", "CD4T", "CD8T", "NK", "Mono", "Neu"]
    for row in types:
        name = row["Cell type"]
        assert number(row["CpGs called"]) == meqtls.cpg_id[meqtls[f"lfsr_{name}"] < 0.05].nunique()
        assert number(row["CpGs confined to it"]) == (plain.confined_to == name).sum()
    rows = page.table("CpG", "Lead variant")
    assert len(rows) == len(leads)
    for row in rows:
        lead = leads.loc[row["CpG"].removesuffix("\N{DAGGER}")]
        assert row["Lead variant"] == lead.variant_id
        assert number(row["p"]) == pytest.approx(lead.p_any, rel=0.05, abs=1e-300)
        assert number(row["CD4T"]) == pytest.approx(lead.points_CD4T, abs=0.051)
    assert "has not been fine-mapped" in page.text and "rssb" not in page.text
    for options in (["--figure=qq"], ["--figure=sharing", "--calls=published"], ["--figure=locus"]):
        assert not (copy / "signals.parquet").exists()
        hbiqtl("plot", copy, *options, "--out", copy / "a.svg", "--overwrite")
    assert "Signal 1: " in (copy / "a.svg").read_text()


def signals_by_name(run):
    signals = pd.read_parquet(run / "signals.parquet")
    return signals.set_index(signals.cpg_id + " " + signals.signal.astype(str))


def test_findings_agree_with_the_tables(study):
    page, signals = Page(study[0]), signals_by_name(study[0])
    clear = signals[~signals.under_probe.eq(True)]
    plain = clear[~clear.outside_saturated]
    shared, confined, unresolved = ((plain.verdict == name).sum() for name in VERDICTS)
    assert (
        f"{len(signals)} independent signals at {signals.cpg_id.nunique()} of them: {shared} "
        f"shared by all cell types, {confined} confined to a type or clade, and {unresolved} "
        "unresolved."
    ) in page.text
    for row in page.table("CpGs called"):
        assert (
            number(row["Signals confined to it"]) == (plain.confined_to == row["Cell type"]).sum()
        )
    rows = page.table("CpG", "PIP")
    assert len(rows) == len(signals) > signals.cpg_id.nunique() and "rssb" in page.text
    for row in rows:
        signal = signals.loc[f"{row['CpG'][:10]} {row['#']}"]
        assert (row["Lead variant"], number(row["Set"])) == (
            signal.variant_id,
            signal.credible_size,
        )
        assert number(row["PIP"]) == pytest.approx(signal.pip, abs=0.0051)
        assert number(row["p"]) == pytest.approx(signal.p_any, rel=0.05, abs=1e-300)
        assert number(row["CD4T"]) == pytest.approx(signal.points_CD4T, abs=0.051)
    colocalized = pd.read_parquet(study[0] / "coloc.parquet").colocalized.sum()
    assert len(page.table("PPFC")) == colocalized > 0
    assert "prior SD of effects was 0.15 for the trait." in page.text
    assert page.table("Samples")[1] == {"Samples": "Dropped: no proportions", "Count": "1"}
    assert all("GWAS: asthma" in texts for texts in page.drawn("Locus"))
    assert len(page.drawn("Locus")) == len(page.drawn("Effects")) == 4


def test_doubtful_signals_are_counted_apart_and_not_featured(copy):
    table = pq.read_table(copy / "signals.parquet")
    strength = table["neg_log10_p"].to_numpy()
    under_probe = strength > np.sort(strength)[-8]
    saturated = (table["verdict"].to_numpy() == "confined") & ~under_probe
    for name, flags in (("under_probe", under_probe), ("outside_saturated", saturated)):
        table = table.set_column(table.column_names.index(name), name, [flags])
    pq.write_table(table, copy / "signals.parquet")
    hbiqtl("report", copy, "--signals", 0)
    page = Page(copy)
    assert " 0 confined to a type or clade" in page.text
    assert f"apart: {saturated.sum()} confined where" in page.text
    assert ", and 7 under the probe" in page.text
    assert sum("\N{DAGGER}" in row["CpG"] for row in page.table("CpG", "PIP")) == 7
    chosen = choose(open_results(copy, "calibrated"), 4)
    names = [f"{cpg} {choice.signal}" for cpg, choice in chosen.items()]
    assert len(names) == 4 and not signals_by_name(copy).under_probe[names].any()


def test_a_second_signal_is_drawn_with_all_the_sets_and_the_genes(study):
    results, signals = open_results(study[0], "calibrated"), signals_by_name(study[0])
    second = signals[(signals.signal == 2) & signals.gene.notna()].iloc[0]
    (drawn,) = find_featured(RawInputs(results, MovedInputs()), {second.cpg_id: Choice(signal=2)})
    assert drawn.title == f"{second.cpg_id} and {second.variant_id}, signal 2"
    given = drawn.conditional.variants.iloc[drawn.index]
    assert_allclose(
        given[["neg_log10_p", "beta_bulk"]].tolist(),
        second[["neg_log10_p", "beta_bulk"]].tolist(),
        1e-5,
    )
    _, pips, genes, *_ = locus(results, drawn, 1, ["Mono"], None).axes
    sets = pd.read_parquet(study[0] / "credible_sets.parquet").query("cpg_id == @second.cpg_id")
    marked = np.concatenate([line.get_xydata() for line in pips.lines[1:]])
    assert_allclose(marked, np.c_[sets.pos / 1e6, sets.pip])
    assert pips.get_xlim()[0] < marked[:, 0].min() and marked[:, 0].max() < pips.get_xlim()[1]
    assert second.gene.split(";")[0] in " ".join(text.get_text() for text in genes.texts).split()
    axes = signal_figures.effects(results, drawn).axes[0]
    assert axes.lines[1].get_xdata() == pytest.approx(second.points_bulk)
    points = second[results.columns("points")].to_numpy(float)
    assert_allclose(axes.collections[-1].get_offsets()[:, 0], points, rtol=1e-5)


def test_default_page_is_self_contained_and_private(study):
    for folder in study:
        page = Page(folder)
        links = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
        assert all(link.startswith(("#", "data:")) for link in links)
        assert {link[1:] for link in links if link[0] == "#"} <= {a.get("id") for _, a in page.tags}
        words = re.sub(r'"data:[^"]*"', "", page.source) + str(page.figures)
        assert not re.search(r"https?:|url\(|@import|\bS\d{3}\b|\bM\d\d_", words)
        assert folder.parent.name not in words
        assert not page.drawn("Methylation by genotype")
    suspects = pd.read_parquet(study[0] / "qc/samples.parquet").suspect.sum()
    assert suspects and re.search(f"{suspects} samples? may have been swapped", Page(study[0]).text)


def test_individuals_on_request(copy):
    hbiqtl("report", copy, "--individuals", "--signals", 1)
    hbiqtl("plot", copy, "--figure", "genotype", "--out", copy / "g.svg")
    assert [(copy / name).stat().st_mode & 0o077 for name in ("report.html", "g.svg")] == [0, 0]
    page = Page(copy)
    assert "S011 (best fits the genotypes of S012)" in page.text
    assert "Samples dropped (no proportions): S007." in page.text
    assert len(page.drawn("Methylation by genotype")) == 1


def test_published_calls(copy):
    hbiqtl("report", copy, "--calls", "published", "--signals", 1, "--top", 5)
    page, table = Page(copy), pd.read_parquet(copy / "meqtls_published.parquet")
    assert (
        f"{table.cpg_id.nunique()} of 300 tested CpGs have a meQTL by HBI's published" in page.text
    )
    best = table.loc[(table.hbi_beta / table.hbi_se).abs().idxmax()]
    first = page.table("CpG", "Passes in")[0]
    assert (first["CpG"][:10], first["Lead variant"]) == (best.cpg_id, best.variant_id)
    assert number(first[best.cell_type]) == pytest.approx(best.hbi_beta, abs=0.005)
    assert "coloc started from the calibrated calls" in page.text
    assert "Urbut" not in page.text


def test_report_goes_with_its_sources_and_notices_later_ones(copy, study):
    config = copy.parent / "study.toml"
    config.write_text('run = "run"\n[report]\nsignals = 0\n')
    hbiqtl("call", copy, "--fdr", 0.01, "--overwrite")
    assert not (copy / "report.html").exists()
    hbiqtl("run", config)
    text = Page(copy).text
    assert "false discovery rate of 1%" in text and "Foley" not in text and "Cheng Y" in text
    written = (copy / "report.html").stat().st_mtime_ns
    hbiqtl("run", config)
    assert (copy / "report.html").stat().st_mtime_ns == written
    hbiqtl("enrich", copy, "--annotation", f"e={study[0].parent}/data/enhancers.bed")
    hbiqtl("run", config)
    assert Page(copy).drawn("Fold enrichment")


def test_foreign_report_is_kept(study, tmp_path):
    markers = shutil.copytree(study[1], tmp_path / "markers")
    (markers / "stages" / "report.json").unlink()
    (markers / "report.html").write_text("mine")
    assert "did not write it" in refusal("report", markers)
    assert (markers / "report.html").read_text() == "mine"


def test_inputs_that_are_gone_or_moved(copy, study, tmp_path):
    data = study[0].parent / "data"
    moved = data.rename(tmp_path / "elsewhere")
    try:
        hbiqtl("report", copy, "--signals", 1)
        page = Page(copy)
        assert "The locus plots are missing" in page.text and str(data.parent) not in page.text
        assert page.drawn("Effects") and not page.drawn("Locus")
        assert "--moved" in refusal("plot", copy, "--figure", "locus", "--out", tmp_path / "a.svg")
        options = ["--figure", "locus", "--moved", f"{data}={moved}", "--out", tmp_path / "a.svg"]
        hbiqtl("plot", copy, *options)
        assert "GWAS: asthma" in (tmp_path / "a.svg").read_text()
        (moved / "gwas.tsv.gz").rename(tmp_path / "gwas")
        hbiqtl("plot", copy, *options, "--overwrite")
        assert "GWAS" not in (tmp_path / "a.svg").read_text()
        assert "not there" in refusal("plot", copy, *options, "--overwrite", "--trait", "asthma")
    finally:
        if (tmp_path / "gwas").exists():
            (tmp_path / "gwas").rename(moved / "gwas.tsv.gz")
        moved.rename(data)


def test_no_hits(tmp_path):
    data = tmp_path / "data"
    hbiqtl(
        "simulate", "--out", data, "--cpgs", 40, "--variants", 400, "--meqtl-share", 0, "--jobs", 1
    )
    run = tmp_path / "run"
    hbiqtl("fit", *inputs(data), "--out", run, "--jobs", 1)
    assert "`hbiqtl call`" in refusal("report", run)
    hbiqtl("call", run)
    hbiqtl("coloc", run, "--gwas", f"t={data}/gwas.tsv.gz")
    hbiqtl("enrich", run, "--annotation", f"e={data}/control.bed")
    for calls in ("calibrated", "published"):
        hbiqtl("report", run, "--calls", calls)
        page = Page(run)
        assert "None of 40 tested CpGs has a meQTL" in page.text
        assert "no signals to list" in page.text and not re.search(r"\bnan\b", page.text)
        assert page.drawn("QQ") and page.drawn("Manhattan")
    out = ["--figure", "effects", "--out", tmp_path / "effects.svg"]
    assert "name a CpG with --cpg" in refusal("plot", run, *out)
    lead = pd.read_parquet(run / "cpgs.parquet").iloc[3]
    hbiqtl("plot", run, *out, "--cpg", lead.cpg_id)
    assert f"{lead.cpg_id} and {lead.variant_id}" in (tmp_path / "effects.svg").read_text()


def test_markers(study):
    page, markers = Page(study[1]), pd.read_parquet(study[1] / "markers.parquet")
    common = markers[markers.common & (markers.group == "F")]
    assert f"{len(common)} of 300 CpGs mark a part of the lineage in every group" in page.text
    for row in page.table("Panel", "In common"):
        own = common[common.model == row["Panel"]]
        assert number(row["M"]) == ((markers.group == "M") & (markers.model == row["Panel"])).sum()
        assert number(row["In common"]) == len(own)
        assert number(row["With a sex effect"]) == own.sex_effect.sum()
    assert {row["CpG"] for row in page.table("CpG", "Panel")} == set(common.cpg_id)
    assert len(page.figures) == 6 and "White N" in page.text and "Cheng" not in page.text


def test_one_group_without_markers(tmp_path):
    samples = [f"{cell_type}{i}" for cell_type in "ABC" for i in range(5)]
    values = np.random.default_rng(0).normal(0.5, 0.02, (50, len(samples)))
    pd.DataFrame(values, columns=samples).add_prefix("cg", axis=0).to_csv(tmp_path / "beta.csv")
    sheet = pd.DataFrame({"sample": samples, "cell_type": [name[0] for name in samples]})
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    files = ["--methylation", tmp_path / "beta.csv", "--samples", tmp_path / "sheet.csv"]
    hbiqtl("select-models", *files, "--out", tmp_path / "markers")
    hbiqtl("report", tmp_path / "markers")
    page = Page(tmp_path / "markers")
    assert "None of 50 CpGs marks a part of the lineage," in page.text
    assert len(page.figures) == 2 and "group" not in page.text


def test_names_stay_text(odd_study):
    for folder in odd_study:
        page = Page(folder)
        tags = [tag for tag, _ in page.tags]
        assert tags.count("script") == 1 and "u" not in tags
        assert not any(key.startswith("on") for _, attributes in page.tags for key in attributes)
        assert all(name in page.text for name in ODD_TYPES)
    page = Page(odd_study[0])
    assert ODD_TRAIT in page.text and f"GWAS: {ODD_TRAIT}" in page.drawn("Locus")[0]
    (bars,) = page.drawn("Bars of the CpGs called")
    assert set(ODD_TYPES[:5]) <= set(bars)
    assert len({text for text in bars if text.startswith("Effector")}) == 7


def test_the_page_s_commands_run(odd_study, monkeypatch):
    monkeypatch.chdir(odd_study[0].parent)
    command = re.search(r"hbiqtl (plot run --figure effects .*?\.pdf)", Page(odd_study[0]).text)
    hbiqtl(*shlex.split(command[1]))
    assert (odd_study[0].parent / "effects.pdf").read_bytes().startswith(b"%PDF")


def all_drawings(folder):
    results = open_results(folder, "calibrated")
    drawings = {name: lambda draw=draw: draw(results) for name, draw in figures_of(results).items()}
    if folder.name == "run":
        (signal,) = find_featured(RawInputs(results, MovedInputs()), choose(results, 1))
        types = results.cell_types
        drawings["effects"] = lambda: signal_figures.effects(results, signal)
        drawings["locus"] = lambda: locus(results, signal, 250_000, types, None)
        drawings["genotype"] = lambda: signal_figures.genotype(results, signal, [])
    return drawings


def test_no_text_is_cut_off_or_covered(odd_study):
    # The tests of `trans` check its figure, on a cohort with far effects.
    checked = {"trans"}
    for folder in odd_study:
        for name, draw in all_drawings(folder).items():
            if name == "trans" or (
                folder.name == "markers" and name in ("annotations", "gene-sets")
            ):
                continue
            assert not hidden_texts(draw), name
            checked.add(name)
    assert checked == set(next(s.choices for s in Plot.specs() if s.name == "figure"))


def test_locus_has_the_scan_s_numbers_and_the_gwas(study):
    results = open_results(study[0], "calibrated")
    (signal,) = find_featured(RawInputs(results, MovedInputs()), choose(results, 1))
    stored = pd.read_parquet(study[0] / "meqtls.parquet").query("cpg_id == @signal.cpg_id")
    locus, signal_row = (
        signal.locus,
        signals_by_name(study[0]).loc[f"{signal.cpg_id} {signal.signal}"],
    )
    rows = pd.Index(locus.variants.variant_id).get_indexer(stored.variant_id)
    assert locus.variants.variant_id[signal.index] == signal_row.variant_id
    assert_allclose(locus.variants.neg_log10_p[rows], stored.neg_log10_p, rtol=1e-9)
    assert_allclose(locus.beta.Mono[rows], stored.ls_beta_Mono, rtol=1e-7)
    assert_allclose(locus.se.Mono[rows], stored.ls_se_Mono, rtol=1e-7)
    gwas = pd.read_csv(study[0].parent / "data/gwas.tsv.gz", sep="\t").set_index("rsid")
    gwas = gwas.loc[locus.variants.variant_id]
    (track,) = gwas_tracks(signal.inputs, "asthma", [signal])
    assert_allclose(np.abs(track.z), np.abs(gwas.beta / gwas.standard_error))


def test_qq_ld_and_people_against_plain_arithmetic(tmp_path):
    cohort = small_cohort()
    run = cohort.fit(tmp_path, "--keep", 1)
    hbiqtl("call", run)
    results, pairs = open_results(run, "calibrated"), pd.read_parquet(run / "pairs")
    for test, curve in quality.quantiles(results).items():
        observed = -np.log10(pairs[f"p_{test}"].to_numpy())
        at_least = (observed >= curve.observed[:, None]).sum(axis=1)
        # The histogram is in single precision, so a pair may lie across an edge.
        assert_allclose(len(pairs) / 10**curve.expected, at_least, atol=2)

    (signal,) = find_featured(RawInputs(results, MovedInputs()), choose(results, 1))
    dosages = np.array([cohort.dosage(name) for name in signal.locus.variants.variant_id])
    assert_allclose(
        signal.locus.r2(signal.index), np.corrcoef(dosages)[signal.index] ** 2, atol=1e-6
    )
    beta = cohort.methylation.loc[signal.cpg_id].to_numpy()
    seen, g = ~np.isnan(beta), cohort.genotypes.loc[signal.pair.variant_id].to_numpy()
    design = np.c_[cohort.proportions, cohort.covariates][seen]
    adjusted = beta[seen] - design @ np.linalg.lstsq(design, beta[seen])[0] + beta[seen].mean()
    people = signal.locus.people(signal.index)
    assert_allclose(people.dosage, g[seen & (g >= 0)])
    assert_allclose(people.values, adjusted[g[seen] >= 0], atol=1e-5)


@pytest.mark.parametrize(
    ("ending", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")]
)
def test_plot_formats_are_reproducible(study, tmp_path, ending, start):
    out = tmp_path / f"figure.{ending}"
    hbiqtl("plot", study[0], "--figure", "calls", "--out", out)
    first = out.read_bytes()
    assert "--overwrite" in refusal("plot", study[0], "--figure", "qq", "--out", out)
    hbiqtl("plot", study[0], "--figure", "calls", "--out", out, "--overwrite")
    assert first.startswith(start) and out.read_bytes() == first
    link = tmp_path / f"link.{ending}"
    link.symlink_to(out)
    assert "a link" in refusal("plot", study[0], "--figure=qq", "--out", link, "--overwrite")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--figure heatmap", "This folder's figures are calls"),
        ("--figure qq --cpg cg00000001", "--cpg belongs to"),
        ("--figure locus --cpg cg9", "no CpG is named 'cg9'"),
        ("--figure locus --cpg cg00000001 --variant rs0", "no tested variants"),
        ("--figure locus --cpg cg00000001 --signal 9", "--signal is 9, but cg00000001 has"),
        ("--figure genotype --cell-type T", "choose from 'B'"),
        ("--figure locus --trait height", "choose from 'asthma'"),
    ],
)
def test_plot_refusals(study, tmp_path, options, message):
    assert message in refusal("plot", study[0], *options.split(), "--out", tmp_path / "a.png")
    assert not list(tmp_path.iterdir())


def test_p_values_that_underflow_or_round_up():
    texts = [log_p_value(x).replace("\N{MINUS SIGN}", "-") for x in (0, 1, 4, 5.001, 1234.5)]
    assert texts == ["1.0", "0.10", "1.0e-4", "1.0e-5", "3.2e-1235"]


def shown_cpgs(browser):
    script = """const box = document.querySelector("#signals");
        return [...box.querySelectorAll("tbody tr")].filter(row => row.checkVisibility())
            .map(row => row.cells[0].textContent.slice(0, 10) + " " + row.cells[2].textContent);"""
    return browser.execute_script(script)


def test_browser_sorts_and_filters(browser, study):
    leads = signals_by_name(study[0])
    browser.get((study[0] / "report.html").as_uri())
    box = browser.find_element("id", "signals")

    def click(heading):
        box.find_element("xpath", f".//th/button[.='{heading}']").click()
        return leads.loc[shown_cpgs(browser)]

    assert click("Distance").distance.is_monotonic_increasing
    assert click("Distance").distance.is_monotonic_decreasing
    assert click("p").neg_log10_p.round(5).is_monotonic_decreasing
    assert (click("Neu").points_Neu.diff().dropna() > -1e-2).all()
    by_place = click("Position")
    assert pd.MultiIndex.from_frame(by_place[["chrom", "pos"]]).is_monotonic_increasing

    box.find_element("xpath", ".//option[.='Confined']").click()
    assert set(shown_cpgs(browser)) == set(leads.index[leads.verdict == "confined"])
    box.find_element("xpath", ".//option[.='Called in NK']").click()
    called = leads[leads.lfsr_NK < 0.05]
    assert set(shown_cpgs(browser)) == set(called.index) != set(leads.index)
    box.find_element("tag name", "input").send_keys("CHR2: all types")
    wanted = called[(called.chrom == "chr2") & (called.verdict == "shared")]
    assert set(shown_cpgs(browser)) == set(wanted.index) != set()
    assert box.find_element("tag name", "output").text == f"{len(wanted)} of {len(leads)} rows"


def test_browser_shows_every_figure_and_runs_no_name(browser, odd_study):
    for folder in odd_study:
        # An alert that a name had opened would fail the next command.
        browser.get((folder / "report.html").as_uri())
        state = browser.execute_script(
            """return [[...document.images].every(image => image.naturalWidth > 0),
                document.documentElement.scrollWidth <= innerWidth,
                performance.getEntriesByType("resource").length]"""
        )
        assert state == [True, True, 0]
        assert browser.get_log("browser") == []
