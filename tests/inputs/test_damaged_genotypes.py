"""A damaged file gives an error or the right result, and never fewer variants."""

import gzip
import shutil

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from hbiqtl.errors import InputError
from hbiqtl.inputs.genotypes import inspect_genotypes
from tests.cohorts import small_cohort, table
from tests.inputs.genotype_forms import (
    FORMS,
    called_lines,
    concatenate,
    line,
    opened,
    save,
    summary,
    vcf_text,
    whole,
)
from tests.support import hbiqtl, refusal

LINES = called_lines(5, count=500, length=1_000_000)
WITHOUT_CHECKSUMS = ("vcf", "bed", "pgen")


def by_region(cache, path):
    """None if the file is refused."""
    try:
        genotypes = opened(cache, path)
        starts = range(1, 1_000_000, 500_000)
        parts = [genotypes.read(key, a, a + 499_999) for key in "12" for a in starts]
        return concatenate(parts)
    except InputError as error:
        assert str(path.with_suffix("")) in str(error)
        return None


def garbled(content, rng):
    at, size = rng.integers(min(len(content), rng.choice([40, 10**9, 10**9]))), rng.choice([1, 9])
    middle = [rng.bytes(size), bytes(int(size)), b""][rng.integers(3)]
    return content[:at] + middle + content[at + size :]


@pytest.mark.parametrize("form", FORMS)
def test_cut_short(tmp_path, form, capfd):
    path, rng = save(tmp_path, vcf_text(LINES), form), np.random.default_rng(0)
    for member in sorted(path.parent.iterdir()):
        content, right = member.read_bytes(), summary(by_region(tmp_path, path))
        block_edges = [k for k in range(len(content)) if content.startswith(b"\x1f\x8b\x08\x04", k)]
        last = [max(0, len(content) - k) for k in (1, 2, 5, 28, 40)]
        for size in [0, 2, *rng.integers(len(content), size=12), *block_edges, *last]:
            # Plain text cut at the end of a line is a valid file.
            if form == "vcf" and b"\n" in content[max(0, size - 1) : size + 1]:
                continue
            member.write_bytes(content[:size])
            found = by_region(tmp_path, path)
            assert found is None or summary(found) == right, (member.name, size)
        member.write_bytes(content)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", FORMS)
def test_garbled(tmp_path, form, capfd):
    path, rng = save(tmp_path, vcf_text(LINES), form), np.random.default_rng(1)
    right, refused = by_region(tmp_path, path), 0
    for member in sorted(path.parent.iterdir()):
        content = member.read_bytes()
        for _ in range(30):
            member.write_bytes(garbled(content, rng))
            found = by_region(tmp_path, path)
            refused += found is None
            if found is not None and form in WITHOUT_CHECKSUMS:
                # A changed digit is another valid file, but it can move only its own record.
                assert len(found) + sum(map(len, found.dropped.values())) >= len(LINES) - 1
            elif found is not None:
                assert summary(found) == summary(right)
        member.write_bytes(content)
    assert refused >= 10 and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["tbi", "csi", "bcf+csi"])
def test_an_index_of_another_version(tmp_path, form):
    old = save(tmp_path, vcf_text(LINES), form)
    (index,) = old.parent.glob("*i")
    rows = [text.split("\t") for text in LINES]
    moved = ["\t".join([row[0], str(int(row[1]) // 2 + 1), *row[2:]]) for row in rows]
    more = [line(999_999, ["0/0", "0/1"] * 20 + ["1/1"], chrom) for chrom in "23"]
    versions = [LINES[1:], LINES[:-1], LINES[:500], LINES[500:], LINES[::2], moved]
    for lines in [*versions, LINES + more[:1], LINES + more[1:], LINES[:700] + LINES[701:]]:
        path = save(tmp_path, vcf_text(lines), form)
        # The copy is newer than the file, as after a transfer.
        shutil.copy(index, path.parent)
        with pytest.raises(InputError, match="index does not fit"):
            inspect_genotypes([path])


@pytest.mark.parametrize(
    "cells", ["0/0 0/1", "0/0 0/1 1/1 0/0", "0/0 0/2 1/1", "0/0 A/G 1/1", "0/0 0-1 1/1"]
)
def test_a_bad_record_is_named_and_htslib_says_nothing(tmp_path, cells, capfd):
    path = save(tmp_path, vcf_text([line(1, "0/0 0/1 1/1"), line(77, cells)]))
    with pytest.raises(InputError, match="record at 1:77 does not hold valid genotypes for 3 "):
        whole(tmp_path, path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["bed", "pgen"])
def test_plink_tables_that_lost_whole_lines(tmp_path, form):
    path = save(tmp_path, vcf_text(called_lines(6, count=20, n=44)), form)
    for member in set(path.parent.iterdir()) - {path}:
        content = member.read_text()
        member.write_text("".join(content.splitlines(keepends=True)[:-1]))
        with pytest.raises(InputError, match="cut short"):
            opened(tmp_path, path)
        member.write_text(content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.vcf", "", "is empty"),
        ("g.gds", "\x14\0\0\0", "plink2 --make-pgen"),
        ("g.bgen", "\x14\0\0\0", "cut short or damaged"),
        ("g.vcf", vcf_text([line(1, "0/0 0/1")], ["a", "a"]), "'a' appears 2 times"),
        ("g.vcf", vcf_text([line(1, "0/0 0/1")]).replace("\t", " "), "tab-separated"),
    ],
)
def test_not_genotypes(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        inspect_genotypes([tmp_path / name])


def test_through_the_command_line(tmp_path):
    cohort = small_cohort(n_cpgs=12, n_variants=800)
    expected, tables = table(cohort.fit(tmp_path), "pairs"), cohort.write(tmp_path)[2:]
    text = gzip.decompress((tmp_path / "genotypes.vcf.gz").read_bytes()).decode()
    assert len(expected)
    for form in ("gzip", "bcf+csi", "pgen"):
        path, out = save(tmp_path, text, form), tmp_path / form
        inputs = ["--genotypes", path, *tables, "--jobs", 1]
        assert "Contigs: 1, 2" in hbiqtl("check", *inputs).replace("'", "")
        hbiqtl("fit", *inputs, "--out", out / "whole")
        assert_frame_equal(table(out / "whole", "pairs"), expected)
        content = path.read_bytes()
        middle = len(content) * 2 // 3
        for k, tail in enumerate([b"", content[middle + 50 :]]):
            path.write_bytes(content[:middle] + tail)
            assert path.name in refusal("fit", *inputs, "--out", out / str(k))
