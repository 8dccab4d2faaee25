"""The one allele matcher: which variant of one list is which of another, and which way round."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.places import equal_pairs

Alleles: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Match:
    index: np.ndarray
    """For each variant of a, its variant in b, or -1."""
    sign: np.ndarray
    """-1 where a's ALT is b's REF, else 1."""
    flipped: int
    mismatched: int
    """Variants of a whose key is in b, but with other alleles."""
    ambiguous: int
    """Matches of A/T or C/G, whose strand the alleles cannot confirm."""


def match_variants(
    key_a: np.ndarray,
    ref_a: Alleles,
    alt_a: Alleles,
    key_b: np.ndarray,
    ref_b: Alleles,
    alt_b: Alleles,
) -> Match:
    """Match on an integer key, such as the position, and on the two alleles in either order.

    Keys may repeat and need no order. Letter case does not count. The same order is preferred.
    In a, I and D may stand for an indel's alleles, if b has only one indel at that key.
    """
    a, b = equal_pairs(key_a, key_b)
    ref, alt, their_ref, their_alt = (
        _upper(alleles, rows) for alleles, rows in ((ref_a, a), (alt_a, a), (ref_b, b), (alt_b, b))
    )
    same, swapped = _both(ref, their_ref, alt, their_alt), _both(ref, their_alt, alt, their_ref)
    growth = pc.subtract(pc.binary_length(their_alt), pc.binary_length(their_ref)).to_numpy()
    only_indel = (growth != 0) & (np.bincount(a, growth != 0)[a] == 1)
    coded = (
        (_both(ref, "D", alt, "I") * 1 - _both(ref, "I", alt, "D")) * np.sign(growth) * only_indel
    )

    index, sign = np.full(len(key_a), -1), np.ones(len(key_a), np.int8)
    ambiguous = np.zeros(len(key_a), bool)
    palindromic = strand_ambiguous(ref, alt)
    for fits, direction in ((same | (coded > 0), 1), (swapped | (coded < 0), -1)):
        open_pairs = np.flatnonzero(fits & (index[a] < 0))
        first = open_pairs[np.diff(a[open_pairs], prepend=-1) > 0]
        rows = a[first]
        index[rows], sign[rows], ambiguous[rows] = b[first], direction, palindromic[first]
    with_key = np.count_nonzero(np.diff(a, prepend=-1))
    mismatched = with_key - np.count_nonzero(index >= 0)
    return Match(index, sign, int((sign < 0).sum()), int(mismatched), int(ambiguous.sum()))


def strand_ambiguous(ref: Alleles, alt: Alleles) -> np.ndarray:
    """A/T and C/G, which read the same from the other strand."""
    both = pc.ascii_upper(pc.binary_join_element_wise(ref, alt, "/"))
    return pc.is_in(both, pa.array(["A/T", "T/A", "C/G", "G/C"])).to_numpy(zero_copy_only=False)


def _upper(alleles: Alleles, rows: np.ndarray) -> Alleles:
    return pc.ascii_upper(alleles.take(rows).cast(pa.string()).fill_null(""))


def _both(
    one: Alleles, is_this: Alleles | str, other: Alleles, is_that: Alleles | str
) -> np.ndarray:
    return pc.and_(pc.equal(one, is_this), pc.equal(other, is_that)).to_numpy(zero_copy_only=False)
