"""Calibration on real methylation: 500 CpGs of 658 whole bloods (GSE42861, as omicwas ships it).

Genotypes are simulated, so every pair is null.

    python -m scripts.studies.whole_blood --data DIR --work DIR

DIR holds omicwas_beta.tsv.gz, omicwas_cell_proportions.tsv and omicwas_covariates.tsv.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

from tests.cohorts import Cohort, sites, table

GENOME_WIDE = 0.05 / 1_384_706_562


def read_blood(folder):
    names = ("beta.tsv.gz", "cell_proportions.tsv", "covariates.tsv")
    return [pd.read_csv(folder / f"omicwas_{name}", sep="\t", index_col=0) for name in names]


def unrelated_cohort(blood, variant_pos, cpg_pos, rng):
    beta, proportions, covariates = blood
    variants = sites("1", variant_pos)
    g = rng.binomial(2, rng.uniform(0.05, 0.5, (len(variants), 1)), (len(variants), beta.shape[1]))
    return Cohort(
        variants,
        pd.DataFrame(g, variants.index, beta.columns),
        pd.DataFrame({"BP": cpg_pos, "CHR": "1"}, beta.index),
        beta,
        proportions.loc[beta.columns],
        covariates.loc[beta.columns],
    )


def null_scan(blood, work, seed):
    rng = np.random.default_rng(seed)
    cohort = unrelated_cohort(blood, np.arange(21_000) * 10 + 1, np.arange(500) + 1, rng)
    run = cohort.fit(work, "--keep", 1e-4, "--overwrite")
    p = table(run, "pairs")["p_any"]
    return {
        "pairs": json.loads((run / "run.json").read_text())["counts"]["pairs"],
        "p <= 1e-4": int((p <= 1e-4).sum()),
        "p <= 1e-6": int((p <= 1e-6).sum()),
        "genome-wide": int((p <= GENOME_WIDE).sum()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    blood, seeds = read_blood(arguments.data), range(1, 6)
    print(pd.DataFrame([null_scan(blood, arguments.work, seed) for seed in seeds]))


if __name__ == "__main__":
    main()
