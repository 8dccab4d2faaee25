"""What `fit` works out for itself, against a run that is told the truth.

    python -m scripts.studies.covariates --data DIR --work DIR

The realistic cohort, whose CpGs share nothing, gains the blood panel's CpGs and either two
ancestries with eight batch factors, or no structure but 200 CpGs under one variant.
"""

import argparse
import dataclasses
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

import hbiqtl
from hbiqtl.dataset.panel import read_panels
from scripts.studies.realistic import Realistic

BATCHES, CLUSTER = 8, 200
COHORT = Realistic(
    cpgs=8000, regions=22, variants=9000, meqtl_share=0.3, several_signals=False, shuffled=True
)


def read(path):
    return pd.read_csv(path, sep="\t", index_col=0)


def panel_rows(shares, sites, rng):
    """The panel lacks eosinophils, and another laboratory's cells differ from it by 0.03."""
    panel = read_panels(None)[0]
    profiles = pd.DataFrame(panel.profiles, panel.ids.to_pylist(), panel.cell_types)
    profiles = profiles.assign(Eos=profiles["Neu"])[shares.columns]
    spread = 4 * profiles * (1 - profiles)
    beta = (profiles + spread * rng.normal(0, 0.03, profiles.shape)) @ shares.T
    beta += rng.normal(0, 0.03, beta.shape) * (0.3 + 2.8 * beta * (1 - beta))
    return sites.sample(len(beta), random_state=rng).set_axis(beta.index), beta


def cluster_rows(folder, truth, people, rng):
    variant = truth.iloc[len(truth) // 2]
    query = ["bcftools", "query", "-r", f"{variant.chrom}:{variant.pos}", "-f", "[%GT\n]"]
    calls = subprocess.check_output([*query, folder / "genotypes.vcf.gz"], text=True).split()
    dosage = np.array([call.count("1") for call in calls[: len(people)]])
    ids = [f"cluster{i}" for i in range(CLUSTER)]
    beta = 0.3 + 0.15 * dosage + rng.normal(0, 0.03, (CLUSTER, len(people)))
    pos = variant.pos + rng.integers(-100_000, 100_000, CLUSTER)
    return pd.DataFrame({"BP": pos, "CHR": variant.chrom}, ids), pd.DataFrame(beta, ids, people)


def write_cohort(design, data, folder):
    """beta.parquet and positions.tsv for the short command; all.tsv has the true covariates."""
    truth, rng = design.write(data, folder), np.random.default_rng(design.seed)
    table, shares = read(folder / "methylation.tsv"), read(folder / "true_proportions.tsv")
    table.index = "x" + table.index  # Not to be mistaken for the panel's.
    sites, beta = table[["BP", "CHR"]], table[shares.index]
    parts, covariates = [(sites, beta)], read(folder / "covariates.tsv")
    parts.append(panel_rows(shares, sites, rng))
    if not design.founders:
        parts.append(cluster_rows(folder, truth, shares.index, rng))
    sites, beta = (pd.concat(frames) for frames in zip(*parts, strict=True))
    values = beta.to_numpy()
    if design.founders:
        group = np.arange(design.people) % 2 - 0.5
        batches = rng.normal(size=(design.people, BATCHES))
        # Half of the CpGs differ by ancestry, and by another amount in each cell type.
        by_type = rng.normal(0, 0.6, (len(beta), 1)) + rng.normal(0, 0.6, (len(beta), 7))
        ancestry = by_type * (rng.random((len(beta), 1)) < 0.5) @ shares.to_numpy().T * group
        shifts = ancestry + rng.normal(0, 0.3, (len(beta), BATCHES)) @ batches.T
        noise = values - values @ shares.to_numpy() @ np.linalg.pinv(shares.to_numpy())
        values = values + shifts * noise.std(axis=1, keepdims=True)
        covariates[["ancestry", *(f"b{i}" for i in range(BATCHES))]] = np.c_[group, batches]
    beta = pd.DataFrame(values.clip(0.001, 0.999).round(4), beta.index, beta.columns)
    beta.to_parquet(folder / "beta.parquet")
    sites.to_csv(folder / "positions.tsv", sep="\t")
    covariates.to_csv(folder / "all.tsv", sep="\t")
    return truth.assign(cpg_id="x" + truth["cpg_id"]).set_index("cpg_id")


def analyse(folder, name, truth, **options):
    files = {"genotypes": "genotypes.vcf.gz", "methylation": "beta.parquet"}
    options |= {key: folder / file for key, file in files.items()}
    start = time.process_time()
    hbiqtl.fit(**options, positions=folder / "positions.tsv", out=folder / name, jobs=1)
    seconds = time.process_time() - start
    hbiqtl.call(folder / name, jobs=1)
    run = hbiqtl.open_run(folder / name)
    found = run.table("cpgs").query("significant")["cpg_id"]
    cluster = found.str.startswith("cluster")
    real = found[~cluster].isin(truth.index)
    columns = ["cpg_id", "is_lead", *(f"lfsr_{name}" for name in run.cell_types)]
    leads = run.table("meqtls", columns).query("is_lead").set_index("cpg_id")
    leads = leads[~leads.index.str.startswith("cluster")]
    acts = truth.filter(like="effect_").reindex(leads.index, fill_value=0) != 0
    if "Eos" not in run.cell_types:
        acts["effect_Neu"] |= acts["effect_Eos"]
    called = leads[columns[2:]].to_numpy() < 0.05
    false = called & ~acts[[f"effect_{name}" for name in run.cell_types]].to_numpy()
    added = [read(path) for path in folder.glob(f"{name}.cache/*/estimated_covariates.tsv")]
    counts = [sum(t.filter(like=kind).shape[1] for t in added) for kind in ("pc", "factor")]
    cells = [*counts, real.sum(), f"{1 - real.mean():.1%}", f"{false.sum() / called.sum():.1%}"]
    return " | ".join(map(str, [*cells, cluster.sum(), f"{seconds:.1f}"]))


def agreement_with_plink(folder):
    """The correlation of the first PC with PLINK 2's, from variants that PLINK pruned itself."""
    plink = ["plink2", "--vcf", "genotypes.vcf.gz", "--maf", "0.05", "--threads", "1", "--silent"]
    for step in ("--indep-pairwise 500kb 0.2", "--extract plink2.prune.in --pca 2"):
        subprocess.run([*plink, *step.split()], cwd=folder, check=True)
    ours = read(next(folder.glob("short.cache/*/estimated_covariates.tsv")))["genotype_pc1"]
    return abs(ours.corr(read(folder / "plink2.eigenvec")["PC1"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("| Cohort | Run | PCs | Factors | True CpGs | FDR | False calls | Cluster | CPU s |")
    print("|---|---|" + "---:|" * 7)
    for cohort, founders in (("structured", 3), ("plain", 0)):
        folder = options.work / cohort
        design = dataclasses.replace(COHORT, founders=founders, seed=options.seed)
        truth = write_cohort(design, options.data, folder)
        shares = {"proportions": folder / "true_proportions.tsv"}
        for name, given in (
            ("told", shares | {"covariates": folder / "all.tsv"}),
            ("short", {}),
            ("bare", {"genotype_pcs": 0, "hidden_factors": 0}),
        ):
            print(f"| {cohort} | {name} | {analyse(folder, name, truth, **given)} |", flush=True)
    if shutil.which("plink2"):
        print(f"\nPC1 and PLINK 2's: r = {agreement_with_plink(options.work / 'structured'):.4f}")


if __name__ == "__main__":
    main()
