"""Variants from all over the autosomes, and what they show of the people: kin and ancestry."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hbiqtl.dataset.genotypes import StoredGenotypes
from hbiqtl.inputs.genotypes import Genotypes
from hbiqtl.models.cohort.components import (
    BLOCK_ROWS,
    PrincipalComponents,
    principal_components,
    standardised,
    thinned,
)
from hbiqtl.models.cohort.relatives import LOCUS, MISSING, Relatives, find_relatives, hard_calls
from hbiqtl.settings.common import VariantFilters

VARIANTS = 8000


@dataclass(frozen=True)
class Spread:
    calls: np.ndarray
    """(variants, people), in the order of the genome."""
    locus: np.ndarray

    @classmethod
    def read(cls, genotypes: Genotypes, n_samples: int, count: int = VARIANTS) -> "Spread":
        parts, places = [np.empty((0, n_samples), np.int8)], [np.empty(0, np.int64)]
        numbers: dict[str, int] = {}
        for variants in genotypes.spread(count):
            parts.append(hard_calls(variants.dosages))
            contig = numbers.setdefault(variants.contig, len(numbers))
            places.append(variants.pos.astype(np.int64) + contig * 10_000 * LOCUS)
        place, calls = np.concatenate(places), np.concatenate(parts)
        parts.clear()
        order = np.argsort(place, kind="stable")
        return cls(calls[order], place[order] // LOCUS)

    @classmethod
    def load(cls, folder: Path) -> "Spread":
        return cls(np.load(folder / "calls.npy"), np.load(folder / "locus.npy"))

    def blocks(self, people: np.ndarray) -> Iterator[np.ndarray]:
        """Dosages, NaN where missing."""
        for start in range(0, len(self.calls), BLOCK_ROWS):
            yield _dosages(self.calls[start : start + BLOCK_ROWS, people])

    def components(self, fitted: np.ndarray, count: int) -> PrincipalComponents | None:
        """Of the variants that are not in LD with their neighbours, if there are any."""
        keep = [thinned(standardised(dosages)) for dosages in self.blocks(fitted)]
        rows = np.flatnonzero(np.concatenate([[], *keep]))
        if not len(rows):
            return None

        def read(block: slice) -> np.ndarray:
            return standardised(_dosages(self.calls[rows[block]]))

        return principal_components(read, self.locus[rows], fitted, count)


def _dosages(calls: np.ndarray) -> np.ndarray:
    return np.where(calls == MISSING, np.float32(np.nan), calls)


def spread_filters(settings: VariantFilters) -> VariantFilters:
    """The user's filters may let in rare variants, which say little of kinship or ancestry."""
    return VariantFilters(dosage_field=settings.dosage_field, min_carriers=0)


def spread_entry(genotypes: StoredGenotypes, finds_kin: bool) -> Path:
    def build(folder: Path) -> None:
        reader = genotypes.open_files(spread_filters(genotypes.settings))
        spread = Spread.read(reader, len(genotypes.samples))
        for name, values in vars(spread).items():
            np.save(folder / f"{name}.npy", values)
        if finds_kin:
            np.savez(
                folder / "relatives.npz", **find_relatives(spread.calls, spread.locus)._asdict()
            )

    field, sources = genotypes.settings.dosage_field, genotypes.sources
    key = [sources.digests("genotypes"), genotypes.samples, field, finds_kin]
    return sources.cache.entry("spread", key, build)


def load_relatives(folder: Path) -> Relatives:
    with np.load(folder / "relatives.npz") as saved:
        return Relatives(saved["pairs"], saved["relationship"], float(saved["least_kinship"]))
