"""Priors as the scan meets them: for a study, then a piece of it, then a batch of CpGs."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.errors import InputError, examples
from hbiqtl.priors.donor_lookup import DonorBatch, DonorLocus, DonorPriors
from hbiqtl.priors.folder import PriorsFolder
from hbiqtl.priors.summary_lookup import TableBatch, TableLocus, TablePriors
from hbiqtl.scan.locus import Locus, read_windows

log = logging.getLogger(__name__)

MIN_WINDOWS, MAX_WINDOWS = 5, 30
"""Priors are refused if this many CpGs' windows were tried, and none shared its variants."""

BatchPriors = DonorBatch | TableBatch
"""`supported()` lists the pairs with a strong prior; `for_pairs` gives any pairs' priors."""


def open_priors(dataset: Dataset) -> "ScanPriors | None":
    return ScanPriors(dataset) if dataset.settings.priors else None


class ScanPriors:
    def __init__(self, dataset: Dataset) -> None:
        assert dataset.settings.priors is not None
        self._dataset, self._folder = dataset, PriorsFolder(dataset.settings.priors)
        notes = self._folder.notes
        self._places = place_types(self._folder, dataset.cell_types)
        self._source: DonorPriors | TablePriors
        if notes["source"] == "summary":
            self._source = TablePriors(self._folder, self._places)
            return
        if notes["as_is"] != (dataset.settings.scale == "as-is"):
            raise InputError(
                f"{self._folder.path}: these priors are on another scale than the scan. Give "
                "`priors` and `fit` the same --scale."
            )
        self._source = DonorPriors(self._folder, self._places)

    def describe(self) -> dict[str, Any]:
        """For the run's record. It also logs, and refuses priors that match nothing."""
        dataset, notes = self._dataset, self._folder.notes
        self._require_shared_cpgs()
        self._require_shared_variants()
        names = list(notes["types"])
        used = [names[k] for k in self._places]
        donors = {donor for name in used for donor in notes["types"][name]["donors"]}
        shared = donors.intersection(dataset.cohort.samples)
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

    def _require_shared_cpgs(self) -> None:
        index: pa.Table = self._dataset.methylation.index
        names = list(self._folder.notes["types"])
        if lacking := self._source.types_without_cpgs(index.filter(index["contig"].is_valid())):
            raise InputError(
                f"{self._folder.path}: none of its CpGs for "
                f"{examples([names[k] for k in lacking], 20)} is in "
                f"{self._dataset.settings.methylation}. {self._source.CPG_MATCHING}"
            )

    def _require_shared_variants(self) -> None:
        dataset, tried = self._dataset, 0
        for cpg in islice(self._some_cpgs(), MAX_WINDOWS):
            variants = read_windows(dataset.genotypes, cpg.contig, cpg.pos, dataset.settings.window)
            if len(variants):
                if self._source.shares_variants(cpg, variants):
                    return
                tried += 1
        if tried >= MIN_WINDOWS:
            raise InputError(
                f"{self._folder.path}: its variants are not those of "
                f"{dataset.settings.genotypes[0]}, near any of the {tried} CpGs tried. "
                f"{self._source.VARIANT_MATCHING}"
            )

    def _some_cpgs(self) -> Iterator[Cpgs]:
        """Single CpGs of the scan that the priors have, spread along each contig."""
        for cpgs in Cpgs.by_contig(self._dataset.planned):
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
