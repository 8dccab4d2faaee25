"""The people of a study, joined across its files by ID."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np

from hbiqtl.genome.contigs import HUMAN_AUTOSOMES
from hbiqtl.inputs.covariates import design_columns
from hbiqtl.inputs.kinship import Kinship, read_kinship
from hbiqtl.inputs.limits import MAX_SAMPLES, require_within
from hbiqtl.inputs.local_covariates import LocalCovariates, LocalFile, read_local_covariates
from hbiqtl.inputs.proportions import cell_proportions
from hbiqtl.inputs.sample_join import OUTSIDERS, SampleJoin
from hbiqtl.inputs.tables import read_table
from hbiqtl.settings.common import SampleFiles


class Overlap(TypedDict):
    file: str
    samples: int
    used: int


@dataclass(frozen=True)
class Cohort:
    """Every array has a row for each of `samples`."""

    samples: list[str]
    """The genotypes' IDs, sorted, so that no file's order matters."""
    methylation_ids: list[str]
    cell_types: list[str]
    proportions: np.ndarray
    covariates: np.ndarray
    covariate_names: list[str]
    cell_covariates: np.ndarray
    cell_covariate_names: list[str]
    kinship: Kinship | None
    local: LocalCovariates | None
    overlap: list[Overlap]
    dropped: dict[str, list[str]]
    """Samples of the genotype and methylation files, by the first reason that left them out."""
    notes: list[str]
    """What else was left out or altered. They reach the report, so they name nobody."""

    @property
    def genotype_ids(self) -> list[str]:
        return self.samples

    @property
    def incomplete(self) -> dict[str, list[str]]:
        """The dropped samples that results may name: the rest can be a whole biobank."""
        return {why: ids for why, ids in self.dropped.items() if why not in OUTSIDERS}


def read_cohort(
    files: SampleFiles,
    genotype_samples: Sequence[str],
    methylation_samples: Sequence[str],
    genotype_path: Path,
    methylation_path: Path,
    autosomes: int = HUMAN_AUTOSOMES,
) -> Cohort:
    join = SampleJoin(
        genotype_samples,
        methylation_samples,
        genotype_path,
        methylation_path,
        files.sample_map,
        files.samples,
    )
    shares = join.add_table(read_table(files.proportions), "proportion", "array")
    tables = [
        join.add_covariates(files.covariates, "covariate"),
        join.add_covariates(files.cell_covariates, "cell covariate"),
    ]
    local_files = [LocalFile(path, join.names, autosomes) for path in files.local_covariates]
    for file in local_files:
        join.keep(file.path, file.sample_count, file.column_of, "no local covariates")

    samples = join.samples
    require_within(methylation_path, len(samples), MAX_SAMPLES, "samples", "Split the cohort.")
    proportions = cell_proportions(shares.for_samples(samples), files.merge_types, files.drop_types)
    plain, per_type = design_columns(tables, samples, files)
    local, local_notes = read_local_covariates(local_files, samples) if local_files else (None, [])
    kinship = read_kinship(files.kinship, join.names, samples) if files.kinship else None
    return Cohort(
        samples=samples,
        methylation_ids=join.methylation_ids,
        cell_types=proportions.cell_types,
        proportions=proportions.values,
        covariates=proportions.rescale_copies(plain.values),
        covariate_names=plain.names,
        cell_covariates=per_type.values,
        cell_covariate_names=per_type.names,
        kinship=kinship,
        local=local,
        overlap=[Overlap(file=str(path), samples=n, used=len(samples)) for path, n in join.sizes],
        dropped=join.dropped,
        notes=[*join.notes, *proportions.notes, *plain.notes, *per_type.notes, *local_notes],
    )
