"""`finemap` beside susieR, on one core, on the realistic cohort.

    python -m scripts.benchmarks.finemap --data DIR --work DIR --rscript PATH

Ours is the whole process, from the cache to its tables. susieR's is the call of `susie` alone.
"""

import argparse
from pathlib import Path

import pandas as pd

from scripts.benchmarks.peers import ONE_THREAD
from scripts.benchmarks.timing import HBIQTL, measure
from scripts.studies.realistic import Realistic
from scripts.studies.signals import called, susie_sets

SUSIE_CPGS = 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rscript", required=True, help="An Rscript that has susieR.")
    parser.add_argument("--cpgs", type=int, default=48_000)
    options = parser.parse_args()
    run, _ = called(Realistic(cpgs=options.cpgs), options.data, options.work / str(options.cpgs))
    cpgs = pd.read_parquet(run / "cpgs.parquet").query("significant")["cpg_id"].tolist()
    command = [*HBIQTL, "finemap", "--jobs", 1, "--overwrite"]
    measure([*command, called(Realistic(cpgs=100), options.data, options.work / "warm-up")[0]])
    ours = measure([*command, run], ONE_THREAD)
    each = ours.cpu / len(cpgs)
    print(f"{len(cpgs):,} significant CpGs; peak memory {ours.peak_mb:.0f} MB\n")
    print("| | CPU ms a CpG | x `finemap` |\n|---|---:|---:|")
    print(f"| `finemap` | {1000 * each:.2f} | 1 |")
    for max_signals in (5, 10):
        some = cpgs[:: len(cpgs) // SUSIE_CPGS][:SUSIE_CPGS]
        seconds = susie_sets(run, some, options.rscript, max_signals)[1]
        print(f"| susieR, `L = {max_signals}` | {1000 * seconds:.0f} | {seconds / each:.0f} |")


if __name__ == "__main__":
    main()
