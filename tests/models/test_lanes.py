import numba
import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from hbiqtl.models.kernels.lanes import WIDTH, unrolled


def functions(rows, size):
    rows[1], rows[2] = (rows[0] * -17).exp(), rows[0].normal_tail()


def test_exp_and_the_normal_tail_are_as_exact_as_they_claim():
    call = unrolled(functions)
    apply = numba.njit(lambda rows: call(rows, (0,)))
    for z in np.linspace(0, 34, 50 * WIDTH).reshape(-1, WIDTH):
        rows = np.array([z, z, z])
        apply(rows)
        assert_allclose(rows[1], np.exp(-17 * z), rtol=1e-11)
        assert_allclose(rows[2], stats.norm.sf(z), rtol=1e-8)
