"""Time the realistic cohort from files to signals and colocalization: the main benchmark.

    python -m scripts.benchmarks.study --data DIR --work DIR [--cpgs N ...] [--baseline PROGRAM]

DIR is as in `scripts.studies.realistic`. The baseline is the `hbiqtl` of version 0.1.0, which
clumps where this one fine-maps. The GWAS covers every variant, and has no signal.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.benchmarks.timing import HBIQTL, measure
from scripts.studies.realistic import Realistic
from tests.cohorts import inputs

STEPS = ("fit", "call", "finemap", "coloc")


def cohort(options, cpgs):
    folder = options.work / f"realistic-{cpgs}x{options.people}"
    if not (folder / "truth.tsv").exists():
        Realistic(cpgs=cpgs, people=options.people, seed=7).write(options.data, folder)
    return folder


def write_gwas(run, path):
    variants = pd.read_parquet(run / "variants")
    names = {"chrom": "chromosome", "pos": "base_pair_location", "alt": "effect_allele"}
    gwas = variants[[*names, "ref"]].rename(columns=names | {"ref": "other_allele"})
    beta = np.random.default_rng(0).normal(0, 0.01, len(gwas)).round(5)
    gwas.assign(beta=beta, standard_error=0.01).to_csv(path, sep="\t", index=False)


def time_steps(program, steps, folder, env=None):
    """Each step's timing, the pairs tested, and the MB of the results and of the cache."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        run, gwas = Path(scratch, "run"), Path(scratch, "gwas.tsv")
        arguments = {"fit": [*inputs(folder), "--out", run], "coloc": [run, f"--gwas=null={gwas}"]}
        timings = []
        for step in steps:
            if step == "coloc":
                write_gwas(run, gwas)
            # Otherwise the last step's files are still being written out during this one.
            subprocess.run(["sync"], check=True)
            timings.append(measure([*program, step, *arguments.get(step, [run]), "--jobs=2"], env))
        pairs = pd.read_parquet(run / "cpg_stats", columns=["n_variants"])["n_variants"].sum()
        sizes = [
            sum(path.stat().st_size for path in top.rglob("*") if path.is_file()) / 1e6
            for top in (run, run.with_suffix(".cache"))
        ]
    return timings, pairs, sizes


def print_row(label, cpgs, timings, pairs, sizes):
    walls = [timing.wall for timing in timings]
    cells = [label, f"{cpgs:,}", f"{pairs / 1e6:,.0f}", *(f"{s:.1f}" for s in [*walls, sum(walls)])]
    cells += [f"{mb:,.0f}" for mb in (max(timing.peak_mb for timing in timings), *sizes)]
    print("|", " | ".join(cells), "|", flush=True)


def compile_seconds(program, folder):
    """What a first `fit` and `call` take beyond the next."""
    kernels = tempfile.mkdtemp(dir=folder)
    first, second = (
        time_steps(program, STEPS[:2], folder, {"NUMBA_CACHE_DIR": kernels})[0] for _ in range(2)
    )
    shutil.rmtree(kernels)
    return sum(one.wall - other.wall for one, other in zip(first, second, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cpgs", type=int, nargs="+", default=[12_000])
    parser.add_argument("--people", type=int, default=500)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--compiling", action="store_true", help="also time a first run")
    options = parser.parse_args()
    versions = {"This version": (HBIQTL, STEPS)}
    if options.baseline:
        versions["0.1.0"] = ([options.baseline], ("fit", "call", "clump", "coloc"))
    small = cohort(options, 300)
    for version in versions.values():
        time_steps(*version, small)  # Compiles the kernels.
    header = ["", "CpGs", "Million pairs", *(f"`{step}`, s" for step in STEPS), "In all, s"]
    print("|", " | ".join([*header, "Peak MB", "Results, MB", "Cache, MB"]), "|")
    print("| --- |", *["---: |"] * 10)
    for cpgs in options.cpgs:
        folder = cohort(options, cpgs)
        for label, version in versions.items():
            print_row(label, cpgs, *time_steps(*version, folder))
    for label, (program, _) in versions.items() if options.compiling else ():
        print(f"\n{label}: compiling adds {compile_seconds(program, small):.0f} s.")


if __name__ == "__main__":
    main()
