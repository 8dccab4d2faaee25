"""A study's close relatives, found once in its genotypes and kept in the cache."""

import functools
from pathlib import Path

import numpy as np

from hbiqtl.dataset.genotypes import StoredGenotypes
from hbiqtl.models.cohort.relatives import STRETCH, Relatives, find_relatives, hard_calls
from hbiqtl.settings.common import VariantFilters

VARIANTS = 8000


def relatives_entry(genotypes: StoredGenotypes) -> Path:
    field, sources = genotypes.settings.dosage_field, genotypes.sources
    key = [sources.digests("genotypes"), genotypes.samples, field]
    return sources.cache.entry("relatives", key, functools.partial(_save, genotypes))


def load_relatives(folder: Path) -> Relatives:
    with np.load(folder / "relatives.npz") as saved:
        return Relatives(saved["pairs"], saved["relationship"], float(saved["least_kinship"]))


def _save(genotypes: StoredGenotypes, folder: Path) -> None:
    # The user's filters may let in rare variants, which say little about kinship.
    filters = VariantFilters(dosage_field=genotypes.settings.dosage_field, min_carriers=0)
    calls, stretches = [np.empty((0, len(genotypes.samples)), np.int8)], [np.empty(0)]
    numbers: dict[str, int] = {}
    for variants in genotypes.open_files(filters).spread(VARIANTS):
        calls.append(hard_calls(variants.dosages))
        stretches.append(
            variants.pos // STRETCH + numbers.setdefault(variants.contig, len(numbers)) * 1e9
        )
    found = find_relatives(np.concatenate(calls), np.concatenate(stretches))
    np.savez(folder / "relatives.npz", **found._asdict())
