"""Priors as the scan meets them: for a whole scan, and then for a locus."""

import logging
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.errors import InputError, examples
from hbiqtl.priors.donor_lookup import DonorLocus, DonorPriors
from hbiqtl.priors.folder import PriorsFolder
from hbiqtl.priors.summary_lookup import TableLocus, TablePriors
from hbiqtl.scan.locus import Locus
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.scan import Scan

log = logging.getLogger(__name__)

MIN_WINDOWS, MAX_WINDOWS = 5, 30
"""Priors are refused if this many CpGs' windows were tried, and none shared its variants."""


def open_priors(settings: Scan, cell_types: list[str]) -> "ScanPriors | None":
    return ScanPriors(settings, cell_types) if settings.priors else None


def priors_of(run: OpenRun) -> "ScanPriors | None":
    return open_priors(run.sources.current(run.folder.settings, "priors"), run.folder.cell_types)


class ScanPriors:
    def __init__(self, settings: Scan, cell_types: list[str]) -> None:
        assert settings.priors is not None
        self._settings, self._folder = settings, PriorsFolder(settings.priors)
        notes = self._folder.notes
        self._places = place_types(self._folder, cell_types)
        self._source: DonorPriors | TablePriors
        if notes["source"] == "summary":
            self._source = TablePriors(self._folder, self._places)
            return
        if notes["as_is"] != (settings.scale == "as-is"):
            raise InputError(
                f"{self._folder.path}: these priors are on another scale than the scan. Give "
                "`priors` and `fit` the same --scale."
            )
        self._source = DonorPriors(self._folder, self._places)

    def describe(self, dataset: Dataset) -> dict[str, Any]:
        """For the run's record. It also logs, and refuses priors that match nothing."""
        notes = self._folder.notes
        self._require_shared_cpgs(dataset)
        self._require_shared_variants(dataset)
        names = list(notes["types"])
        used = [names[k] for k in self._places]
        donors = {donor for name in used for donor in notes["types"][name]["donors"]}
        shared = donors.intersection(dataset.samples)
        if unused := [name for name in names if name not in used]:
            log.warning("Priors for %s are unused: the bulk has no such type", examples(unused, 20))
        origin = f"{len(donors)} donors, {len(shared)} of them also in the bulk cohort"
        log.info("Priors for %s, from %s", ", ".join(used), origin if donors else "a summary table")
        return {
            "source": notes["source"],
            "adjust": notes["adjust"],
            "cell_types": [dataset.cell_types[place] for place in self._places.values()],
            "unused_types": unused,
            "donors": len(donors),
            "donors_in_bulk": len(shared),
        }

    def for_locus(self, locus: Locus) -> DonorLocus | TableLocus:
        return self._source.for_locus(locus)

    def _require_shared_cpgs(self, dataset: Dataset) -> None:
        others = dataset.skipped.filter(dataset.skipped["contig"].is_valid())
        names = list(self._folder.notes["types"])
        if lacking := self._source.types_without_cpgs(
            chain(*map(Cpgs.by_contig, (dataset.planned, others)))
        ):
            raise InputError(
                f"{self._folder.path}: none of its CpGs for "
                f"{examples([names[k] for k in lacking], 20)} is in "
                f"{self._settings.methylation}. {self._source.CPG_MATCHING}"
            )

    def _require_shared_variants(self, dataset: Dataset) -> None:
        tried = 0
        for cpg in islice(self._some_cpgs(dataset), MAX_WINDOWS):
            variants = dataset.genotypes.near(cpg.contig, cpg.pos, dataset.window)
            if len(variants):
                if self._source.shares_variants(cpg, variants):
                    return
                tried += 1
        if tried >= MIN_WINDOWS:
            raise InputError(
                f"{self._folder.path}: its variants are not those of "
                f"{self._settings.genotypes[0]}, near any of the {tried} CpGs tried. "
                f"{self._source.VARIANT_MATCHING}"
            )

    def _some_cpgs(self, dataset: Dataset) -> Iterator[Cpgs]:
        """Single CpGs of the scan that the priors have, spread along each contig."""
        for cpgs in Cpgs.by_contig(dataset.planned):
            rows = np.flatnonzero(self._source.has_data(cpgs))
            for row in rows[:: len(rows) // 10 + 1].tolist():
                yield cpgs[row : row + 1]


def place_types(folder: PriorsFolder, cell_types: list[str]) -> dict[int, int]:
    """For each sorted type that the bulk has, by number, its place among the bulk's types."""
    place_of = {name.casefold(): place for place, name in enumerate(cell_types)}
    place_of |= {name: place for place, name in enumerate(cell_types)}
    names = list(folder.notes["types"])
    found = [place_of.get(name, place_of.get(name.casefold())) for name in names]
    places = {k: place for k, place in enumerate(found) if place is not None}
    if not places:
        raise InputError(
            f"{folder.path}: its cell types are {examples(names, 20)}, but the bulk's are "
            f"{examples(cell_types, 20)}. Name them alike in `hbiqtl priors`."
        )
    return places
