"""The screen's 16-bit product beside OpenBLAS's in single precision, on one core.

    OPENBLAS_NUM_THREADS=1 python -m scripts.benchmarks.products

For AVX2 on a newer CPU, set OPENBLAS_CORETYPE=Haswell NUMBA_CPU_FEATURES=+avx2,+fma too.
"""

import time
import timeit

import numpy as np

from hbiqtl.models.kernels.products import products, rounded_columns, rounded_rows

ROWS, COLUMNS = 168, 1920


def row(n):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((count, n), np.float32) for count in (ROWS, COLUMNS))
    rows, columns = rounded_rows(a), rounded_columns(b, np.zeros(COLUMNS))
    works = (lambda: products(rows, 0, ROWS, columns, 0, COLUMNS), lambda: a @ b.T)
    seconds = [
        min(timeit.repeat(work, timer=time.thread_time, repeat=30, number=1)) for work in works
    ]
    rates = " | ".join(f"{ROWS * COLUMNS * n / each / 1e9:.0f}" for each in seconds)
    return f"| {n:,} | {rates} |"


if __name__ == "__main__":
    print("| Samples | 16 bits, billion terms a second | OpenBLAS |\n| ---: | ---: | ---: |")
    print(*map(row, (431, 5000, 30_000)), sep="\n")
