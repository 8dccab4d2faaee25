import numpy as np
import pytest
from cyvcf2 import VCF
from numpy.testing import assert_allclose

from hbiqtl.models.cohort import relatives
from hbiqtl.models.cohort.relatives import LOCUS, find_relatives, hard_calls
from tests.support import shared

VARIANTS = 6000
LOCI = np.arange(VARIANTS) // 10


def haplotypes(rng, frequencies, n):
    return (rng.random((n, 2, VARIANTS)) < frequencies).astype(np.float32)


def child(rng, mother, father):
    picks = rng.integers(2, size=(2, VARIANTS // 50)).repeat(50, axis=1)
    return np.array(
        [
            parent[pick, np.arange(VARIANTS)]
            for parent, pick in zip((mother, father), picks, strict=True)
        ]
    )


def found_in(people):
    return find_relatives(hard_calls(np.asarray(people).sum(axis=1).T), LOCI)


def plain_kinship(one, other):
    """Manichaikul et al. (2010), equation 11."""
    called = (one >= 0) & (other >= 0)
    one, other = one[called], other[called]
    both, opposite = ((one == 1) & (other == 1)).sum(), (abs(one - other) == 2).sum()
    fewer, more = sorted([(one == 1).sum(), (other == 1).sum()])
    return (both - 2 * opposite) / (2 * fewer) + 0.5 - (fewer + more) / (4 * fewer)


@pytest.mark.parametrize("seed", range(3))
def test_a_family_is_found_among_two_ancestries(seed, monkeypatch):
    monkeypatch.setattr(relatives, "TILE", 20)
    rng = np.random.default_rng(seed)
    ancestral = rng.uniform(0.1, 0.9, VARIANTS)
    # Fst 0.15, as between continents.
    groups = rng.beta(5.67 * ancestral, 5.67 * (1 - ancestral), (2, VARIANTS))
    people = [*haplotypes(rng, groups[0], 100), *haplotypes(rng, groups[1], 20)]
    people += [people[0], child(rng, people[1], people[2]), child(rng, people[1], people[3])]
    found = found_in(people)
    assert found.pairs.tolist() == [[0, 120], [1, 121], [1, 122], [2, 121], [3, 122], [121, 122]]
    calls = hard_calls(np.sum(people, axis=1).T).T
    expected = [2 * plain_kinship(calls[a], calls[b]) for a, b in found.pairs]
    assert_allclose(found.relationship, expected)
    assert_allclose(found.relationship, [1, 0.5, 0.5, 0.5, 0.5, 0.25], atol=0.07)
    assert found.closest_unseen() is None


def test_a_sample_full_of_gaps_is_nobodys_relative_but_its_twins():
    rng = np.random.default_rng(0)
    dosages = haplotypes(rng, rng.uniform(0.1, 0.9, VARIANTS), 80).sum(axis=1).T
    dosages[:, 1] = dosages[:, 0]
    dosages[:2000, 1], dosages[:5000, 2], dosages[:, 3] = np.nan, np.nan, np.nan
    filled = np.where(np.isnan(dosages), np.nanmean(dosages, axis=1, keepdims=True), dosages)
    found = find_relatives(hard_calls(filled), LOCI)
    assert (found.pairs.tolist(), found.relationship.tolist()) == ([[0, 1]], [1])


@pytest.fixture(scope="module")
def chr22():
    vcf = VCF(str(shared("data/geuvadis-chr22/genotypes.vcf.gz")), gts012=True)
    pos, calls = zip(
        *((v.POS, v.gt_types.copy()) for i, v in enumerate(vcf) if i % 5 == 0), strict=True
    )
    return np.array(pos), np.array(calls, np.int8)


@pytest.mark.parametrize(
    "length", [150_000, 1_000_000, 2_000_000, 3_500_000, 5_000_000, 10_000_000, 24_000_000]
)
def test_sharing_a_region_of_real_haplotypes_is_not_kinship(chr22, length):
    pos, calls = chr22
    for start in range(16_000_000, 40_000_001 - length, max(length // 2, 2_000_000)):
        inside = (pos >= start) & (pos < start + length)
        with_twin = np.c_[calls[inside], calls[inside, 0]]
        found = find_relatives(with_twin, pos[inside] // LOCUS)
        twins = [] if found.least_kinship > 0.5 else [[0, 358]]
        assert found.pairs.tolist() == twins
        assert twins or length < 5_000_000


def test_gaps_do_not_make_everyone_a_candidate():
    rng = np.random.default_rng(0)
    people = rng.binomial(2, rng.uniform(0.1, 0.9, VARIANTS), (100, VARIANTS)).astype(np.int8)
    people[1] = people[0]
    people[rng.random(people.shape) < 0.3] = relatives.MISSING
    assert np.concatenate(list(relatives._candidates(people, 0.07))).tolist() == [[0, 1]]
