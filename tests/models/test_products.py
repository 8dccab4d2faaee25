import numpy as np
import pytest

from hbiqtl.models.kernels.products import ROUNDING_ERROR, products, rounded_columns, rounded_rows


def errors(a, g, rows, columns):
    """Of some rows and columns, relative to the vectors' lengths."""
    a, g = (a - a.mean(axis=1, keepdims=True)).astype(np.float32), g.astype(np.float32)
    centred = g - g.mean(axis=1, keepdims=True, dtype=float)
    found, offset = products(
        rounded_rows(a), *rows, rounded_columns(g, g.mean(axis=1, dtype=float)), *columns
    )
    a, centred = a[slice(*rows)], centred[slice(*columns)]
    lengths = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(centred, axis=1))
    return np.abs(found[:, offset : offset + len(centred)] - a @ centred.T) / (lengths + 1e-30)


@pytest.mark.parametrize("seed", range(20))
def test_any_block_is_the_plain_product_within_the_bound(seed):
    rng = np.random.default_rng(seed)
    n, count, variants = rng.integers(10, 700), rng.integers(1, 40), rng.integers(1, 300)
    a = rng.standard_t(2, (count, n)) * rng.lognormal(0, 3, (count, 1))
    g = rng.binomial(2, rng.uniform(0, 1, (variants, 1)), (variants, n))
    g = np.clip(g + rng.normal(0, 0.1 * (seed % 2), g.shape), 0, 2)
    a[0], g[-1] = 0, 1
    rows, columns = (np.sort(rng.choice(size + 1, 2, replace=False)) for size in (count, variants))
    assert errors(a, g, rows, columns).max() < ROUNDING_ERROR


@pytest.mark.parametrize("n", [53, 431, 5000, 100_000])
def test_the_bound_holds_for_strong_effects_and_nothing_overflows(n):
    rng = np.random.default_rng(n)
    g = rng.binomial(2, rng.uniform(0.05, 0.5, (30, 1)), (30, n))
    a = np.vstack([g, g == 1, 1e4 * np.eye(1, n)]) + rng.normal(0, 0.05, (61, n))
    g = np.where(rng.random(g.shape) < 0.05, g.mean(axis=1, keepdims=True), g)
    assert errors(a, g, (0, len(a)), (0, len(g))).max() < ROUNDING_ERROR
