"""CpGs, their true effects, and what an array measures at them.

In cell type k, a person's M-value is

    baseline_k + sum over signals of beta_k * (dosage - its mean) + covariates + their own level

A sample mixes its cell types on the beta scale, and measurement then adds noise to its M-value.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hbiqtl.models.scale import beta_values, m_values
from hbiqtl.models.simulation.genome import Segment, SimulatedVariants, distinct_positions
from hbiqtl.models.simulation.people import SimulatedPeople, Tissue

MARKER_SHARE = 0.15
SEX_EFFECT_SHARE = 0.15
"""Of the markers."""
ENHANCER_ODDS = 8
OUTLIER_SHARE = 0.002
BATCH_VALUES = 100_000


@dataclass(frozen=True)
class SimulatedCpgs:
    pos: np.ndarray
    baseline: np.ndarray
    """(cpgs, types), M-values in men."""
    female_shift: np.ndarray
    marker: np.ndarray
    """(cpgs, types): the types that stand out from the rest."""
    noise_sd: np.ndarray
    covariate_effects: np.ndarray
    causal: np.ndarray
    """(cpgs, signals): the causal variants' indices in the segment, strongest first, then -1."""
    effects: np.ndarray
    """(cpgs, signals, types), M-values per ALT allele."""


@dataclass(frozen=True)
class Architecture:
    meqtl_share: float
    max_signals: int
    graded: float
    """The SD of an effect's logarithm, among the types in which it acts."""


def draw_cpgs(
    rng: np.random.Generator,
    segment: Segment,
    variants: SimulatedVariants,
    enhancers: np.ndarray,
    tissue: Tissue,
    covariates: int,
    architecture: Architecture,
) -> SimulatedCpgs:
    """enhancers: (intervals, 2) sorted starts and ends, in which meQTLs are commoner."""
    count = len(segment.cpgs)
    centres = rng.random(count // 2 + 1)[rng.integers(count // 2 + 1, size=count)]
    pos = distinct_positions(segment, centres + rng.normal(0, 400 / segment.length, count))

    in_enhancer = np.searchsorted(enhancers.ravel(), pos) % 2 == 1
    # Sorting on these keys draws without replacement, in proportion to the odds.
    keys = rng.exponential(size=count) / np.where(in_enhancer, ENHANCER_ODDS, 1)
    share = architecture.meqtl_share
    meqtls = np.argsort(keys)[: int(share * segment.cpgs.stop) - int(share * segment.cpgs.start)]
    causal = np.full((count, architecture.max_signals), -1)
    effects = np.zeros((*causal.shape, len(tissue.cell_types)))
    causal[meqtls], effects[meqtls] = _draw_signals(
        rng, pos[meqtls], variants, tissue, architecture
    )
    has_meqtl = causal[:, 0] >= 0

    # Arrays are bimodal, but variable CpGs, which include most meQTLs, are intermediate.
    level = rng.normal(np.where(rng.random(count) < 0.4, -3.5, 2.7), 0.8)
    level = np.where(has_meqtl | (rng.random(count) < 0.15), rng.normal(0, 1.2, count), level)
    marker = _draw_patterns(rng, tissue, count) & (rng.random(count) < MARKER_SHARE)[:, None]
    baseline, female_shift = _mark(rng, beta_values(level), marker)

    acts = rng.random((count, covariates)) < 0.25
    return SimulatedCpgs(
        pos,
        baseline,
        female_shift,
        marker,
        0.25 * rng.lognormal(0, 0.25, count),
        acts * rng.normal(0, 0.06, acts.shape),
        causal,
        effects + 0.0,  # No negative zeros.
    )


def _draw_signals(
    rng: np.random.Generator,
    pos: np.ndarray,
    variants: SimulatedVariants,
    tissue: Tissue,
    architecture: Architecture,
) -> tuple[np.ndarray, np.ndarray]:
    """The causal variants of the CpGs at `pos`, and their effects."""
    shape = count, most = len(pos), architecture.max_signals
    rank = np.arange(most)
    reach = np.where(rng.random(shape) < 0.9, np.where(rank, 25_000, 5_000), 50_000)
    target = pos[:, None] + np.clip(rng.laplace(0, reach), -300_000, 300_000)
    causal = np.searchsorted((variants.pos[1:] + variants.pos[:-1]) / 2, target)
    # Each further signal is half as common as the one before.
    acts = rank <= rng.choice(most, (count, 1), p=0.5**rank / (0.5**rank).sum())
    acts &= ~np.tril(causal[:, :, None] == causal[:, None, :], -1).any(axis=2)

    shared = rng.random(shape) < 0.5
    pattern = _draw_patterns(rng, tissue, count * most).reshape(*shape, len(tissue.shares))
    size = rng.choice([-1, 1], shape) * np.where(shared, 0.4, 1.0) * rng.lognormal(0, 0.4, shape)
    effects = (size * acts * np.where(rank, 0.7, 1))[..., None] * (pattern | shared[..., None])
    effects *= rng.lognormal(0, architecture.graded, effects.shape)
    strength = np.abs(effects @ tissue.shares) * variants.dosage_sd[causal]
    order = np.arange(count)[:, None], np.argsort(-strength, axis=1)
    return np.where(acts, causal, -1)[order], effects[order]


def _draw_patterns(rng: np.random.Generator, tissue: Tissue, count: int) -> np.ndarray:
    """(count, types): single types and clades, in equal numbers."""
    types = len(tissue.cell_types)
    patterns = np.eye(types, dtype=bool)[rng.integers(types, size=count)]
    clades = tissue.clade_masks()
    if len(clades):
        is_clade = rng.random(count) < 0.5
        patterns[is_clade] = clades[rng.integers(len(clades), size=is_clade.sum())]
    return patterns


def _mark(
    rng: np.random.Generator, level: np.ndarray, marker: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move each marked type some way toward the far end of the scale, in women maybe less far."""
    level = level[:, None]
    step = (np.where(level > 0.5, 0.03, 0.97) - level) * rng.uniform(0.55, 1, marker.shape)
    back = np.sign(step) * 0.2 * (rng.random(level.shape) < SEX_EFFECT_SHARE)
    men, women = m_values(level + marker * step), m_values(level + marker * (step - back))
    return men, women - men


@dataclass(frozen=True)
class Samples:
    """The columns of one methylation matrix."""

    ids: list[str]
    person: np.ndarray
    proportions: np.ndarray
    """(samples, types); a sorted sample has a single 1."""
    noise: float = 1.0
    """Of the platform, relative to the array."""

    @classmethod
    def sorted_from(cls, people: SimulatedPeople, tissue: Tissue) -> "Samples":
        """Every type from every person, one type after another."""
        ids = [f"{person}_{name}" for name in tissue.cell_types for person in people.ids]
        types, count = len(tissue.cell_types), len(people.ids)
        return cls(ids, np.tile(np.arange(count), types), np.eye(types).repeat(count, axis=0))


def measure(
    rng: np.random.Generator,
    cpgs: SimulatedCpgs,
    variants: SimulatedVariants,
    people: SimulatedPeople,
    haplotypes: np.ndarray,
    samples: Samples,
) -> Iterator[np.ndarray]:
    """Beta values, (CpGs, samples), a batch of CpGs at a time."""
    single = np.float32
    weights = samples.proportions.T.astype(single)
    # The types' independent noise partly averages out in a mixture; the array's own does not.
    sample_sd = samples.noise * np.sqrt(0.3 + (weights**2).sum(axis=0))
    covariates = people.covariates[samples.person].T.astype(single)
    female = people.female[samples.person].astype(single)
    genome = people.genome[samples.person]
    mean_dosage = 2 * variants.frequency
    step = max(1, BATCH_VALUES // len(samples.ids))
    for first in range(0, len(cpgs.pos), step):
        rows = slice(first, first + step)
        sd, causal = cpgs.noise_sd[rows, None].astype(single), cpgs.causal[rows]
        own = rng.standard_normal((len(sd), people.genomes), single).take(genome, axis=1)
        level = single(0.7) * sd * own
        level += cpgs.covariate_effects[rows, : len(covariates)].astype(single) @ covariates
        beta = beta_values(level + cpgs.baseline[rows, :1].astype(single))

        varied = np.flatnonzero((causal[:, 0] >= 0) | cpgs.marker[rows].any(axis=1))
        baseline, shift, effects = (
            values[rows][varied].astype(single)
            for values in (cpgs.baseline, cpgs.female_shift, cpgs.effects)
        )
        by_type = baseline[..., None] + shift[..., None] * female + level[varied, None]
        for variant, effect in zip(causal[varied].T, effects.swapaxes(0, 1), strict=True):
            has = np.flatnonzero(variant >= 0)
            dosage = haplotypes[variant[has]].sum(axis=1, dtype=single)[:, samples.person]
            dosage -= mean_dosage[variant[has], None]
            by_type[has] += effect[has, :, None] * dosage[:, None]
        beta[varied] = (beta_values(by_type) * weights).sum(axis=1)

        noise = rng.standard_normal(beta.shape, single)
        outliers = rng.integers(noise.size, size=rng.binomial(noise.size, OUTLIER_SHARE))
        noise.ravel()[outliers] *= 5
        yield beta_values(m_values(beta) + noise * sd * sample_sd)
