"""Time `fit` and `call` as whole processes, beside their peers, and print Markdown tables.

    python -m scripts.benchmarks.scan --work DIR [--only SECTION ...]

It needs plink2, bcftools and bgzip. The section `full` needs 10 GB of disk, and runs only if named.
"""

import argparse
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.benchmarks import peers
from scripts.benchmarks.timing import HBIQTL, Timing, measure

TENTH = ["--cpgs", 85_000, "--variants", 460_000]
FEW_KEPT = ["--meqtl-share", 0.026]
"""It keeps 0.3% of pairs, so that the time is the scan's own."""
COHORTS = {
    "warm-up": [],
    "tenth": [*TENTH, *FEW_KEPT],
    "more-kept": [*TENTH, "--meqtl-share", 0.125],
    "hundredth": ["--cpgs", 8_500, "--variants", 46_000, *FEW_KEPT],
    "missing": [*TENTH, *FEW_KEPT, "--missing-methylation", 0.01],
    "imputed": [*TENTH, *FEW_KEPT, "--imputed"],
    "people": ["--cpgs", 8_500, "--variants", 46_000, "--samples", 5_000, "--meqtl-share", 0.01],
    "types": [*TENTH, *FEW_KEPT, "--cell-types", 12],
    "sparse": ["--cpgs", 4_000, "--variants", 2_000_000, "--variants-per-mb", 8_000, *FEW_KEPT],
    "full": ["--cpgs", 852_073, "--variants", 4_600_000, *FEW_KEPT],
}


@dataclass(frozen=True)
class Scan:
    timing: Timing
    record: dict

    @property
    def pairs(self):
        return self.record["counts"]["pairs"]


class Bench:
    def __init__(self, work, repeats):
        self.work, self.repeats, self.run = work, repeats, work / "run"
        self.fit("warm-up", repeats=1)
        measure([*HBIQTL, "call", self.run])
        self.model = peers.write_window(self.cohort("warm-up"), work / "window")
        self.plink2 = peers.plink2_seconds(work / "window", *self.model)
        self.clean = self.fit("tenth")

    def cohort(self, name):
        folder = self.work / name
        if not (folder / "stages").exists():
            options = [*COHORTS[name], "--no-extras", "--sorted-donors", 0, "--seed", 9]
            measure([*HBIQTL, "simulate", "--out", folder, *options])
        return folder

    def command(self, name, *options, jobs=2, out=None, **files):
        folder = self.cohort(name)
        files = {
            "genotypes": folder / "genotypes.vcf.gz",
            **{
                kind: folder / f"{kind}.tsv"
                for kind in ("methylation", "proportions", "covariates")
            },
            **files,
        }
        named = [part for kind, path in files.items() for part in (f"--{kind}", path)]
        return [*HBIQTL, "fit", *named, "--out", out or self.run, "--jobs", jobs, *options]

    def fit(self, name, *options, repeats=None, **keywords):
        """The best of a few runs, each with no cache. The kernels are already compiled."""
        command, timings = self.command(name, *options, **keywords), []
        for _ in range(repeats or self.repeats):
            remove_run(self.run)
            # Otherwise the last run's files are still being written out during this one.
            subprocess.run(["sync"], check=True)
            timings.append(measure(command))
        record = json.loads((self.run / "run.json").read_text())
        return Scan(min(timings, key=lambda timing: timing.wall), record)

    def row(self, label, scan, note="", jobs=2):
        wall, kept = scan.timing.wall, scan.record["counts"]["kept"] / scan.pairs
        cells = [label, f"{scan.pairs / 1e6:,.0f}", f"{kept:.2%}", f"{wall:.1f}"]
        cells += [f"{scan.pairs / wall / 1e6:.1f}", f"{self.plink2 * scan.pairs / wall / jobs:.1f}"]
        print_row([*cells, f"{scan.timing.peak_mb:.0f}", note])

    def against_clean(self, scan, extra=0.0):
        return f"{scan.timing.wall / (self.clean.timing.wall + extra):.2f} x"

    def against_blas(self, name, scan):
        sizes = len(scan.record["samples"]), len(scan.record["cell_types"])
        product, reading = peers.blas_seconds(self.cohort(name), scan.pairs, *sizes)
        ratio = scan.timing.wall / ((product + reading) / 2)
        return f"{ratio:.1f} x the baseline (product {product:.1f} + reading {reading:.1f} CPU s)"

    def against_two_at_once(self, one):
        """What a second core can give at best: two such runs that share nothing."""
        outs = [self.work / name for name in ("left", "right")]
        with ThreadPoolExecutor(2) as pool:
            timings = list(pool.map(measure, [self.command("tenth", jobs=1, out=o) for o in outs]))
        for out in outs:
            remove_run(out)
        gain = 2 * one.timing.wall / max(timing.wall for timing in timings)
        return f"two such runs at once do {gain:.2f} x the work"

    def call(self):
        timing = measure([*HBIQTL, "call", self.run, "--jobs", 2])
        return f"`call` {timing.wall:.1f} s, {timing.peak_mb:.0f} MB"


def remove_run(folder):
    for path in (folder, folder.with_suffix(".cache")):
        shutil.rmtree(path, ignore_errors=True)


def print_row(cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def modes(bench):
    baseline = bench.against_blas("tenth", bench.clean)
    bench.row("Default, a tenth of the study", bench.clean, f"{baseline}; {bench.call()}")
    one = bench.fit("tenth", jobs=1)
    note = f"{bench.against_clean(one)} the default; {bench.against_two_at_once(one)}"
    bench.row("The same, `--jobs 1`", one, note, jobs=1)
    more = bench.fit("more-kept")
    bench.row("More meQTLs", more, f"{bench.against_clean(more)} the default; {bench.call()}")
    bench.row("`--keep 1`, a hundredth", bench.fit("hundredth", "--keep", 1), bench.call())
    bench.row("`--keep published`", bench.fit("tenth", "--keep", "published"), bench.call())


def formats(bench):
    missing = bench.fit("missing")
    bench.row("1% of methylation missing", missing, f"{bench.against_clean(missing)} the default")
    tenth = bench.cohort("tenth")
    vcf, tsv, gz = (
        tenth / "genotypes.vcf.gz",
        tenth / "methylation.tsv",
        tenth / "methylation.tsv.gz",
    )
    if not gz.exists():
        measure(["bcftools", "view", "-Ob", "-o", tenth / "genotypes.bcf", vcf])
        measure(["bcftools", "index", tenth / "genotypes.bcf"])
        measure(["plink2", "--vcf", vcf, "--make-pgen", "--out", tenth / "genotypes"])
        measure(["gzip", "--keep", "--fast", tsv])
    view = ["bcftools", "view", "-Ou"]
    imputed = bench.cohort("imputed") / "genotypes.vcf.gz"
    cases = [
        ("Gzipped methylation", "tenth", {"methylation": gz}, ["zcat", gz], ["cat", tsv]),
        ("Imputed `GT:DS:GP`", "imputed", {}, [*view, imputed], [*view, vcf]),
        ("BCF", "tenth", {"genotypes": tenth / "genotypes.bcf"}, None, None),
        ("pgen", "tenth", {"genotypes": tenth / "genotypes.pgen"}, None, None),
    ]
    for label, name, files, theirs, theirs_clean in cases:
        scan = bench.fit(name, **files)
        note = f"{bench.against_clean(scan)} the default"
        if theirs:
            extra = max(measure(theirs).wall - measure(theirs_clean).wall, 0)
            note += (
                f"; {bench.against_clean(scan, extra)} that plus {theirs[0]}'s extra {extra:.1f} s"
            )
        bench.row(label, scan, note)
    local = bench.fit("tenth", "--local-covariates", write_local_ancestry(tenth))
    label = "Local ancestry, 200 segments a chromosome"
    bench.row(label, local, f"{bench.against_clean(local)} the default")


def write_local_ancestry(cohort):
    path, rng = cohort / "local.bed", np.random.default_rng(0)
    samples = pd.read_csv(cohort / "proportions.tsv", sep="\t").iloc[:, 0]
    cpgs = pd.read_csv(cohort / "methylation.tsv", sep="\t", usecols=["CHR", "BP"])
    rows = [
        (chrom, last * i // 200, last * (i + 1) // 200)
        for chrom, last in cpgs.groupby("CHR")["BP"].max().items()
        for i in range(200)
    ]
    ancestry = pd.DataFrame(rng.binomial(2, 0.2, (len(rows), len(samples))), columns=samples)
    pd.DataFrame(rows, columns=["#chr", "start", "end"]).join(ancestry).to_csv(
        path, sep="\t", index=False
    )
    return path


def shapes(bench):
    labels = {
        "people": "5,000 people",
        "types": "12 cell types",
        "sparse": "Sparse CpGs, dense variants",
    }
    for name, label in labels.items():
        scan = bench.fit(name)
        bench.row(label, scan, f"{bench.against_blas(name, scan)}; {bench.call()}")


def full(bench):
    bench.row("The published study's size", bench.fit("full", repeats=1), bench.call())


def start_up(bench, name):
    """Follows a run on the same cohort, so that its cache is there."""
    cpg = pd.read_parquet(bench.run / "cpg_stats", columns=["cpg_id"])["cpg_id"].iloc[1000]
    out = bench.work / "one-cpg"
    remove_run(out)
    command = bench.command(name, "--cpg", cpg, "--cache", bench.work / "run.cache", out=out)
    one, usage = measure(command), min(measure([*HBIQTL, "--help"]).wall for _ in range(5))
    print(f"\nOne CpG of the {name} cohort by `--cpg`: {one.wall:.1f} s. `--help`: {usage:.2f} s.")


def main():
    sections = {section.__name__: section for section in (modes, formats, shapes, full)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections)[:-1])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--tensorqtl", default=sys.executable, help="a Python that has it")
    arguments = parser.parse_args()
    bench = Bench(arguments.work, arguments.repeats)
    tensorqtl = peers.tensorqtl_seconds(arguments.tensorqtl, bench.work / "window", bench.model[0])
    print(f"BLAS kernels: {peers.blas_kernels()}. PLINK 2: {bench.plink2 * 1e6:.1f} us a pair.")
    print(f"tensorQTL: {tensorqtl * 1e6:.0f} us a pair.\n" if tensorqtl else "")
    header = ["Work", "Million pairs", "Kept", "Seconds", "Million pairs/s", "x PLINK 2 per core"]
    print_row([*header, "Peak MB", "Notes"])
    print_row(["---", *["---:"] * 6, "---"])
    for name in sections:
        if name in arguments.only:
            sections[name](bench)
    name = "full" if "full" in arguments.only else "tenth"
    if name == "tenth":
        bench.fit(name, repeats=1)
    start_up(bench, name)


if __name__ == "__main__":
    main()
