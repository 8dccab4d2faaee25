"""Signals whose variant lies under the array's probe."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hbiqtl.inputs.manifest import read_manifest
from hbiqtl.inputs.probes import footprints
from hbiqtl.inputs.tables import read_table
from tests.cohorts import small_cohort, table
from tests.support import hbiqtl, shared


def spans(path, ids):
    manifest = read_manifest(path).at(pa.array(ids))
    return np.column_stack(footprints(manifest.sides, manifest.designs)).tolist()


@pytest.mark.parametrize(
    ("header", "before", "after"),
    [
        ("Strand,Infinium_Design_Type", "R", "F"),
        ("mapFlag_A,type", "0", "16"),
        ("probe_strand,designType", "+", "-"),
    ],
)
def test_a_probe_reads_51_bases_on_its_side(header, before, after, tmp_path):
    rows = [f"{after},II", f"{after},I", f"{before},II", f"{before},I", f"{after},", ","]
    lines = [f"probe,chr,pos,{header}", *(f"cg{i},1,{i + 99},{row}" for i, row in enumerate(rows))]
    (tmp_path / "m.csv").write_text("\n".join(lines) + "\n")
    found = spans(tmp_path / "m.csv", [f"cg{i}" for i in range(7)])
    assert found == [[0, 50], [-1, 49], [-49, 1], [-48, 2], [-1, 50], [-49, 50], [-49, 50]]


@pytest.mark.parametrize(
    "text",
    [
        "IlmnID,CHR,MAPINFO,Strand,Strand_CO\ncg1,1,99,F,O\n",
        "probe,chr,pos,strand\ncg1,1,99,+\n",
        "Probe_ID,chr,pos,mapFlag_A\ncg1_TC21,1,99,0\ncg1_BC21,1,99,16\n",
    ],
)
def test_a_side_that_could_be_either_counts_as_both(text, tmp_path):
    (tmp_path / "m.csv").write_text(text)
    assert spans(tmp_path / "m.csv", ["cg1"]) == [[-49, 50]]


def test_real_probes_cover_the_neighbouring_cpgs_that_their_sequences_show():
    path = shared("data/formats/illumina-geo/hm450_manifest_excerpt.csv")
    probes = read_table(path)
    probes = pd.DataFrame(probes.rows, columns=probes.columns).query("Strand != ''")
    sites = pd.read_csv(
        shared("data/manifest-450k/hm450_hg19.tsv.gz"), sep="\t", dtype={"chr": str}
    )
    seen = []
    for probe, (first, last) in zip(
        probes.itertuples(), spans(path, [*probes.IlmnID]), strict=True
    ):
        offsets = sites["pos"][sites["chr"] == probe.CHR] - int(probe.MAPINFO)
        for offset in offsets[offsets.between(first, last) & (offsets != 0)].astype(int):
            # The base that pairs with a methylated C is a G, or R where it may be either.
            base = last - offset if probe.Strand == "F" else offset + 1 - first
            assert (probe.AlleleB_ProbeSeq or probe.AlleleA_ProbeSeq)[base] in "GR"
            seen.append(probe.Strand)
    assert seen.count("F") >= 3 and seen.count("R") >= 3


def test_finemap_marks_and_counts_them(tmp_path):
    cohort = small_cohort()
    # Each CpG's variant was 500 bp before it. Now it is this far from it.
    distance = np.resize([-60, -49, -5, 1, 50, 51, -50], 60)
    manifest = cohort.cpgs.assign(BP=cohort.cpgs["BP"] - 500 - distance, gene="G")
    manifest["Strand"] = np.resize(["F", "R", "", "F", "R"], 60)
    cohort.variants.loc[::2, "ref"] = "ACC"
    names = {name: f"site{i}" for i, name in enumerate(manifest.index[-9:])}
    manifest, options = manifest.rename(names), cohort.write(tmp_path)
    manifest.to_csv(tmp_path / "manifest.csv", index_label="IlmnID")
    cohort.methylation.rename(names).to_csv(tmp_path / "methylation.tsv", sep="\t")

    def finemapped(run, *more):
        positions = ["--positions", tmp_path / "manifest.csv", "--chunk-pairs", 500]
        hbiqtl("fit", *options, *positions, "--out", run, "--jobs", 1, *more)
        hbiqtl("call", run, "--jobs", 1)
        return hbiqtl("finemap", run, "--jobs", 1), table(run, "signals.parquet")

    summary, signals = finemapped(tmp_path / "run")
    sets = table(tmp_path / "run", "credible_sets.parquet")
    covered = {"F": range(-1, 51), "R": range(-49, 3), "": range(-49, 51)}
    under = {
        (row.cpg_id, row.signal)
        for row in sets.itertuples()
        for base in range(len(row.ref))
        if row.pos + base - row.cpg_pos in covered[manifest["Strand"][row.cpg_id]]
    }
    expected = [
        None if row.cpg_id in names.values() else (row.cpg_id, row.signal) in under
        for row in signals.itertuples()
    ]
    assert signals["under_probe"].tolist() == expected and {*expected} == {None, True, False}
    assert (signals["gene"] == "G").all()
    rows = summary.partition("Under the probe")[2].split("\n")
    counted = [row.split()[-1] for row in rows if row.startswith(("shared", "confined", "unres"))]
    assert sum(map(int, counted)) == expected.count(True)

    summary, signals = finemapped(tmp_path / "as_is", "--scale", "as-is")
    assert len(signals) and signals["under_probe"].isna().all() and "probe" not in summary
