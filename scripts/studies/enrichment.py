"""How often `enrich` finds something where nothing is, among real probes and annotations.

    python -m scripts.studies.enrichment --genotypes chr22.vcf.gz --work DIR \\
        --manifest 450k.tsv.gz --annotation chromhmm.bed.gz [--annotation ...]

The genotypes are one chromosome of common variants with no gaps.
"""

import argparse
import shutil
from pathlib import Path

import cyvcf2
import numpy as np
import pandas as pd

import hbiqtl
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs.manifest import read_manifest
from hbiqtl.models.scale import beta_values

TYPES = {"Neu": 0.55, "CD4T": 0.15, "CD8T": 0.09, "Mono": 0.08, "B": 0.07, "NK": 0.06}
PATTERNS = [list(TYPES), ["Neu"], ["Neu", "Mono"], ["CD4T", "CD8T"], ["CD4T", "CD8T", "B", "NK"]]


class Cohort:
    def __init__(self, genotypes: Path, work: Path, seed: int = 1) -> None:
        self.path, self.work, self.random = genotypes, work, np.random.default_rng(seed)
        reader = cyvcf2.VCF(str(genotypes), gts012=True)
        rows = [(v.CHROM, v.POS, v.REF, v.ALT[0], v.gt_types.astype(np.int8)) for v in reader]
        self.variants = pd.DataFrame([r[:4] for r in rows], columns=["chr", "pos", "ref", "alt"])
        self.samples, self.pos = reader.samples, self.variants.pos.to_numpy()
        self.dosages = np.array([row[4] for row in rows])
        self.proportions = self.random.dirichlet(
            30 * np.array([*TYPES.values()]), len(self.samples)
        )
        work.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(self.proportions, self.samples, list(TYPES)).to_csv(work / "cells.csv")

    def scan(self, cpg_pos: np.ndarray, causal: np.ndarray) -> Path:
        """Fit and call CpGs, with a meQTL wherever `causal` is not -1. Cells mix as beta values."""
        random, values = self.random, []
        for variant in causal:
            m = random.normal(0, 1) + random.normal(0, 0.3, self.proportions.shape)
            if variant >= 0:
                acts = np.isin(list(TYPES), PATTERNS[random.integers(len(PATTERNS))])
                effect = random.choice([-1, 1]) * random.uniform(0.4, 1.2)
                m += np.outer(self.dosages[variant] - self.dosages[variant].mean(), effect * acts)
            values.append((beta_values(m) * self.proportions).sum(axis=1))
        sites = {
            "probe": [f"cg{j}" for j in range(len(causal))],
            "BP": cpg_pos,
            "CHR": self.variants.chr[0],
        }
        table = pd.concat([pd.DataFrame(sites), pd.DataFrame(values, columns=self.samples)], axis=1)
        table.to_parquet(self.work / "beta.parquet")
        run = self.work / "run"
        shutil.rmtree(self.work / "run.cache", ignore_errors=True)
        inputs = {"methylation": self.work / "beta.parquet", "proportions": self.work / "cells.csv"}
        hbiqtl.fit(genotypes=(self.path,), **inputs, out=run, overwrite=True, jobs=1)
        hbiqtl.call(run=run, jobs=1)
        return run


def enrichment_nulls(
    cohort: Cohort, manifest: Path, annotations: list[Path], runs: int, n_cpgs: int = 1500
) -> pd.DataFrame:
    """p-values with meQTLs at random variants (even runs), or near random probes (odd runs)."""
    random, probes = cohort.random, read_manifest(manifest)
    contig = contig_key(cohort.variants.chr[0])
    here = np.array([contig_key(name or "") == contig for name in probes.chrom.to_pylist()])
    rows = np.flatnonzero(here & (probes.pos > cohort.pos[0]) & (probes.pos < cohort.pos[-1]))
    rows = np.sort(random.choice(rows[np.argsort(probes.pos[rows])], n_cpgs, replace=False))
    sites = pd.DataFrame({"probe": rows, "chr": contig, "pos": probes.pos[rows]})
    sites["gene"] = probes.annotations["genes"].take(rows).to_pylist()
    sites = sites.sort_values("pos").assign(probe=[f"cg{j}" for j in range(n_cpgs)])
    sites.to_csv(cohort.work / "genes.csv", index=False)
    _write_sets(cohort, sites.gene.str.split(";").explode().loc[lambda gene: gene != ""])
    options = {
        "annotation": {path.name: path for path in annotations},
        "gene_sets": (cohort.work / "sets.gmt",),
        "genes": cohort.work / "genes.csv",
    }
    cpg_pos, results = sites.pos.to_numpy(), []
    for number in range(runs):
        causal = np.full(n_cpgs, -1)
        for _ in range(n_cpgs // 12):
            if number % 2:
                cpg = random.integers(n_cpgs)
                pull = np.exp(-np.abs(cohort.pos - cpg_pos[cpg]) / 10_000) + 1e-300
                variant = random.choice(len(pull), p=pull / pull.sum())
            else:
                variant = random.integers(len(cohort.pos))
                cpg = np.abs(cpg_pos - cohort.pos[variant] - random.laplace(0, 20_000)).argmin()
            causal[cpg : cpg + random.geometric(0.6)] = variant  # neighbours share a meQTL
        run = cohort.scan(cpg_pos, causal)
        hbiqtl.finemap(run, jobs=1)
        for calls in ("calibrated", "published"):
            hbiqtl.enrich(run, calls=calls, overwrite=True, **options)
            for kind, classical in (("annotation", "p_fisher"), ("gene_set", "p_hypergeometric")):
                table = pd.read_parquet(run / f"enrichment_{kind}s.parquet").dropna(
                    subset="p_value"
                )
                p = table["p_value" if calls == "calibrated" else classical]
                keys = {"kind": kind, "placed": "near probes" if number % 2 else "at variants"}
                results.append(pd.DataFrame(keys | {"calls": calls, "name": table[kind], "p": p}))
    return pd.concat(results)


def _write_sets(cohort: Cohort, genes: pd.Series) -> None:
    """Sets that tempt a test (the most probes, the fewest, neighbours), and random ones."""
    by_probes, in_order = genes.value_counts().index, genes.unique()
    sets = {
        "most_probes": by_probes[:30],
        "fewest_probes": by_probes[-30:],
        "neighbours": in_order[100:120],
    }
    sets |= {f"random_{i}": cohort.random.choice(in_order, 30, replace=False) for i in range(10)}
    lines = ("\t".join([name, "null", *members]) + "\n" for name, members in sets.items())
    (cohort.work / "sets.gmt").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genotypes", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--manifest", type=Path, required=True)
    parser.add_argument("--annotation", type=Path, action="append", default=[])
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    cohort = Cohort(arguments.genotypes, arguments.work)
    results = enrichment_nulls(cohort, arguments.manifest, arguments.annotation, arguments.runs)
    results["small"] = results.p < 0.05
    for keys in (["kind", "placed"], ["kind", "name"]):
        print(results.pivot_table("small", keys, "calls").round(3).to_string())


if __name__ == "__main__":
    main()
