"""Reading matrices and GWAS tables, against pyarrow's bare CSV parser on the same bytes.

python -m scripts.benchmarks.tables --work DIR
"""

import argparse
import gzip
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet

from scripts.benchmarks.timing import measure

MATRIX = """
import pathlib, sys
from hbiqtl.inputs.matrix import open_matrix
for block in open_matrix(pathlib.Path(sys.argv[1])).blocks(threads=int(sys.argv[2])): pass
"""
GWAS = """
import pathlib, sys
from hbiqtl.inputs.tables import stream_table
for batch in stream_table(pathlib.Path(sys.argv[1])).blocks([0, 2, 3, 4], [1, 5, 6, 7]): pass
"""
PYARROW = """
import sys, pyarrow.csv as csv
reading = csv.ReadOptions(use_threads=False, block_size=1 << 22)
for batch in csv.open_csv(sys.argv[1], reading, csv.ParseOptions(delimiter="\\t")): pass
"""


def write_repeated(path: Path, header: list[str], rows: list[str], repeats: int) -> Path:
    """Parsing costs the same whether or not rows recur, and writing them is much quicker."""
    with path.open("w") as file:
        file.write("\t".join(header) + "\n")
        file.writelines(["".join(rows)] * repeats)
    return path


def write_matrix(path: Path, cpgs: int, samples: int, form: str = "{:.4f}") -> Path:
    values = np.random.default_rng(0).random((min(cpgs, 500_000 // samples, 1000), samples))
    rows = [
        "\t".join([f"cg{i:08}", str(1000 + i), "22", *map(form.format, row)]) + "\n"
        for i, row in enumerate(values.tolist())
    ]
    header = ["probe", "BP", "CHR", *(f"S{i}" for i in range(samples))]
    return write_repeated(path, header, rows, cpgs // len(rows))


def write_gwas(path: Path, variants: int) -> Path:
    values = np.random.default_rng(0).random((10_000, 3)).tolist()
    rows = [
        f"22\t{16_000_000 + i}\trs{1_000_000 + i}\tA\tG\t{beta - 0.5:.6g}\t{se:.6g}\t{p:.3e}\n"
        for i, (beta, se, p) in enumerate(values)
    ]
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "BETA", "SE", "P"]
    return write_repeated(path, header, rows, variants // len(rows))


def write_copies(plain: Path) -> None:
    with plain.open("rb") as source, gzip.open(f"{plain}.gz", "wb", 1) as target:
        shutil.copyfileobj(source, target)
    table = pyarrow.csv.read_csv(plain, parse_options=pyarrow.csv.ParseOptions(delimiter="\t"))
    pyarrow.parquet.write_table(table, plain.with_suffix(".parquet"))


def write_cases(work: Path) -> list[tuple[str, str, Path, int]]:
    plain = write_matrix(work / "matrix.tsv", 85_000, 431)
    write_copies(plain)
    return [
        ("10 x 431 (start-up)", MATRIX, write_matrix(work / "tiny.tsv", 10, 431), 1),
        ("85,000 x 431", MATRIX, plain, 1),
        ("85,000 x 431, 2 threads", MATRIX, plain, 2),
        ("85,000 x 431, gzip", MATRIX, work / "matrix.tsv.gz", 1),
        ("85,000 x 431, Parquet", MATRIX, work / "matrix.parquet", 1),
        ("30,000 x 431, 17 digits", MATRIX, write_matrix(work / "long.tsv", 30_000, 431, "{}"), 1),
        ("1,800 x 20,000", MATRIX, write_matrix(work / "wide.tsv", 1_800, 20_000), 1),
        ("200 x 100,000", MATRIX, write_matrix(work / "widest.tsv", 200, 100_000), 1),
        ("GWAS, 8 million rows", GWAS, write_gwas(work / "gwas.tsv", 8_000_000), 1),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    work = parser.parse_args().work
    work.mkdir(parents=True, exist_ok=True)
    # In a process apart, because Linux starts a child's peak memory at its parent's.
    with ProcessPoolExecutor(1) as pool:
        cases = pool.submit(write_cases, work).result()
    print(
        "| Input | MB | Wall s | CPU s | Peak MB | pyarrow.csv CPU s |\n|---|---|---|---|---|---|"
    )
    for name, code, path, threads in cases:
        ours = measure([sys.executable, "-c", code, path, threads])
        compared = threads == 1 and path.suffix != ".parquet"
        theirs = f"{measure([sys.executable, '-c', PYARROW, path]).cpu:.2f}" if compared else ""
        print(
            f"| {name} | {path.stat().st_size / 1e6:.0f} | {ours.wall:.2f} | {ours.cpu:.2f} "
            f"| {ours.peak_mb:.0f} | {theirs} |"
        )


if __name__ == "__main__":
    main()
