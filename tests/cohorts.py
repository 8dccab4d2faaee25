"""Small studies that tests can change in memory, write out and scan."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pysam

from tests.support import hbiqtl

HEADER = """##fileformat=VCFv4.2
{contigs}##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{samples}
"""


@dataclass
class Cohort:
    """Every frame is labelled by sample. Genotypes are 0, 1, 2 or -1 for missing."""

    variants: pd.DataFrame
    genotypes: pd.DataFrame
    cpgs: pd.DataFrame
    methylation: pd.DataFrame
    proportions: pd.DataFrame
    covariates: pd.DataFrame
    truth: dict = field(default_factory=dict)

    def changed(self, **frames):
        return replace(self, **frames)

    def write(self, folder):
        """Write the files and return the options that name them."""
        folder.mkdir(parents=True, exist_ok=True)
        write_vcf(folder / "genotypes.vcf", self.variants, self.genotypes)
        table = self.cpgs[["BP", "CHR"]].join(self.methylation, how="right")
        table.to_csv(folder / "methylation.tsv", sep="\t", index_label="probe", na_rep="NA")
        for name in ("proportions", "covariates"):
            getattr(self, name).to_csv(folder / f"{name}.tsv", sep="\t", index_label="IID")
        return inputs(folder)

    def fit(self, folder, *options):
        hbiqtl("fit", *self.write(folder), "--out", folder / "run", "--jobs", 1, *options)
        return folder / "run"

    def dosage(self, variant_id):
        g = self.genotypes.loc[variant_id].to_numpy(float)
        return np.where(g < 0, g[g >= 0].mean(), g)


def inputs(folder):
    names = ("methylation", "proportions", "covariates")
    tables = [item for name in names for item in (f"--{name}", folder / f"{name}.tsv")]
    return ["--genotypes", folder / "genotypes.vcf.gz", *tables]


def write_vcf(path, variants, genotypes):
    contigs = "".join(f"##contig=<ID={name}>\n" for name in variants["chrom"].unique())
    calls = np.array([b"\t0/0", b"\t0/1", b"\t1/1", b"\t./."])[genotypes.to_numpy()]
    with path.open("wb") as file:
        file.write(HEADER.format(contigs=contigs, samples="\t".join(genotypes.columns)).encode())
        for v, row in zip(variants.itertuples(), calls, strict=True):
            file.write(f"{v.chrom}\t{v.pos}\t{v.Index}\t{v.ref}\t{v.alt}\t.\t.\t.\tGT".encode())
            file.write(row.tobytes() + b"\n")
    pysam.tabix_index(str(path), preset="vcf", force=True)


def sites(chrom, pos):
    index = [f"rs{i}" for i in range(len(pos))]
    return pd.DataFrame({"chrom": chrom, "pos": pos, "ref": "A", "alt": "G"}, index)


def linked_genotypes(rng, count, n):
    """(count, n) float32 calls in LD: neighbouring variants cut one slowly drifting liability."""
    fresh = rng.choice([0, 0.02, 0.1, 1], count, p=[0.4, 0.35, 0.2, 0.05])
    g, liability = np.empty((count, n), np.float32), rng.random((2, n))
    frequency = rng.uniform(0.08, 0.92, 3)
    for v in range(count):
        liability = np.where(rng.random((2, n)) < fresh[v], rng.random((2, n)), liability)
        frequency = rng.uniform(0.08, 0.92, 3) if fresh[v] == 1 else frequency
        g[v] = (liability < frequency[rng.integers(3)]).sum(axis=0)
    return g


def small_cohort(seed=0, n=120, n_cpgs=60, n_variants=400, missing=0.02):
    """Two contigs of 4 Mb and three types. Two CpGs in three have a meQTL."""
    rng = np.random.default_rng(seed)
    samples = [f"s{i:03d}" for i in range(n)]
    pos = np.sort(rng.choice(4_000_000, (2, n_variants // 2), replace=False) + 1).ravel()
    variants = sites(np.repeat(["1", "2"], n_variants // 2), pos)
    g = rng.binomial(2, rng.uniform(0.02, 0.7, (n_variants, 1)), (n_variants, n))
    w, x = rng.dirichlet([6, 3, 2], n), rng.normal(size=(n, 2))
    near = rng.choice(n_variants, n_cpgs, replace=False)
    ids = [f"cg{i:04d}" for i in range(n_cpgs)]
    cpgs = pd.DataFrame({"BP": pos[near] + 500, "CHR": variants["chrom"].to_numpy()[near]}, ids)
    effects = rng.choice([-0.1, 0.1], (n_cpgs, 1)) * (rng.random((n_cpgs, 3)) < 0.7)
    effects[::3] = 0
    beta = 0.5 + effects @ w.T * (g[near] - 1) + 0.02 * (x[:, 0] + rng.normal(size=(n_cpgs, n)))
    beta[rng.random(beta.shape) < missing * (np.arange(n_cpgs) % 2)[:, None]] = np.nan
    g[rng.random(g.shape) < missing / 2] = -1
    return Cohort(
        variants,
        pd.DataFrame(g, variants.index, samples),
        cpgs,
        pd.DataFrame(beta.round(5), ids, samples),
        pd.DataFrame(w, samples, ["A", "B", "C"]),
        pd.DataFrame(x, samples, ["age", "pc1"]),
    )


def table(run, name):
    """A run's table in an order that does not depend on chunks."""
    frame = pd.read_parquet(run / name)
    keys = [key for key in ("cpg_id", "variant_id", "cell_type") if key in frame]
    return frame.sort_values(keys, ignore_index=True)


def per_type(frame, prefix, cell_types):
    return frame[[f"{prefix}_{name}" for name in cell_types]].to_numpy()
