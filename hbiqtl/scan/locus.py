"""The one way from a run of CpGs to arrays: their variants, design and responses."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.genome.places import ranges, window_bounds
from hbiqtl.inputs.genotypes import Variants
from hbiqtl.models.kernels.products import Rounded, rounded_columns
from hbiqtl.models.scale import to_m_scale, to_mixing_scale
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages, make_dosages
from hbiqtl.models.scan.linkage import count_tests
from hbiqtl.models.scan.responses import Responses, bytes_per_cpg, make_responses

BATCH_CPGS = 128
BATCH_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Locus:
    """CpGs that share a design, with the tested variants in their windows."""

    dataset: Dataset
    cpgs: Cpgs
    design: Design
    variants: Variants
    dosages: Dosages
    first: np.ndarray
    stop: np.ndarray
    """CpG j's window is variants first[j]:stop[j]."""
    dropped: dict[str, np.ndarray]
    """Positions of the variants in these windows that are not tested, by reason."""

    @property
    def chrom(self) -> str:
        return self.dataset.contigs[self.cpgs.contig]

    @functools.cached_property
    def n_tests(self) -> np.ndarray:
        """What each CpG's window counts as, given its LD."""
        return count_tests(self.dosages, self.first, self.stop)

    @functools.cached_property
    def first_copies(self) -> np.ndarray:
        return self.dosages.first_copies()

    @functools.cached_property
    def rounded(self) -> Rounded:
        """The dosages, for the screen."""
        return rounded_columns(self.dosages.values, self.dosages.mean)

    def batches(self, max_pairs: int, max_cpgs: int = BATCH_CPGS) -> Iterator["Batch"]:
        """Small enough to stay in the CPU's cache; one CpG may exceed `max_pairs`."""
        most = batch_size(self.design, max_cpgs)
        pairs = np.r_[0, np.cumsum(self.stop - self.first)]
        start = 0
        while start < len(self.cpgs):
            fits = int(np.searchsorted(pairs, pairs[start] + max_pairs, side="right")) - 1
            stop = max(start + 1, min(start + most, fits))
            yield self._batch(slice(start, stop))
            start = stop

    def _batch(self, span: slice) -> "Batch":
        cpgs, scale = self.cpgs[span], self.dataset.scale
        values = self.dataset.methylation.values(cpgs.row)
        m_scale, (mixing, mean_beta) = to_m_scale(values, scale), to_mixing_scale(values, scale)
        responses = make_responses(self.design, m_scale, mixing)
        first, stop = self.first[span], self.stop[span]
        return Batch(self, span, cpgs, first, stop, m_scale, mixing, mean_beta, responses)


@dataclass(frozen=True)
class Batch:
    """A pair is an index into these CpGs and an index into the locus's variants."""

    locus: Locus
    span: slice
    """These CpGs among the locus's."""
    cpgs: Cpgs
    first: np.ndarray
    stop: np.ndarray
    m_scale: np.ndarray
    """(cpgs, n), with NaN for gaps."""
    mixing: np.ndarray
    mean_beta: np.ndarray
    responses: Responses

    def all_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Every pair of the CpGs that can be tested."""
        return ranges(self.first, np.where(self.responses.status, self.first, self.stop))

    def distance(self, cpg: np.ndarray, variant: np.ndarray) -> np.ndarray:
        return self.locus.variants.pos[variant] - self.cpgs.pos[cpg]

    def identity(self, cpg: np.ndarray, variant: np.ndarray) -> dict[str, Any]:
        """The columns of schemas.PAIR_IDENTITY."""
        columns = self.locus.variants.columns(variant, self.locus.chrom)
        cpgs = {"cpg_id": self.cpgs.ids.take(cpg), "cpg_pos": self.cpgs.pos[cpg]}
        distance = self.distance(cpg, variant)
        return columns | cpgs | {"cpg_chrom": columns["chrom"], "distance": distance}

    def tested(self, cpg: np.ndarray, variant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the locus's pairs, sorted by CpG, that this batch tests, as it numbers them."""
        own = slice(*np.searchsorted(cpg, [self.span.start, self.span.stop]))
        cpg, variant = cpg[own] - self.span.start, variant[own]
        inside = (self.first[cpg] <= variant) & (variant < self.stop[cpg])
        return cpg[inside], variant[inside]


def load(dataset: Dataset, cpgs: Cpgs, variants: Variants | None = None) -> Iterator[Locus]:
    """Read the CpGs' windows, unless `variants` are given, and split where the design changes."""
    window, segments = dataset.window, cpgs.segment
    if variants is None:
        variants = dataset.genotypes.near(cpgs.contig, cpgs.pos, window)
    if segments is None:
        yield _locus(dataset, cpgs, dataset.design, variants, variants.dropped)
        return
    first, stop = window_bounds(variants.pos, cpgs.pos, window)
    for a, b in pairwise([0, *np.flatnonzero(np.diff(segments)) + 1, len(cpgs)]):
        design = dataset.design.with_covariates(dataset.local_covariates[segments[a]])[0]
        low, high = cpgs.pos[a] - window, cpgs.pos[b - 1] + window
        dropped = {why: at[(at >= low) & (at <= high)] for why, at in variants.dropped.items()}
        near = variants.take(slice(first[a], stop[b - 1]))
        yield _locus(dataset, cpgs[a:b], design, near, dropped)


def _locus(
    dataset: Dataset, cpgs: Cpgs, design: Design, variants: Variants, dropped: dict[str, np.ndarray]
) -> Locus:
    variants, dosages, explained = testable(design, variants)
    if len(explained):
        dropped = dropped | {"explained_by_covariates": explained}
    first, stop = window_bounds(variants.pos, cpgs.pos, dataset.window)
    return Locus(dataset, cpgs, design, variants, dosages, first, stop, dropped)


def testable(design: Design, variants: Variants) -> tuple[Variants, Dosages, np.ndarray]:
    """The variants that the covariates do not determine, and the positions of the others."""
    dosages = make_dosages(design, variants.dosages)
    if not (explained := dosages.explained()).any():
        return variants, dosages, variants.pos[:0]
    kept = variants.take(~explained)
    return kept, make_dosages(design, kept.dosages), variants.pos[explained]


def batch_size(design: Design, most: int = BATCH_CPGS) -> int:
    return min(most, max(1, BATCH_BYTES // bytes_per_cpg(design)))
