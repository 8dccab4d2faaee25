"""A study's close relatives, found once in its genotypes and kept in the cache."""

from pathlib import Path

import numpy as np

from hbiqtl.inputs.genotypes import Genotypes
from hbiqtl.models.cohort.relatives import STRETCH, Relatives, find_relatives, hard_calls

VARIANTS = 8000


def save_relatives(genotypes: Genotypes, n_samples: int, folder: Path) -> None:
    calls, stretches = [np.empty((0, n_samples), np.int8)], [np.empty(0)]
    numbers: dict[str, int] = {}
    for variants in genotypes.spread(VARIANTS):
        calls.append(hard_calls(variants.dosages))
        stretches.append(
            variants.pos // STRETCH + numbers.setdefault(variants.contig, len(numbers)) * 1e9
        )
    found = find_relatives(np.concatenate(calls), np.concatenate(stretches))
    np.savez(folder / "relatives.npz", **found._asdict())


def load_relatives(folder: Path) -> Relatives:
    with np.load(folder / "relatives.npz") as saved:
        return Relatives(saved["pairs"], saved["relationship"], float(saved["least_kinship"]))
