import numpy as np
import pandas as pd
import pytest

from tests.reference import downstream as reference
from tests.support import hbiqtl, refusal


@pytest.mark.parametrize(("r2", "distance"), [(0.1, 10**6), (0.7, 20_000)])
def test_clumps_match_the_plain_twin(study, run, calls, r2, distance):
    printed = hbiqtl("clump", run, "--r2", r2, "--max-distance", distance, "--jobs=1")
    clumps, members = (
        pd.read_parquet(run / f"{name}.parquet") for name in ("clumps", "clump_members")
    )
    assert clumps.clump_id.tolist() == list(range(len(clumps)))
    assert f" {(clumps.cell_type == 'bulk').sum():,}" in printed.splitlines()[-1]
    found = members.assign(index=clumps.variant_id[members.clump_id].to_numpy())
    found = found.set_index(["cpg_id", "cell_type", "variant_id"])["index"].to_dict()
    expected = {}
    for key, rows in calls.groupby(["cpg_id", "cell_type"]):
        ids = rows.variant_id.to_numpy()
        dosages, strength = [study.dosage[name] for name in ids], rows.evidence.round(7).to_numpy()
        index = reference.clump(dosages, rows.pos.to_numpy(), strength, r2, distance)
        expected |= {(*key, name): ids[i] for name, i in zip(ids, index, strict=True)}
    assert found == expected and len(members) == len(calls)
    spans = members.groupby("clump_id").pos.agg(["size", "min", "max"])
    assert np.array_equal(spans, clumps[["n_members", "start", "end"]])
    evidence = clumps.merge(calls, "left", ["cpg_id", "cell_type", "variant_id"]).evidence
    by_strength = evidence.round(7).groupby([clumps.cpg_id, clumps.cell_type])
    assert "not independent signals" in printed
    assert (by_strength.rank("first", ascending=False) == clumps["rank"]).all()


def test_published_calls(run):
    hbiqtl("clump", run, "--calls=published", "--jobs=1")
    members = pd.read_parquet(run / "clump_members.parquet").query("cell_type != 'bulk'")
    published = pd.read_parquet(run / "meqtls_published.parquet")
    both = members.merge(published, on=["cpg_id", "variant_id", "cell_type"])
    assert len(both) == len(members) == len(published) > 0
    np.testing.assert_allclose(both.z, both.hbi_beta / both.hbi_se)


def test_workers_give_the_same_clumps(run):
    tables = []
    for jobs in (1, 2):
        hbiqtl("clump", run, "--jobs", jobs)
        tables.append(pd.read_parquet(run / "clump_members.parquet"))
    pd.testing.assert_frame_equal(*tables)


def test_every_command_copes_with_no_calls(study, run):
    hbiqtl("call", run, "--fdr=0", "--jobs=1", "--overwrite")
    data = study.folder
    hbiqtl("clump", run, "--jobs=1")
    hbiqtl("coloc", run, "--gwas", f"t={data / 'gwas.tsv.gz'}")
    hbiqtl("replicate", run, "--against", data / "replication.tsv")
    genes = ["--genes", data / "genes.bed", "--gene-sets", data / "gene_sets.gmt"]
    hbiqtl("enrich", run, "--annotation", f"e={data / 'enhancers.bed'}", *genes)
    assert "0 rows" in hbiqtl("export", run, "--format=smr", "--out", run / "smr.txt")
    for name in ("clumps", "clump_members", "coloc", "coloc_enrichment", "replication_pairs"):
        table = pd.read_parquet(run / f"{name}.parquet")
        assert table.empty and ("verdict" if name == "coloc" else "cell_type") in table
    for name in ("annotations", "gene_sets"):
        assert pd.read_parquet(run / f"enrichment_{name}.parquet").p_value.isna().all()


def test_says_what_must_come_first(run, tmp_path):
    assert "not a folder from `fit`" in refusal("clump", tmp_path)
    (run / "stages" / "call.json").unlink()
    assert "`hbiqtl call`" in refusal("clump", run)
