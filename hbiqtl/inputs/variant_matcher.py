"""Finding the rows of a GWAS or a replication table among a run's tested variants."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples
from hbiqtl.genome.places import RunVariants, between, index_in, ranges
from hbiqtl.inputs.alleles import match_variants
from hbiqtl.inputs.positions import whole_positions

MIN_OVERLAP = 0.05
_BIN_BITS = 16
_STRAY_STRANDS = 0.01
"""Up to this share of matches on the other strand is taken for slips in a forward-strand file."""


def _complement(alleles: pa.Array) -> pa.Array:
    """Null for all but single bases."""
    return pa.array(list("TGCA")).take(pc.index_in(pc.ascii_upper(alleles), pa.array(list("ACGT"))))


class Matcher:
    """Finds a file's rows among the tested variants, and keeps count of what became of them."""

    def __init__(self, tested: RunVariants, match: str, path: Path) -> None:
        self._tested, self._by_id, self._path = tested, match == "id", path
        self.counts: Counter[str] = Counter()
        self._matched = np.zeros(len(tested), bool)
        self._examples: list[str] = []
        self._bins, self._ours = np.unique(tested.places >> _BIN_BITS, return_counts=True)
        self._theirs = np.zeros(len(self._bins), np.int64)

    def find(self, block: pa.RecordBatch, repeats: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each row's tested variant or -1, and the sign that makes its effect one per ALT allele.

        repeats: a variant has many rows, so only distinct positions count towards the overlap.
        """
        ours = self._tested.table
        if self._by_id:
            names = block["id"].dictionary_encode()
            keys = names.indices.to_numpy()
            codes = index_in(ours["variant_id"], names.dictionary)
            near = np.flatnonzero(codes >= 0)
            near_keys = codes[near]
            self._examples = self._examples or names.dictionary[:3].to_pylist()
        else:
            pos = whole_positions(self._path, block["pos"].to_numpy())
            keys = self._tested.genome.places(block["chrom"], pos)
            if "name" in block.schema.names:
                # Positions were read from IDs. One that is ours, such as an rsID, needs none.
                named = index_in(block["name"], ours["variant_id"])
                keys = np.where(named >= 0, np.append(self._tested.places, -1)[named], keys)
            ascending = np.sort(keys)
            distinct = ascending[np.diff(ascending, prepend=-2) > 0]
            near = ranges(*between(self._tested.places, distinct, distinct))[1]
            near_keys = self._tested.places[near]
            bins = (distinct if repeats else ascending) >> _BIN_BITS
            first, stop = between(bins, self._bins, self._bins)
            self._theirs += stop - first
            sites = zip(block["chrom"][:3].to_pylist(), pos, strict=False)
            self._examples = self._examples or [f"{chrom}:{at}" for chrom, at in sites]
        index, sign = self._by_alleles(block, keys, near, near_keys)
        self._matched[index[index >= 0]] = True
        return index, sign

    def _by_alleles(
        self, block: pa.RecordBatch, keys: np.ndarray, near: np.ndarray, near_keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As written, or else as the other strand would have them."""
        ours = near_keys, *(self._tested.table[name].take(near) for name in ("ref", "alt"))
        theirs = block["other_allele"], block["effect_allele"]
        found = match_variants(keys, *theirs, *ours)
        index, sign, turned = found.index, found.sign, 0
        if found.mismatched:
            rows = np.flatnonzero((index < 0) & np.isin(keys, near_keys))
            again = match_variants(keys[rows], *(_complement(a.take(rows)) for a in theirs), *ours)
            index[rows], sign[rows] = again.index, again.sign
            turned = int(np.count_nonzero(again.index >= 0))
        matched, mismatched = int(np.count_nonzero(index >= 0)), found.mismatched - turned
        self.counts.update(
            not_tested=len(block) - matched - mismatched,
            other_alleles=mismatched,
            matched=matched,
            flipped=int(np.count_nonzero(sign < 0)),
            other_strand=turned,
            strand_ambiguous=found.ambiguous,
        )
        return np.append(near, -1)[index], sign

    def doubts_strand(self) -> bool:
        """Whether the file's A/T and C/G variants may well be the wrong way round."""
        return self.counts["other_strand"] > _STRAY_STRANDS * self.counts["matched"]

    def comparable(self) -> int:
        """How many variants could have matched: in each bin, the fewer of the two sides'."""
        return int(np.minimum(self._ours, self._theirs).sum())

    def require_overlap(self, least: float = MIN_OVERLAP) -> None:
        matched, counts = np.count_nonzero(self._matched), self.counts
        if matched >= max(1, least * self.comparable()):
            return
        rows = counts["matched"] + counts["not_tested"] + counts["other_alleles"]
        few = f"only {counts['matched']:,}" if matched else "none"
        start = f"{self._path}: {few} of {rows:,} rows match a tested variant"
        ours = self._tested.table[:3].to_pylist()
        if counts["other_alleles"] > 0.5 * (rows if self._by_id else self.comparable()):
            raise InputError(
                f"{start}; {counts['other_alleles']:,} name a tested variant, but with other "
                "alleles. Check which columns hold the alleles, and that they are letters."
            )
        if self._by_id:
            raise InputError(
                f"{start} by ID. Its IDs include {examples(self._examples)}, and the run's "
                f"{examples([one['variant_id'] for one in ours])}."
            )
        raise InputError(
            f"{start}. It seems to be on a different genome build, or to cover other regions: it "
            f"begins {examples(self._examples)}, and the run "
            f"{examples(['{chrom}:{pos}'.format(**one) for one in ours])}. Lift it over, or "
            "use --match id."
        )
