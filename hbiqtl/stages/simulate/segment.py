"""One segment's part of every file that runs along the genome."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hbiqtl.models.simulation import stream
from hbiqtl.models.simulation.genome import Segment, SimulatedVariants, draw_variants
from hbiqtl.models.simulation.methylation import (
    Architecture,
    Samples,
    SimulatedCpgs,
    draw_cpgs,
    measure,
)
from hbiqtl.models.simulation.people import SimulatedPeople
from hbiqtl.models.simulation.traits import draw_intervals
from hbiqtl.settings.simulate import Simulate
from hbiqtl.stages.simulate import text
from hbiqtl.stages.simulate.cast import Cast, cast_of
from hbiqtl.stages.simulate.panel import with_panel

ENHANCER_SIZE, ENHANCER_GAP = 30_000, 170_000


@dataclass(frozen=True)
class Part:
    name: str
    header: bytes
    """Written before the first segment only."""
    body: Iterable[bytes]


@dataclass(frozen=True)
class Drawn:
    """The truth about one segment."""

    settings: Simulate
    cast: Cast
    segment: Segment
    variants: SimulatedVariants
    haplotypes: np.ndarray
    enhancers: np.ndarray
    cpgs: SimulatedCpgs
    cpg_ids: np.ndarray

    @classmethod
    def of(cls, settings: Simulate, segment: Segment) -> "Drawn":
        cast = cast_of(settings)
        rng = stream(settings.seed, "genome", segment.number)
        carriers = max(20, 2 * settings.cell_types) + 2
        variants, haplotypes = draw_variants(
            rng, segment, cast.cohort, carriers, settings.ld_length
        )
        enhancers = draw_intervals(rng, segment, ENHANCER_SIZE, ENHANCER_GAP)
        covariates = cast.cohort.covariates.shape[1]
        architecture = Architecture(settings.meqtl_share, settings.max_signals, settings.graded)
        cpgs = draw_cpgs(rng, segment, variants, enhancers, cast.tissue, covariates, architecture)
        named = with_panel(settings, segment, cast.tissue, cpgs)
        return cls(settings, cast, segment, variants, haplotypes, enhancers, *named)

    def rng(self, purpose: str) -> np.random.Generator:
        return stream(self.settings.seed, purpose, self.segment.number)

    def matrix(
        self,
        name: str,
        people: SimulatedPeople,
        haplotypes: np.ndarray,
        samples: Samples,
        placed: bool,
    ) -> Part:
        """placed: the HBI layout, with positions, rather than a bare matrix."""
        ids = self.cpg_ids
        if placed:
            columns = ["probe", "BP", "CHR"]
            heads = text.lines(f"%s\t%d\t{self.segment.chrom}\t\n", ids, self.cpgs.pos)
        else:
            columns, heads = ["probe"], text.lines("%s\t\n", ids)
        values = measure(self.rng(name), self.cpgs, self.variants, people, haplotypes, samples)
        missing = self.settings.missing_methylation
        rows = text.matrix_rows(self.rng(f"gaps {name}"), heads.splitlines(), values, missing)
        return Part(name, text.line(*columns, *samples.ids), rows)

    def vcf(
        self,
        name: str,
        segments: Sequence[Segment],
        people: SimulatedPeople,
        haplotypes: np.ndarray,
    ) -> Part:
        imputed, missing = self.settings.imputed, self.settings.missing_genotypes
        records = text.vcf_records(
            self.rng(name), self.segment, self.variants, haplotypes, imputed, missing
        )
        return Part(name, text.vcf_header(segments, people.ids, imputed), records)


def cohort_parts(drawn: Drawn, segments: Sequence[Segment]) -> Iterator[Part]:
    cast = drawn.cast
    yield drawn.vcf("genotypes.vcf.gz", segments, cast.cohort, drawn.haplotypes)
    yield drawn.matrix("methylation.tsv", cast.cohort, drawn.haplotypes, cast.bulk, placed=True)
    yield _truth(drawn)
    if cast.donors.ids:
        haplotypes = drawn.variants.haplotypes(drawn.rng("donors"), cast.donors)
        yield drawn.vcf("sorted_genotypes.vcf.gz", segments, cast.donors, haplotypes)
        for name, samples in cast.sorted_samples().items():
            yield drawn.matrix(f"sorted_{name}.tsv", cast.donors, haplotypes, samples, placed=True)


def _truth(drawn: Drawn) -> Part:
    tissue, cpgs = drawn.cast.tissue, drawn.cpgs
    rows = np.nonzero(cpgs.causal >= 0)
    body = text.lines(
        "%s\t%s\t%s" + "\t%.5g" * len(tissue.cell_types) + "\n",
        drawn.cpg_ids[rows[0]],
        text.variant_ids(drawn.segment)[cpgs.causal[rows]],
        [tissue.pattern_name(mask) for mask in cpgs.effects[rows] != 0],
        *cpgs.effects[rows].T,
    )
    betas = [f"beta_{name}" for name in tissue.cell_types]
    return Part("truth.tsv", text.line("cpg_id", "variant_id", "pattern", *betas), [body])
