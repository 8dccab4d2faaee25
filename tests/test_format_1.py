"""Folders that version 0.1.0 wrote."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hbiqtl.scan.effects import EffectModel
from hbiqtl.settings.scan import Scan
from hbiqtl.store.migration import upgrade_scan
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import read_parquet
from tests.cohorts import inputs, table
from tests.support import hbiqtl

FIXTURES = Path(__file__).parent / "data/format1"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "study")


def stored(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.parquet")}


def test_every_table_opens_whole_and_is_exported(old, tmp_path):
    paths = sorted(old.rglob("*.parquet"))
    assert len(paths) > 35
    for path in paths:
        written, read = pd.read_parquet(path), read_parquet(path).to_pandas()
        pd.testing.assert_frame_equal(read[written.columns], written)
    for number, path in enumerate([*old.glob("run/*.parquet"), *old.glob("markers/*.parquet")]):
        out = tmp_path / f"{number}.tsv"
        hbiqtl("export", path.parent, "--format=tsv", "--table", path.stem, "--out", out)
        assert len(pd.read_csv(out, sep="\t")) == len(pd.read_parquet(path))


def test_inputs_are_read_as_they_were(old):
    scan = json.loads((old / "run/run.json").read_text()) | {"scale": "m"}
    settings = Scan.from_json(upgrade_scan(scan)["settings"])
    assert (settings.scale, settings.quantitative) == ("m", ("*",))


def test_new_columns_are_worked_out(old):
    cpgs = read_parquet(old / "run/cpgs.parquet").to_pandas().set_index("cpg_id")
    assert (cpgs["n_tests"] == cpgs["n_variants"]).all()
    assert cpgs[["gene", "island_relation"]].isna().all(axis=None)
    pairs = read_parquet(old / "run/meqtls.parquet", ["cpg_id", "cpg_chrom", "cpg_pos"]).to_pandas()
    places = cpgs.loc[pairs["cpg_id"], ["chrom", "cpg_pos"]]
    assert pairs[["cpg_chrom", "cpg_pos"]].values.tolist() == places.values.tolist()


def test_the_model_of_effects_is_learned_again(old):
    before, model = stored(old), EffectModel.load(RunFolder(old / "run"))
    assert model.leads == table(old / "run", "cpgs.parquet")["significant"].sum()
    assert model.prior()[0].sum() == pytest.approx(1)
    assert stored(old) == before


def test_reports_and_recomputed_pairs_leave_the_tables_as_they_are(old, tmp_path):
    before, out = stored(old), tmp_path / "dense.tsv.gz"
    for name in ("run", "markers"):
        hbiqtl("report", old / name)
    assert "g-prior" in (old / "markers/report.html").read_text()
    hbiqtl("plot", old / "run", "--figure=locus", "--out", tmp_path / "locus.svg")
    assert "--figure locus" in (old / "run/report.html").read_text()
    hbiqtl("export", old / "run", "--format=dense", "--region=1", "--out", out, "--jobs=1")
    pairs = table(old / "run", "pairs").query("chrom == '1'")
    again = pairs[["cpg_id", "variant_id"]].merge(pd.read_csv(out, sep="\t"))
    for name in ("beta_bulk", "se_bulk", "hbi_beta_CD4T", "hbi_se_CD4T"):
        # The dataset now holds methylation in single precision.
        assert_allclose(again[name], pairs[name], rtol=1e-3, atol=1e-5)
    assert stored(old) == before


def test_the_same_commands_again_are_harmless(old):
    before, options = stored(old), ["--priors", old / "priors", "--chunk-pairs", 40_000]
    assert "Pairs, tested" in hbiqtl("fit", *inputs(old / "cohort"), *options, "--out", old / "run")
    hbiqtl("call", old / "run", "--jobs", 1)
    assert stored(old) == before


def test_it_can_be_called_and_clumped_again(old):
    before = table(old / "run", "meqtls.parquet")
    hbiqtl("call", old / "run", "--overwrite", "--jobs", 1)
    after = table(old / "run", "meqtls.parquet")
    assert after["variant_id"].equals(before["variant_id"])
    assert_allclose(after["ls_beta_Neu"], before["ls_beta_Neu"], rtol=1e-6)
    assert after["beta_Neu"].corr(before["beta_Neu"]) > 0.99
    hbiqtl("clump", old / "run", "--jobs", 1)
    assert table(old / "run", "clumps.parquet")["cpg_id"].nunique() >= 50


def test_it_can_be_scanned_in_trans(old):
    summary = hbiqtl("trans", old / "run", "--min-distance", 0, "--jobs", 1)
    assert re.search(r"Pairs, tested +[1-9]", summary)
    # The cohort's only effects are those of its cis leads, which are taken out.
    assert table(old / "run", "trans.parquet").empty


def test_it_can_be_fine_mapped_with_its_sorted_cells(old):
    before = stored(old)
    hbiqtl("finemap", old / "run", "--jobs", 1)
    assert before.items() <= stored(old).items()
    signals = table(old / "run", "signals.parquet").drop_duplicates("cpg_id", keep=False)
    hbiqtl("call", old / "run", "--overwrite", "--jobs", 1)
    both = signals.merge(table(old / "run", "meqtls.parquet"), on=["cpg_id", "variant_id"])
    assert len(both) > 40
    # The dataset now holds methylation in single precision.
    assert_allclose(both["sd_CD4T_x"], both["sd_CD4T_y"], rtol=0.01)


@pytest.mark.parametrize("name", ["priors", "summary_priors"])
def test_its_priors_serve_a_new_scan(old, name):
    hbiqtl("fit", *inputs(old / "cohort"), "--priors", old / name, "--out", old / "new", "--jobs=1")
    both = table(old / "new", "pairs").merge(
        table(old / "run", "pairs"), on=["cpg_id", "variant_id"]
    )
    same = (both["hbi_beta_CD4T_x"] - both["hbi_beta_CD4T_y"]).abs() < 1e-3
    assert len(both) > 1000
    assert same.all() if name == "priors" else 0.5 < same.mean() < 1


def test_its_marker_panel_gives_proportions(old):
    panel, out = old / "markers/reference.tsv", old / "cells.tsv"
    hbiqtl(
        "proportions",
        "--methylation",
        old / "cohort/methylation.tsv",
        "--reference",
        panel,
        "--out",
        out,
    )
    ours, true = (
        pd.read_csv(p, sep="\t", index_col=0) for p in (out, old / "cohort/proportions.tsv")
    )
    assert ours["Neu"].corr(true["Neu"]) > 0.8
