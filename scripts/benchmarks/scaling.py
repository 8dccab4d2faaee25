"""How `fit` grows with CpGs and people, and the sizing table of docs/cluster.md.

python -m scripts.benchmarks.scaling --work DIR [--cpgs 852000] [--only growth]
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from hbiqtl.result import size_text
from hbiqtl.scan.costs import duration
from hbiqtl.scan.plan import MAX_COST
from hbiqtl.store.run import RunFolder
from scripts.benchmarks.timing import HBIQTL, Timing, measure

ARRAY_CPGS, SEQUENCED_CPGS, VARIANTS, PAIRS = 852_073, 28_000_000, 4_600_000, 1_384_706_562
# A stretch of a genome must be cut as the whole would be, or its chunks would be too small.
FULL_CHUNKS = ("--chunk-pairs", MAX_COST)
STRETCHES = {431: 40_000, 3_000: 12_000, 10_000: 8_000, 30_000: 2_000}
"""CpGs to simulate for each number of people."""
SHARD_CORES, SHARD_SECONDS = 8, 3600


def main() -> None:
    parts = {"growth": growth, "memory": memory, "sizing": sizing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cpgs", type=int, default=85_000, help="the larger study of growth")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    scan(cohort(options.work, 431, 3_000))  # Compiles the kernels.
    for name, part in parts.items():
        if options.only in (None, name):
            part(options)
            print(flush=True)


def growth(options: argparse.Namespace) -> None:
    small, large = options.cpgs // 10, options.cpgs
    studies = {
        "A tenth of the CpGs, on a tenth of the genome": cohort(options.work, 431, small),
        "A tenth of the CpGs, on the same genome": cohort(
            options.work, 431, small, variants_for(large)
        ),
    }
    whole = scan(cohort(options.work, 431, large))
    header(
        "`fit --jobs 1`, 431 people",
        "CPU s",
        "Wall s",
        "Peak MB",
        "Times the CPU",
        "Times the memory",
    )
    row(f"{large:,} CpGs", f"{whole.cpu:.1f}", f"{whole.wall:.1f}", f"{whole.peak_mb:.0f}", "", "")
    for name, data in studies.items():
        part = scan(data)
        ratios = (f"{whole.cpu / part.cpu:.2f}", f"{whole.peak_mb / part.peak_mb:.2f}")
        row(name, f"{part.cpu:.1f}", f"{part.wall:.1f}", f"{part.peak_mb:.0f}", *ratios)


def memory(options: argparse.Namespace) -> None:
    data = cohort(options.work, 10_000, STRETCHES[10_000])
    header("10,000 people, `--jobs 8 --memory 4G`", "Most processes", "Peak of their sum, MB")
    for name, command in (
        ("fit", [*HBIQTL, "fit", *fresh_run(data), *FULL_CHUNKS]),
        ("call", [*HBIQTL, "call", data / "run"]),
    ):
        processes, peak = watch([*command, "--jobs", 8, "--memory", "4G"])
        row(f"`{name}`", processes, f"{peak / 2**20:.0f}")


def sizing(options: argparse.Namespace) -> None:
    """Costs on a stretch of the array's density, less start-up, scaled to whole studies."""
    header(
        *("People", "CpGs", "`prepare`", "`fit`", "Memory, `prepare`"),
        *("Memory, a worker", "Cache", "Shards"),
    )
    for people, cpgs in STRETCHES.items():
        data = cohort(options.work, people, cpgs)
        arguments = [*fresh_run(data), *FULL_CHUNKS, "--jobs", 1]
        first = measure([*HBIQTL, "prepare", *arguments])
        # Each part of `prepare` grows in its own way, so each is timed again alone.
        start, parsing, decoding = (
            _prepare_without(data, arguments, *entries)
            for entries in (["dataset"], ["dataset", "methylation", "cpgs"], ["dataset", "dosages"])
        )
        dosage_bytes = sum(map(disk_bytes, data.glob("run.cache/dosages-*")))
        cpg_bytes = disk_bytes(data / "run.cache") - dosage_bytes
        cpg_bytes -= sum(map(disk_bytes, data.glob("run.cache/spread-*")))
        genome, usage = ARRAY_CPGS / cpgs, measure([*HBIQTL, "prepare", *arguments]).cpu
        fit = measure([*HBIQTL, "fit", *arguments])
        pairs = RunFolder(data / "run").scan["counts"]["pairs"]
        peaks = [size_text(timing.peak_mb * 2**20) for timing in (first, fit)]
        for total in (ARRAY_CPGS, SEQUENCED_CPGS):
            by_cpgs, by_pairs = total / cpgs, total * PAIRS / ARRAY_CPGS / pairs
            seconds = (fit.cpu - usage) * by_pairs
            row(
                *(f"{people:,}", f"{total:,}"),
                duration(first.cpu + (parsing - start) * by_cpgs + (decoding - start) * genome),
                duration(seconds),
                *peaks,
                size_text(cpg_bytes * by_cpgs + dosage_bytes * genome),
                math.ceil(seconds / SHARD_CORES / SHARD_SECONDS),
            )
    print()
    _memory_per_cpg(options.work)


def _prepare_without(data: Path, arguments: list[object], *entries: str) -> float:
    for path in (data / "run.cache").iterdir():
        if path.is_dir() and path.name.split("-")[0] in entries:
            shutil.rmtree(path)
    return measure([*HBIQTL, "prepare", *arguments]).cpu


def _memory_per_cpg(work: Path) -> None:
    """What does grow with the CpGs: their index. Few people and narrow windows make it quick."""
    sizes, peaks = (500_000, 2_000_000), {"prepare": [], "fit": [], "call": []}
    for cpgs in sizes:
        data = cohort(work, 60, cpgs, cpgs // 6)
        arguments = [*fresh_run(data), "--window", 1000, "--min-carriers", 3]
        for name, own in peaks.items():
            given = [data / "run"] if name == "call" else arguments
            own.append(measure([*HBIQTL, name, *given, "--jobs", 1]).peak_mb * 2**20)
    header(
        "Peak memory", *(f"{cpgs:,} CpGs" for cpgs in sizes), f"{SEQUENCED_CPGS:,}, by extension"
    )
    for name, (low, high) in peaks.items():
        far = high + max(high - low, 0) * (SEQUENCED_CPGS - sizes[1]) / (sizes[1] - sizes[0])
        row(f"`{name}`", *map(size_text, (low, high, far)))


def variants_for(cpgs: int) -> int:
    return round(cpgs * VARIANTS / ARRAY_CPGS)


def cohort(work: Path, people: int, cpgs: int, variants: int | None = None) -> Path:
    variants = variants or variants_for(cpgs)
    data = work / f"scaling-{people}-{cpgs}-{variants}"
    size = ("--samples", people, "--cpgs", cpgs, "--variants", variants)
    measure([*HBIQTL, "simulate", "--out", data, *size, "--no-extras", "--sorted-donors", 0])
    return data


def fresh_run(data: Path) -> list[object]:
    """Remove the last run and its cache, and return the options for another."""
    for name in ("run", "run.cache"):
        shutil.rmtree(data / name, ignore_errors=True)
    tables = [
        f"--{name}={data / name}.tsv" for name in ("methylation", "proportions", "covariates")
    ]
    return ["--genotypes", data / "genotypes.vcf.gz", *tables, "--out", data / "run"]


def scan(data: Path) -> Timing:
    return measure([*HBIQTL, "fit", *fresh_run(data), "--jobs", 1])


def watch(command: list[object]) -> tuple[int, int]:
    """The most processes, and their most resident bytes together, sampled 100 times a second.

    A page that they share counts once for each, so this errs on the high side. Linux only.
    """
    job = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, process_group=0
    )
    processes = pages = 0
    while job.poll() is None:
        sizes = list(filter(None, (_pages(job.pid, path) for path in Path("/proc").glob("[0-9]*"))))
        processes, pages = max(processes, len(sizes)), max(pages, sum(sizes))
        time.sleep(0.01)
    log = job.communicate()[1]
    if job.returncode:
        sys.exit(log.decode())
    return processes, pages * os.sysconf("SC_PAGE_SIZE")


def _pages(group: int, process: Path) -> int:
    try:
        if os.getpgid(int(process.name)) == group:
            return int((process / "statm").read_text().split()[1])
    except OSError:
        pass  # It has just ended.
    return 0


def disk_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
