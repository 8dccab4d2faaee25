"""Every kind of table, cut short or garbled at random: a clear error, or a right result."""

import os
from pathlib import Path

import numpy as np
import pytest

from hbiqtl.errors import InputError
from hbiqtl.inputs.bisulfite import Bisulfite, Sheet
from hbiqtl.inputs.cohort import read_cohort
from hbiqtl.inputs.manifest import read_positions
from hbiqtl.inputs.matrix import open_matrix
from hbiqtl.inputs.tables import read_ids
from hbiqtl.settings.common import SampleFiles
from tests.inputs.saved_forms import FORMS, joined, saved

TRIALS = int(os.environ.get("HBIQTL_DAMAGE_TRIALS", "25"))
IDS = [f"S{i:02}" for i in range(12)]
RNG = np.random.default_rng(0)
COMPRESSED = ["gzip", "bzip2", "xz", "zstd"]


def fractions(count):
    return [f"{value:.4f}" for value in RNG.dirichlet(np.full(count, 5))]


PROPORTIONS = [["sample", "CD4T", "Mono", "NK"], *([name, *fractions(3)] for name in IDS)]


def matrix_rows(matrix):
    return [
        (name, *row)
        for block in matrix.blocks()
        for name, row in zip(block.ids.to_pylist(), block.values.tolist(), strict=True)
    ]


def position_rows(path):
    positions = read_positions(path)
    found = positions.at(positions.ids)
    return list(
        zip(found.ids.to_pylist(), found.chrom.to_pylist(), found.pos.tolist(), strict=True)
    )


def cohort_with(option, rows_of):
    def read(path):
        files = {"proportions": path.with_name("proportions"), option: path}
        if option in ("covariates", "local_covariates"):
            files[option] = (path,)
        return rows_of(read_cohort(SampleFiles(**files), IDS, IDS, Path("g"), Path("m")))

    return read


def by_sample(name):
    return lambda c: [
        (s, *row) for s, row in zip(c.samples, getattr(c, name).tolist(), strict=True)
    ]


KINDS = {
    "matrix": (
        [
            ["probe", "BP", "CHR", *IDS],
            *([f"cg{i}", f"{i + 1}00", "22", *fractions(12)] for i in range(15)),
        ],
        lambda path: matrix_rows(open_matrix(path)),
    ),
    "positions": (
        [["cpg", "chr", "pos"], *([f"cg{i}", "22", f"{i + 1}000"] for i in range(15))],
        position_rows,
    ),
    "bisulfite": (
        [
            ["chrBase", "chr", "base", "strand", "coverage", "freqC", "freqT"],
            *([f"c{i}", "1", f"{i + 1}0", "F", "20", "25.00", "75.00"] for i in range(15)),
        ],
        lambda path: matrix_rows(Bisulfite(Sheet({"a": path}, {}), 1)),
    ),
    "proportions": (PROPORTIONS, cohort_with("proportions", by_sample("proportions"))),
    "covariates": (
        [["sample", "PC1", "PC2"], *([name, *fractions(2)] for name in IDS)],
        cohort_with("covariates", by_sample("covariates")),
    ),
    "sample map": (
        [["array", "donor"], *([name, name] for name in IDS)],
        cohort_with("sample_map", lambda c: list(zip(c.samples, c.methylation_ids, strict=True))),
    ),
    "sample list": (
        [["FID", "IID"], *(["f", name] for name in IDS)],
        cohort_with("samples", lambda c: c.samples),
    ),
    "probe list": ([["cpg", "why"], *([f"cg{i}", "SNP"] for i in range(15))], read_ids),
    "kinship": (
        [["ID1", "ID2", "Kinship"], *([IDS[i], IDS[i + 1], "0.25"] for i in range(11))],
        cohort_with("kinship", lambda c: list(zip(*(a.tolist() for a in c.kinship), strict=True))),
    ),
    "square kinship": (
        [["id", *IDS], *([a, *("1" if a == b else "0.25" for b in IDS)] for a in IDS)],
        cohort_with("kinship", lambda c: list(zip(*(a.tolist() for a in c.kinship), strict=True))),
    ),
    "local": (
        [
            ["chr", "start", "end", *IDS],
            *(["1", f"{i}0", f"{i + 1}0", *fractions(12)] for i in range(15)),
        ],
        cohort_with(
            "local_covariates",
            lambda c: [tuple(c.local.values(s)[:, 0]) for s in range(len(c.local))],
        ),
    ),
}


def attempts(tmp_path, kind, form, damage):
    """The clean result, and for each damaged copy its result or None where it is refused."""
    rows, read = KINDS[kind]
    saved(tmp_path / "proportions", joined(PROPORTIONS))
    path = saved(tmp_path / "damaged", FORMS[form](rows))
    content, clean = path.read_bytes(), read(path)
    rng = np.random.default_rng(1)
    results = []
    for _ in range(TRIALS):
        try:
            results.append(read(saved(path, damage(content, rng))))
        except InputError as error:
            assert "damaged" in str(error) or "--" in str(error)
            results.append(None)
    return clean, results


def cut(content, rng):
    return content[: rng.integers(6, len(content))]


def garbled(content, rng):
    at, length = rng.integers(len(content)), rng.integers(1, 4)
    alphabet = list(range(256)) if rng.random() < 0.2 else list(b'\t\n\r ,;"#!-.e09Ax')
    junk = bytes(rng.choice(alphabet, rng.integers(4)).tolist())
    return content[:at] + junk + content[at + length :]


@pytest.mark.parametrize("kind", KINDS)
def test_a_compressed_or_parquet_file_cut_short_is_always_refused(tmp_path, kind):
    for form in [*COMPRESSED, "parquet"] if kind == "matrix" else ["gzip"]:
        assert attempts(tmp_path, kind, form, cut)[1] == [None] * TRIALS


@pytest.mark.parametrize("kind", KINDS)
def test_garbled_gzip_is_refused_or_right(tmp_path, kind):
    clean, results = attempts(tmp_path, kind, "gzip", garbled)
    assert all(result in (None, clean) for result in results)


@pytest.mark.parametrize("form", ["tabs", "write.table", "semicolons, decimal commas"])
@pytest.mark.parametrize("kind", ["matrix", "positions", "proportions", "covariates", "local"])
def test_cut_text_is_refused_or_gives_its_first_rows(tmp_path, kind, form):
    if (kind, form) == ("local", "write.table"):
        form = "spaces"
    clean, results = attempts(tmp_path, kind, form, cut)
    for result in filter(None, results):
        # Nothing in a plain file tells that its very last number lost digits.
        assert result[:-1] == clean[: len(result) - 1]


@pytest.mark.parametrize("form", ["tabs", "spaces", "bom"])
@pytest.mark.parametrize("kind", KINDS)
def test_garbled_text_is_refused_or_the_harm_stays_in_its_rows(tmp_path, kind, form):
    clean, results = attempts(tmp_path, kind, form, garbled)
    for result in filter(None, results):
        # A digit changed into another cannot be noticed; a shifted column must be.
        if len(result[0]) == len(clean[0]) or kind.endswith("list"):
            assert len(set(clean) - set(result)) <= 2, result


@pytest.mark.parametrize("kind", ["matrix", "proportions"])
def test_garbled_parquet_never_escapes_as_another_error(tmp_path, kind):
    assert None in attempts(tmp_path, kind, "parquet", garbled)[1]
