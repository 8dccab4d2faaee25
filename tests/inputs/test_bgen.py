"""BGEN, as PLINK 2 and the `bgen` package write it."""

import subprocess
import sys

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from hbiqtl.errors import InputError
from hbiqtl.inputs.genotypes import bgen as bgen_source
from hbiqtl.inputs.genotypes import inspect_genotypes
from tests.cohorts import small_cohort, table
from tests.inputs.genotype_forms import whole
from tests.support import hbiqtl, program, shared

bgen = pytest.importorskip("bgen")

ALL = {"maf": 0, "max_missing": 1, "min_carriers": 0, "hwe": 0, "min_r2": 0}
NAN = np.nan


def exported(vcf, out, *modifiers, read=(), more=()):
    command = [program("plink2"), "--vcf", vcf, *read, "--export", *modifiers, *more]
    subprocess.run([*command, "--threads", "1", "--out", out], check=True, capture_output=True)
    return out.with_suffix(".bgen")


def written(path, variants, samples=("a", "b", "c", "d"), **options):
    """variants: each one's chromosome, alleles, probabilities and further options."""
    with bgen.BgenWriter(path, 4, samples=list(samples), **options) as file:
        for i, (chrom, alleles, chances, more) in enumerate(variants):
            file.add_variant(f"v{i}", f"rs{i}", chrom, 900 - i, alleles, np.array(chances), **more)
    return path


CALLED = ("1", ["A", "G"], [[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]], {})


def test_plinks_files_give_the_tables_of_the_vcf(tmp_path):
    cohort = small_cohort()
    expected = table(cohort.fit(tmp_path, "--keep", 1), "pairs")
    options, vcf = cohort.write(tmp_path)[2:], tmp_path / "genotypes.vcf.gz"

    def pairs(name, *files):
        genotypes = [item for path in files for item in ("--genotypes", path)]
        assert "Format: BGEN" in hbiqtl("check", *genotypes, *options)
        hbiqtl("fit", *genotypes, *options, "--keep", 1, "--out", tmp_path / name, "--jobs", 1)
        return table(tmp_path / name, "pairs")

    (tmp_path / "in").mkdir()
    files = [
        exported(vcf, tmp_path / "in" / chrom, version, "ref-first", more=["--chr", chrom])
        for chrom, version in (("1", "bgen-1.1"), ("2", "bgen-1.3"))
    ]
    before = sorted((tmp_path / "in").iterdir())
    assert_frame_equal(pairs("first", *files), expected, rtol=1e-6)
    assert sorted((tmp_path / "in").iterdir()) == before and len(expected) > 1000

    last = pairs("last", exported(vcf, tmp_path / "ref_last", "bgen-1.2", "bits=8"))
    assert last[["alt", "ref"]].values.tolist() == expected[["ref", "alt"]].values.tolist()
    np.testing.assert_allclose(last["af"], 1 - expected["af"], atol=1e-6)
    np.testing.assert_allclose(last["beta_bulk"], -expected["beta_bulk"], atol=1e-5)
    np.testing.assert_allclose(last["p_any"], expected["p_any"], rtol=1e-3)


@pytest.mark.parametrize(("field", "bits"), [("DS", 8), ("DS", 16), ("HDS", 16)])
def test_imputed_dosages_are_the_vcfs(field, bits, tmp_path):
    vcf = shared("data/formats/vcf/minimac4_imputed.vcf.gz")
    path = exported(
        vcf, tmp_path / "g", "bgen-1.2", "ref-first", f"bits={bits}", read=[f"dosage={field}"]
    )
    common = ALL | {"maf": 0.1}
    ours, theirs = whole(tmp_path, path, **common), whole(tmp_path, vcf, **common)
    assert ours.ids == theirs.ids and ours.alt == theirs.alt and len(ours) > 100
    # The VCF has three decimals.
    np.testing.assert_allclose(ours.dosages, theirs.dosages, atol=2**-bits * 2 + 0.0011)


@pytest.mark.parametrize(
    ("alleles", "chances", "options", "expected"),
    [
        ("AG", [[0.2, 0.2, 0.6], [NAN] * 3, [0, 1, 0], [1, 0, 0]], {}, [[1.4, 0.8, 1, 0]]),
        (
            "AG",
            [[1, 0, 0.4, 0.6], [NAN] * 4, [0, 1, 0, 1], [0.6, 0.4, 1, 0]],
            {"phased": True},
            [[0.6, 1, 2, 0.4]],
        ),
        (
            "AG",
            [[0.4, 0.6, NAN, NAN], [0, 1, 0, NAN], [0, 0, 1, 0], [0.6, 0.4, NAN, NAN]],
            {"ploidy": np.array([1, 2, 3, 1], np.uint8)},
            [[1.2, 1, 1, 0.8]],
        ),
        (
            "AG",
            [[0, 1, NAN, NAN], [1, 0, 0, 1], [1, 0, NAN, NAN], [0, 1, 0, 1]],
            {"ploidy": np.array([1, 2, 1, 2], np.uint8), "phased": True},
            [[2, 1, 0, 2]],
        ),
        ("ACG", np.eye(6)[[2, 3, 4, 5]], {}, [[2, 0, 1, 0], [0, 1, 1, 2]]),
    ],
)
def test_probabilities_become_copies_of_each_later_allele(
    alleles, chances, options, expected, tmp_path
):
    path = written(tmp_path / "g.bgen", [("X", list(alleles), chances, options)])
    variants = whole(tmp_path, path, **ALL)
    assert variants.alt.to_pylist() == list(alleles[1:])
    np.testing.assert_allclose(variants.dosages, expected, atol=1e-6)


def test_order_and_a_stale_bgi_do_not_matter(tmp_path, monkeypatch):
    path = written(tmp_path / "g.bgen", [CALLED, ("02", *CALLED[1:]), CALLED])
    monkeypatch.setattr(bgen_source, "_HEAD_VARIANTS", 1)
    assert list(inspect_genotypes([path]).contigs) == ["1", "2"]
    (tmp_path / "g.bgen.bgi").write_text("stale")
    found = whole(tmp_path, path, **ALL)
    assert found.ids.to_pylist() == ["rs2", "rs0", "rs1"]


def test_samples_come_from_beside_the_file_or_inside_it(tmp_path):
    named, bare = written(tmp_path / "g.bgen", [CALLED]), written(tmp_path / "h.bgen", [CALLED], ())
    assert inspect_genotypes([named]).samples == list("abcd")
    with pytest.raises(InputError, match=r"has no sample IDs.*h\.sample"):
        inspect_genotypes([bare])
    for head, row in (("ID_1 ID_2\n0 0", "f {}"), ("ID_1 ID_2\n0 0", "{} 0"), ("ID\n0", "{}")):
        (tmp_path / "h.sample").write_text("\n".join([head, *map(row.format, "wxyz")]))
        assert inspect_genotypes([bare]).samples == list("wxyz")
    for ids, message in (("0bacd", "in order"), ("0abc", "in number"), ("abcd", "second line")):
        (tmp_path / "g.sample").write_text("\n".join(["ID", *ids]))
        with pytest.raises(InputError, match=message):
            inspect_genotypes([named])


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data = written(tmp_path / "g.bgen", [CALLED] * 2, compression="zlib").read_bytes()
    for size in range(len(data)):
        (tmp_path / "g.bgen").write_bytes(data[:size])
        with pytest.raises(InputError, match="cut short"):
            whole(tmp_path, tmp_path / "g.bgen", **ALL)


def test_without_the_package_the_extra_is_named(tmp_path, monkeypatch):
    path = written(tmp_path / "g.bgen", [CALLED])
    monkeypatch.setitem(sys.modules, "bgen", None)
    with pytest.raises(InputError, match=r"the extra \[bgen\]"):
        inspect_genotypes([path])
