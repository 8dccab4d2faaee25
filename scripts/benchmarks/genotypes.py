"""CPU time and memory of reading genotypes in each format, beside `bcftools view`.

Run as `python -m scripts.benchmarks.genotypes --work DIR`. It needs bcftools and plink2.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from hbiqtl.inputs.genotypes import build_index, inspect_genotypes, open_genotypes, short_cuts
from hbiqtl.settings.common import VariantFilters
from scripts.benchmarks.timing import measure

STUDIES = {
    "431, GT": ("--variants", 100_000),
    "431, GT:DS:GP": ("--variants", 20_000, "--imputed"),
    "30,000, GT": ("--variants", 2_000, "--samples", 30_000),
}


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def make(folder: Path, options: tuple[object, ...]) -> list[Path]:
    vcf, bcf, pgen = (folder / f"genotypes.{ending}" for ending in ("vcf.gz", "bcf", "pgen"))
    if not pgen.exists():
        bare = ("--cpgs", 100, "--no-extras", "--sorted-donors", 0)
        run(Path(sys.executable).with_name("hbiqtl"), "simulate", "--out", folder, *bare, *options)
        run("bcftools", "view", "-Ob1", "-o", bcf, vcf)
        run("bcftools", "index", bcf)
        run("plink2", "--vcf", vcf, "dosage=DS", "--make-pgen", "--out", pgen.with_suffix(""))
    return [vcf, bcf, pgen]


def time_reading(path: Path) -> None:
    """Write microseconds a record to index, to read and to read by cyvcf2; seconds to spread."""
    with tempfile.TemporaryDirectory() as name:
        files = inspect_genotypes([path])
        # The first round loads the kernels.
        for _ in range(2):
            times = [time.process_time()]
            build_index(files, Path(name))
            times.append(time.process_time())
            genotypes = open_genotypes(files, Path(name), sorted(files.samples), VariantFilters())
            for contig in genotypes.contigs:
                genotypes.read(contig, 1, 2**31)
            times.append(time.process_time())
            with mock.patch.object(short_cuts, "decode"):
                for contig in genotypes.contigs:
                    genotypes.read(contig, 1, 2**31)
            times.append(time.process_time())
            sum(map(len, genotypes.spread(8000)))
            times.append(time.process_time())
    scale = 1e6 / files.estimated_records
    index, read, slow, spread = (after - before for before, after in itertools.pairwise(times))
    cells = f"{index * scale:.1f} | {read * scale:.1f} | {slow * scale:.1f} | {spread:.2f}"
    path.with_name("timing.txt").write_text(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--time", type=Path, help="Time one file, in this process.")
    arguments = parser.parse_args()
    if arguments.time:
        return time_reading(arguments.time)
    print("| People, fields | File | Index, us | Read, us | Without short cuts, us", end=" ")
    print("| Spread, s | Peak MB | bcftools, us |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for number, (study, options) in enumerate(STUDIES.items()):
        for path in make(arguments.work / f"genotypes-{number}", options):
            ours = measure([sys.executable, "-m", "scripts.benchmarks.genotypes", "--time", path])
            peer = ""
            if path.suffix != ".pgen":
                cpu = measure(["bcftools", "view", "-Ou", "-o", "/dev/null", path]).cpu
                peer = f"{cpu * 1e6 / int(str(options[1])):.1f}"
            cells = path.with_name("timing.txt").read_text()
            print(f"| {study} | {path.name} | {cells} | {ours.peak_mb:.0f} | {peer} |")


if __name__ == "__main__":
    main()
