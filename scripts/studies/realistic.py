"""The realistic cohort: real in all but its effects.

    python -m scripts.studies.realistic --data DIR --out DIR [--people N] [--cpgs N]

Genotypes are mosaics of 716 European haplotypes over 24 Mb (1000 Genomes, as QTLtools ships them),
laid end to end as often as needed. Methylation, proportions and covariates are those of 658 whole
bloods (GSE42861, as omicwas ships it). DIR holds geuvadis-chr22/ and gse42861-whole-blood/.
"""

import argparse
import functools
import itertools
from dataclasses import dataclass, fields
from pathlib import Path

import cyvcf2
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pysam

from tests.cohorts import HEADER

TYPES = {
    **{"Nue": "Neu", "Eos": "Eos", "mono": "Mono"},
    **{"CD4.": "CD4T", "CD8.": "CD8T", "NK": "NK", "Bcells": "B"},
}
CELL_TYPES = list(TYPES.values())
CLADES = [
    ["CD4T", "CD8T"],
    ["CD4T", "CD8T", "NK"],
    ["CD4T", "CD8T", "NK", "B"],
    ["Neu", "Eos"],
    ["Neu", "Eos", "Mono"],
]
MYELOID = CLADES[-1]
RARE = np.isin(CELL_TYPES, ["Eos"])
REGION_BP = 26_000_000
SWITCH_BP = 1_000_000
"""A mosaic follows one haplotype this far on average, which keeps LD and makes no relatives."""


@dataclass(frozen=True, kw_only=True)
class Realistic:
    people: int = 500
    cpgs: int = 3000
    regions: int = 0
    """Copies of the 24 Mb, on up to 22 chromosomes. 0 gives one to 10,000 CpGs, as on an array."""
    variants: int = 54_374
    """The first so many of each copy."""
    meqtl_share: float = 0.7
    shared_share: float = 0.3
    several_signals: bool = True
    graded: bool = False
    """Effects vary between types by a log-normal factor, and are doubled in myeloid types."""
    hidden: str = ""
    """Effects that the bulk hides: `opposite` in two types, or in a `rare` one."""
    proportion_error: float = 0.0
    missing: float = 0.0
    twins: int = 0
    """Pairs of identical twins, who also share half of their residual variance."""
    shuffled: bool = False
    """Draw each CpG's residuals anew, so that CpGs share nothing. Always so past 658 people."""
    founders: int = 0
    """Two ancestries. Even and odd people owe half their genomes to this many haplotypes of their
    own, which makes an Fst near 0.25 / founders."""
    seed: int = 1
    """Of the CpGs and their effects."""
    cohort: int = 0
    """Another number gives other people with the same effects: a second study."""

    def write(self, data: Path, out: Path) -> pd.DataFrame:
        """Write the files that `tests.cohorts.inputs` names, and return the truth.

        It has a row for each causal variant, with each type's effect in beta per ALT allele.
        """
        out.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng([self.seed, self.cohort])
        people, truths = draw_people(self, data, rng), []
        given = people.proportions + rng.normal(0, self.proportion_error, people.proportions.shape)
        given = np.maximum(given, 0) / np.maximum(given, 0).sum(axis=1, keepdims=True)
        for name, frame in (
            ("true_proportions", pd.DataFrame(people.proportions, people.ids, CELL_TYPES)),
            ("proportions", pd.DataFrame(given, people.ids, CELL_TYPES)),
            ("covariates", people.covariates),
        ):
            frame.round(5).to_csv(out / f"{name}.tsv", sep="\t", index_label="IID")
        count = self.regions or -(-self.cpgs // 10_000)
        each = -(-count // 22)
        contigs = "".join(f"##contig=<ID={n + 1}>\n" for n in range(-(-count // each)))
        with (
            pysam.BGZFile(str(out / "genotypes.vcf.gz"), "wb") as vcf,
            (out / "methylation.tsv").open("wb") as matrix,
        ):
            vcf.write(HEADER.format(contigs=contigs, samples="\t".join(people.ids)).encode())
            matrix.write("\t".join(["probe", "BP", "CHR", *people.ids]).encode() + b"\n")
            for n in range(count):
                cpgs = range(n * self.cpgs // count, (n + 1) * self.cpgs // count)
                region = draw_region(self, data, people, n, n // each + 1, n % each, cpgs)
                region.write(vcf, matrix)
                truths.append(region.truth)
        pysam.tabix_index(str(out / "genotypes.vcf.gz"), preset="vcf", force=True)
        truth = pd.concat(truths, ignore_index=True)
        truth.to_csv(out / "truth.tsv", sep="\t", index=False)
        return truth


@functools.cache
def read_haplotypes(data):
    """The sites, with positions from the region's start, and (variants, 716) alleles."""
    sites, alleles = [], []
    for record in cyvcf2.VCF(str(data / "geuvadis-chr22/genotypes.vcf.gz")):
        sites.append((record.POS - 15_000_000, record.REF, record.ALT[0]))
        alleles.append(record.genotype.array()[:, :2].ravel().astype(np.int8))
    return pd.DataFrame(sites, columns=["pos", "ref", "alt"]), np.array(alleles)


@dataclass(frozen=True)
class People:
    ids: list[str]
    proportions: np.ndarray
    covariates: pd.DataFrame
    fitted: np.ndarray
    """(500 real CpGs, people): the beta values that proportions and covariates explain."""
    residuals: np.ndarray
    """(500, 658): what they leave in the real bloods."""
    blood: np.ndarray
    """Which real blood each person has."""


def draw_people(design, data, rng):
    names = ("beta.tsv.gz", "cell_proportions.tsv", "covariates.tsv")
    paths = (data / f"gse42861-whole-blood/omicwas_{name}" for name in names)
    beta, shares, covariates = (pd.read_csv(path, sep="\t", index_col=0) for path in paths)
    shares = shares.loc[beta.columns, list(TYPES)].clip(lower=0).to_numpy()
    shares, covariates = shares / shares.sum(axis=1, keepdims=True), covariates.loc[beta.columns]
    model = np.hstack([shares, pd.get_dummies(covariates, drop_first=True).to_numpy(float)])
    fitted = (model @ np.linalg.lstsq(model, beta.to_numpy().T)[0]).T
    blood = np.resize(rng.permutation(len(shares)), design.people)
    ids = [f"c{design.cohort}p{i:05d}" for i in range(design.people)]
    own = covariates.iloc[blood].set_axis(ids)
    return People(ids, shares[blood], own, fitted[:, blood], beta.to_numpy() - fitted, blood)


def mosaics(sites, haplotypes, count, rng):
    """(variants, count) new haplotypes."""
    out = np.empty((count, len(sites)), np.int8)
    pos, by_haplotype = sites["pos"].to_numpy(), np.ascontiguousarray(haplotypes.T)
    for row in out:
        switches = np.sort(rng.uniform(0, REGION_BP, rng.poisson(REGION_BP / SWITCH_BP)))
        bounds = [0, *np.searchsorted(pos, switches), len(pos)]
        for start, stop in itertools.pairwise(bounds):
            row[start:stop] = by_haplotype[rng.integers(len(by_haplotype)), start:stop]
    return out.T


@dataclass(frozen=True)
class Region:
    variants: pd.DataFrame
    dosages: np.ndarray
    cpgs: pd.DataFrame
    methylation: np.ndarray
    truth: pd.DataFrame

    def write(self, vcf, matrix):
        calls = np.array([b"\t0/0", b"\t0/1", b"\t1/1"])
        for v, dosage in zip(self.variants.itertuples(), self.dosages, strict=True):
            site = f"{v.chrom}\t{v.pos}\t{v.variant_id}\t{v.ref}\t{v.alt}\t.\t.\t.\tGT"
            vcf.write(site.encode() + calls[dosage].tobytes() + b"\n")
        values = pd.DataFrame(self.methylation.round(4)).rename(columns=str)
        table = pa.Table.from_pandas(pd.concat([self.cpgs, values], axis=1), preserve_index=False)
        text = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        pyarrow.csv.write_csv(table, matrix, text)


def draw_region(design, data, people, number, chrom, place, cpg_numbers):
    """The place-th copy on a chromosome."""
    sites, haplotypes = (part[: design.variants] for part in read_haplotypes(data))
    fixed = np.random.default_rng([design.seed, 0, number + 1])
    rng = np.random.default_rng([design.seed, design.cohort + 1, number + 1])
    count, pairs = len(cpg_numbers), design.twins
    dosages = np.ascontiguousarray(
        sum(mosaics(sites, haplotypes, design.people, rng) for _ in "12")
    )
    for group in range(2 * bool(design.founders)):
        own = mosaics(sites, haplotypes, design.founders, rng)
        pool = np.hstack([haplotypes, own.repeat(haplotypes.shape[1] // design.founders, axis=1)])
        size = len(people.ids[group::2])
        dosages[:, group::2] = sum(mosaics(sites, pool, size, rng) for _ in "12")
    dosages[:, pairs : 2 * pairs] = dosages[:, :pairs]
    ids = [f"rs{number * 100_000 + i + 1}" for i in range(len(sites))]
    variants = sites.assign(chrom=chrom, pos=sites["pos"] + place * REGION_BP, variant_id=ids)
    pos = np.sort(fixed.integers(variants["pos"].min(), variants["pos"].max(), count))
    cpgs = pd.DataFrame({"probe": [f"cg{n:08d}" for n in cpg_numbers], "BP": pos, "CHR": chrom})

    real = np.resize(fixed.permutation(len(people.fitted)), count)
    columns = people.blood
    if design.shuffled or design.people > people.residuals.shape[1]:
        columns = rng.integers(people.residuals.shape[1], size=(count, design.people))
    noise = people.residuals[real[:, None], columns]
    noise[:, pairs : 2 * pairs] = noise[:, :pairs] / 2 + noise[:, pairs : 2 * pairs] * 0.75**0.5
    beta = people.fitted[real] + noise

    frequency = haplotypes.mean(axis=1)
    cpg, causal, effects = draw_effects(design, pos, variants["pos"].to_numpy(), frequency, fixed)
    effects *= people.residuals.std(axis=1)[real[cpg], None]
    centred = dosages[causal] - 2 * frequency[causal, None]
    np.add.at(beta, cpg, effects @ people.proportions.T * centred)
    beta = np.where(rng.random(beta.shape) < design.missing, np.nan, beta.clip(0.001, 0.999))
    truth = variants.iloc[causal].reset_index(drop=True)
    truth.insert(0, "cpg_id", cpgs["probe"].to_numpy()[cpg])
    truth["pattern"] = [
        "all" if row.all() else "+".join(np.array(CELL_TYPES)[row]) for row in effects != 0
    ]
    truth[[f"effect_{name}" for name in CELL_TYPES]] = effects
    return Region(variants, dosages, cpgs, beta, truth)


def draw_effects(design, cpg_pos, variant_pos, frequency, rng):
    """Each causal pair's CpG and variant, and its effects in units of the CpG's residual SD."""
    signals = (
        rng.choice([1, 2, 3], len(cpg_pos), p=[0.55, 0.3, 0.15]) if design.several_signals else 1
    )
    cpg = np.repeat(
        np.arange(len(cpg_pos)), signals * (rng.random(len(cpg_pos)) < design.meqtl_share)
    )
    # Clear of the scan's bound on MAF, which the mosaics' own frequencies stray across.
    common = np.flatnonzero(np.minimum(frequency, 1 - frequency) > 0.08)
    target = cpg_pos[cpg] + rng.laplace(0, 25_000, len(cpg))
    causal = common[np.searchsorted(variant_pos[common], target).clip(max=len(common) - 1)]
    cpg, causal = np.unique([cpg, causal], axis=1)
    near = np.abs(variant_pos[causal] - cpg_pos[cpg]) < 400_000
    effects = np.zeros((near.sum(), len(CELL_TYPES)))
    for row in effects:
        some = rng.choice(CELL_TYPES, rng.integers(2, 5), replace=False)
        confined = [rng.choice(CELL_TYPES, 1), CLADES[rng.integers(len(CLADES))], some]
        shared = rng.random() < design.shared_share
        members = CELL_TYPES if shared else confined[rng.choice(3, p=[0.4, 0.4, 0.2])]
        size = rng.choice([-1, 1]) * rng.lognormal(-0.2 if shared else 0.7, 0.6)
        row[:] = size * np.isin(CELL_TYPES, members)
        if design.hidden:
            signs = {"opposite": rng.permutation([2, -2, 0, 0, 0, 0, 0]), "rare": RARE * 8}
            row[:] = np.sign(size) * rng.lognormal(0.7, 0.6) * signs[design.hidden]
    if design.graded:
        effects *= rng.lognormal(0, 0.6, effects.shape) * (1 + np.isin(CELL_TYPES, MYELOID)) / 1.5
    return cpg[near], causal[near], effects + 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    for field in fields(Realistic):
        option = f"--{field.name.replace('_', '-')}"
        kind = (
            {"action": argparse.BooleanOptionalAction}
            if field.type is bool
            else {"type": field.type}
        )
        parser.add_argument(option, default=field.default, **kind)
    options = vars(parser.parse_args())
    data, out = options.pop("data"), options.pop("out")
    print(f"{len(Realistic(**options).write(data, out)):,} causal pairs, in {out}")


if __name__ == "__main__":
    main()
