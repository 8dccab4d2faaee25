"""Quick, seeded versions of scripts/studies/error_rates.py."""

import numpy as np
import pytest

from hbiqtl.models.scale import m_values
from hbiqtl.models.scan.design import make_design
from hbiqtl.models.scan.dosages import make_dosages
from hbiqtl.models.scan.multiple_testing import bh_q_values
from scripts.studies.error_rates import bisulfite_counts, null_ratios, p_of_cpgs, unskewed
from tests.cohorts import linked_genotypes


def design_for(rng, n):
    return make_design(rng.dirichlet([12, 4, 2, 2, 1, 1], n))


@pytest.mark.parametrize("twins", [False, True])
def test_the_tail_holds_on_bisulfite_counts(twins):
    rng = np.random.default_rng(0)
    design, y = design_for(rng, 200), m_values(bisulfite_counts(rng, 500, 200))
    g = rng.binomial(2, rng.uniform(0.05, 0.3, (12_000, 1)), (12_000, 200)).astype(np.float32)
    if twins:
        g[:, 100:], y[:, 100:] = g[:, :100], y[:, :100]
        design = design.with_relatives(np.arange(200).reshape(2, 100).T, np.ones(100))
    dosages = make_dosages(design, g)
    # Sixty pairs are expected.
    assert null_ratios(design, y, unskewed(dosages), [1e-5])[0] > 2
    common, rare = null_ratios(design, y, dosages, [1e-3, 1e-5])
    assert 0.2 < common <= 1.3
    assert rare <= 1.3


def test_cpgs_p_values_hold_in_ld_and_find_more():
    rng = np.random.default_rng(0)
    design, g, y = (
        design_for(rng, 200),
        linked_genotypes(rng, 3000, 200),
        rng.normal(size=(4000, 200)),
    )
    first = np.sort(rng.integers(2500, size=4000))
    model = make_dosages(design, g), first, first + 500
    # A bound, but not a loose one.
    assert 0.02 < (p_of_cpgs(design, y, *model) <= 0.05).mean() <= 0.05
    y += 0.5 * g[first + 250]
    before, now = (bh_q_values(p_of_cpgs(design, y, *model, plain)) <= 0.05 for plain in (1, 0))
    assert now.sum() > 1.03 * before.sum()
