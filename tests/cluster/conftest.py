import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from hbiqtl.store.run import TABLES, RunFolder
from tests.jobs import launcher
from tests.support import hbiqtl

CALLS = ("cpgs.parquet", "meqtls.parquet", "meqtls_published.parquet")


@dataclass
class Cohort:
    data: Path
    whole: Path
    """Its scan and calls, by one process that nothing disturbed."""

    def fit(self, out, *more, data=None):
        data = data or self.data
        return [
            *("fit", "--genotypes", data / "genotypes.vcf.gz", "--out", out),
            *("--methylation", data / "methylation.tsv", "--proportions", data / "proportions.tsv"),
            *("--chunk-pairs", 30_000, *more),
        ]

    def assert_same_tables(self, run, with_calls=True):
        if with_calls:
            hbiqtl("call", run, "--jobs", 1)
        for name in (*TABLES, *(CALLS if with_calls else ())):
            ours, whole = (pd.read_parquet(folder / name) for folder in (run, self.whole))
            assert len(whole) or name == "qc/dropped_variants"
            pd.testing.assert_frame_equal(ours, whole, check_exact=True)
        assert RunFolder(run).scan["counts"] == RunFolder(self.whole).scan["counts"]
        assert not list(run.rglob(".partial*"))


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    made = Cohort(folder / "data", folder / "whole")
    size = ("--samples", 200, "--cpgs", 300, "--variants", 3000, "--covariates", 2)
    hbiqtl("simulate", "--out", made.data, *size, "--sorted-donors", 0, "--no-extras", "--jobs", 1)
    hbiqtl(*made.fit(made.whole, "--jobs", 1))
    hbiqtl("call", made.whole, "--jobs", 1)
    assert RunFolder(made.whole).n_chunks >= 14
    return made


@pytest.fixture
def start(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("watches processes through /proc")
    with launcher(tmp_path_factory.mktemp("logs")) as launch:
        yield launch
