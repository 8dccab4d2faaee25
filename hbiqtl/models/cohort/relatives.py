"""Close relatives from a spread of variants, by KING-robust (Manichaikul et al. 2010).

    kinship = 1/2 - sum (g_a - g_b)^2 / (4 min(heterozygotes of a, of b))

It needs no allele frequencies, so shared ancestry does not pass for kinship. Unrelated people do
share much of a short region, so a pair must also stand clear of the estimate's own noise.
"""

from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

MISSING = -1
SECOND_DEGREE = 2**-3.5
"""Half way, in logs, from the second degree's kinship to the third's."""

IDENTICAL, MAX_NOISE = 0.45, 0.15
"""Kinship is bounded, so its tail is light: with this much noise (2 Mb or so of real haplotypes),
no two of 358 unrelated Europeans came near that of identical twins."""

LOCUS = 1_000_000
"""Linkage disequilibrium seldom reaches this far, so loci vary independently."""
MIN_LOCI = 5
MIN_HETEROZYGOUS = 20
FALSE_PAIRS = 0.001
TILE, TILES_HELD = 1024, 4


class Relatives(NamedTuple):
    pairs: np.ndarray
    relationship: np.ndarray
    """Twice the kinship."""
    least_kinship: float
    """What a pair had to reach; infinite if the variants could tell nothing."""

    def closest_unseen(self) -> str | None:
        """The closest kind of relatives that these variants may fail to reveal."""
        kinds = {0.5: "identical twins", 0.25: "siblings", 0.125: "second-degree relatives"}
        return next((name for phi, name in kinds.items() if self.least_kinship > 0.92 * phi), None)


def hard_calls(dosages: np.ndarray) -> np.ndarray:
    """int8 genotypes. Uncertain dosages, and gaps that were filled with the mean, are MISSING."""
    rounded = np.rint(dosages)
    filled = np.abs(dosages - dosages.mean(axis=1, keepdims=True)) < 1e-4
    return np.where((np.abs(dosages - rounded) > 0.2) | filled, MISSING, rounded).astype(np.int8)


def find_relatives(calls: np.ndarray, locus: np.ndarray) -> Relatives:
    """calls: (variants, n). locus: ascending labels of the variants, equal within one LOCUS."""
    n = calls.shape[1]
    starts = np.flatnonzero(np.diff(locus, prepend=np.nan) != 0)
    people = np.ascontiguousarray(calls.T)
    z = -NormalDist().inv_cdf(FALSE_PAIRS / (n * (n - 1) / 2))
    noise = _noise(people, starts)
    if noise > MAX_NOISE:
        return Relatives(np.empty((0, 2), np.int64), np.empty(0), np.inf)
    least = float(np.clip(z * noise, SECOND_DEGREE, IDENTICAL))
    # Gaps blur the matrix product, so it only proposes; its bound is loose to allow for them.
    pairs = np.concatenate(list(_candidates(people, 0.8 * least)))
    kinship = np.empty(len(pairs))
    for start in range(0, len(pairs), TILE):
        distance, heterozygous = _differences(people, pairs[start : start + TILE], starts)
        kinship[start : start + TILE] = _kinship(distance.sum(axis=1), heterozygous.sum(axis=1))
    close = np.flatnonzero(kinship > least)
    close = close[np.lexsort(pairs[close].T[::-1])]
    return Relatives(pairs[close], 2 * kinship[close], least)


def _kinship(distance: np.ndarray, heterozygous: np.ndarray) -> np.ndarray:
    enough = heterozygous >= MIN_HETEROZYGOUS
    return np.where(enough, 0.5 - distance / np.maximum(4 * heterozygous, 1), -1)


def _differences(
    people: np.ndarray, pairs: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By pair and locus, where both are called: the squared distance, and the heterozygous
    sites of whichever of the two has fewer in all."""
    one, other = people[pairs[:, 0]], people[pairs[:, 1]]
    called = (one != MISSING) & (other != MISSING)
    distance, first, second = (
        np.add.reduceat(values * called, starts, axis=1, dtype=np.int32)
        for values in ((one - other) ** 2, one == 1, other == 1)
    )
    return distance, np.where((first.sum(axis=1) <= second.sum(axis=1))[:, None], first, second)


def _noise(people: np.ndarray, starts: np.ndarray) -> float:
    """The SD of an unrelated pair's kinship, from a sample of pairs.

    Their spread holds in any region, but ancestry adds to it. How a pair's estimate varies
    between loci is free of ancestry, but needs several loci.
    """
    if not len(starts):
        return np.inf
    rng, n = np.random.default_rng(0), len(people)
    first = rng.integers(n, size=400)
    pairs = np.c_[first, (first + rng.integers(1, n, size=400)) % n]
    distance, heterozygous = _differences(people, pairs, starts)
    total = heterozygous.sum(axis=1, keepdims=True)
    usable = total[:, 0] >= max(MIN_HETEROZYGOUS, np.median(total) / 4)
    if usable.mean() < 0.75:
        return np.inf
    distance, heterozygous, total = distance[usable], heterozygous[usable], total[usable]
    ratio = distance.sum(axis=1, keepdims=True) / total
    spread = float(np.diff(np.quantile(ratio / 4, [0.1, 0.9]))[0] / 2.563)
    sizes = np.diff(starts, append=people.shape[1])
    loci = sizes.sum() ** 2 / (sizes**2).sum()
    if loci < MIN_LOCI:
        return spread
    variance = (((distance - heterozygous * ratio) / (4 * total)) ** 2).sum(axis=1).mean()
    return min(spread, float(np.sqrt(variance * loci / (loci - 1))))


def _candidates(people: np.ndarray, least: float) -> Iterator[np.ndarray]:
    """Pairs whose kinship may pass `least`, by one matrix product, a tile of people at a time."""
    tiles = [slice(start, start + TILE) for start in range(0, len(people), TILE)]
    called = sum((people[tile] != MISSING).sum(axis=0) for tile in tiles)
    alleles = people.sum(axis=0) - MISSING * (len(people) - called)
    mean = (alleles / np.maximum(called, 1)).astype(np.float32)

    def centred(tile: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scaled up for each person's gaps, which would otherwise look like kinship with all."""
        calls = people[tile]
        seen, values = calls != MISSING, calls - mean
        share = np.maximum(np.count_nonzero(seen, axis=1) / seen.shape[1], 1e-3).astype(np.float32)
        values *= seen
        values /= share[:, None]
        heterozygous = np.count_nonzero(calls == 1, axis=1).astype(np.float32) / share
        return values, np.einsum("ij,ij->i", values, values) * share, heterozygous

    for first in range(0, len(tiles), TILES_HELD):
        held = {i: centred(tiles[i]) for i in range(len(tiles))[first : first + TILES_HELD]}
        for j in range(first, len(tiles)):
            columns, column_squares, column_hets = held.get(j) or centred(tiles[j])
            for i in filter(j.__ge__, held):
                rows, squares, hets = held[i]
                distance = squares[:, None] + column_squares - 2 * (rows @ columns.T)
                near = distance < (2 - 4 * least) * np.minimum.outer(hets, column_hets)
                pairs = np.argwhere(near) + TILE * np.array([i, j])
                yield pairs[pairs[:, 0] < pairs[:, 1]]
