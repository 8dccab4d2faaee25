"""Each trait's statistics at the run's variants, read once for all the chunks and shards."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hbiqtl.errors import InputError
from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.gwas import Aligned, Trait, align, check_start
from hbiqtl.models.downstream.coloc import log_bayes_factors
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.scan.plan import WORKER_BASE_BYTES
from hbiqtl.scan.run import mapped_variants
from hbiqtl.settings.downstream import Coloc
from hbiqtl.store.atomic import read_json, write_json
from hbiqtl.store.cache import Cache
from hbiqtl.store.run import RunFolder

log = logging.getLogger(__name__)

MAX_SE = 0.75
"""In SD units, that would be a study of about ten people."""
_VARIANT_BYTES = 100
"""What reading a trait takes for each tested variant."""


@dataclass(frozen=True)
class Gwas:
    trait: Trait
    folder: Path

    def estimates(self) -> np.ndarray:
        """(2, variants): beta and se. Mapped, as a chunk needs few of them."""
        return np.load(self.folder / "estimates.npy", mmap_mode="r")

    def evidence(self, variants: slice) -> tuple[np.ndarray, np.ndarray]:
        """z, and the log Bayes factor."""
        assert self.trait.prior_sd is not None
        beta, se = np.array(self.estimates()[:, variants])
        log_bf = log_bayes_factors(beta, se, self.trait.prior_sd)
        return np.where(np.isnan(log_bf), np.nan, beta / se), log_bf

    def notes(self) -> dict[str, Any]:
        return read_json(self.folder / "notes.json")


def prepare_traits(
    run: RunFolder, traits: list[Trait], cache: Cache, settings: Coloc
) -> list[Gwas]:
    tested = RunVariants(mapped_variants(run, cache), run.autosomes)
    for trait in traits:
        check_start(trait, tested)
    # Each shard begins at a trait of its own, and finds the others read by its fellows.
    shard, n_shards = settings.shard_numbers()
    first = (shard - 1) * len(traits) // n_shards
    work, tasks = partial(_prepare_trait, run.path, cache), traits[first:] + traits[:first]
    found, worker_bytes = {}, WORKER_BASE_BYTES + _VARIANT_BYTES * len(tested)
    for gwas in run_tasks(work, tasks, settings, "Traits", worker_bytes):
        trait, notes = gwas.trait, gwas.notes()
        found[trait.name] = gwas
        counts = ", ".join(f"{n:,} {why}" for why, n in notes["variants"].items() if n)
        log.info("%s: %s", trait.name, counts.replace("_", " "))
        if not trait.binary and (notes["median_se"] or 0) > (trait.prior_sd or 0):
            log.warning(
                "%s: standard errors (median %.3g) exceed the prior SD (%g), so little can "
                "colocalize. If its units are not SDs, set --prior-sd to 0.15 of the trait's SD.",
                trait.name,
                notes["median_se"],
                trait.prior_sd,
            )
    return [found[trait.name] for trait in traits]


def read_trait(trait: Trait, tested: RunVariants) -> Aligned:
    """A prior far below the standard errors would make every Bayes factor 1, and find nothing."""
    gwas = align(trait, tested)
    if trait.assumes_sd_units and gwas.counts["used"] and np.nanmedian(gwas.se) > MAX_SE:
        raise InputError(
            f"{trait.files[0]}: its standard errors (median {np.nanmedian(gwas.se):.3g}) are too "
            f"large for a trait in SD units. Give --prior-sd {trait.name}=SD, with 0.15 times the "
            "trait's own SD."
        )
    return gwas


def _prepare_trait(path: Path, cache: Cache, trait: Trait) -> Gwas:
    def build(folder: Path) -> None:
        run = RunFolder(path)
        gwas = read_trait(trait, RunVariants(mapped_variants(run, cache), run.autosomes))
        np.save(folder / "estimates.npy", [gwas.beta, gwas.se])
        notes = {
            "variants": gwas.counts,
            "median_se": float(np.nanmedian(gwas.se)) if gwas.counts["used"] else None,
            "doubtful_strand": bool(gwas.doubtful_strand),
        }
        write_json(folder / "notes.json", notes)

    return Gwas(trait, cache.entry("trait", trait.name, build))
