import gzip
import os

import numpy as np
import pandas as pd
import pysam
import pytest
from numpy.testing import assert_array_equal

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs import files
from hbiqtl.inputs.fields import parse_number
from hbiqtl.inputs.tables import read_ids, read_table, stream_table
from tests.inputs.saved_forms import FORMS, joined, saved
from tests.support import SHARED, shared

ROWS = [
    ["sample", "CD4T", "age", "PC1"],
    ["007", "0.25", "41", "-1.5e-3"],
    ["1e5", "0.125", "NA", "2.75"],
    ["S3", "0.5", "67", "-0.0625"],
]
VALUES = [[0.25, 41, -0.0015], [0.125, np.nan, 2.75], [0.5, 67, -0.0625]]


@pytest.fixture
def file(tmp_path):
    return lambda content: saved(tmp_path / "table.txt", content)


def streamed(path, text, numbers, threads=1, **options):
    blocks = list(stream_table(path, **options).blocks(text, numbers, threads))
    strings = [[s for block in blocks for s in block.text[i].to_pylist()] for i in range(len(text))]
    return strings, np.concatenate([block.numbers for block in blocks])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("as_if_wide", [False, True])
def test_every_saved_form_gives_the_same_table(file, monkeypatch, form, as_if_wide):
    if as_if_wide:
        monkeypatch.setattr("hbiqtl.inputs.delimited._MAX_WIDTH_BY_COLUMN", 0)
    path = file(FORMS[form](ROWS))
    table = read_table(path)
    assert table.columns[1:] == ROWS[0][1:]
    assert [row[0] for row in table.rows] == ["007", "1e5", "S3"]
    assert_array_equal(np.column_stack([table.numbers(n) for n in ("cd4t", "AGE", "pc1")]), VALUES)
    strings, numbers = streamed(path, [0], [1, 2, 3])
    assert strings == [["007", "1e5", "S3"]]
    assert_array_equal(numbers, VALUES)


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        (
            "id,name\nD1,Sample 1\nD2,Sample 2\n",
            ["id", "name"],
            [["D1", "Sample 1"], ["D2", "Sample 2"]],
        ),
        ("id,gene\na,X;Y\nb,Z;W\n", ["id", "gene"], [["a", "X;Y"], ["b", "Z;W"]]),
        (
            'id,note\na,"two\nlines"\nb,"5"" x"\n',
            ["id", "note"],
            [["a", "two lines"], ["b", '5" x']],
        ),
        ("id A B C\nsex M F M\nage 1 2 3\n", ["id", *"ABC"], [["sex", *"MFM"], ["age", *"123"]]),
        ("my blood study\nid A B\nage 1 2\n", ["id", "A", "B"], [["age", "1", "2"]]),
        ("Wave,2,\nid,A,B\nage,1,2\n", ["id", "A", "B"], [["age", "1", "2"]]),
        ("Wave 2\ncpg\t101\t102\nx\t1\t2\n", ["cpg", "101", "102"], [["x", "1", "2"]]),
        ("# two words\nid age\nS1 4\n", ["id", "age"], [["S1", "4"]]),
        ("#IID\tsex\nS1\tF\n", ["IID", "sex"], [["S1", "F"]]),
        ('"age"\n"S1" 4\n"S2" 5\n', ["", "age"], [["S1", "4"], ["S2", "5"]]),
        ("a\tb\tc\nx\t1\t\ny\t2\t\n", ["a", "b", "c"], [["x", "1", ""], ["y", "2", ""]]),
        ("a\tb\n", ["a", "b"], []),
        ('id,"age\n(y)",note\na,1,"x\n"\n', ["id", "age (y)", "note"], [["a", "1", "x"]]),
    ],
)
def test_awkward_layouts(file, content, columns, rows):
    table = read_table(file(content))
    assert (table.columns, table.rows) == (columns, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id\tx\nK\xf6ln\t1\n".encode("latin-1"), "not UTF-8"),
        ("id\tx\na\t1\n".encode("utf-16"), "not UTF-8"),
        ("id\tx\na\t1\n".encode("utf-16-le"), "not UTF-8"),
        (b"PK\x03\x04....", "workbook"),
        ("", "is empty"),
        ("id\tx\ty\na\t1\t2\nb\t3\nc\t4\t5\n", "line 3: has 2 fields where the table has 3"),
        ("id\tx\na\t1\nb\t3\t4\nc\t5\n", "line 3: has 3 fields"),
        ("id,x\na,0,5\nb,0.5\nc,0.5\n", "line 2: has 3 fields"),
        ("id\tx\na\t1\t2\t3\nb\t4\t5\t6\n", "header above line 2 has 2 names"),
        ("#id\tx\na\t1\t2\t.5\nb\t4\t5\t.6\n", "line 2 has 2 names, but the rows have 4"),
        ("a\t0.5\nb\t0.7\n", "Add a header row"),
        ('id,x\na,1\n"b,2\nc,3\n', "line 3: a quote is not closed"),
        ("id\tx\na\t1\n#N/A\t2\n", "line 3: '#N/A' could begin a row or a comment"),
        ("id\tx\na\t1\nb\tlow\n", "'x': 'low' is not a number"),
        ("id x\nS1 low\nS2 4\nS3 5\n", "'x': 'low' is not a number"),
        ("id\tx\na\t1,234\nb\t2,500\n", "no thousands separators"),
        ("id;x\na;0,5\nb;0,7\nc;1.234\n", "no thousands separators"),
        ("id\tx\na\t1_000\n", "not a number"),
        ("!series_matrix_table_begin\nid\tx\na\t1\n", "cut short"),
        ("id\tx\n" + "a\t0.1234\n" * 60 + "b\t0.12", "cut short; it stops at '0.12'"),
        ("id\tx\n" + "a\t0.1234\n" * 60 + "b\t", "cut short"),
    ],
)
def test_bad_tables_are_refused_by_both_readers(file, content, message):
    path = file(content)
    for read in (lambda: read_table(path).numbers("x"), lambda: streamed(path, [0], [1])):
        with pytest.raises(InputError, match=message) as error:
            read()
        assert str(path) in str(error.value)


@pytest.mark.parametrize("form", ["tabs", "aligned", "crlf", "write.csv", "trailing separators"])
def test_usual_forms_are_not_split_in_python(file, monkeypatch, form):
    path = file(FORMS[form](ROWS) + "# the end\n")
    monkeypatch.delattr("hbiqtl.inputs.delimited.records")
    assert_array_equal(streamed(path, [0], [1, 2, 3])[1], VALUES)


def test_absent_and_repeated_columns(file):
    table = read_table(file("id\tx\tX\na\t1\t2\n"))
    with pytest.raises(InputError, match="needs a column named age or years; it has 'id'"):
        table.text("age", "years")
    with pytest.raises(InputError, match="two columns named 'x'"):
        table.numbers("x")


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="regular file"):
        read_table(tmp_path / "pipe")


def test_bgzip_cut_between_blocks_is_refused(tmp_path):
    path = tmp_path / "table.gz"
    with pysam.BGZFile(str(path), "wb") as out:
        out.write(joined(ROWS).encode())
    assert len(read_table(path).rows) == 3
    path.write_bytes(path.read_bytes()[:-28])
    assert gzip.decompress(path.read_bytes())
    with pytest.raises(InputError, match="cut short"):
        read_table(path)


@pytest.mark.parametrize("header", [False, None])
def test_bed_with_browser_lines(file, header):
    path = file('browser hide all\ntrack name="a b"\n# x\nchr1\t0\t5\ntrack name=c\nchr2\t7\t9\n')
    strings, numbers = streamed(path, [0], [1, 2], header=header)
    assert (strings, numbers.tolist()) == ([["chr1", "chr2"]], [[0, 5], [7, 9]])


@pytest.mark.parametrize("header", [False, None])
@pytest.mark.parametrize("first", ["chr1\t0\t5", "X\t0\t5", "chr1\t0\t5\ta", "chr3"])
def test_a_narrow_first_row_is_no_title(file, header, first):
    path = file(first + "\n" + "chr2\t7\t9\tb\t0\t+\n" * 8)
    with pytest.raises(InputError, match=r"line 1: has \d fields where the table has 6"):
        read_table(path, header=header)


def test_skipped_lines_are_logged(file, caplog):
    with caplog.at_level("DEBUG", "hbiqtl"):
        read_table(file("Table S1\nid;x;y\na;0,5;1\n# note\nb;0,25;2\n"))
    for message in ("'Table S1'", "separator ';', decimal mark ','", "among the rows: 1"):
        assert message in caplog.text


def test_blocks_of_a_gwas(file):
    table = stream_table(file("##x\n#CHROM   POS  P\n  1   10  1e-400\n  X  200  NA\n"))
    text, numbers = table.whole([table.find("#chrom"), table.find("p")], [table.find("pos")])
    assert [column.to_pylist() for column in text] == [["1", "X"], ["1e-400", "NA"]]
    assert numbers.tolist() == [[10], [200]]


@pytest.mark.parametrize(
    "content",
    [
        "a\nb\n",
        "a\r\n\r\nb",
        "a\t\nb\tSNP\n",
        "a x\nb y\n",
        '"x"\n"1" "a"\n"2" "b"\n',
        "# why\na\nb\n",
    ],
)
def test_lists_of_ids(file, content):
    assert read_ids(file(content)) == ["a", "b"]


def test_a_short_first_row_of_a_list_is_no_header(file):
    with pytest.raises(InputError, match="line 1: has 2 fields"):
        read_ids(file("cg1\tSNP\n" + "cg2\tSNP\tA\n" * 3))


def test_an_empty_list(file):
    assert read_ids(file("\n")) == []


@pytest.mark.parametrize(
    ("key", "names"),
    [("22", "22 chr22 Chr22 22.0"), ("X", "X chrx 23 chr23"), ("Y", "24"), ("MT", "chrM MT 26")],
)
def test_contig_spellings(key, names):
    assert {contig_key(name) for name in names.split()} == {key}


def test_numbers_are_rounded_as_python_does(file):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=3000) * 10.0 ** rng.integers(-30, 25, 3000)).tolist()
    values += rng.random(3000).tolist()
    forms = ["{!r}", "{:.15g}", "{:.18e}", "{:.4f}", "{:.17g}", "{:.3E}", "{:.19g}"]
    rows = [["x", *(form.format(value) for form in forms)] for value in values]
    path = file(joined([["id", *"abcdefg"], *rows]))
    _, numbers = streamed(path, [], range(1, 8))
    expected = np.array([[float(cell) for cell in row[1:]] for row in rows])
    assert_array_equal(numbers, expected)


@pytest.mark.parametrize("separator", ["\t", ",", ";", " "])
def test_pyarrow_agrees_with_the_plain_reader_on_odd_lines(file, monkeypatch, separator):
    monkeypatch.setattr(files, "BLOCK_BYTES", 64)
    rng = np.random.default_rng(1)
    tokens = ["0.5", "-2", "1e3", "1E-400", "+4", ".5", "5.", "NA", "nan", "-Inf", "Null", "."]
    tokens += ['"0.25"', " 7 ", "12%", "N/A", "1e999", "0e0", "0" * 25 + "1", "-nan"] * 2
    odd = [
        "",
        '""',
        "-",
        "1e",
        "0,5",
        '"1,5"',
        '"',
        'a"b',
        '"a""b"',
        "#",
        "\xe9",
        "1 2",
        "e5",
        "[x",
    ]

    def outcome(read):
        try:
            return repr(read())
        except InputError:
            return "refused"

    def plain(path):
        table = read_table(path)
        numbers = np.column_stack([table.numbers_at(1), table.numbers_at(3)])
        return [[row[0] for row in table.rows]], numbers.tolist()

    def fast(path):
        strings, numbers = streamed(path, [0], [1, 3], threads=2)
        return strings, numbers.tolist()

    monkeypatch.setattr("hbiqtl.inputs.sniffer._HEAD_LINES", 4)
    outcomes = []
    for _ in range(150):
        rows = rng.choice(tokens, (3, 4)).tolist()
        rows[1][rng.integers(4)] = str(rng.choice(odd))
        path = file(joined(ROWS + rows, separator))
        outcomes.append(outcome(lambda path=path: plain(path)))
        assert outcome(lambda path=path: fast(path)) == outcomes[-1], rows
    assert 20 < outcomes.count("refused") < 130


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_numbers_hold_across_chunks(file, monkeypatch, end):
    monkeypatch.setattr(files, "BLOCK_BYTES", 50)
    rows = [["title"], ["id", "x"], *([["a", "1"], [], ["# note"]] * 100), ["b", "oops"]]
    with pytest.raises(InputError, match="line 303, column 'x'"):
        streamed(file(joined(rows, end=end)), [0], [1], threads=2)


def test_numbers_as_spreadsheets_write_them():
    assert parse_number("12,5 %", ",") == 0.125
    assert parse_number("\N{MINUS SIGN}0.5") == -0.5
    assert parse_number("0.8636", ",") == 0.8636


def real_tables():
    patterns = ["*/*.tsv*", "gwas/*", "*/*.bed.gz", "*/*.txt.gz", "formats/matrices/*"]
    found = {path for pattern in patterns for path in (SHARED / "data").glob(pattern)}
    return sorted(str(path.relative_to(SHARED)) for path in found)


@pytest.mark.parametrize("name", real_tables())
def test_real_tables_match_pandas(name):
    path, headed = shared(name), "annotation" not in name
    spaced = name.endswith((".regenie", ".txt", ".txt.gz"))
    frame = pd.read_csv(
        path,
        sep="," if name.endswith(".csv") else " " if spaced else "\t",
        header=0 if headed else None,
        low_memory=False,
    )
    frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index()
    numeric = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind in "if"]
    wordy = [i for i in range(frame.shape[1]) if i not in numeric][:1]
    strings, numbers = streamed(path, wordy, numeric, header=None)
    # Older pandas does not round long numbers exactly.
    np.testing.assert_allclose(numbers, frame.iloc[:, numeric].to_numpy(float), rtol=1e-11)
    assert strings == [frame.iloc[:, i].tolist() for i in wordy]
    table = stream_table(path, header=None)
    assert table.has_header == headed
    assert not headed or table.columns[1:] == list(frame.columns[1:])
    assert table.estimated_rows() == pytest.approx(len(frame), rel=0.05)


def test_illumina_sample_sheet():
    table = read_table(shared("data/formats/illumina-geo/minfi_SampleSheet.csv"))
    assert table.text("sample_name")[0] == "GroupA_3"
    assert table.numbers("age").tolist() == [83, 58, 83, 75, 75, 58]
