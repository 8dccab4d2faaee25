"""`trans` on the realistic cohort: its null, its tags, and shifts in composition.

python -m scripts.studies.trans --data DIR --work DIR [--part null|planted]
"""

import argparse
from pathlib import Path

import cyvcf2
import numpy as np
import pandas as pd

import hbiqtl
from scripts.studies.error_rates import SEEDS, show
from scripts.studies.realistic import CELL_TYPES, Realistic

SHIFT = pd.Series({"Neu": 0.1, "CD4T": -0.04, "CD8T": -0.02, "NK": -0.02, "B": -0.02})
"""What an allele does to the true proportions."""
REGULATED = "CD4T"


def called(folder, **options):
    names = ("methylation", "proportions", "covariates")
    inputs = {name: folder / f"{name}.tsv" for name in names}
    run, shared = folder / "run", {"jobs": 1, "overwrite": True}
    hbiqtl.fit(genotypes=folder / "genotypes.vcf.gz", out=run, **inputs, **shared, **options)
    hbiqtl.call(run, **shared)
    return run


def scanned(run, **options):
    notes = hbiqtl.trans(run, jobs=1, overwrite=True, **options).notes
    return notes, pd.read_parquet(run / "trans.parquet").set_index(["variant_id", "cpg_id"])


def null_cohort(twins=0):
    return Realistic(people=431, cpgs=60_000, regions=4, meqtl_share=0, shuffled=True, twins=twins)


def null(data, work, twins):
    null_cohort(twins).write(data, work)
    notes, pairs = scanned(called(work, window=5000), keep=1e-7)
    found = [int((pairs["p_bulk"] <= level).sum()) for level in (1e-7, 1e-8)]
    expected = [round(notes["pairs"] * level) for level in (1e-7, 1e-8)]
    counts = (f"{a:,} of {b:,}" for a, b in zip(found, expected, strict=True))
    return twins, f"{notes['pairs']:,}", *counts, notes["significant"]


def plant(folder, rng):
    """Add far effects to a cohort's files. Returns the shifter, the regulator and its CpGs."""
    records = cyvcf2.VCF(str(folder / "genotypes.vcf.gz"), gts012=True)
    g = pd.DataFrame({(one.CHROM, one.ID): one.gt_types - 2 * one.aaf for one in records}).T
    g = g[g.var(axis=1) > 0.15]
    matrix, true, given = (
        pd.read_csv(folder / f"{name}.tsv", sep="\t", index_col=0)
        for name in ("methylation", "true_proportions", "proportions")
    )
    beta, true = matrix.iloc[:, 2:].to_numpy(copy=True), true.to_numpy()
    levels = np.linalg.lstsq(true, beta.T)[0].T
    spread = (beta - levels @ true.T).std(axis=1)[:, None]
    common = g[g.var(axis=1) > 0.4]
    shifter, regulator = (common.loc[chrom].sample(1, random_state=rng).iloc[0] for chrom in "12")

    shift = np.outer(shifter, SHIFT.reindex(CELL_TYPES, fill_value=0))
    beta += levels @ shift.T
    given = (given + shift).clip(lower=0)
    order = rng.permutation(len(beta))
    regulated = order[matrix["CHR"].to_numpy()[order] == 1][:50]
    in_type = true[:, CELL_TYPES.index(REGULATED)] * regulator.to_numpy()
    beta[regulated] += rng.choice([-5, 5], (50, 1)) * spread[regulated] * in_type
    others = np.setdiff1d(order[-1000:], regulated)
    causal = g.sample(len(others), random_state=rng).to_numpy()
    beta[others] += rng.lognormal(-0.6, 0.4, (len(others), 1)) * spread[others] * causal
    matrix.iloc[:, 2:] = beta.clip(0.001, 0.999).round(4)
    matrix.to_csv(folder / "methylation.tsv", sep="\t")
    given.div(given.sum(axis=1), axis=0).to_csv(folder / "proportions.tsv", sep="\t")
    return shifter.name, regulator.name, matrix.index[regulated]


def planted(data, work, seed):
    cohort = Realistic(cpgs=3000, regions=2, variants=12_000, proportion_error=0.04, seed=seed)
    cohort.write(data, work)
    shifter, regulator, targets = plant(work, np.random.default_rng(seed))
    run = called(work)
    every = scanned(run, tag_r2=1)[1]
    strong, pairs = every[every["p_bulk"] <= 1e-10], scanned(run)[1]
    numbers = pairs.select_dtypes("number")
    same = np.allclose(numbers, every.loc[pairs.index, numbers.columns], 1e-12, 0, equal_nan=True)
    recall = [100 * one.index.isin(pairs.index).mean() for one in (strong, every)]
    shifted, regulated = pairs.loc[shifter], pairs.loc[regulator]
    regulated = regulated[regulated.index.isin(targets)]
    hotspots = pd.read_parquet(run / "trans_hotspots.parquet").query("chrom == '2'")
    nearest = hotspots.loc[(hotspots["pos"] - regulated["pos"].iloc[0]).abs().idxmin()]
    return (
        (seed, f"{len(strong):,}", *recall, same),
        (
            seed,
            f"{shifted['composition_suspect'].sum()} of {len(shifted)}",
            (shifted["composition_share"] >= 0.5).sum(),
            f"{regulated['composition_suspect'].sum()} of {len(regulated)}",
            nearest["called_in"],
            nearest["confined_to"] if nearest["verdict"] == "confined" else nearest["verdict"],
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--part", choices=["null", "planted"])
    options = parser.parse_args()
    if options.part != "null":
        rows = [planted(options.data, options.work / "planted", seed) for seed in SEEDS]
        recall, hotspots = zip(*rows, strict=True)
        show(["Seed", "Pairs at 1e-10", "Found, %", "At 1e-8, %", "Same to 12 digits"], recall)
        names = [
            "Shifter's pairs flagged",
            "By their share",
            "Regulator's",
            "Called in",
            "Verdict",
        ]
        show(["Seed", *names], hotspots)
    if options.part != "planted":
        rows = [null(options.data, options.work / f"null{twins}", twins) for twins in (0, 200)]
        show(["Twin pairs", "Pairs", "At 1e-7, of expected", "At 1e-8", "Significant"], rows)


if __name__ == "__main__":
    main()
