"""Time every command, and its Python function, on a simulated study and on ten times it.

python -m scripts.benchmarks.commands --work DIR [--cpgs N ...]
"""

import argparse
import shutil
import time
from pathlib import Path

import click

import hbiqtl
from hbiqtl.cli import cli
from scripts.benchmarks.timing import HBIQTL, measure
from scripts.studies.sorted_cells import bulk_options, sorted_options

STUDY_CPGS, STUDY_VARIANTS = 852_073, 4_600_000


def steps(work, cpgs):
    """Each step's label and its arguments, in the order of a study."""
    data, run, two = work / "cohort", work / "run", "--jobs=2"
    variants = round(cpgs * STUDY_VARIANTS / STUDY_CPGS)
    yield "`simulate`", ["simulate", "--out", data, "--cpgs", cpgs, "--variants", variants, two]
    sheet = [
        "--methylation",
        data / "marker_methylation.tsv",
        "--samples",
        data / "marker_samples.tsv",
    ]
    yield "`select-models`", ["select-models", *sheet, "--out", work / "markers", two]
    panel = [
        "--methylation",
        data / "methylation.tsv",
        "--reference",
        work / "markers/reference.tsv",
    ]
    yield "`proportions`", ["proportions", *panel, "--out", work / "cells.tsv", two]
    yield "`check`", ["check", *bulk_options(data), two]
    yield (
        "`priors`, 3 types",
        ["priors", *sorted_options(data, data), "--out", work / "priors", two],
    )
    fit = ["fit", *bulk_options(data), two]
    yield "`fit --priors`", [*fit, "--priors", work / "priors", "--out", work / "informed"]
    for name in ("informed", "informed.cache"):
        shutil.rmtree(work / name)
    yield "`fit`", [*fit, "--out", run]
    yield "`call`", ["call", run, two]
    yield "`finemap`", ["finemap", run, two]
    yield "`show --region`", ["show", run, "--region=1:1000000-2000000"]
    yield "`clump`", ["clump", run, two]
    yield "`coloc`", ["coloc", run, f"--gwas=trait={data}/gwas.tsv.gz", two]
    genes = ["--genes", data / "genes.bed", "--gene-sets", data / "gene_sets.gmt"]
    yield "`enrich`", ["enrich", run, f"--annotation=enhancers={data}/enhancers.bed", *genes]
    yield "`replicate`", ["replicate", run, "--against", data / "replication.tsv", two]
    yield "`export --format tsv`", ["export", run, "--format=tsv", "--out", work / "out.tsv", two]
    yield "`plot --figure locus`", ["plot", run, "--figure=locus", "--out", work / "locus.png"]
    yield "`report`", ["report", run]


def as_function(command, *arguments):
    """The seconds that a command's function takes in this process, which has run it before."""
    parsed = cli.get_command(click.Context(cli), command).make_context(
        command, [*map(str, arguments)]
    )
    given = {name: value for name, value in parsed.params.items() if value not in ((), {})}
    start = time.perf_counter()
    getattr(hbiqtl, command.replace("-", "_"))(**given)
    return time.perf_counter() - start


def time_study(work, cpgs, run):
    shutil.rmtree(work, ignore_errors=True)
    timings = {label: run(*arguments) for label, arguments in steps(work, cpgs)}
    shutil.rmtree(work)
    return timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cpgs", type=int, nargs="+", default=[8_500, 85_000])
    arguments = parser.parse_args()
    work = arguments.work / "commands-benchmark"
    time_study(work, 1000, as_function)  # Compiles the kernels, and starts the workers.
    functions = [time_study(work, cpgs, as_function) for cpgs in arguments.cpgs]
    commands = [
        time_study(work, n, lambda *words: measure([*HBIQTL, *words])) for n in arguments.cpgs
    ]
    print("| Command |", *(f"{n:,} CpGs, s | From Python, s | Peak MB |" for n in arguments.cpgs))
    print("| --- |", *["---: | ---: | ---: |"] * len(commands))
    for label in commands[0]:
        both = ((own[label], other[label]) for own, other in zip(commands, functions, strict=True))
        print(f"| {label} |", *(f"{t.wall:.1f} | {s:.1f} | {t.peak_mb:.0f} |" for t, s in both))


if __name__ == "__main__":
    main()
