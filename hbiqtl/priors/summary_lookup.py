"""Weighted summary statistics, looked up for a locus of the scan."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.genome.places import between, index_in, ranges
from hbiqtl.inputs.alleles import Match, match_variants
from hbiqtl.inputs.genotypes import Variants
from hbiqtl.inputs.probes import base_ids
from hbiqtl.models.priors.adjustment import STRONG_WEIGHT
from hbiqtl.models.scan.emiwls import HbiPrior
from hbiqtl.priors.folder import PriorsFolder, integers_of
from hbiqtl.scan.batch import PairPriors
from hbiqtl.scan.locus import Batch, Locus
from hbiqtl.store.tables import column_of, rows_of

BLOCK_ROWS = 200_000
"""Rows whose text is in memory at once."""


class _Rows(NamedTuple):
    """Rows of the table that a locus tests, sorted by pair, per ALT allele of the bulk."""

    key: np.ndarray
    """CpG times the locus's variants, plus variant."""
    mean: np.ndarray
    variance: np.ndarray
    """(rows, the table's types that are used)."""
    is_strong: np.ndarray
    sign: np.ndarray


class TablePriors:
    CPG_MATCHING = "They are matched by ID, or by position where the table's IDs are CHROM:POS."
    VARIANT_MATCHING = (
        "They are matched by ID and alleles. Where the IDs differ, add a `pos` column on the "
        "genotypes' build."
    )

    def __init__(self, folder: PriorsFolder, places: dict[int, int]) -> None:
        self._data, self.places = folder.data, places

    def types_without_cpgs(self, contigs: Iterable[Cpgs]) -> list[int]:
        """All the types, by number, or none, as they share the table's rows."""
        # A table in which nothing has any weight is useless, but is no mistake.
        is_empty = not len(self._data.read("pairs"))
        shared = is_empty or any(self.has_data(cpgs).any() for cpgs in contigs)
        return [] if shared else list(self.places)

    def has_data(self, cpgs: Cpgs) -> np.ndarray:
        first, stop = self._rows_of(cpgs)
        return stop > first

    def shares_variants(self, cpg: Cpgs, ours: Variants) -> bool:
        """Whether any of one CpG's rows is for a variant in its window."""
        (first,), (stop,) = self._rows_of(cpg)
        return bool((_find_variants(self._data.read("pairs")[first:stop], ours).index >= 0).any())

    def for_locus(self, locus: Locus) -> "TableLocus":
        first, stop = self._rows_of(locus.cpgs)
        block = np.cumsum(stop - first) // BLOCK_ROWS
        bounds = pairwise([0, *np.flatnonzero(np.diff(block)) + 1, len(block)])
        found = [self._look_up(locus, a, first[a:b], stop[a:b]) for a, b in bounds]
        rows = _Rows(*map(np.concatenate, zip(*(rows for rows, _ in found), strict=True)))
        counts = {
            "priors.cpgs_matched": int(np.count_nonzero(stop > first)),
            "priors.pairs_with_data": len(rows.key),
            "priors.pairs_with_alleles_flipped": int(np.count_nonzero(rows.sign < 0)),
            "priors.pairs_with_alleles_mismatched": sum(count for _, count in found),
        }
        return TableLocus(rows, list(self.places.values()), max(len(locus.variants), 1), counts)

    def _look_up(
        self, locus: Locus, start: int, first: np.ndarray, stop: np.ndarray
    ) -> tuple[_Rows, int]:
        """The rows of the locus's CpGs from `start` on, and how many had other alleles."""
        # Mapped anew, so that earlier pages are let go. `take` would copy the whole file.
        pairs = self._data.read("pairs")
        listed = [pairs[a:b] for a, b in zip(first, stop, strict=True) if b > a]
        table = pa.concat_tables(listed or [pairs[:0]]).combine_chunks()
        cpg = start + ranges(first, stop)[0]
        match = _find_variants(table, locus.variants)
        key = cpg * len(locus.variants) + match.index
        rows = np.flatnonzero((locus.first[cpg] <= match.index) & (match.index < locus.stop[cpg]))
        # EPICv2 replicates share a base ID; a CpG's own rows come before its fellows'.
        own = pc.equal(column_of(table, "cpg_id"), locus.cpgs.ids.take(pa.array(cpg)))
        rows = rows[np.argsort(~np.asarray(own, bool)[rows], kind="stable")]
        rows = rows[np.unique(key[rows], return_index=True)[1]]
        mean, variance, weight = (
            rows_of(table, name)[rows][:, list(self.places)]
            for name in ("mean", "variance", "weight")
        )
        sign, is_strong = match.sign[rows], weight.max(axis=1) >= STRONG_WEIGHT
        return _Rows(key[rows], mean * sign[:, None], variance, is_strong, sign), match.mismatched

    def _rows_of(self, cpgs: Cpgs) -> tuple[np.ndarray, np.ndarray]:
        first, stop = self._data.find_probes(base_ids(cpgs.ids).to_pylist())
        for contig in (cpgs.contig, f"chr{cpgs.contig}"):
            absent = np.flatnonzero(first == stop)
            names = [f"{contig}:{pos}" for pos in cpgs.pos[absent].tolist()]
            first[absent], stop[absent] = self._data.find_probes(names)
        return first, stop


class TableLocus:
    def __init__(self, rows: _Rows, places: list[int], width: int, counts: dict[str, int]) -> None:
        self.rows, self.places, self.width, self._counts = rows, places, width, counts
        self.strong = np.divmod(rows.key[rows.is_strong], width)

    def counts(self, seen: int) -> dict[str, int]:
        """These count pairs, which no two loci share."""
        return self._counts

    def for_pairs(self, batch: Batch, cpg: np.ndarray, variant: np.ndarray) -> PairPriors:
        wanted = (cpg + batch.span.start) * self.width + variant
        first, stop = between(self.rows.key, wanted, wanted)
        listed, types = np.flatnonzero(stop > first), batch.locus.design.n_types
        mean, variance = np.zeros((2, len(cpg), types))
        mean[listed[:, None], self.places] = self.rows.mean[first[listed]]
        variance[listed[:, None], self.places] = self.rows.variance[first[listed]]
        prior = HbiPrior(mean, variance, np.eye(types)[None], np.zeros(len(cpg), np.int64))
        return PairPriors(prior, *np.full((2, *mean.shape), np.nan))


def _find_variants(table: pa.Table, ours: Variants) -> Match:
    alleles = column_of(table, "ref"), column_of(table, "alt")
    theirs = index_in(column_of(table, "variant_id"), ours.ids)
    # A variant whose ID is found is at that variant's position, whatever the table's build.
    pos = np.where(theirs >= 0, np.append(ours.pos, -1)[theirs], integers_of(table, "pos"))
    return match_variants(pos, *alleles, ours.pos, ours.ref, ours.alt)
