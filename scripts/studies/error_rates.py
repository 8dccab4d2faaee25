"""Do the p-values of pairs and of CpGs hold, and what do they find?

    python -m scripts.studies.error_rates --data DIR

DIR is that of `scripts.studies.realistic`. "Plain" is the test without its correction for skew,
and with each variant of a window counted as a test.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from hbiqtl.genome.places import window_bounds
from hbiqtl.models.kernels.products import rounded_columns
from hbiqtl.models.scale import m_values
from hbiqtl.models.scan.association import associate
from hbiqtl.models.scan.design import make_design
from hbiqtl.models.scan.dosages import make_dosages
from hbiqtl.models.scan.linkage import count_tests
from hbiqtl.models.scan.multiple_testing import bh_q_values, cpg_p_values
from hbiqtl.models.scan.responses import make_responses
from hbiqtl.models.scan.screen import screen
from scripts.studies.realistic import Realistic, draw_people, draw_region, read_haplotypes

SEEDS, WINDOW, BATCH = range(1, 6), 500_000, 50


def tested(design, y, dosages, first, stop, level=1e-12):
    """The CpG and p_any of each lead, and of all pairs at or below `level`."""
    cpgs, p, rounded = [], [], rounded_columns(dosages.values, dosages.mean)
    for start in range(0, len(y), BATCH):
        own = slice(start, start + BATCH)
        model = design, make_responses(design, y[own], y[own]), dosages
        cuts = np.full(len(y[own]), np.log(level))
        tests = associate(*model, *screen(*model, rounded, first[own], stop[own], cuts)[:2])
        cpgs.append(start + tests.cpg)
        p.append(np.exp(tests.log_p_any))
    return np.concatenate(cpgs), np.concatenate(p)


def unskewed(dosages):
    return dosages._replace(skewness=np.zeros_like(dosages.skewness))


def null_ratios(design, y, dosages, levels):
    """The pairs at or below each level, over the number expected. Every pair is tested."""
    windows = np.zeros(len(y), int), np.full(len(y), len(dosages.values))
    p = tested(design, y, dosages, *windows, max(levels))[1]
    return [(p <= level).sum() / (level * windows[1].sum()) for level in levels]


def p_of_cpgs(design, y, dosages, first, stop, plain=False):
    cpg, p = tested(design, y, unskewed(dosages) if plain else dosages, first, stop)
    least = np.full(len(y), np.nan)
    np.fmin.at(least, cpg, p)
    return cpg_p_values(least, stop - first if plain else count_tests(dosages, first, stop))


def bisulfite_counts(rng, cpgs, n):
    """Beta values of CpGs that are 0.3 to 2% methylated, or as far from 100%, at 21 reads each."""
    reads = np.maximum(rng.poisson(21, (cpgs, n)), 1)
    share = rng.binomial(reads, rng.uniform(0.003, 0.02, (cpgs, 1))) / reads
    return np.where(rng.random((cpgs, 1)) < 0.5, share, 1 - share)


def design_of(people):
    covariates = pd.get_dummies(people.covariates, drop_first=True).to_numpy(float)
    return make_design(people.proportions).with_covariates(covariates)[0]


def common(design, pos, genotypes):
    keep = np.abs(genotypes.mean(axis=1) - 1) <= 0.9
    return pos[keep], make_dosages(design, genotypes[keep].astype(np.float32))


def realistic(data, **options):
    cohort = Realistic(**options)
    people = draw_people(cohort, data, np.random.default_rng([cohort.seed, 0]))
    region, design = (
        draw_region(cohort, data, people, 0, 1, 0, range(cohort.cpgs)),
        design_of(people),
    )
    pos, dosages = common(design, region.variants["pos"].to_numpy(), region.dosages)
    return region, design, dosages, window_bounds(pos, region.cpgs["BP"].to_numpy(), WINDOW)


def null_rows(data, n, seed):
    """Pairs are counted on variants out of LD, whose counts vary less; studies have real LD."""
    rng = np.random.default_rng(seed)
    region, design, linked, windows = realistic(data, people=n, cpgs=500, meqtl_share=0, seed=seed)
    apart = make_dosages(design, rng.permuted(linked.values, axis=1))
    for kind in ("Bisulfite counts", "Real arrays"):
        for plain in (True, False):
            rng = np.random.default_rng([seed, n])
            draws = [
                bisulfite_counts(rng, 500, n) if "counts" in kind else region.methylation
                for _ in range(4)
            ]
            dosages = unskewed(apart) if plain else apart
            ratios = null_ratios(design, m_values(draws[0]), dosages, (1e-4, 1e-5, 1e-6))
            false = 0
            for beta in draws:
                # In other windows, the same CpGs make another study.
                p = p_of_cpgs(design, m_values(rng.permutation(beta)), linked, *windows, plain)
                false += np.nanmin(bh_q_values(p)) <= 0.05
            yield kind, n, "plain" if plain else "ours", *ratios, false


def permuted(data, seed, rounds=40):
    """Real expression, with its people shuffled, against their real genotypes."""
    rng, (sites, alleles) = np.random.default_rng(seed), read_haplotypes(data)
    genes = pd.read_csv(data / "geuvadis-chr22/expression.bed.gz", sep="\t").sort_values("start")
    values = genes.iloc[:, 6:].to_numpy(float)
    design = make_design(draw_people(Realistic(people=values.shape[1]), data, rng).proportions)
    pos, dosages = common(design, sites["pos"].to_numpy(), alleles[:, ::2] + alleles[:, 1::2])
    first, stop = window_bounds(
        pos + 15_000_000, np.repeat(genes["start"].to_numpy(), rounds), WINDOW
    )
    y = rng.permuted(np.repeat(values, rounds, axis=0), axis=1)
    p = p_of_cpgs(design, y, dosages, first, stop)
    p, share = p[p >= 0], count_tests(dosages, first, stop).sum() / (stop - first).sum()
    return seed, len(p), share, *((p <= level).mean() / level for level in (0.05, 0.01, 0.001))


def power(data, seed):
    region, design, dosages, windows = realistic(data, seed=seed)
    true, found = region.cpgs["probe"].isin(region.truth["cpg_id"]).to_numpy(), []
    for plain in (True, False):
        p = p_of_cpgs(design, m_values(region.methylation), dosages, *windows, plain)
        found.append(bh_q_values(p) <= 0.05)
    before, now = (int((one & true).sum()) for one in found)
    return seed, before, now, 100 * (now / before - 1), 100 * (~true[found[1]]).mean()


def show(names, rows):
    lines = [names, ["---"] * len(names)]
    lines += [[f"{x:.2f}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    show(
        ["Seed", "True CpGs, plain", "Ours", "Gain, %", "False, %"],
        [power(data, seed) for seed in SEEDS],
    )
    show(
        ["Seed", "Permutations", "n_tests / n_variants", "Over expected at 0.05", "0.01", "0.001"],
        [permuted(data, seed) for seed in SEEDS],
    )
    names = [
        "Null",
        "People",
        "Test",
        "Over expected at 1e-4",
        "1e-5",
        "1e-6",
        "False studies of 20",
    ]
    rows = (row for n in (200, 500) for seed in SEEDS for row in null_rows(data, n, seed))
    totals = pd.DataFrame(rows, columns=names).groupby(names[:3], as_index=False, sort=False)
    ways = dict.fromkeys(names[3:6], "mean") | {names[6]: "sum"}
    show(names, totals.agg(ways).itertuples(index=False))


if __name__ == "__main__":
    main()
