"""The quick checks that `check`, `prepare` and `fit` all make before any long work."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from hbiqtl.dataset.methylation import require_positions
from hbiqtl.dataset.panel import Panel, read_panels
from hbiqtl.dataset.terms import given_terms, room_left
from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import HUMAN_AUTOSOMES
from hbiqtl.inputs.cohort import Cohort, SampleOverlap, read_cohort
from hbiqtl.inputs.genotypes import GenotypeFiles, inspect_genotypes
from hbiqtl.inputs.genotypes.filters import DEFAULT_CARRIERS
from hbiqtl.inputs.matrix import Matrix, open_matrix
from hbiqtl.models.scan.emiwls import default_shrinkage
from hbiqtl.settings.scan import Scan


@dataclass(frozen=True)
class Inspection:
    settings: Scan
    """With the defaults filled in that depend on other settings or on the files."""
    genotype_files: GenotypeFiles
    matrix: Matrix
    cohort: Cohort
    panels: list[Panel]
    """None of them, if the proportions are given."""

    def shrinkage(self, mean_proportions: np.ndarray) -> np.ndarray:
        given = self.settings.shrinkage_by_type()
        by_type = zip(self.cohort.cell_types, default_shrinkage(mean_proportions), strict=True)
        return np.array([given.get(name, given.get("", default)) for name, default in by_type])


def inspect_inputs(settings: Scan) -> Inspection:
    """Read the headers of the large files and all of the small ones."""
    settings.require_input_files()
    genotype_files = inspect_genotypes(settings.genotypes)
    matrix = open_matrix(settings.methylation, settings.first_base)
    require_positions(matrix, settings.positions)
    panels = [] if settings.proportions else read_panels(settings.reference)
    # Listing a PLINK set's contigs takes a pass over its variants.
    autosomes = genotype_files.autosomes if settings.local_covariates else HUMAN_AUTOSOMES
    cohort = read_cohort(
        settings,
        genotype_files.samples,
        matrix.samples,
        settings.genotypes[0],
        matrix.path,
        autosomes,
        panels[0].cell_types if panels else [],
    )
    # The join saw the genotype files as one.
    overlap = [
        SampleOverlap(file=str(source.path), samples=len(source.samples), used=len(cohort.samples))
        for source in genotype_files.sources
    ]
    cohort = dataclasses.replace(
        cohort, overlap=overlap + cohort.overlap[1:], notes=matrix.notes + cohort.notes
    )
    _require_usable_types(settings, cohort)
    path, settings = settings.proportions or matrix.path, settings.with_counts()
    counts = [n for n in (settings.genotype_pcs, settings.hidden_factors) if n and n != "auto"]
    asked = sum(map(int, counts))
    room_left(path, cohort, asked)
    if cohort.proportions is not None:
        room_left(path, cohort, asked + len(given_terms(path, cohort, cohort.proportions).names))
    carriers = settings.min_carriers
    if carriers is None:
        carriers = max(DEFAULT_CARRIERS, 2 * len(cohort.cell_types))
    if carriers >= len(cohort.samples):
        raise InputError(
            f"{path}: {len(cohort.samples)} samples are in all the files, but a "
            f"variant needs {carriers} carriers, so none could be tested. --min-carriers lowers "
            "that bound, but small p-values are then less reliable."
        )
    settings = dataclasses.replace(settings, min_carriers=carriers)
    return Inspection(settings, genotype_files, matrix, cohort, panels)


def _require_usable_types(settings: Scan, cohort: Cohort) -> None:
    for name in ("bulk", "all", "any"):
        if name in cohort.cell_types:
            raise InputError(
                f"{settings.types_from}: the results use the word {name!r} for all cell types "
                "together. Rename that type."
            )
    for name in settings.shrinkage_by_type().keys() - {"", *cohort.cell_types}:
        raise InputError(
            f"--shrinkage names {name!r}, but the cell types in {settings.types_from} are "
            f"{', '.join(cohort.cell_types)}."
        )
