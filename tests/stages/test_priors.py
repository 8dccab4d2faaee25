import gzip
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from cyvcf2 import VCF
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.models.scale import m_values
from hbiqtl.models.scan.multiple_testing import bh_q_values
from hbiqtl.priors import from_summary, summary_lookup
from hbiqtl.priors.lookup import priors_of
from hbiqtl.scan.effects import EffectModel
from hbiqtl.scan.locus import load
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from hbiqtl.store.folder import Folder
from hbiqtl.store.run import RunFolder
from scripts.studies import paper
from scripts.studies import sorted_cells as study
from tests.reference import priors as reference
from tests.support import hbiqtl, refusal

KEY = ["cpg_id", "variant_id"]
NARROW = ("--window", 15_000, "--jobs", 1)


def simulated(folder, *options):
    hbiqtl("simulate", "--out", folder, "--covariates", 2, "--jobs", 1, *options)
    return folder


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    size = ("--cpgs", 40, "--variants", 400, "--samples", 120, "--meqtl-share", 0.6)
    return simulated(tmp_path_factory.mktemp("cohort"), *size)


def matrix(cohort, name="CD4T"):
    return pd.read_csv(cohort / f"sorted_{name}.tsv", sep="\t")


def saved(table, path):
    table.to_csv(path, sep="\t", index=False, na_rep="NA")
    return path


def options(cohort, genotypes=None, **types):
    types = types or {"CD4T": cohort / "sorted_CD4T.tsv"}
    named = [part for name, path in types.items() for part in ("--sorted", f"{name}={path}")]
    return ["--genotypes", genotypes or cohort / "sorted_genotypes.vcf.gz", *named, *NARROW]


def fit(cohort, folder, priors_options, *fit_options):
    hbiqtl("priors", *priors_options, "--out", folder / "priors")
    arguments = [*study.bulk_options(cohort), "--priors", folder / "priors", *NARROW]
    hbiqtl("fit", *arguments, *fit_options, "--out", folder / "run")
    return RunFolder(folder / "run")


def all_priors(run, name="CD4T"):
    """What the scan is told about each of its pairs, in one cell type."""
    opened = OpenRun.of(run.path, MovedInputs())
    scan = opened.dataset
    k, tables, priors = scan.cell_types.index(name), [], priors_of(opened)
    for locus in (p for cpgs in Cpgs.by_contig(scan.planned) for p in load(scan, cpgs)):
        for batch in locus.batches(1000):
            cpg, variant = batch.all_pairs()
            found = priors.for_locus(locus).for_pairs(batch, cpg, variant)
            columns = {
                "cpg_id": batch.cpgs.ids.take(cpg).to_pylist(),
                "variant_id": locus.variants.ids.take(variant).to_pylist(),
                "mean": found.prior.mean[:, k],
                "variance": found.prior.variance[:, k],
                "sorted_beta": found.sorted_beta[:, k],
            }
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables).set_index(KEY).sort_index()


def kept(run):
    return pd.read_parquet(run.path / "pairs").set_index(KEY).sort_index()


def plain_regressions(cohort, table, covariates=None):
    """Every pair that the donors can test, one at a time."""
    donors, rows = list(table.columns[3:]), []
    vcf = VCF(str(cohort / "sorted_genotypes.vcf.gz"), gts012=True)
    values = m_values(table[donors].to_numpy())
    x = np.empty((len(donors), 0)) if covariates is None else covariates.loc[donors].to_numpy()
    order = [vcf.samples.index(donor) for donor in donors]
    probes, pos, chrom = (table[name].to_numpy() for name in ("probe", "BP", "CHR"))
    for v in vcf:
        g = v.gt_types[order].astype(float)
        minor = 2 - g if g.mean() > 1 else g
        if minor.mean() < 0.1 or (minor > 0).sum() < 3:
            continue
        for j in np.flatnonzero((chrom == v.CHROM) & (np.abs(pos - v.POS) <= 15_000)):
            labels = probes[j], v.ID, v.POS, v.REF, v.ALT[0]
            rows.append([*labels, *reference.regression(values[j], g, x)])
    return pd.DataFrame(rows, columns=[*KEY, "pos", "REF", "ALT", "beta", "se", "p"])


@pytest.fixture(scope="module")
def baseline(cohort, tmp_path_factory):
    return fit(cohort, tmp_path_factory.mktemp("baseline"), options(cohort))


@pytest.mark.parametrize("adjust", ["bonferroni", "bh"])
def test_priors_match_plain_regressions_with_gaps_and_covariates(cohort, tmp_path, adjust):
    rng, table = np.random.default_rng(1), matrix(cohort)
    donors = table.columns[3:]
    for row in range(0, len(table), 2):
        table.loc[row, rng.choice(donors)] = np.nan
    covariates = pd.DataFrame({"age": rng.normal(size=len(donors))}, pd.Index(donors, name="id"))
    covariates.to_csv(tmp_path / "ages.csv")
    extra = ["--adjust", adjust, "--covariates", tmp_path / "ages.csv"]
    run = fit(cohort, tmp_path, [*options(cohort, CD4T=saved(table, tmp_path / "a.tsv")), *extra])

    expected = plain_regressions(cohort, table, covariates).set_index(KEY)
    notes = Folder(tmp_path / "priors").require("priors")["notes"]
    assert notes["types"]["CD4T"]["pairs_tested"] == len(expected)
    assert run.scan["counts"]["priors"]["pairs_with_data"] == len(expected)
    p = expected.p.to_numpy()
    weight = 1 - (bh_q_values(p) if adjust == "bh" else np.minimum(p * len(p), 1))
    found = all_priors(run)
    # Values are stored in single precision, and BH's bins raise p by up to 2%.
    slack = 0.02 if adjust == "bh" else 1e-4
    assert_allclose(found["mean"][expected.index] / expected.beta, weight, atol=slack)
    assert_allclose(np.sqrt(found.variance[expected.index]) / expected.se, weight, atol=slack)
    assert not found["mean"].drop(expected.index).any()
    strong = expected.index[weight > 0.5 + slack]
    assert len(strong) > 20
    assert strong.isin(kept(run).index).all()


def test_swapped_alleles_change_nothing_and_other_alleles_are_counted(cohort, baseline, tmp_path):
    with gzip.open(cohort / "sorted_genotypes.vcf.gz", "rt") as file:
        lines = [line.rstrip("\n").split("\t") for line in file]
    expected = all_priors(baseline)
    with_data = list(expected.dropna().index.unique("variant_id"))
    lost, swapped = with_data[:5], with_data[5::2]
    for cells in (cells for cells in lines if cells[0][0] != "#"):
        if cells[2] in lost:
            cells[4] += "T"
        if cells[2] in swapped:
            cells[3:5] = cells[4], cells[3]
            cells[9:] = [{"0/0": "1/1", "1/1": "0/0"}.get(call, call) for call in cells[9:]]
        cells[2] = "."
    text = "".join("\t".join(cells) + "\n" for cells in lines)
    (tmp_path / "donors.vcf").write_text(text.replace("chr", ""))
    run = fit(cohort, tmp_path, options(cohort, tmp_path / "donors.vcf"))
    counts, found = run.scan["counts"]["priors"], all_priors(run)
    assert (counts["alleles_flipped"], counts["alleles_mismatched"]) == (len(swapped), 5)
    is_lost = found.index.isin(lost, "variant_id")
    assert found.sorted_beta[is_lost].isna().all()
    assert_frame_equal(found[~is_lost], expected[~is_lost])


def test_types_may_differ_in_donors_cpgs_names_and_layout(cohort, baseline, tmp_path):
    cd4 = matrix(cohort).sample(frac=1, random_state=1)
    cd4["probe"] = cd4.CHR + ":" + cd4.BP.astype(str)
    arrays = {donor: f"array{i}" for i, donor in enumerate(cd4.columns[3:])}
    (tmp_path / "map.txt").write_text("".join(f"{a}\t{d}\n" for d, a in arrays.items()))
    mono = matrix(cohort, "Mono").iloc[10:, :23]
    types = {
        "Other": cohort / "sorted_CD8T.tsv",
        "mono": saved(mono, tmp_path / "mono.tsv"),
        "CD4T": saved(cd4.rename(columns=arrays), tmp_path / "cd4.tsv"),
    }
    extra = ["--sample-map", tmp_path / "map.txt"]
    run = fit(cohort, tmp_path, [*options(cohort, **types), *extra])
    assert run.scan["priors"]["cell_types"] == ["Mono", "CD4T"]
    assert run.scan["priors"]["unused_types"] == ["Other"]
    assert_frame_equal(all_priors(run), all_priors(baseline))
    found = all_priors(run, "Mono")
    assert set(found.dropna().index.unique("cpg_id")) == set(mono.probe)
    expected = plain_regressions(cohort, mono).set_index(KEY)
    both = expected.join(found.dropna(), how="inner")
    tests = Folder(tmp_path / "priors").require("priors")["notes"]["types"]["mono"]["pairs_tested"]
    assert tests == len(found.dropna())
    assert both["mean"].any()
    assert_allclose(both["mean"], both.beta * np.maximum(1 - both.p * tests, 0), atol=1e-4)


def test_results_do_not_depend_on_chunks(cohort, tmp_path):
    three = [*study.sorted_options(cohort, cohort), *NARROW]
    whole = fit(cohort, tmp_path / "whole", three)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hbiqtl.scan.plan.MIN_COST", 12_000)
        cut = fit(cohort, tmp_path / "cut", three, "--chunk-pairs", 9000)
    parts = Folder(tmp_path / "cut/priors").require("priors")["notes"]["parts"]
    assert len(parts) > 2
    assert cut.n_chunks > 2
    assert cut.scan["counts"] == whole.scan["counts"]
    assert_frame_equal(kept(cut), kept(whole))


def test_replicate_probes_share_a_site_unless_both_sides_name_them(cohort, baseline, tmp_path):
    def doubled(table, second):
        first = table.assign(probe=table.probe + "_TC21")
        return pd.concat([first, second.assign(probe=table.probe + "_TC22")])

    bulk = shutil.copytree(cohort, tmp_path / "bulk")
    values = pd.read_csv(bulk / "methylation.tsv", sep="\t")
    saved(doubled(values, values), bulk / "methylation.tsv")
    mirrored = matrix(cohort)
    mirrored.iloc[:, 3:] = 1 - mirrored.iloc[:, 3:]
    named = saved(doubled(matrix(cohort), mirrored), tmp_path / "named.tsv")
    expected = all_priors(baseline).sorted_beta.to_numpy()
    for sign, path in ((1, cohort / "sorted_CD4T.tsv"), (-1, named)):
        run = fit(bulk, tmp_path / path.stem, options(cohort, CD4T=path))
        found = all_priors(run).reset_index()
        second = found.cpg_id.str.endswith("_TC22")
        assert_allclose(found.sorted_beta[~second], expected, atol=1e-5)
        assert_allclose(found.sorted_beta[second], sign * expected, atol=1e-5)
        assert kept(run).index.get_level_values(0).str.endswith("_TC22").mean() == 0.5


def test_priors_without_any_weight_leave_the_scan_as_it_was(cohort, summary, tmp_path):
    path = saved(summary.assign(p_CD4T=0.5), tmp_path / "table.tsv")
    run = fit(cohort, tmp_path, ["--summary", path])
    hbiqtl("fit", *study.bulk_options(cohort), *NARROW, "--out", tmp_path / "plain")
    assert_frame_equal(kept(run), kept(RunFolder(tmp_path / "plain")), atol=1e-7)


def test_a_sheet_of_bisulfite_files_equals_their_matrix(cohort, tmp_path):
    table, reads = matrix(cohort), 200
    for donor in table.columns[3:]:
        methylated = np.rint(table[donor] * reads).astype(int)
        columns = [table.CHR, table.BP, table.BP, methylated / 2, methylated, reads - methylated]
        path = tmp_path / f"{donor}.cov"
        pd.concat(columns, axis=1).to_csv(path, sep="\t", header=False, index=False)
        table[donor] = (methylated + 1) / (reads + 2)
    sheet = pd.DataFrame({"sample": table.columns[3:], "file": table.columns[3:] + ".cov"})
    from_files = options(cohort, CD4T=saved(sheet, tmp_path / "sheet.tsv"))
    from_matrix = options(cohort, CD4T=saved(table, tmp_path / "matrix.tsv"))
    found = all_priors(fit(cohort, tmp_path / "files", from_files))
    assert found["mean"].any()
    assert_frame_equal(found, all_priors(fit(cohort, tmp_path / "matrix", from_matrix)))
    with (tmp_path / "D01.cov").open("a") as file:
        file.write("chr9\t5\t5\t50\t10\t10\n")
    assert "--overwrite" in refusal("priors", *from_files, "--out", tmp_path / "files/priors")


@pytest.fixture(scope="module")
def summary(cohort):
    names = {"cpg_id": "probe", "variant_id": "snp", "beta": "beta_CD4T", "p": "p_CD4T"}
    return plain_regressions(cohort, matrix(cohort)).drop(columns="se").rename(columns=names)


@pytest.mark.parametrize("form", ["ids", "positions", "bh"])
def test_a_summary_table_gives_the_weighted_effects(cohort, summary, tmp_path, monkeypatch, form):
    monkeypatch.setattr(from_summary, "BUCKET_ROWS", 200)
    monkeypatch.setattr(summary_lookup, "BLOCK_ROWS", 300)
    table = summary.copy()
    table.loc[::2, ["REF", "ALT"]] = summary.loc[::2, ["ALT", "REF"]].to_numpy()
    table.loc[::2, "beta_CD4T"] *= -1
    if form == "positions":
        sites = matrix(cohort).set_index("probe").loc[table.probe]
        table["snp"] = sites.CHR.to_numpy() + ":" + table.pos.astype(str)
        table["probe"] = (sites.CHR + ":" + sites.BP.astype(str)).to_numpy()
    path = saved(table.drop(columns="pos").sample(frac=1, random_state=2), tmp_path / "table.tsv")
    extra = ["--adjust", "bh"] if form == "bh" else ["--pairs-tested", 5000]
    run = fit(cohort, tmp_path, ["--summary", path, *extra])
    p, beta = summary.p_CD4T.to_numpy(), summary.beta_CD4T.to_numpy()
    weight = 1 - (bh_q_values(p) if form == "bh" else np.minimum(5000 * p, 1))
    pairs = pd.MultiIndex.from_frame(summary[["probe", "snp"]])
    found, slack = all_priors(run), 0.006 if form == "bh" else 1e-9
    assert_allclose(found["mean"][pairs] / beta, weight, atol=slack)
    se = np.abs(beta) / stats.norm.isf(p / 2)
    assert_allclose(np.sqrt(found.variance[pairs]) / se, weight, atol=slack)
    assert found.sorted_beta.isna().all()
    assert pairs[weight > 0.51].isin(kept(run).index).all()
    assert "inform HBI alone" in hbiqtl("call", run.path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.drop(columns="REF"), "needs a column named REF"),
        (lambda t: t.drop(columns="p_CD4T"), "needs a column named p_CD4T"),
        (lambda t: t.assign(p_CD4T=7.5), "from 0 to 1"),
        (lambda t: t.assign(p_CD4T=np.nan), "no row has both"),
        (lambda t: pd.concat([t, t.nsmallest(1, "p_CD4T")]), "twice"),
        (lambda t: pd.concat([t] * 10), "--pairs-tested"),
    ],
)
def test_a_bad_summary_table_is_refused(summary, tmp_path, spoil, message):
    path, out = saved(spoil(summary), tmp_path / "table.tsv"), tmp_path / "priors"
    assert message in refusal("priors", "--summary", path, "--pairs-tested", 5000, "--out", out)
    assert Folder(out).record("priors") is None
    assert not list(out.rglob("*.arrow"))


def test_a_table_of_only_the_best_pairs_needs_the_number_tested(summary, tmp_path):
    out = ("--out", tmp_path / "priors")
    leads = summary.sort_values("p_CD4T").drop_duplicates("probe")
    for table in (summary[summary.p_CD4T < 0.05], leads):
        path = saved(table, tmp_path / "best.tsv")
        assert "just the best pairs" in refusal("priors", "--summary", path, *out)
    hbiqtl("priors", "--summary", path, "--pairs-tested", len(summary), *out)
    notes = Folder(tmp_path / "priors").require("priors")["notes"]["types"]["CD4T"]
    assert notes["strong_pairs"] == (leads.p_CD4T * len(summary) <= 0.5).sum() > 0


@pytest.mark.parametrize("adjust", ["bonferroni", "bh"])
def test_empty_types_gaps_and_p_of_zero_in_a_summary(cohort, summary, tmp_path, adjust):
    table = summary.assign(p_B=np.nan, beta_B=np.nan).set_index(["probe", "snp"])
    zero, no_p, no_beta = table.nsmallest(3, "p_CD4T").index
    table.loc[zero, "p_CD4T"] = 0
    table.loc[no_p, "p_CD4T"] = table.loc[no_beta, "beta_CD4T"] = np.nan
    path = saved(table.reset_index(), tmp_path / "table.tsv")
    run = fit(cohort, tmp_path, ["--summary", path, "--adjust", adjust])
    found = all_priors(run)
    assert found["mean"][zero] == pytest.approx(table.beta_CD4T[zero])
    assert 0 < found.variance[zero] < 0.01
    assert found["mean"][no_p] == found["mean"][no_beta] == 0
    assert not all_priors(run, "B")[["mean", "variance"]].any(axis=None)


def test_bad_donor_data_are_refused(cohort, tmp_path):
    def message(table, *extra):
        arguments = options(cohort, CD4T=saved(table, tmp_path / "a.tsv"))
        return refusal("priors", *arguments, *extra, "--out", tmp_path / "priors")

    table = matrix(cohort)
    assert "at least 10" in message(table.iloc[:, :9])
    assert "--sample-map" in message(table.rename(columns=lambda name: name.replace("D", "X")))
    assert "contig_absent" in message(table.assign(CHR="chr20"))
    assert "genome builds" in message(table.assign(BP=table.BP + 10**7))
    assert "--positions" in message(table.drop(columns=["BP", "CHR"]))
    assert "--summary" in message(table, "--summary", tmp_path / "a.tsv")
    assert "--genotypes" in refusal("priors", "--out", tmp_path / "priors")


def test_priors_that_do_not_fit_the_scan_are_refused(cohort, baseline, summary, tmp_path):
    def message(priors):
        arguments = [*study.bulk_options(cohort), *NARROW, "--priors", priors]
        return refusal("fit", *arguments, "--out", tmp_path / "run")

    moved = saved(matrix(cohort).eval("BP = BP + 1"), tmp_path / "moved.tsv")
    renamed = summary.drop(columns="pos").assign(snp="rs" + summary.snp)
    other_build = tmp_path / "other_build.vcf"
    with gzip.open(cohort / "sorted_genotypes.vcf.gz", "rt") as file:
        shifted = re.sub(r"(?m)^(\w+\t)(\d+)", lambda m: f"{m[1]}{int(m[2]) + 77}", file.read())
    other_build.write_text(shifted)
    for expected, arguments in {
        "Name them alike": options(cohort, Thelper=cohort / "sorted_CD4T.tsv"),
        "same --scale": [*options(cohort), "--scale", "as-is"],
        "genome builds": options(cohort, CD4T=moved),
        "CpGs for 'CD4T' is in": options(cohort, Mono=cohort / "sorted_Mono.tsv", CD4T=moved),
        "by position and alleles": options(cohort, other_build),
        "add a `pos` column": ["--summary", saved(renamed, tmp_path / "renamed.tsv")],
    }.items():
        hbiqtl("priors", *arguments, "--out", tmp_path / "priors", "--overwrite")
        assert expected in message(tmp_path / "priors")
    assert "hbiqtl priors" in message(cohort)
    damaged = shutil.copytree(baseline.path.with_name("priors"), tmp_path / "damaged")
    (damaged / "priors/0.variants.arrow").write_bytes(b"ARROW1")
    assert "cut short" in message(damaged)
    hbiqtl("priors", *options(cohort), "--out", damaged)
    assert (damaged / "priors/0.variants.arrow").stat().st_size > 1000


def test_the_folder_is_private_and_shared_donors_are_counted(cohort, tmp_path):
    (tmp_path / "priors").mkdir(mode=0o755)
    arguments = options(cohort, cohort / "genotypes.vcf.gz", CD4T=cohort / "methylation.tsv")
    run = fit(cohort, tmp_path, arguments)
    assert run.scan["priors"]["donors_in_bulk"] == 120
    hbiqtl("call", run.path, "--jobs", 1)
    assert EffectModel.load(run).attribution.overlap == 1
    assert sorted(path.name for path in (tmp_path / "priors").iterdir()) == ["priors", "stages"]
    assert (tmp_path / "priors/priors").stat().st_mode & 0o077 == 0
    record = json.loads((tmp_path / "priors/stages/priors.json").read_text())
    assert record["notes"]["donors"] == run.scan["samples"]


def test_sorted_cells_sharpen_the_calls_and_useless_ones_do_no_harm(tmp_path):
    size = ("--cpgs", 600, "--variants", 6000, "--meqtl-share", 0.5, "--sorted-donors", 35)
    cohort = simulated(tmp_path / "cohort", *size, *study.ONE_SIGNAL)

    def scores(name, folder):
        run = fit(cohort, tmp_path / name, [*study.sorted_options(cohort, folder), *NARROW])
        hbiqtl("call", run.path, "--jobs", 1)
        return study.scores(cohort, run.path)

    good = scores("good", cohort)
    shuffled = scores("shuffled", study.rewrite(cohort, tmp_path / "a", study.shuffled))
    tripled = scores("tripled", study.rewrite(cohort, tmp_path / "b", study.tripled))
    assert (good["used"], shuffled["used"]) == (3, 0)
    assert good["factor"] == pytest.approx(1, abs=0.15)
    assert good["posterior"] < shuffled["posterior"] / 2
    assert good["hbi"] < shuffled["hbi"]
    assert max(good["false"], shuffled["false"], tripled["false"]) <= 0.05


def test_priors_raise_power_for_the_rarest_type_in_the_papers_simulation():
    rows = [row for run in range(6) for row in paper.replicate(run, paper.Setting(), [2])]
    power = pd.DataFrame(rows).groupby("method").power.mean()
    assert power["Least squares"] < power["HBI"] < power["HBI, Bonferroni priors"]
    assert power["HBI, Bonferroni priors"] == pytest.approx(0.24, abs=0.07)
    assert power["Attribution"] < power["Attribution, sorted cells"]
