"""Genes and island relations, from the user's files to the tables, the report and SMR."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hbiqtl.dataset.genes import Annotator
from hbiqtl.inputs.annotations import Intervals
from hbiqtl.inputs.genes import read_genes
from hbiqtl.inputs.manifest import read_manifest
from tests.cohorts import small_cohort, table
from tests.support import hbiqtl, refusal, shared

GENES = [
    ("chr1", 101, 900, "A", "+"),
    ("chr1", 5001, 7000, "B-AS1", "-"),
    ("chr2", 11, 90, "A", "+"),
]
FORMS = {
    "bed": "{0}\t{start}\t{2}\t{3}\t0\t{4}\n",
    "gencode": (
        '{0}\tH\tgene\t{1}\t{2}\t.\t{4}\t.\tgene_id "G{1}"; gene_name "{3}"; level 2;\n'
        '{0}\tH\texon\t{1}\t{1}\t.\t{4}\t.\tgene_id "G{1}"; gene_name "other";\n'
    ),
    "ucsc": (
        '{0}\trefGene\texon\t{1}\t{1}\t.\t{4}\t.\tgene_id "{3}"; transcript_id "T{1}";\n'
        '{0}\trefGene\tCDS\t{2}\t{2}\t.\t{4}\t0\tgene_id "{3}"; transcript_id "T{1}";\n'
    ),
    "gff3": (
        "{0}\tE\tchromosome\t1\t99999\t.\t.\t.\tID=chromosome:1\n###\n"
        "{0}\tE\tncRNA_gene\t{1}\t{2}\t.\t{4}\t.\tID=gene:G{1};Name={3};gene_id=G{1}\n"
    ),
}


def text_of(genes, form):
    rows = (FORMS[form].format(*gene, start=gene[1] - 1) for gene in genes)
    return "#!genome-build GRCh37\n" + "".join(rows)


def annotator(genes, contigs=("1", "2"), manifest=None):
    return Annotator(manifest, genes, None, {name: name for name in contigs}, 22)


def plain_genes(genes, chrom, pos):
    return sorted(
        {
            name
            for where, start, end, name, strand in genes
            if where.removeprefix("chr") == chrom
            and start - 1500 * (strand != "-") <= pos <= end + 1500 * (strand != "+")
        }
    )


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_gene_file_gives_the_same_spans(form, tmp_path):
    path = tmp_path / "genes"
    path.write_bytes(gzip.compress(text_of(GENES, form).replace("\n", "\r\n").encode()))
    spans = annotator(read_genes(path)).spans.select(["chrom", "start", "end", "gene", "strand"])
    assert [tuple(row.values()) for row in spans.to_pylist()] == [
        (chrom.removeprefix("chr"), *rest) for chrom, *rest in GENES
    ]


def test_a_cpg_has_the_genes_that_a_plain_search_finds():
    rng = np.random.default_rng(0)
    start, group = rng.integers(0, 60_000, 60), rng.integers(0, 20, 60)
    end, names = start + rng.integers(1, 3000, 60), [f"G{i}" for i in range(20)]
    chrom, strand = rng.choice(["chr1", "chr2", "chr9"], 60), rng.choice(list("+-."), 60)
    genes = list(zip(chrom, start + 1, end, np.array(names)[group], strand, strict=True))
    pos = np.r_[rng.integers(1, 65_000, 300), start - 1499, start - 1500, end + 1500, end + 1501]
    pos = np.maximum(pos, 1)
    where = rng.choice(["1", "2"], len(pos)).tolist()
    cpgs = pa.table({"cpg_id": list(map(str, range(len(pos)))), "chrom": where, "pos": pos})
    intervals = Intervals(pa.array(chrom), start, end, group, names, pa.array(strand))
    expected = [";".join(plain_genes(genes, *cpg)) or None for cpg in zip(where, pos, strict=True)]
    assert annotator(intervals).annotate(cpgs)["gene"].to_pylist() == expected
    assert None in expected and any(";" in (one or "") for one in expected)


@pytest.fixture(scope="module")
def cohort():
    return small_cohort()


def test_genes_of_a_gtf_reach_the_cpgs_the_report_and_smr_without_the_file(cohort, tmp_path):
    genes = [
        (f"chr{cpg.CHR}", cpg.BP - 9, cpg.BP + 90_000, f"G<{i}>", "+-"[i % 2])
        for i, cpg in enumerate(cohort.cpgs[::2].itertuples())
    ]
    (tmp_path / "genes.gtf").write_text(text_of(genes, "gencode"))
    options = ["--genes", tmp_path / "genes.gtf", "--chunk-pairs", 500]
    expected = {c.Index: plain_genes(genes, c.CHR, c.BP) for c in cohort.cpgs.itertuples()}
    shown = hbiqtl("check", *cohort.write(tmp_path), *options)
    assert f"CpGs with a gene: {sum(map(bool, expected.values()))} of 60" in shown
    run = cohort.fit(tmp_path, *options)
    (tmp_path / "genes.gtf").unlink()
    shutil.rmtree(tmp_path / "run.cache")

    hbiqtl("call", run, "--jobs", 1)
    cpgs = table(run, "cpgs.parquet")
    assert cpgs["gene"].fillna("").tolist() == [";".join(own) for own in expected.values()]
    assert cpgs["island_relation"].isna().all()

    hbiqtl("export", run, "--format", "smr", "--out", tmp_path / "smr.txt", "--jobs", 1)
    probes = pd.read_csv(tmp_path / "smr.txt", sep="\t").drop_duplicates(["Probe", "Gene"])
    assert probes["Probe"].is_unique and {*probes["Orientation"].dropna()} == {"+", "-"}
    for row in probes.fillna("").itertuples():
        strands = {gene[4] for gene in genes if gene[3] in expected[row.Probe]}
        assert row.Gene == "|".join(expected[row.Probe])
        assert row.Orientation == (strands.pop() if len(strands) == 1 else "")

    hbiqtl("report", run, "--signals", 0)
    gene = cpgs["gene"][cpgs["significant"]].dropna().iloc[0].split(";")[0]
    assert gene.replace("<", "&lt;").replace(">", "&gt;") in (run / "report.html").read_text()


def test_a_manifest_gives_genes_and_islands_to_untested_cpgs_too(cohort, tmp_path):
    manifest = cohort.cpgs.set_axis(["MAPINFO", "CHR"], axis=1)[:-1].assign(
        UCSC_RefGene_Name=["B;A;B", *[""] * 58], Relation_to_UCSC_CpG_Island=["", *["N_Shore"] * 58]
    )
    manifest.to_csv(tmp_path / "manifest.csv", index_label="IlmnID")
    options = cohort.write(tmp_path)
    cohort.methylation.to_csv(tmp_path / "methylation.tsv", sep="\t", index_label="probe")
    run, chosen = tmp_path / "run", ["--cpg", "cg0001", "--jobs", 1]
    hbiqtl("fit", *options, "--positions", tmp_path / "manifest.csv", "--out", run, *chosen)
    hbiqtl("call", run, "--jobs", 1)
    found = table(run, "cpgs.parquet")[["gene", "island_relation"]].fillna("").to_numpy().tolist()
    assert found == [["A;B", "OpenSea"], *[["", "N_Shore"]] * 58, ["", ""]]
    spans = pd.read_parquet(run / "genes.parquet")
    assert spans["gene"].tolist() == ["A", "B"] and spans["from_probes"].all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of(GENES, "gencode") + "chr2\tH\tgene\t5", "Is the file cut short?"),
        (text_of([("NC_1", 1, 9, "A", "+")], "gencode"), "none of the genotypes' chromosomes"),
        (text_of([("chr1", 9, 1, "A", "+")], "gencode"), "runs from 9 to 1"),
        ("chr1\tH\tpeak\t1\t9\t.\t+\t.\tscore 3;\n", "names no genes"),
        ("chr1\t1\t9\nchr1\t11\t19\n", "name in the fourth column"),
    ],
)
def test_a_bad_gene_file_stops_the_scan_before_it_begins(cohort, tmp_path, text, message):
    (tmp_path / "genes").write_text(text)
    options = [*cohort.write(tmp_path), "--genes", tmp_path / "genes", "--jobs", 1]
    assert message in refusal("fit", *options, "--out", tmp_path / "run")
    assert not (tmp_path / "run" / "run.json").exists()


def test_the_450k_manifest_agrees_with_pandas_and_with_ucscs_islands():
    path = shared("data/manifest-450k/hm450_hg19.tsv.gz")
    rows = pd.read_csv(path, sep="\t", dtype={"chr": str}).query("chr == '22'")
    manifest = read_manifest(path)
    cpgs = pa.table({"cpg_id": pa.array(rows["probe"].tolist())})
    found = annotator(manifest, ["22"], manifest).annotate(cpgs).to_pandas()
    genes = [";".join(sorted({*cell.split(";")})) for cell in rows["gene"].fillna("")]
    assert found["gene"].fillna("").tolist() == genes
    islands = pd.read_csv(
        shared("data/annotation-hg19/CpGIsland.hg19.bed.gz"), sep="\t", header=None
    )
    bounds = islands[islands[0] == "chr22"][[1, 2]].to_numpy()
    inside = np.searchsorted(np.sort(bounds.ravel()), rows["pos"]) % 2 == 1
    assert ((found["island_relation"] == "Island") == inside).mean() > 0.99
