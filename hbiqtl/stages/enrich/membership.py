"""Which variants or CpGs belong to each annotation and each gene, as sparse matrices of 0 and 1."""

from pathlib import Path

import numpy as np
from scipy import sparse

from hbiqtl.errors import InputError, examples
from hbiqtl.genome.places import CONTIG_SPAN, between, ranges
from hbiqtl.inputs.annotations import Intervals
from hbiqtl.inputs.manifest import Manifest
from hbiqtl.stages.enrich.universe import Universe


def inside(intervals: Intervals, universe: Universe, path: Path) -> sparse.csr_array:
    """(names, units). Overlapping intervals count a unit once."""
    group, low, high = _spans(intervals, universe, path)
    n = len(universe.places)
    first, stop = (rows + group * n for rows in between(universe.places, low, high))
    order = np.argsort(first)
    first, stop = first[order], np.maximum.accumulate(stop[order])
    cells = ranges(np.maximum(first, np.r_[0, stop[:-1]]), stop)[1]
    return matrix(*np.divmod(cells, n), (len(intervals.names), n))


def nearest_genes(genes: Intervals, universe: Universe, path: Path) -> sparse.csr_array:
    """(genes, units): every gene that a unit lies in, or else the nearest on its chromosome."""
    within = inside(genes, universe, path)
    gene, low, high = _spans(genes, universe, path)
    outside = np.flatnonzero(np.bincount(within.indices, minlength=len(universe.places)) == 0)
    outside = outside[universe.places[outside] >= 0]
    place = universe.places[outside]
    # Both ends of every interval, ties in the order of the names, so that no file order matters.
    ends, gene = np.r_[low, high], np.r_[gene, gene]
    order = np.lexsort((np.array(genes.names)[gene], ends))
    ends, gene = ends[order], gene[order]
    after = np.searchsorted(ends, place)
    sides = np.array([np.maximum(after - 1, 0), np.minimum(after, len(ends) - 1)])
    same_contig = ends[sides] // CONTIG_SPAN == place // CONTIG_SPAN
    side = np.where(same_contig, np.abs(ends[sides] - place), np.inf).argmin(axis=0)
    found = same_contig.any(axis=0)
    return within + matrix(gene[np.choose(side, sides)][found], outside[found], within.shape)


def gene_matrix(
    genes: Intervals | Manifest, universe: Universe, path: Path
) -> tuple[sparse.csr_array, list[str]]:
    """(genes, units), and the genes' names."""
    if isinstance(genes, Intervals):
        return nearest_genes(genes, universe, path), genes.names
    if universe.cpg_ids is not None:
        unit, gene, names = genes.at(universe.cpg_ids).labels("genes")
        return matrix(gene, unit, (len(names), len(universe.places))), names
    # To a variant, a manifest's gene is where its probes are.
    spans = genes.gene_spans()
    if not len(spans.start):
        raise InputError(f"{path}: needs each probe's chr and pos, to find the nearest genes.")
    return nearest_genes(spans, universe, path), spans.names


def matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    cells = rows.astype(np.int32), columns.astype(np.int32)
    return sparse.csr_array((np.ones(len(rows)), cells), shape)


def _spans(intervals: Intervals, universe: Universe, path: Path) -> tuple[np.ndarray, ...]:
    """The group, and first and last place, of the intervals on the universe's chromosomes."""
    if not (universe.places >= 0).any():
        raise InputError(f"{path}: is a BED, but the markers have no positions. Give --positions.")
    start = universe.genome.places(intervals.chrom, intervals.start)
    known = start >= 0
    if not known.any():
        raise InputError(
            f"{path}: is on none of the chromosomes tested; it has "
            f"{examples(intervals.chrom.unique().to_pylist())}."
        )
    end = start + intervals.end - intervals.start
    return intervals.group[known].astype(np.int64), start[known] + 1, end[known]
