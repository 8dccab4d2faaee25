"""Unshrunk effects of any pairs, from the scan's own least squares."""

from collections.abc import Iterator

import numpy as np

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.genome.places import locate, ranges
from hbiqtl.inputs.genotypes import Variants
from hbiqtl.models.scan.bulk import bulk_only
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.scan.locus import Batch, load
from hbiqtl.scan.run import OpenRun

_BATCH_BYTES = 128 * 2**20


def dense_batches(
    dataset: Dataset, cpgs: Cpgs, variants: Variants | None = None
) -> Iterator[Batch]:
    """Batches small enough to fit all their pairs."""
    types = len(dataset.cell_types)
    for locus in load(dataset, cpgs, variants):
        yield from locus.batches(_BATCH_BYTES // (16 * types * types + 64 * types + 160))


def estimates_at(
    run: OpenRun, cpg: np.ndarray, variant: np.ndarray, category: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`unshrunk` for ascending rows of the study's `planned`, and rows of the run's variants.

    NaN for a pair that the scan did not test.
    """
    beta, se = np.full((2, len(cpg)), np.nan)
    starts = np.flatnonzero(np.diff(cpg, prepend=-1, append=-1))
    done = 0
    for cpgs in run.cpgs(cpg[starts[:-1]]):
        own = variant[starts[done] : starts[done + len(cpgs)]]
        lowest, locus = own.min(), None
        needed = np.flatnonzero(np.bincount(own - lowest))
        wanted = run.variants.table.take(needed + lowest)
        pos, ids = wanted["pos"].to_numpy(), wanted["variant_id"]
        in_locus = np.empty(needed[-1] + 1, np.int64)
        for batch in dense_batches(run.dataset, cpgs, run.read(cpgs.contig, pos, ids)[0]):
            if batch.locus is not locus:
                locus = batch.locus
                in_locus[needed] = locate(locus.variants.pos, locus.variants.ids, pos, ids)
            j, entry = ranges(
                starts[done:-1][: len(batch.cpgs)], starts[done + 1 :][: len(batch.cpgs)]
            )
            v = in_locus[variant[entry] - lowest]
            tested = (v >= batch.first[j]) & (v < batch.stop[j]) & (batch.responses.status[j] == 0)
            entry = entry[tested]
            beta[entry], se[entry] = unshrunk(batch, j[tested], v[tested], category[entry])
            done += len(batch.cpgs)
    return beta, se


def unshrunk(
    batch: Batch, cpg: np.ndarray, variant: np.ndarray, category: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's effect and standard error, in a cell type or (after the last type) in bulk."""
    locus, (beta, se) = batch.locus, np.empty((2, len(cpg)))
    model = locus.design, batch.responses, locus.dosages
    bulk = category == locus.design.n_types
    beta[bulk], se[bulk] = bulk_only(*model, cpg[bulk], variant[bulk])
    # One fit serves all the cell types of a pair, so entries are numbered by their pair.
    typed, (every_cpg, every_variant) = np.flatnonzero(~bulk), ranges(batch.first, batch.stop)
    number = (np.cumsum(batch.stop - batch.first) - batch.stop)[cpg[typed]] + variant[typed]
    needed = np.zeros(len(every_cpg), bool)
    needed[number] = True
    fit = least_squares(*model, every_cpg[needed], every_variant[needed], needed[needed])
    cell = (np.cumsum(needed) - 1)[number] * locus.design.n_types + category[typed]
    beta[typed] = fit.beta.ravel()[cell]
    se[typed] = np.sqrt(np.diagonal(fit.covariance, axis1=1, axis2=2).ravel()[cell])
    return beta, se
