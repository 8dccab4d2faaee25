"""R's files and data frames give the tables that text files do."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import hbiqtl
from tests.cohorts import small_cohort, table

R_FILES = Path(__file__).parents[1] / "data" / "r"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The methylation and covariates of tests/data/r/make.R, with a run on text files."""
    folder, cohort = tmp_path_factory.mktemp("study"), small_cohort(n_cpgs=40)
    cpg, person = np.arange(1, 41)[:, None], np.arange(1, 121)
    beta = cohort.methylation.copy()
    beta[:] = (200 + (cpg * 31 + person**2 * cpg) % 601) / 1000
    beta.iloc[1, 2] = np.nan
    columns = {"age": 20 + person * 7 % 50, "smoking": np.array([0, 1, 5])[person % 3]}
    covariates = pd.DataFrame(columns, beta.columns)
    cohort.changed(methylation=beta, covariates=covariates).fit(
        folder, "--keep", 1, "--categorical", "smoking"
    )
    frames = {
        "methylation": beta,
        "positions": cohort.cpgs,
        "proportions": cohort.proportions.T,
        "covariates": covariates.astype({"smoking": "category"}),
    }
    return folder, frames


def fit(study, out, **changes):
    folder, frames = study
    options = {"genotypes": folder / "genotypes.vcf.gz", "keep": 1, "jobs": 1}
    return hbiqtl.fit(**options | frames | changes, out=out)


def assert_same(run, study):
    expected = table(study[0] / "run", "pairs")
    assert len(expected) > 1000
    assert_frame_equal(table(run, "pairs"), expected, rtol=1e-6, atol=1e-9)


def test_r_files_give_the_same_tables(study, tmp_path):
    files = {"methylation": R_FILES / "beta.rds", "covariates": R_FILES / "covariates.RData"}
    assert_same(fit(study, tmp_path / "run", **files).path, study)


def test_a_panel_gives_the_same_proportions_in_every_form(study, tmp_path):
    panel = study[1]["methylation"].iloc[:, 3:6].set_axis(["A", "B", "C"], axis=1)
    panel.to_csv(tmp_path / "panel.csv")
    mixed, found = panel @ study[1]["proportions"], []
    for i, reference in enumerate([tmp_path / "panel.csv", R_FILES / "panel.rds", panel]):
        out = hbiqtl.proportions(methylation=mixed, reference=reference, out=tmp_path / f"{i}.tsv")
        found.append(pd.read_csv(out.path, sep="\t", index_col=0))
    assert found[0].equals(found[1]) and found[0].equals(found[2])
    np.testing.assert_allclose(found[0], study[1]["proportions"].T, atol=1e-4)
    assert not [*tmp_path.glob("*.inputs")]


def test_frames_give_the_same_tables_and_outlive_the_cache_and_a_move(study, tmp_path):
    before = {name: frame.copy() for name, frame in study[1].items()}
    assert_same(fit(study, tmp_path / "a" / "run").path, study)
    for name, frame in before.items():
        assert_frame_equal(study[1][name], frame)
    inputs = tmp_path / "a" / "run.inputs"
    assert len([*inputs.rglob("*.parquet")]) == 4
    assert not any(path.stat().st_mode & 0o077 for path in [inputs, *inputs.rglob("*")])
    shutil.rmtree(tmp_path / "a" / "run.cache")
    (tmp_path / "a").rename(tmp_path / "b")
    done = hbiqtl.export(tmp_path / "b" / "run", format="design", cpg="cg0001", out=tmp_path / "d")
    assert done.notes["rows"] == 120


def test_frames_count_by_content_and_no_unused_copy_stays(study, tmp_path):
    run, beta = tmp_path / "run", study[1]["methylation"]

    def files(folder):
        return {path: path.stat().st_mtime_ns for path in (tmp_path / folder).rglob("*.parquet")}

    with pytest.raises(hbiqtl.InputError, match="No sample is in both"):
        fit(study, run, methylation=beta.add_prefix("x"))
    assert not (tmp_path / "run.inputs").exists()
    fit(study, run, shard="1/2", chunk_pairs=500)
    first, copies = files("run"), files("run.inputs")
    fit(study, run, methylation=beta.copy(), shard="2/2", chunk_pairs=500)
    assert first.items() < files("run").items()
    assert_same(run, study)
    with pytest.raises(hbiqtl.InputError, match=r"--methylation .* differs"):
        fit(study, run, methylation=beta.fillna(0.5), chunk_pairs=500)
    assert files("run.inputs") == copies
    fit(study, run, methylation=beta.fillna(0.5), overwrite=True)
    assert len(files("run.inputs")) == 4 and len(copies.keys() - files("run.inputs")) == 1


@pytest.mark.parametrize(
    "saved",
    [
        lambda frame: frame.rename_axis("IID").reset_index(),
        lambda frame: frame.rename_axis("IID").reset_index().iloc[::-1],
        lambda frame: frame.assign(IID=frame.index).set_index("IID", drop=False),
        lambda frame: frame.assign(FID=0, IID=frame.index).set_index(["FID", "IID"]),
        lambda frame: frame.astype({"age": object}),
        lambda frame: frame.astype({"age": "Int64"}),
    ],
)
def test_ids_may_be_the_index_or_a_column(study, saved, tmp_path, monkeypatch):
    folder, frames = study
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    frames = frames | {"covariates": saved(frames["covariates"])}
    notes = hbiqtl.check(genotypes=folder / "genotypes.vcf.gz", **frames).notes
    assert len(notes["samples"]) == 120
    assert notes["covariates"] == ["age", "smoking=1", "smoking=5"]
    assert not [*tmp_path.iterdir()]


def test_a_frame_that_is_no_table_is_refused(study, tmp_path):
    beta = study[1]["methylation"]
    for change, message in [
        ({"genotypes": beta}, "genotypes is a data frame"),
        ({"methylation": pd.concat([beta, beta], axis=1)}, "two columns named 's000'"),
        ({"methylation": pd.concat({"a": beta}, axis=1)}, "several levels"),
        ({"methylation": beta.astype(complex)}, "not of numbers and text"),
        ({"methylation": beta.T}, "No sample is in both"),
    ]:
        with pytest.raises(hbiqtl.InputError, match=message):
            fit(study, tmp_path / "run", **change)
    assert not (tmp_path / "run.inputs").exists()
