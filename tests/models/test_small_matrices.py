import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hbiqtl.models.kernels.small_matrices import add_product, dots, gram_matrix, padded, product


def fenced(rows, columns):
    """An array of NaN, and the rows of 7 that lie on both sides of it."""
    whole = np.full((rows + 2, columns), 7.0)
    whole[1:-1] = np.nan
    return whole[1:-1], whole[:: rows + 1]


@pytest.mark.parametrize("count", range(12))
def test_products_of_any_shape_match_numpy_and_stay_in_bounds(count):
    rng = np.random.default_rng(count)
    for others, n in zip(rng.integers(0, 12, 40), range(1, 41), strict=True):
        a, b, weight = rng.normal(size=(count, n)), rng.normal(size=(others, n)), rng.random(n)
        cross, fence = fenced(count, others)
        dots(padded(a), b, cross)
        assert_allclose(cross, a @ b.T, atol=1e-12)
        gram, second_fence = fenced(count, count)
        gram_matrix(a, weight, gram)
        assert_allclose(gram, a * weight @ a.T, atol=1e-12)
        out, third_fence = fenced(count, n)
        product(cross, b, out)
        assert_allclose(out, cross @ b, atol=1e-11)
        add_product(out, -3.0, gram, padded(a))
        assert_allclose(out, cross @ b - 3 * gram @ a, atol=1e-11)
        assert all((one == 7).all() for one in (fence, second_fence, third_fence))


def test_an_entry_does_not_depend_on_its_neighbours_or_on_padding():
    a, b = np.random.default_rng(0).normal(size=(2, 10, 431))
    whole, one = np.empty((10, 10)), np.empty((1, 1))
    dots(padded(a), padded(b), whole)
    for i, j in np.ndindex(10, 10):
        dots(a[i : i + 1], b[j : j + 1], one)
        assert_array_equal(one[0, 0], whole[i, j])
