import shutil
from types import SimpleNamespace

import cyvcf2
import pandas as pd
import pytest

from tests.cohorts import inputs
from tests.support import hbiqtl


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A called run of many chunks, with gaps in the methylation. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("downstream")
    sizes = ["--samples=250", "--cell-types=3", "--covariates=3", "--cpgs=150", "--variants=1800"]
    shape = ["--variants-per-mb=250", "--meqtl-share=0.5", "--missing-methylation=0.005"]
    hbiqtl("simulate", "--out", folder, *sizes, *shape, "--jobs=1")
    options = ["--cache", folder / "cache", "--chunk-pairs=20000", "--jobs=1"]
    hbiqtl("fit", *inputs(folder), "--out", folder / "run", *options)
    hbiqtl("call", folder / "run", "--jobs=1")
    records = cyvcf2.VCF(str(folder / "genotypes.vcf.gz"), gts012=True)
    return SimpleNamespace(
        folder=folder,
        run=folder / "run",
        types=list(pd.read_csv(folder / "proportions.tsv", sep="\t").columns[1:]),
        dosage={record.ID: record.gt_types.astype(float) for record in records},
        variants=pd.read_parquet(folder / "run" / "variants"),
    )


@pytest.fixture
def run(study, tmp_path):
    return shutil.copytree(study.run, tmp_path / "run")


@pytest.fixture(scope="session")
def finemapped(study):
    """A copy of the run with signals. Tests leave it as it is."""
    copy = shutil.copytree(study.run, study.folder / "finemapped")
    hbiqtl("finemap", copy, "--jobs=1")
    return copy


@pytest.fixture
def mapped(finemapped, tmp_path):
    return shutil.copytree(finemapped, tmp_path / "mapped")


@pytest.fixture(scope="session")
def dense(study):
    """Every pair of the study."""
    cpgs, out = study.folder / "cpgs.txt", study.folder / "dense.tsv.gz"
    cpgs.write_text("\n".join(pd.read_parquet(study.run / "cpgs.parquet").cpg_id))
    hbiqtl("export", study.run, "--format=dense", "--cpg-file", cpgs, "--out", out, "--jobs=1")
    return pd.read_csv(out, sep="\t", engine="pyarrow")


def with_bulk(study, parts):
    bulk = pd.read_parquet(study.run / "meqtls_bulk.parquet")
    z = bulk.beta_bulk / bulk.se_bulk
    parts = [bulk.assign(cell_type="bulk", beta=bulk.beta_bulk, evidence=z.abs()), *parts]
    pair = ["cpg_id", "variant_id", "chrom", "pos", "ref", "alt", "distance"]
    return pd.concat(parts, ignore_index=True)[[*pair, "cell_type", "beta", "evidence"]]


@pytest.fixture(scope="session")
def calls(study):
    """The calibrated calls, a row for each pair and type."""
    meqtls, parts = pd.read_parquet(study.run / "meqtls.parquet"), []
    for name in study.types:
        own = meqtls[meqtls[f"lfsr_{name}"] < 0.05]
        parts.append(own.assign(cell_type=name, beta=own[f"beta_{name}"], evidence=own.neg_log10_p))
    return with_bulk(study, parts)


@pytest.fixture(scope="session")
def published(study):
    """The same for the published calls."""
    own = pd.read_parquet(study.run / "meqtls_published.parquet")
    z = own.hbi_beta.astype(float) / own.hbi_se
    return with_bulk(study, [own.assign(beta=own.hbi_beta, evidence=z.abs())])
