"""What sorted cells add to a bulk study, and what useless ones cost, through the command line.

    python -m scripts.studies.sorted_cells --work DIR [--genotypes REAL.vcf.gz]

With real genotypes it also checks the genetic correlation's p-value under the null.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from cyvcf2 import VCF

from hbiqtl.genome.places import window_bounds
from hbiqtl.models.attribution import CALL_LFSR
from hbiqtl.models.priors.correlation import genetic_correlations
from hbiqtl.models.scale import m_values
from hbiqtl.store.folder import Folder
from scripts.benchmarks.timing import HBIQTL, measure

ONE_SIGNAL = ("--max-signals", 1, "--graded", 0.1, "--proportion-error", 0)
MEASURED = ["CD4T", "CD8T", "Mono"]
DONORS = 35


def shuffled(values):
    return values[:, np.random.default_rng(1).permutation(values.shape[1])]


def tripled(values):
    mean = values.mean(axis=1, keepdims=True)
    return mean + 3 * (values - mean)


def rewrite(cohort, folder, change):
    """The sorted matrices as M-values, changed."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in MEASURED:
        table = pd.read_csv(cohort / f"sorted_{name}.tsv", sep="\t", index_col=[0, 1, 2])
        table[:] = change(m_values(table.to_numpy()))
        table.to_csv(folder / f"sorted_{name}.tsv", sep="\t", float_format="%.5f")
    return folder


def sorted_options(cohort, folder, files=MEASURED):
    options = ["--genotypes", cohort / "sorted_genotypes.vcf.gz"]
    for name, file in zip(MEASURED, files, strict=True):
        options += ["--sorted", f"{name}={folder}/sorted_{file}.tsv"]
    return options


def bulk_options(cohort):
    options = ["--genotypes", cohort / "genotypes.vcf.gz"]
    for name in ("methylation", "proportions", "covariates"):
        options += [f"--{name}", cohort / f"{name}.tsv"]
    return options


def scores(cohort, run):
    """Errors at the significant causal pairs, and calls at all significant pairs."""
    truth = pd.read_csv(cohort / "truth.tsv", sep="\t", index_col="cpg_id")
    types = [name[5:] for name in truth.columns if name.startswith("beta_")]
    found = pd.read_parquet(run / "meqtls.parquet")

    def columns(table, prefix, names):
        return table[[f"{prefix}_{name}" for name in names]].fillna(0).to_numpy()

    expected = truth.reindex(found.cpg_id)
    real = columns(expected, "beta", types) != 0
    called = found[[f"lfsr_{name}" for name in types]].to_numpy() < CALL_LFSR
    # At a marker the types' baselines differ, so truth's M-values are not the bulk's units.
    markers = pd.read_csv(cohort / "truth_markers.tsv", sep="\t").cpg_id
    causal = (expected.variant_id.to_numpy() == found.variant_id) & ~found.cpg_id.isin(markers)
    true = columns(expected, "beta", MEASURED)[causal]
    error = {p: columns(found, p, MEASURED)[causal] - true for p in ("beta", "hbi_beta")}
    published = pd.read_parquet(run / "meqtls_published.parquet")
    own_type = published.cell_type.map(types.index).to_numpy(int)
    effects = columns(truth.reindex(published.cpg_id), "beta", types)
    platform = Folder(run).require("call")["notes"]["sorted_cells"] or {}
    return {
        "posterior": (error["beta"] ** 2).mean(),
        "hbi": (error["hbi_beta"] ** 2).mean(),
        "true": int((called & real).sum()),
        "false": (called & ~real).sum() / called.sum(),
        "false_published": (effects[np.arange(len(effects)), own_type] == 0).mean(),
        "used": sum(platform.get("used", [])),
        "factor": platform.get("platform_factor"),
    }


def benefit(work):
    cohort = work / "cohort"
    size = ["--cpgs", 10_000, "--variants", 54_000, "--sorted-donors", DONORS]
    measure([*HBIQTL, "simulate", "--out", cohort, *size, *ONE_SIGNAL, "--overwrite"])
    cases = {
        "None": None,
        "Bonferroni": sorted_options(cohort, cohort),
        "BH": [*sorted_options(cohort, cohort), "--adjust", "bh"],
        "Donors shuffled": sorted_options(cohort, rewrite(cohort, work / "shuffled", shuffled)),
        "Effects tripled": sorted_options(cohort, rewrite(cohort, work / "tripled", tripled)),
        "CD4T and Mono swapped": sorted_options(cohort, cohort, MEASURED[::-1]),
    }
    print(
        "| Priors | Posterior MSE | HBI MSE | True calls | False calls | False, published rule "
        "| Types used | Factor |\n|---|---|---|---|---|---|---|---|"
    )
    for name, options in cases.items():
        priors, run = [], work / "run"
        if options:
            measure([*HBIQTL, "priors", *options, "--out", work / "priors", "--overwrite"])
            priors = ["--priors", work / "priors"]
        measure([*HBIQTL, "fit", *bulk_options(cohort), *priors, "--out", run, "--overwrite"])
        measure([*HBIQTL, "call", run])
        s = scores(cohort, run)
        factor = f"{s['factor']:.2f}" if s["factor"] else ""
        print(
            f"| {name} | {s['posterior']:.4f} | {s['hbi']:.3f} | {s['true']:,} | {s['false']:.1%} "
            f"| {s['false_published']:.1%} | {s['used']} | {factor} |"
        )


def null_correlation(path, cpgs=100_000, donors=30):
    """Two types whose noise is correlated 0.8 within a donor, with no genetic effect."""
    rng, vcf = np.random.default_rng(1), VCF(str(path), gts012=True)
    records = [(v.POS, v.gt_types[:donors].copy()) for v in vcf]
    pos, dosages = (np.array(column) for column in zip(*records, strict=True))
    windows = window_bounds(pos, np.sort(rng.choice(pos, cpgs)), 500_000)
    levels = (0.2, 0.05, 0.01, 0.001)
    print(f"\n| Noise | {' | '.join(f'p <= {level}' for level in levels)} |\n|---|---|---|---|---|")
    for name, draw in {
        "Normal": rng.standard_normal,
        "t, 3 df": lambda s: rng.standard_t(3, s),
    }.items():
        y = draw((cpgs, 2, donors)) + 2 * draw((cpgs, 1, donors))
        y -= y.mean(axis=2, keepdims=True)
        p = genetic_correlations(y, dosages.astype(np.float32), *windows)[1][:, 0, 1]
        print(f"| {name} | {' | '.join(f'{np.mean(p <= level):.4f}' for level in levels)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--genotypes", type=Path, help="a VCF of one chromosome, with no gaps")
    arguments = parser.parse_args()
    benefit(arguments.work)
    if arguments.genotypes:
        null_correlation(arguments.genotypes)


if __name__ == "__main__":
    main()
