import numpy as np
import pytest
from scipy import sparse, stats

from hbiqtl.models.downstream.matching import Matched, loci_of, locus_weights, strata_of


def matched(values, stratum):
    return Matched(sparse.csr_array(values), stratum, np.ones(len(values)))


def test_signals_that_share_a_variant_are_one_locus():
    sets = np.array([[1, 1, 0, 0], [0, 0, 0, 1], [0, 1, 1, 0], [0, 0, 1, 0]])
    assert locus_weights(loci_of(sparse.csr_array(sets))).tolist() == [1 / 3, 1, 1 / 3, 1 / 3]


@pytest.mark.parametrize("count", [1, 79, 1000, 30_000])
def test_strata_are_equal_and_not_small(count):
    sizes = np.bincount(strata_of(*np.random.default_rng(count).random((2, count))))
    assert sizes.min() >= min(count, 40) and np.ptp(sizes) <= 2


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5, 0.9])
def test_the_tail_is_near_the_binomial_and_not_much_below_it(share):
    test = matched((np.arange(1000) < 1000 * share)[:, None] * 1.0, np.zeros(1000, int))
    for inside in range(26):
        weight = np.zeros(1000)
        weight[[0, -1]] = inside, 25 - inside
        p, exact = test.compare(weight).p_more[0], stats.binom.sf(inside - 1, 25, share)
        if 1e-4 < exact < 0.05:
            assert 0.9 * exact < p < 8 * exact


def test_strength_alone_makes_no_difference_but_a_class_does():
    random = np.random.default_rng(1)
    strength, af = random.random((2, 2000))
    inside = random.random(2000) < 0.3 * strength**2
    values = np.c_[np.where(inside, 0.9, 0.05 * random.random(2000)), random.random(2000)]
    test = matched(values, strata_of(strength, af))
    odds = strength**4 / (strength**4).sum()
    strong = (np.bincount(random.choice(2000, 25, p=odds), minlength=2000) for _ in range(1000))
    p = np.array([test.compare(weight).p_more for weight in strong])
    assert ((p < 0.05).mean(axis=0) <= 0.06).all() and ((p < 0.005).mean(axis=0) <= 0.01).all()
    chosen = inside & (np.cumsum(inside) <= 25)
    assert test.compare(chosen).p_more[0] < 1e-6 and test.support(chosen).argmax() == 0
