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
"""Variants either side of a causal one that may be in LD with it."""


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


def _neighbourhood(unit: np.ndarray, variant: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = max(variant - NEIGHBOURS, 0), min(variant + NEIGHBOURS + 1, len(unit))
    return np.arange(low, high), unit[low:high] @ unit[variant]


@dataclass(frozen=True)
class TraitLocus:
    cpg: int
    variant: int
    """Causal for the trait; the CpG's own causal variant where the two are shared."""
    r2: float


def draw_gwas(
    rng: np.random.Generator,
    segment: Segment,
    variants: SimulatedVariants,
    unit: np.ndarray,
    cpgs: SimulatedCpgs,
) -> tuple[np.ndarray, np.ndarray, list[TraitLocus]]:
    """Effects per ALT allele and standard errors, with z ~ N(LD @ causal z, LD)."""
    slot, offset = np.divmod(variants.pos[cpgs.causal] - segment.start, LOCUS_SPACING)
    # Keeping to the middle of each slot leaves one signal in a colocalization window.
    eligible = (cpgs.causal >= 0) & (np.abs(offset - LOCUS_SPACING / 2) < LOCUS_SPACING / 5)
    favoured = (cpgs.effects[:, TRAIT_TYPE] != 0) & (cpgs.effects == 0).any(axis=1)
    z = unit @ rng.standard_normal(unit.shape[1], np.float32)
    block = np.cumsum(variants.starts_block)[variants.run]
    loci = []
    for number in np.unique(slot[eligible]):
        choices = np.flatnonzero(eligible & (slot == number))
        odds = np.where(favoured[choices], 10, 1)
        cpg = rng.choice(choices, p=odds / odds.sum())
        near, r = _neighbourhood(unit, cpgs.causal[cpg])
        apart = np.flatnonzero(r**2 < 0.3)
        distinct = len(apart) and rng.random() < 0.35
        chosen = rng.choice(apart) if distinct else cpgs.causal[cpg] - near[0]
        loci.append(TraitLocus(int(cpg), int(near[chosen]), float(r[chosen] ** 2)))
        # Beyond its block a variant has only chance LD, which a large GWAS would not share.
        linked = block == block[near[chosen]]
        z[linked] += rng.choice([-1, 1]) * rng.uniform(7, 11) * (unit[linked] @ unit[near[chosen]])
    se = 1 / np.sqrt(2 * variants.frequency * (1 - variants.frequency) * GWAS_PEOPLE)
    return se * z, se, loci


def draw_replication(
    rng: np.random.Generator, variants: SimulatedVariants, unit: np.ndarray, cpgs: SimulatedCpgs
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """CpG and variant indices of pairs near each meQTL, effects (pairs, types) and their SEs.

    A third of the variants are absent, so that proxies have work to do.
    """
    listed = rng.random(len(unit)) < 2 / 3
    cpg, variant, r = [np.empty(0, int)], [np.empty(0, int)], [np.empty(0)]
    for index in np.flatnonzero(cpgs.causal >= 0):
        near, correlation = _neighbourhood(unit, cpgs.causal[index])
        keep = listed[near] & (correlation**2 > 0.1)
        cpg.append(np.full(keep.sum(), index))
        variant.append(near[keep])
        r.append(correlation[keep])
    cpg_of, variant_of = np.concatenate(cpg), np.concatenate(variant)
    dosage_sd = np.sqrt(2 * variants.frequency * (1 - variants.frequency))
    slope = np.concatenate(r) * dosage_sd[cpgs.causal[cpg_of]] / dosage_sd[variant_of]
    se = 2.5 * cpgs.noise_sd[cpg_of] / dosage_sd[variant_of] / np.sqrt(REPLICATION_PEOPLE)
    return cpg_of, variant_of, rng.normal(cpgs.effects[cpg_of] * slope[:, None], se[:, None]), se
