"""R's files, as tests/data/r/make.R wrote them."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from hbiqtl.errors import InputError
from hbiqtl.inputs import columnar, r_objects
from hbiqtl.inputs.matrix import open_matrix
from hbiqtl.inputs.tables import read_table

DATA = Path(__file__).parents[1] / "data" / "r"
KINDS = [
    ["007", "1", "1", "200123456789", "b", "true", "2020-02-29", "4", "-1"],
    ["", "", "2", "", "", "", "", "5", "0"],
    ["Zoë", "-3", "3", "0.25", "a", "false", "1969-12-31", "6", "1"],
]


@pytest.mark.parametrize(("name", "width"), [("kinds", 9), ("tibble", 9), ("data_table", 8)])
def test_every_kind_of_column_is_read_as_r_shows_it(name, width, tmp_path):
    (tmp_path / "any.name").write_bytes((DATA / f"{name}.rds").read_bytes())
    table = read_table(tmp_path / "any.name")
    assert table.columns[:2] == ["id", "count"] and table.factors == {"group"}
    assert table.rows == [row[:width] for row in KINDS]


def test_row_names_are_the_first_column():
    assert read_table(DATA / "subset.rds").rows == [["3", *KINDS[2]], ["1", *KINDS[0]]]
    table = read_table(DATA / "integers.rds")
    assert (table.columns, table.rows) == (["", "a", "b"], [["1", "1", "3"], ["2", "", "4"]])


@pytest.mark.parametrize("held", [100, 10**6])
def test_a_matrix_is_the_same_from_memory_and_from_disk(held, monkeypatch):
    monkeypatch.setattr(r_objects, "MAX_HELD_BYTES", held)
    monkeypatch.setattr(columnar, "_BATCH_CELLS", 1000)
    cpg, person = np.ogrid[1:41, 1:121]
    expected = (200 + (cpg * 31 + person**2 * cpg) % 601) / 1000
    expected[1, 2] = np.nan
    (block,) = open_matrix(DATA / "beta.rds").blocks(["s119", "s002"])
    np.testing.assert_array_equal(block.values, expected[:, [119, 2]])
    rows = [[float(cell or "nan") for cell in r[1:]] for r in read_table(DATA / "beta.rds").rows]
    np.testing.assert_array_equal(rows, expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("two.RData", r"'small \(matrix\)', 'kinds \(data.frame\)'.*saveRDS\(NAME"),
        ("s4.rds", r"'GenomicRatioSet'.*saveRDS\(minfi::getBeta\(x\)"),
        ("list.rds", r"'list'.*x\$NAME"),
        ("unnamed.rds", r"colnames\(x\)"),
        ("ascii.rds", "without ascii = TRUE"),
        ("nested.rds", "column 'both'"),
    ],
)
def test_what_is_not_one_table_is_refused_with_the_r_that_mends_it(name, message):
    with pytest.raises(InputError, match=message):
        read_table(DATA / name)


@pytest.mark.parametrize("name", ["beta.rds", "kinds.rds", "covariates.RData", "data_table.rds"])
def test_a_cut_file_is_refused(name, tmp_path):
    whole = (DATA / name).read_bytes()
    for size in (20, len(whole) // 2, len(whole) - 1):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            read_table(tmp_path / name)


@pytest.mark.filterwarnings("ignore:Tag not implemented")
def test_a_changed_byte_gives_a_table_or_one_message(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for name in ("tibble.rds", "integers.rds"):
        whole = gzip.decompress((DATA / name).read_bytes())
        for place in range(6, len(whole)):
            changed, path = bytearray(whole), tmp_path / f"{place}{name}"
            changed[place] ^= rng.integers(1, 256)
            path.write_bytes(changed)
            try:
                read_table(path)
            except InputError:
                refused += 1
    assert refused > 200
