import itertools

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hbiqtl.dataset.beta_matrix import read_beta
from hbiqtl.errors import InputError
from hbiqtl.inputs import files
from hbiqtl.inputs import matrix as matrix_module
from hbiqtl.inputs.manifest import read_positions
from hbiqtl.inputs.matrix import open_matrix, restricted
from hbiqtl.inputs.probes import ProbeIndex, base_ids
from tests.inputs.saved_forms import FORMS_OF_NAMED_TABLES, joined, saved
from tests.support import shared

SAMPLES = ["007", "1e5", "S2"]
IDS, CHROM, POS = ["cg03", "cg01", "cg02"], ["22", "X", "22"], [900, 100, 900]
CELLS = [["0.5", "0.25", "NA"], ["0.125", "0.75", "0.875"], ["1", "0", "0.375"]]
VALUES = np.array([[0.5, 0.25, np.nan], [0.125, 0.75, 0.875], [1, 0, 0.375]])


@pytest.fixture
def file(tmp_path):
    return lambda content: saved(tmp_path / "matrix.txt", content)


def laid_out(header, pattern, samples=True):
    rows = [header.split() + SAMPLES * samples]
    for i, (cpg, chrom, pos) in enumerate(zip(IDS, CHROM, POS, strict=True)):
        leading = pattern.format(id=cpg, chrom=chrom, pos=pos, start=pos - 1, after=pos + 1)
        rows.append(leading.split() + CELLS[i] * samples)
    return rows


def whole(matrix, *arguments, only=None):
    blocks = matrix.blocks(*arguments)
    blocks = list(restricted(blocks, only) if only else blocks)
    assert all(block.values.flags.c_contiguous for block in blocks)
    ids = [name for block in blocks for name in block.ids.to_pylist()]
    values = np.concatenate([block.values for block in blocks])
    if not matrix.has_positions:
        return ids, None, None, values
    chrom = [name for block in blocks for name in block.chrom.to_pylist()]
    return ids, chrom, np.concatenate([block.pos for block in blocks]).tolist(), values


def assert_is_the_matrix(path):
    matrix = open_matrix(path)
    assert matrix.samples == SAMPLES
    *sites, values = whole(matrix, ["S2", "007"])
    assert sites == [IDS, CHROM, POS]
    assert_array_equal(values, VALUES[:, [2, 0]])


LAYOUTS = [
    ("probe BP CHR", "{id} {pos} {chrom}"),
    ("PROBE chr bp", "{id} {chrom} {pos}"),
    ("#chr start end phenotype_id", "{chrom} {start} {pos} {id}"),
    ("#Chr start end pid gid strand", "{chrom} {start} {after} {id} . +"),
    ("#chr start end gene size orientation", "{chrom} {start} {pos} {id} 1049 -"),
    ("seqnames start end width strand cpg", "{chrom} {pos} {after} 2 * {id}"),
    ("chr start end cpg", "{chrom} {pos} {pos} {id}"),
    ("IlmnID CHR MAPINFO UCSC_RefGene_Name", "{id} {chrom} {pos} A;B"),
    ("CpG_chrm CpG_beg CpG_end Probe_ID", "{chrom} {start} {after} {id}"),
    ("geneid chr left right", "{id} {chrom} {pos} {after}"),
    ("probe_id type start end chromosome", "{id} II {start} {after} {chrom}"),
    ("cpg chr start end", "{id} {chrom} {pos} {pos}"),
    ("name chrom chromStart chromEnd", "{id} {chrom} {start} {pos}"),
    ("Probe_ID CpG_chrm CpG_beg", "{id} {chrom} {start}"),
    ("cpg seqnames start end", "{id} {chrom} {pos} {after}"),
]


@pytest.mark.parametrize(("header", "pattern"), LAYOUTS)
def test_layouts_with_positions(file, header, pattern):
    assert_is_the_matrix(file(joined(laid_out(header, pattern))))


@pytest.mark.parametrize("form", FORMS_OF_NAMED_TABLES)
def test_saved_forms(file, form):
    assert_is_the_matrix(file(FORMS_OF_NAMED_TABLES[form](laid_out(*LAYOUTS[0]))))


@pytest.mark.parametrize(("header", "pattern"), [*LAYOUTS, ("", "{chrom} {start} {after} {id}")])
def test_files_of_positions(file, header, pattern):
    positions = read_positions(file(joined(laid_out(header, pattern, samples=False))))
    found = positions.at(pa.array(["cg01", "cg99", "cg03_TC21"]))
    assert (found.chrom.to_pylist(), found.pos.tolist()) == (["X", None, "22"], [100, -1, 900])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cpg\tchr\ncg1\t1\n", "needs columns for the CpG"),
        ("cg1\t1\t500\n", "has no header"),
        ("cpg\tchr\tpos\ncg1\t1\t5\ncg1\tchr1\t5\ncg1\t2\t5\n", "'cg1' at both 1:5 and 2:5"),
        ("cpg\tchr\tpos\ncg1\t1\t5.5\n", "5.5 is not a position"),
        (
            "cpg\tchr\tstart\ncg1\t1\t5\n",
            "'start' counts from 0 or from 1.*--first-base.*chromStart",
        ),
        ("cpg\tchr\tstart\tend\ncg1\t1\t5\t6\n", "counts from 0 or from 1"),
        ("cpg\tchr\tpos\ncg1\t0\t0\n", "gives no CpG a position"),
    ],
)
def test_bad_positions(file, content, message):
    with pytest.raises(InputError, match=message):
        read_positions(file(content))


@pytest.mark.parametrize("first_base", [0, 1])
def test_the_option_settles_only_a_start_that_is_in_doubt(file, first_base):
    path = file("cpg\tchr\tstart\tend\tA\ncg1\t1\t5\t6\t0.5\n")
    assert read_positions(path, first_base).pos.tolist() == [6 - first_base]
    assert whole(open_matrix(path, first_base))[2] == [6 - first_base]
    for header, pattern in LAYOUTS:
        assert whole(open_matrix(file(joined(laid_out(header, pattern))), first_base))[2] == POS


def test_missing_and_infinite_values(file):
    cells = ["NA", "NaN", "", "null", "Inf", "-Inf", "-3.5"]
    *_, values = whole(open_matrix(file(joined([["cpg", *"ABCDEFG"], ["cg1", *cells]]))))
    assert_array_equal(values, [[np.nan] * 6 + [-3.5]])


def test_unknown_positions_and_absent_ids(file):
    path = file("probe\tBP\tCHR\tA\na\tNA\t1\t.5\nb\t5\tNA\t.5\nc\t0\t0\t.5\nd\t1e+05\t2\t.5\n")
    assert whole(open_matrix(path))[2] == [-1, -1, -1, 100_000]
    assert whole(open_matrix(file("chr\tpos\tA\nchr1\t7\t0.5\n")))[0] == ["chr1:7"]


def test_annotation_columns_are_not_samples(file):
    header = ["ID_REF", "Symbol", "S1", "Detection Pval", "S2", "Detection Pval"]
    matrix = open_matrix(file(joined([header, ["cg1", "TP53", "0.5", "0", "0.25", "0.01"]])))
    assert matrix.samples == ["S1", "S2"]
    assert matrix.notes == [f"{matrix.path}: 3 columns are not samples' values."]
    assert whole(matrix)[3].tolist() == [[0.5, 0.25]]


SEVERAL_COLUMNS = [
    ["{}"],
    ["{}.AVG_Beta", "{}.Signal_A", "{}.Signal_B", "{}.Avg_NBEADS_A", "{}.Detection Pval"],
    ["{}_beta", "{}_cov"],
    ["{}", "Detection Pval"],
    ["{}", "{} Methylated signal", "{} Unmethylated signal", "{}.detP"],
]


@pytest.mark.parametrize("seed", range(3))
def test_every_layout_gives_the_same_matrix(file, seed):
    rng = np.random.default_rng(seed)
    values, pos = rng.random((7, 3)), rng.integers(1, 10**8, 7).tolist()
    ids, chrom = [f"cg{i}" for i in rng.permutation(7)], rng.choice(["1", "X"], 7).tolist()
    for (header, pattern), measures in itertools.product(LAYOUTS, SEVERAL_COLUMNS):
        rows = [header.split() + [m.format(sample) for sample in SAMPLES for m in measures]]
        for cpg, c, at, row in zip(ids, chrom, pos, values.tolist(), strict=True):
            cells = [cell for value in row for cell in [repr(value)] + ["0"] * (len(measures) - 1)]
            rows.append(
                pattern.format(id=cpg, chrom=c, pos=at, start=at - 1, after=at + 1).split() + cells
            )
        matrix = open_matrix(file(joined(rows)))
        *sites, found = whole(matrix)
        assert (matrix.samples, sites) == (SAMPLES, [ids, chrom, pos]), rows[0]
        assert_array_equal(found, values)


def test_a_bed_that_r_numbered_counts_from_0(file):
    assert_is_the_matrix(
        file(FORMS_OF_NAMED_TABLES["write.csv with row numbers"](laid_out(*LAYOUTS[2])))
    )


def test_names_that_only_resemble_a_measure_are_samples(file):
    names = ["Pancreas_beta", "Liver", "100_methylated"]
    assert open_matrix(file(joined([["cpg", *names], ["cg1", *CELLS[1]]]))).samples == names


def test_an_exactly_repeated_row_counts_once(file):
    rows = laid_out(*LAYOUTS[0])
    found = read_beta(open_matrix(file(joined([*rows[:2], *rows[1:], rows[2]]))), SAMPLES, 1)
    assert (found.ids.to_pylist(), found.pos.tolist()) == (IDS, POS)
    assert_array_equal(found.values, VALUES)
    for other in ([*rows[1][:-1], "0.5"], ["cg03", "901", *rows[1][2:]]):
        with pytest.raises(InputError, match="two rows for 'cg03', with different"):
            read_beta(open_matrix(file(joined([*rows, other]))), SAMPLES, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cpg\tA\tA\ncg1\t0.5\t0.5\n", "two columns for sample 'A'"),
        ("cpg\tA\t\tB\ncg1\t0.5\t0.5\t0.5\n", "column 3 has values but no sample ID"),
        ("cpg\tA\tB\ncg1\t0.5\t0.5\t0.5\n", "name missing from the header"),
        ("probe\tBP\tCHR\tA\ncg1\t500\t1\t0.5\t0.5\n", "name missing from the header"),
        ("chr\tstart\tend\tid\tA\n1\t500\t501\tcg1\t0.5\t0.5\n", "name missing from the header"),
        ("id\tcg00000001\tcg00000002\nA\t0.5\t0.5\n", "Transpose"),
        ("cpg\tA\n", "no rows"),
        ("ID_REF\tA Unmethylated signal\tA Methylated signal\ncg1\t70\t15\n", "intensities"),
        ("TargetID\tA.Signal_A\tA.Signal_B\tA.Pval\ncg1\t70\t15\t0\n", "intensities"),
        ("cpg\tA.Detection Pval\ncg1\t0.01\n", "no columns of numbers"),
        ("A\tB\n0.5\t0.5\n", "no column of CpG IDs"),
        ("cpg\tA\tB\ncg1\t0.5x\t0.5\n", "'0.5x' is not a number"),
        ("cpg\tA\ncg1\t0.5\n\t0.5\n", "row 2 has no CpG ID"),
        ("cpg\tA\ncg1\t0.5\ncg2\t0.75\nTotal\t1.25\n", "'Total' is not a CpG"),
    ],
)
def test_what_could_be_misread_is_refused(file, content, message):
    with pytest.raises(InputError, match=message):
        whole(open_matrix(file(content)))


def test_limits(file, monkeypatch):
    names = [f"S{i}" for i in range(100_001)]
    with pytest.raises(InputError, match="100,001 samples; the limit is 100,000"):
        open_matrix(file(joined([["cpg", *names], ["cg1", *["1"] * len(names)]])))
    monkeypatch.setattr(matrix_module, "MAX_CPGS", 100)
    with pytest.raises(InputError, match="200 CpGs, by its size; the limit is 100"):
        open_matrix(file("cpg\tA\n" + "cg1\t0.5\n" * 200))
    with pytest.raises(InputError, match="101 CpGs"):
        whole(open_matrix(file("cpg\tA\n" + "cg1\t0.5\n" * 101)))


@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_are_small_and_in_order(file, monkeypatch, threads):
    monkeypatch.setattr(files, "BLOCK_BYTES", 1000)
    values = np.random.default_rng(0).normal(size=(500, 6))
    rows = [[f"cg{i}", *map(repr, row)] for i, row in enumerate(values.tolist())]
    matrix = open_matrix(file(joined([["cpg", *"ABCDEF"], *rows])))
    assert max(len(block.ids) for block in matrix.blocks(threads=threads)) < 12
    ids, _, _, read = whole(matrix, list("FBD"), threads)
    assert ids == [row[0] for row in rows]
    assert_array_equal(read, values[:, [5, 1, 3]])
    assert matrix.estimated_rows() == 500


def test_epicv2_suffixes_are_kept_and_joins_fall_back(file):
    ids = ["cg01_TC21", "cg01_TC22", "cg02_BO11", "cg03", "ch.1.5F_BC21", "gene_TC21"]
    assert base_ids(pa.array(ids)).to_pylist() == [
        "cg01",
        "cg01",
        "cg02",
        "cg03",
        "ch.1.5F",
        ids[5],
    ]
    matrix = open_matrix(file(joined([["cpg", "A"], *([name, "0.5"] for name in ids)])))
    assert whole(matrix, only={"cg01", "cg03_BC11"})[0] == ["cg01_TC21", "cg01_TC22", "cg03"]
    assert whole(matrix, only={"cg01_TC22"})[0] == ["cg01_TC22"]
    found = ProbeIndex(ids).find(pa.array(["cg01_TC22", "cg01", "cg03_TC11", "cg02_TC11"]))
    assert found.tolist() == [1, 0, 3, -1]
    positions = read_positions(file("IlmnID,Name,CHR,MAPINFO\ncg01_TC21,cg01,chr1,9\n"))
    assert positions.at(pa.array(["cg01", "cg01_TC22"])).pos.tolist() == [9, 9]


@pytest.mark.parametrize(
    "name", ["r_write_csv.csv", "r_write_table_default.txt", "r_write_table_tab.tsv"]
)
def test_matrices_from_r(name):
    matrix = open_matrix(shared(f"data/formats/matrices/{name}"))
    ids, _, _, values = whole(matrix)
    source = open_matrix(shared("data/gse42861-whole-blood/epidish_beta.tsv.gz"))
    source_ids, _, _, expected = whole(source, matrix.samples, only=ids)
    assert (ids, values.shape) == (source_ids, (20, 6))
    # The source keeps six significant digits.
    assert_allclose(values, expected, rtol=1e-5)


def test_geo_series_matrix_with_the_450k_manifest():
    matrix = open_matrix(shared("data/formats/illumina-geo/GSE41169_series_matrix_excerpt.txt"))
    ids, _, _, values = whole(matrix)
    assert matrix.samples == [f"GSM100966{i}" for i in range(5)]
    assert (values.shape, values[0, 0], values[-1, -1]) == ((37, 5), 0.4549308, 0.06418935)
    full = read_positions(shared("data/manifest-450k/hm450_hg19.tsv.gz"))
    assert (full.at(pa.array(ids)).pos > 0).all()
    excerpt = read_positions(shared("data/formats/illumina-geo/hm450_manifest_excerpt.csv"))
    found = full.at(excerpt.ids)
    assert len(excerpt.ids) == 16
    assert (found.chrom, found.pos.tolist()) == (excerpt.chrom, excerpt.pos.tolist())


def test_qtltools_phenotypes():
    matrix = open_matrix(shared("data/geuvadis-chr22/expression.bed.gz"))
    ids, chrom, pos, values = whole(matrix)
    assert (matrix.samples[0], values.shape) == ("HG00096", (429, 358))
    assert (ids[0], chrom[0], pos[0]) == ("ENSG00000215270.3", "chr22", 16122720)
