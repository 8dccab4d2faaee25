import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support import hbiqtl, refusal, shared

IDS = pd.Index([f"cg{i:08d}" for i in range(120)], name="cpg")
PANEL = pd.DataFrame(np.random.default_rng(0).beta(0.5, 0.5, (120, 3)), IDS, ["B", "CD4+ T", "Neu"])
TRUTH = pd.DataFrame(
    [[0.1, 0.3, 0.6], [0, 0.25, 0.75], [1, 0, 0]], ["001", "s2", "s3"], PANEL.columns
)
BULK = PANEL @ TRUTH.T


def arguments(folder, bulk=BULK, panel=PANEL, out="cells.tsv"):
    bulk.to_csv(folder / "bulk.tsv", sep="\t", na_rep="NA")
    panel.to_csv(folder / "panel.csv")
    files = ["--methylation", folder / "bulk.tsv", "--reference", folder / "panel.csv"]
    return ["proportions", *files, "--out", folder / out]


def read(path):
    return pd.read_csv(path, sep="\t", dtype={"sample": str}).set_index("sample")


def with_replicates(frame):
    return pd.concat(
        [(frame + 0.01).rename("{}_TC21".format), (frame - 0.01).rename("{}_BC11".format)]
    )


@pytest.mark.parametrize(
    ("bulk", "panel"),
    [
        (BULK, PANEL),
        (BULK[:9:-1].mask(np.eye(110, 3, dtype=bool)), PANEL),
        (np.log2(BULK / (1 - BULK)), PANEL),
        (BULK, np.log2(PANEL / (1 - PANEL))),
        (with_replicates(BULK), PANEL),
        (BULK, with_replicates(PANEL)),
    ],
    ids=["plain", "gaps", "m-values", "m-value panel", "EPICv2", "EPICv2 panel"],
)
def test_exact_mixtures_are_recovered(tmp_path, bulk, panel):
    hbiqtl(*arguments(tmp_path, bulk, panel))
    found = read(tmp_path / "cells.tsv")
    assert (list(found.index), list(found)) == (list(TRUTH.index), list(TRUTH))
    assert_allclose(found, TRUTH, atol=1e-8)
    assert read(tmp_path / "cells.fit.tsv").rmse.max() < 1e-8


def test_failed_and_foreign_samples_are_marked(tmp_path):
    bulk = BULK.assign(failed=BULK.s2[:10], liver=BULK.s3.to_numpy()[::-1])
    for _ in ("first", "again, over its own files"):
        hbiqtl(*arguments(tmp_path, bulk))
    errors = read(tmp_path / "cells.fit.tsv")
    assert errors.status.tolist() == ["ok", "ok", "ok", "too_few_probes", "poor_fit"]
    assert errors.n_probes.tolist() == [120, 120, 120, 10, 120]
    assert read(tmp_path / "cells.tsv").index.tolist() == ["001", "s2", "s3", "liver"]


@pytest.mark.parametrize(
    ("bulk", "panel", "message"),
    [
        (BULK[:20], PANEL, "has only 20 of the 120 CpGs"),
        (BULK.rename(str.upper), PANEL, "has only 0 of the 120 CpGs"),
        (BULK * 100, PANEL, "Divide percentages by 100"),
        (BULK.assign(s3=np.log2(BULK.s3 / (1 - BULK.s3))), PANEL, "M-values throughout"),
        (BULK, PANEL.assign(twin=PANEL.B), "do not tell"),
        (BULK, PANEL[["B"]], "2 to 100 cell types"),
        (BULK, PANEL[:0], "no rows"),
    ],
)
def test_unusable_inputs_are_refused(tmp_path, bulk, panel, message):
    assert message in refusal(*arguments(tmp_path, bulk, panel))
    assert not list(tmp_path.glob("cells*"))


def test_no_input_or_other_file_is_overwritten(tmp_path):
    assert "among the inputs" in refusal(*arguments(tmp_path, out="bulk.tsv"))
    for name in ("cells.tsv", "cells.fit.tsv"):
        (tmp_path / name).write_text(counted := "sample\tB\ns2\t0.5\n")
        assert f"{name}: exists" in refusal(*arguments(tmp_path))
        assert (tmp_path / name).read_text() == counted
        (tmp_path / name).unlink()


def test_estimates_are_private_and_change_only_with_overwrite(tmp_path, monkeypatch):
    assert hbiqtl(*arguments(tmp_path)) == hbiqtl(*arguments(tmp_path))
    assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("cells.*")] == [0, 0]
    monkeypatch.setattr("hbiqtl.store.origins.__version__", "99")
    assert hbiqtl(*arguments(tmp_path)).startswith("Kept")
    fewer = arguments(tmp_path, bulk=BULK.iloc[:, :2])
    assert "bulk.tsv) differs" in refusal(*fewer)
    assert "2 of 2 samples" in hbiqtl(*fewer, "--overwrite")


def test_a_published_panel_agrees_with_published_estimates(tmp_path):
    blood = shared("data/gse42861-whole-blood")
    panel = shared("data/blood-reference-panels/epidish_centDHSbloodDMC.tsv")
    files = ["--methylation", blood / "epidish_beta.tsv.gz", "--reference", panel]
    hbiqtl("proportions", *files, "--out", tmp_path / "cells.tsv")
    found = read(tmp_path / "cells.tsv")
    published = pd.read_csv(blood / "omicwas_cell_proportions.tsv", sep="\t", index_col=0)
    assert_allclose(found.sum(axis=1), 1, atol=1e-9)
    assert found.Neutro.corr(published.Nue) > 0.95
