"""The quick checks that `check`, `prepare` and `fit` all make before any long work."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from hbiqtl.dataset.methylation import require_positions
from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import HUMAN_AUTOSOMES
from hbiqtl.inputs.cohort import Cohort, Overlap, read_cohort
from hbiqtl.inputs.genotypes import GenotypeFiles, inspect_genotypes
from hbiqtl.inputs.genotypes.filters import DEFAULT_CARRIERS
from hbiqtl.inputs.matrix import Matrix, open_matrix
from hbiqtl.models.scan.design import Design, dependent_types, make_design
from hbiqtl.models.scan.emiwls import default_shrinkage
from hbiqtl.settings.scan import Scan

SPARE_SAMPLES = 10
"""Residual degrees of freedom that the full model must leave."""


@dataclass(frozen=True)
class Inspection:
    settings: Scan
    """With the default of --min-carriers filled in."""
    genotype_files: GenotypeFiles
    matrix: Matrix
    cohort: Cohort
    design: Design
    """Without relatives or local covariates."""
    covariates: np.ndarray
    """(samples, covariates_used)."""
    covariates_used: list[str]
    covariates_dropped: list[str]
    shrinkage: np.ndarray


def inspect_inputs(settings: Scan) -> Inspection:
    """Read the headers of the large files and all of the small ones, and build the design."""
    settings.require_input_files()
    genotype_files = inspect_genotypes(settings.genotypes)
    matrix = open_matrix(settings.methylation)
    require_positions(matrix, settings.positions)
    # Listing a PLINK set's contigs takes a pass over its variants.
    autosomes = genotype_files.autosomes if settings.local_covariates else HUMAN_AUTOSOMES
    cohort = read_cohort(
        settings,
        genotype_files.samples,
        matrix.samples,
        settings.genotypes[0],
        matrix.path,
        autosomes,
    )
    # The join saw the genotype files as one.
    overlap = [
        Overlap(file=str(source.path), samples=len(source.samples), used=len(cohort.samples))
        for source in genotype_files.sources
    ]
    cohort = dataclasses.replace(
        cohort, overlap=overlap + cohort.overlap[1:], notes=matrix.notes + cohort.notes
    )
    _require_usable_types(settings, cohort)
    design = make_design(cohort.proportions)
    names = cohort.covariate_names + [
        f"{name}:{cell_type}"
        for name in cohort.cell_covariate_names
        for cell_type in cohort.cell_types
    ]
    columns = np.hstack([cohort.covariates, design.per_type(cohort.cell_covariates)])
    design, redundant = design.with_covariates(columns)
    n_local = len(cohort.local.names) if cohort.local else 0
    if design.residual_df - design.n_types - n_local < SPARE_SAMPLES:
        raise _too_few_samples(settings, cohort, len(names) + n_local)
    return Inspection(
        dataclasses.replace(settings, min_carriers=_min_carriers(settings, design)),
        genotype_files,
        matrix,
        cohort,
        design,
        np.delete(columns, redundant, axis=1),
        [name for i, name in enumerate(names) if i not in redundant],
        [names[i] for i in redundant],
        _shrinkage(settings, cohort),
    )


def _min_carriers(settings: Scan, design: Design) -> int:
    carriers = settings.min_carriers
    if carriers is None:
        carriers = max(DEFAULT_CARRIERS, 2 * design.n_types)
    if carriers >= design.n_samples:
        raise InputError(
            f"{settings.proportions}: {design.n_samples} samples are in all the files, but a "
            f"variant needs {carriers} carriers, so none could be tested. --min-carriers lowers "
            "that bound, but small p-values are then less reliable."
        )
    return carriers


def _too_few_samples(settings: Scan, cohort: Cohort, n_covariates: int) -> InputError:
    types = len(cohort.cell_types)
    return InputError(
        f"{settings.proportions}: {len(cohort.samples)} samples are in all the files, but {types} "
        f"cell types and {n_covariates} covariates need at least "
        f"{2 * types + n_covariates + SPARE_SAMPLES}. Use fewer covariates, or --merge-types."
    )


def _require_usable_types(settings: Scan, cohort: Cohort) -> None:
    if len(cohort.samples) < 2 * len(cohort.cell_types) + SPARE_SAMPLES:
        raise _too_few_samples(settings, cohort, len(cohort.covariate_names))
    for name in ("bulk", "all", "any"):
        if name in cohort.cell_types:
            raise InputError(
                f"{settings.proportions}: the results use the word {name!r} for all cell types "
                "together. Rename that type."
            )
    dependent = [cohort.cell_types[k] for k in dependent_types(cohort.proportions)]
    if dependent:
        raise InputError(
            f"{settings.proportions}: the proportion of {dependent[0]} follows from those of "
            "other types, so their effects cannot be told apart. Use --merge-types or --drop-types."
        )


def _shrinkage(settings: Scan, cohort: Cohort) -> np.ndarray:
    given = settings.shrinkage_by_type()
    for name in given.keys() - {"", *cohort.cell_types}:
        raise InputError(
            f"--shrinkage names {name!r}, but the cell types in {settings.proportions} are "
            f"{', '.join(cohort.cell_types)}."
        )
    defaults = default_shrinkage(cohort.proportions.mean(axis=0))
    by_type = zip(cohort.cell_types, defaults, strict=True)
    return np.array([given.get(name, given.get("", default)) for name, default in by_type])
