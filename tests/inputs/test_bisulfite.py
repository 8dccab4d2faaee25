import gzip
from collections import defaultdict

import numpy as np
import pytest

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs import bisulfite
from hbiqtl.inputs.bisulfite import Bisulfite, Sheet, read_sheet
from tests.inputs.manual import manual_table
from tests.inputs.saved_forms import saved
from tests.support import shared

BED = "{c}\t{z}\t{p}\t%s\t{n}\t{s}\t{z}\t{p}\t255,0,0\t"
MODKIT = "{n}\t{f:.2f}\t{m}\t{u}\t0\t0\t0\t0\t0\n"
FORMATS = {
    "coverage": ("", "{c}\t{p}\t{p}\t{f}\t{m}\t{u}\n"),
    "bedgraph": ('track type="bedGraph"\n', "{c}\t{z}\t{p}\t{f:.0f}\t{m}\t{u}\n"),
    "report": ("", "{c}\t{p}\t{s}\t{m}\t{u}\tCG\tCGA\n{c}\t{p}7\t+\t9\t9\tCHH\tCAA\n"),
    "ffs": ("", "{c}\t{p}\t{s}\t{m}\t{u}\tCG\tCGA\tCGAT\t\tTTCGAT\n"),
    "modkit": ("", BED % "m" + MODKIT + BED % "h" + MODKIT),
    "early modkit": ("", BED % "m,CG,0" + MODKIT.replace("\t", " ")),
    "encode": ("", BED % "." + "{n}\t{f:.0f}\n"),
    "gembs": ("", BED % "." + "{n}\t{f:.0f}\tCG\tCG\t50\n"),
    "generic": ("chr start strand coverage freqC freqT\n", "{c} {p} {s} {n} {f:.1f} 0\n"),
    "counts": ("chr,start,end,strand,coverage,numCs,numTs\n", "{c},{p},{p},{s},{n},{m},{u}\n"),
    "methylkit": (
        "chrBase\tchr\tbase\tstrand\tcoverage\tfreqC\tfreqT\n",
        "{c}.{p}\t{c}\t{p}\t{d}\t{n}\t{f:.2f}\t0\n",
    ),
}


def written(form, reads):
    header, line = FORMATS[form]
    return header + "".join(
        line.format(
            c=c, p=p, z=p - 1, s=s, d="FR"[s == "-"], m=m, u=u, n=m + u, f=100 * m / (m + u)
        )
        for c, p, s, m, u in reads
    )


def open_bisulfite(files, min_coverage, formats=None):
    return Bisulfite(Sheet(files, formats or {}), min_coverage)


def betas(matrix, *arguments):
    """By CpG and column, without the missing values."""
    found = {}
    for block in matrix.blocks(*arguments):
        ids = block.ids.to_pylist()
        assert ids == [f"{c}:{p}" for c, p in zip(block.chrom.to_pylist(), block.pos, strict=True)]
        for row, column in np.argwhere(~np.isnan(block.values)).tolist():
            assert (ids[row], column) not in found
            found[ids[row], column] = block.values[row, column]
    return found


def expected_betas(samples, min_coverage):
    counts = defaultdict(lambda: np.zeros(2))
    for column, reads in enumerate(samples):
        for chrom, pos, strand, m, u in reads:
            counts[f"{contig_key(chrom)}:{pos - (strand == '-')}", column] += m, u
    return {k: (m + 1) / (m + u + 2) for k, (m, u) in counts.items() if m + u >= min_coverage}


@pytest.mark.parametrize("form", [*FORMATS, "mixed"])
def test_formats_in_any_order_match_a_plain_merge(tmp_path, monkeypatch, form):
    # Bins of 16 bases put many CpGs across their edges.
    monkeypatch.setattr(bisulfite, "_BIN_BITS", 0)
    monkeypatch.setattr("hbiqtl.inputs.files.BLOCK_BYTES", 2000)
    rng = np.random.default_rng(0)
    cpgs = np.cumsum(rng.choice([2, 3, 5, 40], 60)).tolist()
    files, samples = {}, []
    for i, own in enumerate(FORMATS if form == "mixed" else [form] * 3):
        reads = [
            (prefix + chrom, pos + (strand == "-"), strand, *rng.integers([0, 1], 6).tolist())
            for prefix in ["chr" * (i % 2)]
            for chrom in ("2", "X")
            for pos in cpgs
            for strand in "+-"
            if i == 0 or rng.random() < 0.7
        ]
        samples.append([reads[j] for j in rng.permutation(len(reads))])
        files[f"S{i}"] = saved(
            tmp_path / f"{i}.gz", gzip.compress(written(own, samples[-1]).encode())
        )
    matrix = open_bisulfite(files, 8)
    assert betas(matrix, list(files)[::-1], 2) == expected_betas(samples[::-1], 8)


def test_strands_merged_by_the_caller(tmp_path):
    files = {
        "bismark": saved(tmp_path / "a", "1\t10\t11\t75.000000\t3\t1\n"),
        "methyldackel": saved(tmp_path / "b_merged_CpG.bedGraph", "1\t9\t11\t75\t3\t1\n"),
    }
    assert betas(open_bisulfite(files, 1)) == {("1:10", 0): 4 / 6, ("1:10", 1): 4 / 6}


def test_one_base_is_told_from_one_cpg_by_the_content_or_the_sheet(tmp_path):
    path, row = tmp_path / "D01_merged_CpG.bedGraph", "1\t9\t10\t75\t3\t1\n"

    def read(content, **formats):
        return betas(open_bisulfite({"a": saved(path, content)}, 1, formats=formats))

    assert read('track type="bedGraph"\n' + row) == {("1:10", 0): 4 / 6}
    assert read(row + "1\t10\t11\t50\t1\t1\n") == {("1:10", 0): 5 / 8}
    assert read(row, a="bedgraph") == {("1:10", 0): 4 / 6}
    assert read(row, a="bismark-merged") == {("1:9", 0): 4 / 6}
    assert read("1\t10\t-\t3\t1\tCG\tCGA\n", a="cytosine-report-0") == {("1:10", 0): 4 / 6}
    with pytest.raises(InputError, match="`format`, with bedgraph or bismark-merged"):
        read(row)
    for name in ("bismark-coverage", "modkit", "methylkit"):
        with pytest.raises(InputError, match=f"is not .*{name}"):
            read(row, a=name)


def test_rows_of_other_contexts_are_counted(tmp_path, caplog):
    path = saved(tmp_path / "a", written("report", [("1", pos, "+", 1, 1) for pos in (10, 20)]))
    with caplog.at_level("INFO", "hbiqtl"):
        betas(open_bisulfite({"a": path}, 1))
    assert "2 rows were of other contexts" in caplog.text


def test_the_manual_lists_the_formats():
    assert [row[0] for row in manual_table("priors.md", "| Format |")] == [*bisulfite.FORMATS]


def test_chromosome_23_is_kept_apart_from_x(tmp_path):
    path = saved(tmp_path / "a", written("coverage", [("23", 9, "+", 2, 0), ("X", 9, "+", 0, 2)]))
    assert betas(open_bisulfite({"a": path}, 1)) == {("23:9", 0): 3 / 4, ("X:9", 0): 1 / 4}


def test_an_odd_run_of_unstranded_bases_is_left_apart(tmp_path):
    reads = [("1", pos, "+", 1, 1) for pos in (10, 11, 12)]
    matrix = open_bisulfite({"a": saved(tmp_path / "a", written("coverage", reads))}, 1)
    assert betas(matrix) == expected_betas([reads], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("chr1\t5\t6\t50\n", "is not a file of CpG counts.*'chr1', '5', '6', '50'"),
        ("1\t5\t+\tCGA\t3\t9\t1\n", "is not a file of CpG counts"),  # methylpy
        ("1\t5\t+\tCpG\t0.5\t10\n", "is not a file of CpG counts"),  # DNMTools
        ("1\t5\t6\t.\t9\t+\t5\t6\t0,0,0\t25.5\t8\n", "impossible position or count"),  # BisSNP
        ("chr base strand coverage freqC\n1 5 + 12 0.25\n", "percentage that its counts"),
        ("chr1\t5\t5\t50\t5\t10\n", "'chr1' 5 has a percentage that its counts do not give"),
        ("chr1\t5\t900\t50\t5\t5\n", "spans more than a CpG"),
        ("chr1\t5\t+\t-1\t5\tCG\tCGA\n", "impossible position or count"),
        ("chr1\t5\t+\tNA\t5\tCG\tCGA\n", "lacks a value"),
        ("chr,start,end,strand,coverage,numCs\n1,1,1000,*,9,3\n", "spans more than a CpG"),
        ("chr,start,end,strand,coverage,freqC\n1,4,5,+,4,25\n", "is not methylkit"),
        ("chr,base,strand,coverage,freqC\n,5,+,4,25\n", "lacks a value"),
        ("chr1\t5\t+\t1\t1\tCG\tCGA\n", "no CpG has 5 reads"),
    ],
)
def test_bad_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        betas(open_bisulfite({"a": saved(tmp_path / "a", content)}, 5))


def test_sheets(tmp_path):
    a, b = saved(tmp_path / "a.cov", ""), saved(tmp_path / "b.cov", "")
    sheet = saved(tmp_path / "sheet.csv", f"Sample,File\n007,a.cov\nB,{b}\n")
    assert read_sheet(sheet) == ({"007": a, "B": b}, {})
    named = read_sheet(saved(sheet, "id,file,format\nA,a.cov,BedGraph\nB,b.cov,\n"))
    assert named.formats == {"A": "bedgraph"}
    with pytest.raises(InputError, match="'bsmap' is not one of bismark-coverage"):
        read_sheet(saved(sheet, "id,file,format\nA,a.cov,bsmap\n"))
    assert not read_sheet(saved(tmp_path / "matrix", "cpg,A\ncg1,0.5\n")).files
    for row, message in [
        ("A,b.cov", "'A' twice"),
        ("B,a.cov", "two samples"),
        ("B,c", "not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            read_sheet(saved(sheet, f"sample,file\nA,a.cov\n{row}\n"))


def _methylkit_read(f):
    methylated = round(int(f[4]) * float(f[5]) / 100)
    return f[1], int(f[2]), "+-"[f[3] == "R"], methylated, int(f[4]) - methylated


SPECIMENS = {
    "test_data.bismark.cov.gz": lambda f: (f[0], int(f[1]), "+", int(f[4]), int(f[5])),
    "test_data.cytosineReport.gz": lambda f: (f[0], int(f[1]), f[2], int(f[3]), int(f[4])),
    "HG002.modkit.bedmethyl.gz": lambda f: (f[0], int(f[2]), "+", int(f[11]), int(f[12])),
    "test1.myCpG.txt": _methylkit_read,
    "test2.myCpG.txt": _methylkit_read,
}


@pytest.mark.parametrize("name", SPECIMENS)
def test_real_specimens(name):
    path = shared(f"data/formats/bisulfite/{name}")
    content = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    lines = [line for line in content.decode().splitlines() if not line.startswith("chrBase")]
    reads = [SPECIMENS[name](line.split()) for line in lines]
    assert betas(open_bisulfite({"a": path}, 1)) == expected_betas([reads], 1)
