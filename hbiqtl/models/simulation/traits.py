"""What other studies would report about the simulated genome: a GWAS and a replication."""

from dataclasses import dataclass

import numpy as np

from hbiqtl.models.simulation.genome import Segment, SimulatedVariants
from hbiqtl.models.simulation.methylation import SimulatedCpgs

GWAS_PEOPLE = 100_000
LOCUS_SPACING = 500_000
TRAIT_TYPE = 1
"""The cell type through which the trait mostly acts."""
REPLICATION_PEOPLE = 60
NEIGHBOURS = 80
"""A trait's causal variant is within so many variants of a meQTL's."""
MIN_LISTED_R2 = 0.3


def draw_intervals(rng: np.random.Generator, segment: Segment, size: int, gap: int) -> np.ndarray:
    """(intervals, 2): disjoint 0-based starts and ends, with about this mean size and gap."""
    count = 3 * segment.length // (size + gap) + 10
    steps = np.column_stack([rng.exponential(gap, count), rng.gamma(3, size / 3, count)])
    edges = np.cumsum(steps.astype(np.int64).ravel() + 1).reshape(-1, 2)
    return segment.start + edges[edges[:, 1] < segment.length]


def standardised(haplotypes: np.ndarray) -> np.ndarray:
    """Dosages with mean 0 and length 1, so that their products are correlations."""
    dosages = (haplotypes[:, 0] + haplotypes[:, 1]).astype(np.float32)
    dosages -= dosages.mean(axis=1, keepdims=True)
    dosages /= np.maximum(np.sqrt(np.einsum("ij,ij->i", dosages, dosages)), 1e-9)[:, None]
    return dosages


@dataclass(frozen=True)
class TraitLocus:
    cpg: int
    meqtl: int
    """One of the CpG's causal variants."""
    variant: int
    """Causal for the trait."""
    r2: float


def draw_gwas(
    rng: np.random.Generator,
    segment: Segment,
    variants: SimulatedVariants,
    unit: np.ndarray,
    cpgs: SimulatedCpgs,
) -> tuple[np.ndarray, np.ndarray, list[TraitLocus]]:
    """Effects per ALT allele and standard errors, with z ~ N(LD @ causal z, LD)."""
    cpg, signal = np.nonzero(cpgs.causal >= 0)
    causal, effects = cpgs.causal[cpg, signal], cpgs.effects[cpg, signal]
    slot, offset = np.divmod(variants.pos[causal] - segment.start, LOCUS_SPACING)
    # Keeping to the middle of each slot leaves one signal in a colocalization window.
    eligible = np.abs(offset - LOCUS_SPACING / 2) < LOCUS_SPACING / 5
    odds = np.where((effects[:, TRAIT_TYPE] != 0) & (effects == 0).any(axis=1), 10, 1)
    z = unit @ rng.standard_normal(unit.shape[1], np.float32)
    loci = []
    for number in np.unique(slot[eligible]):
        choices = np.flatnonzero(eligible & (slot == number))
        row = rng.choice(choices, p=odds[choices] / odds[choices].sum())
        meqtl = causal[row]
        near = np.arange(max(meqtl - NEIGHBOURS, 0), min(meqtl + NEIGHBOURS + 1, len(unit)))
        apart = near[((unit[near] @ unit[causal[cpg == cpg[row]]].T) ** 2 < 0.3).all(axis=1)]
        chosen = rng.choice(apart) if len(apart) and rng.random() < 0.35 else meqtl
        loci.append(TraitLocus(cpg[row], meqtl, chosen, (unit[chosen] @ unit[meqtl]) ** 2))
        # Beyond its block a variant has only chance LD, which a large GWAS would not share.
        linked = variants.block(chosen)
        z[linked] += rng.choice([-1, 1]) * rng.uniform(7, 11) * (unit[linked] @ unit[chosen])
    se = 1 / (variants.dosage_sd * np.sqrt(GWAS_PEOPLE))
    return se * z, se, loci


def draw_replication(
    rng: np.random.Generator, variants: SimulatedVariants, unit: np.ndarray, cpgs: SimulatedCpgs
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """CpG and variant indices of pairs near each meQTL, effects (pairs, types) and their SEs.

    A third of the variants are absent, so that proxies have work to do.
    """
    listed, dosage_sd = rng.random(len(unit)) < 2 / 3, variants.dosage_sd
    pairs = [(np.empty(0, int), np.empty(0, int), np.empty((0, cpgs.effects.shape[2])))]
    for index in np.flatnonzero(cpgs.causal[:, 0] >= 0):
        causal = cpgs.causal[index][cpgs.causal[index] >= 0]
        r = np.zeros((len(causal), len(unit)), np.float32)
        for row, one in zip(r, causal, strict=True):
            linked = variants.block(one)
            row[linked] = unit[linked] @ unit[one]
        near = np.flatnonzero(listed & (r**2 > MIN_LISTED_R2).any(axis=0))
        slopes = r[:, near].T * dosage_sd[causal] / dosage_sd[near, None]
        pairs.append((np.full(len(near), index), near, slopes @ cpgs.effects[index, : len(causal)]))
    cpg, variant, effects = map(np.concatenate, zip(*pairs, strict=True))
    se = 2.5 * cpgs.noise_sd[cpg] / dosage_sd[variant] / np.sqrt(REPLICATION_PEOPLE)
    return cpg, variant, rng.normal(effects, se[:, None]), se
