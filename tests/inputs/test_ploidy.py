"""Males on X run from 0 to 2, however the file writes them and whichever part of it is read."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hbiqtl.errors import InputError
from tests.inputs.genotype_forms import line, opened, save, vcf_text, whole

N = 30
MALE = np.arange(N) % 2 == 1
# GRCh38, where PAR1 goes on beyond the end of GRCh37's.
POS = np.r_[100_000:2_780_000:20_000, 2_790_000:155_700_000:500_000, 155_710_000:156_000_000:9000]
HAPLOID = MALE & ((POS > 2_781_479) & (POS < 155_701_383))[:, None]


@pytest.fixture(scope="module")
def truth():
    """Dosages from 0 to 2. In every third variant no male has more than an uncertain copy."""
    rng = np.random.default_rng(0)
    alleles = rng.random((2, len(POS), N)) < rng.uniform(0.3, 0.8, (len(POS), 1))
    alleles[:, ::3, MALE] = False
    dosages = np.where(HAPLOID, 2 * alleles[0], alleles.sum(0)).astype(float)
    return np.where(rng.random(dosages.shape) < 0.1, abs(dosages - 0.64), dosages).round(2)


def written(dosages, style):
    for pos, row, haploid in zip(POS, dosages, HAPLOID, strict=False):
        cells = []
        for dosage, is_haploid in zip(row, haploid, strict=True):
            call = (["0", ".", "1"] if is_haploid else ["0/0", "0/1", "1/1"])[round(dosage)]
            if style == "plink2" and dosage % 1:
                call = "." if is_haploid else "./."
            ds = f"{dosage / 2 if is_haploid and '0 to 2' not in style else dosage:.3g}"
            is_whole = style == "plink2" and dosage % 1 == 0
            cells.append(ds if "DS" in style else call if is_whole else f"{call}:{ds}")
        yield line(pos, cells, "X", fields="DS" if "DS" in style else "GT:DS")


@pytest.mark.parametrize("style", ["plink2", "GT", "GT, 0 to 2", "DS", "DS, 0 to 2"])
def test_every_way_of_writing_males(tmp_path, truth, style):
    path = save(tmp_path, vcf_text(list(written(truth, style))), "tbi")
    assert_allclose(whole(tmp_path, path).dosages, truth, atol=1e-6)
    # Alone, these variants would not show the scale.
    for row in (0, 132, 201):
        found = opened(tmp_path, path).read("X", POS[row], POS[row])
        assert_allclose(found.dosages[0], truth[row], atol=1e-6)


def test_too_little_of_x_to_tell_the_males(tmp_path, truth):
    lines = list(written(truth, "DS"))[200:215]
    path = save(tmp_path, vcf_text(lines))
    with pytest.raises(InputError, match=r"whether they are males.*--x-dosages as-written"):
        whole(tmp_path, path)
    found = whole(tmp_path, path, x_dosages="as-written")
    assert_allclose(found.dosages, np.where(HAPLOID, truth / 2, truth)[200:215], atol=1e-6)


def test_bare_dosages_are_doubled_on_y_but_never_on_an_autosome(tmp_path):
    lines = [line(5, "0 0.9 1", name, fields="DS") for name in ("1", "Y")]
    found = whole(tmp_path, save(tmp_path, vcf_text(lines)))
    assert_allclose(found.dosages, [[0, 0.9, 1], [0, 1.8, 2]])
