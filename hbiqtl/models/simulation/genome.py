"""Chromosomes, and variants in blocks of linkage disequilibrium (LD).

Every haplotype has a place on a circle, which stands for its place in the local genealogy, and
a variant's minor allele is an arc. Variants of one block reuse a few arcs, which puts them in
strong LD. Recombination moves a few haplotypes between neighbours, and all between blocks.
"""

import math
from dataclasses import dataclass

import numpy as np

from hbiqtl.models.simulation.people import SimulatedPeople

CIRCLE = 2**16
MIN_MAF = 0.06
"""Clear of the scan's 0.05, even after imputation error and missing calls."""
BLOCK_VARIANTS = 50
ARCS_PER_BLOCK = 4
RUN_VARIANTS = 8
"""Neighbours with no recombination between them."""
RECOMBINED_SHARE = 0.03
FIRST_POSITION = 1_000_000
LONGEST_CHROMOSOME = 250_000_000


@dataclass(frozen=True)
class Segment:
    """A stretch of one chromosome that shares no LD and no meQTL with any other."""

    number: int
    chrom: str
    start: int
    length: int
    variants: range
    cpgs: range


def lay_out(variants: int, cpgs: int, variants_per_mb: int, people: int) -> list[Segment]:
    """Equal segments, small enough that everyone's genotypes at one fit in tens of megabytes."""
    chromosomes = min(max(variants // 4000, 2), 22)
    length = variants / chromosomes / variants_per_mb * 1e6
    # Windows are cut short at the ends, which costs each chromosome a quarter of a megabase.
    length = min(max(length - 250_000, length / 2), LONGEST_CHROMOSOME - FIRST_POSITION)
    length = max(length, 4 * max(variants, cpgs) / chromosomes)
    most_variants = min(max(4_000_000 // people, 200), 8000)
    pieces = math.ceil(max(variants / most_variants, cpgs / 20_000) / chromosomes)
    count, step = pieces * chromosomes, int(length / pieces)
    return [
        Segment(
            i,
            f"chr{i // pieces + 1}",
            FIRST_POSITION + i % pieces * step,
            step,
            range(i * variants // count, (i + 1) * variants // count),
            range(i * cpgs // count, (i + 1) * cpgs // count),
        )
        for i in range(count)
    ]


def distinct_positions(segment: Segment, offsets: np.ndarray) -> np.ndarray:
    """Sorted positions in the segment, at least 2 bp apart, from offsets between 0 and 1."""
    room = segment.length - 2 * len(offsets)
    spread = (np.sort(np.clip(offsets, 0, 1)) * room).astype(np.int64)
    return segment.start + spread + 2 * np.arange(len(offsets))


@dataclass(frozen=True)
class SimulatedVariants:
    pos: np.ndarray
    ref: np.ndarray
    alt: np.ndarray
    run: np.ndarray
    """Each variant's run of neighbours without recombination, numbered from 0."""
    starts_block: np.ndarray
    """Per run."""
    arc_start: np.ndarray
    arc_width: np.ndarray
    alt_is_major: np.ndarray

    @property
    def frequency(self) -> np.ndarray:
        """Of the ALT allele, in the population."""
        return np.abs(self.alt_is_major - self.arc_width / CIRCLE)

    def haplotypes(self, rng: np.random.Generator, people: SimulatedPeople) -> np.ndarray:
        """(variants, 2, people), 1 for ALT."""
        return self._alleles(_places(rng, self.starts_block, people)[self.run])

    def _alleles(self, places: np.ndarray) -> np.ndarray:
        minor = _on_arc(places, self.arc_start, self.arc_width)
        return (minor ^ self.alt_is_major[:, None, None]).view(np.uint8)


def draw_variants(
    rng: np.random.Generator, segment: Segment, cohort: SimulatedPeople, least_carriers: int
) -> tuple[SimulatedVariants, np.ndarray]:
    """Variants that are common in this very cohort, and its haplotypes at them."""
    count = len(segment.variants)
    run = np.arange(count) // RUN_VARIANTS
    starts_block = rng.random(run[-1] + 1) < RUN_VARIANTS / BLOCK_VARIANTS
    starts_block[0] = True
    arc = (np.cumsum(starts_block) - 1)[run] * ARCS_PER_BLOCK
    arc += rng.integers(ARCS_PER_BLOCK, size=count)
    arcs = arc.max() + 1
    maf = (MIN_MAF + (0.5 - MIN_MAF) * rng.random(arcs) ** 1.5)[arc]
    shift = maf * 0.05 * rng.standard_normal(count) * (rng.random(count) < 0.7)
    arc_start = ((rng.random(arcs)[arc] + shift) % 1 * (CIRCLE - 1)).astype(np.uint16)
    arc_width = (maf * CIRCLE).astype(np.uint16)

    places = _places(rng, starts_block, cohort)[run]
    people = len(cohort.ids)
    least_alleles = max(MIN_MAF * 2 * people, min(least_carriers, people // 2))
    rare = np.flatnonzero(maf < MIN_MAF + 3 * least_carriers / people)
    while len(rare):
        minor = _on_arc(places[rare], arc_start[rare], arc_width[rare])
        alleles = np.count_nonzero(minor, axis=(1, 2))
        carriers = np.count_nonzero(minor[:, 0] | minor[:, 1], axis=1)
        rare = rare[(alleles < least_alleles) | (carriers < min(least_carriers, people // 2))]
        rare = rare[arc_width[rare] < 0.9 * CIRCLE]
        arc_width[rare] += CIRCLE // 100

    bases = np.array(list("AGCT"))
    ref = rng.integers(4, size=count)
    alt = ref ^ rng.choice([1, 2, 3], count, p=[0.68, 0.16, 0.16])  # 1 is a transition.
    pos = distinct_positions(segment, rng.random(count))
    alt_is_major = rng.random(count) < 0.3
    variants = SimulatedVariants(
        pos, bases[ref], bases[alt], run, starts_block, arc_start, arc_width, alt_is_major
    )
    return variants, variants._alleles(places)


def _on_arc(places: np.ndarray, start: np.ndarray, width: np.ndarray) -> np.ndarray:
    # Unsigned subtraction wraps round, as the circle does.
    return places - start[:, None, None] < width[:, None, None]


def _places(
    rng: np.random.Generator, starts_block: np.ndarray, people: SimulatedPeople
) -> np.ndarray:
    """(runs, 2, people): where each haplotype lies on the circle."""
    shape = (len(starts_block), 2, people.genomes)
    places = rng.integers(CIRCLE, size=shape, dtype=np.uint16)
    stays = rng.integers(CIRCLE, size=shape, dtype=np.uint16) >= RECOMBINED_SHARE * CIRCLE
    for run in np.flatnonzero(~starts_block):
        np.copyto(places[run], places[run - 1], where=stays[run])
    return places.take(people.genome, axis=2)


DOUBTS = np.array([0, 0.001, 0.004, 0.012, 0.03, 0.08, 0.2, 0.4])
"""The chances that imputation may give to the wrong allele of a haplotype."""


def impute(rng: np.random.Generator, haplotypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each haplotype's index into DOUBTS, and each variant's R2 as Minimac defines it."""
    frequency = haplotypes.mean(axis=(1, 2))
    # Doubt follows heterozygosity, which keeps R2 above 0.8 at rare variants too.
    doubted = rng.uniform(0, 0.9, len(haplotypes)) * frequency * (1 - frequency)
    draws = rng.integers(256, size=haplotypes.shape, dtype=np.uint8)
    levels = (draws < (256 * doubted).astype(np.uint8)[:, None, None]) * (draws % len(DOUBTS))
    chance = np.abs(haplotypes - DOUBTS.astype(np.float32)[levels])
    mean = chance.mean(axis=(1, 2))
    return levels, np.minimum(chance.var(axis=(1, 2)) / np.maximum(mean * (1 - mean), 1e-9), 1)
