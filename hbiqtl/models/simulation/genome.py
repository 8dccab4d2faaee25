"""Chromosomes, and variants in blocks of linkage disequilibrium (LD).

Every haplotype has a place on a circle, which stands for its place in the local genealogy, and
a variant's minor allele is an arc. Most variants reuse the arc of one a little way back, which puts
them in strong LD. Recombination moves a few haplotypes between neighbours, many at a hotspot, and
all between blocks. The constants are fitted to European genotypes on chromosome 22.
"""

import math
from dataclasses import dataclass

import numpy as np

from hbiqtl.models.simulation.people import SimulatedPeople

CIRCLE = 2**16
MIN_MAF = 0.06
"""Clear of the scan's 0.05, even after imputation error and missing calls."""
RUN_VARIANTS = 8
"""Neighbours with no recombination between them."""
ARC_REACH, RECOMBINATION_LENGTH, BLOCK_LENGTH = 0.12, 12, 11
"""In units of the LD length."""
HOTSPOT_SD = 2.5
"""Of the logarithm of the recombination rate."""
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
    recombined: np.ndarray
    """Per run: the share of haplotypes that move before it, which is 1 where a block starts."""
    arc_start: np.ndarray
    arc_width: np.ndarray
    alt_is_major: np.ndarray

    @property
    def frequency(self) -> np.ndarray:
        """Of the ALT allele, in the population."""
        return np.abs(self.alt_is_major - self.arc_width / CIRCLE)

    @property
    def dosage_sd(self) -> np.ndarray:
        return np.sqrt(2 * self.frequency * (1 - self.frequency))

    def block(self, variant: int) -> slice:
        """The variants that may be in LD with this one."""
        starts = np.append(np.flatnonzero(self.recombined == 1) * RUN_VARIANTS, len(self.pos))
        after = np.searchsorted(starts, variant, side="right")
        return slice(starts[after - 1], starts[after])

    def haplotypes(self, rng: np.random.Generator, people: SimulatedPeople) -> np.ndarray:
        """(variants, 2, people), 1 for ALT."""
        return self._alleles(_places(rng, self.recombined, people)[: len(self.pos)])

    def _alleles(self, places: np.ndarray) -> np.ndarray:
        minor = _on_arc(places, self.arc_start, self.arc_width)
        return (minor ^ self.alt_is_major[:, None, None]).view(np.uint8)


def draw_variants(
    rng: np.random.Generator,
    segment: Segment,
    cohort: SimulatedPeople,
    least_carriers: int,
    ld_length: int,
) -> tuple[SimulatedVariants, np.ndarray]:
    """Variants that are common in this very cohort, and its haplotypes at them."""
    count = len(segment.variants)
    pos = distinct_positions(segment, rng.random(count))
    recombined, arc = _draw_ld(rng, pos / ld_length)
    maf = (MIN_MAF + (0.5 - MIN_MAF) * rng.random(count) ** 1.5)[arc]
    shift = maf * 0.15 * rng.standard_normal(count) * (rng.random(count) < 0.37)
    arc_start = ((rng.random(count)[arc] + shift) % 1 * (CIRCLE - 1)).astype(np.uint16)
    arc_width = (maf * CIRCLE).astype(np.uint16)

    places = _places(rng, recombined, cohort)[:count]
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
    alt_is_major = rng.random(count) < 0.3
    variants = SimulatedVariants(
        pos, bases[ref], bases[alt], recombined, arc_start, arc_width, alt_is_major
    )
    return variants, variants._alleles(places)


def _draw_ld(rng: np.random.Generator, pos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's recombined share, and for each variant the first one that has its arc."""
    gaps = np.diff(pos[::RUN_VARIANTS], prepend=-np.inf)
    rate = rng.lognormal(-(HOTSPOT_SD**2) / 2, HOTSPOT_SD, len(gaps))
    recombined = -np.expm1(-rate * gaps / RECOMBINATION_LENGTH)
    recombined[rng.exponential(BLOCK_LENGTH, len(gaps)) < gaps] = 1
    arc = np.searchsorted(pos, pos - ARC_REACH * rng.lognormal(size=len(pos)))
    while (arc != arc[arc]).any():
        arc = arc[arc]
    return recombined, arc


def _on_arc(places: np.ndarray, start: np.ndarray, width: np.ndarray) -> np.ndarray:
    # Unsigned subtraction wraps round, as the circle does.
    return places - start[:, None, None] < width[:, None, None]


def _places(
    rng: np.random.Generator, recombined: np.ndarray, people: SimulatedPeople
) -> np.ndarray:
    """(variants of whole runs, 2, people): where each haplotype lies on the circle."""
    shape = (len(recombined), 2, people.genomes)
    places = rng.integers(CIRCLE, size=shape, dtype=np.uint16)
    stays = rng.random(shape, np.float32) >= recombined[:, None, None]
    for run in range(1, len(places)):
        np.copyto(places[run], places[run - 1], where=stays[run])
    return places.take(people.genome, axis=2).repeat(RUN_VARIANTS, axis=0)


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
