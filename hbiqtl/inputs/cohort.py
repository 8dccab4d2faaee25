"""The people of a study, joined across its files by ID."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np

from hbiqtl.genome.contigs import HUMAN_AUTOSOMES
from hbiqtl.inputs.covariates import design_columns, side_by_side
from hbiqtl.inputs.kinship import Kinship, read_kinship
from hbiqtl.inputs.limits import MAX_SAMPLES, require_within
from hbiqtl.inputs.local_covariates import LocalCovariates, LocalFile, read_local_covariates
from hbiqtl.inputs.proportions import cell_proportions, type_groups
from hbiqtl.inputs.sample_join import OUTSIDERS, SampleJoin
from hbiqtl.inputs.tables import read_table
from hbiqtl.settings.common import SampleFiles


class SampleOverlap(TypedDict):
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
    proportions: np.ndarray | None
    """None if they are to be estimated."""
    covariates: np.ndarray
    covariate_names: list[str]
    cell_covariates: np.ndarray
    cell_covariate_names: list[str]
    kinship: Kinship | None
    local: LocalCovariates | None
    overlap: list[SampleOverlap]
    dropped: dict[str, list[str]]
    """Samples of the genotype and methylation files, by the first reason that left them out."""
    notes: list[str]
    """What else was left out or altered. They reach the report, so they name nobody."""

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
    panel_types: Sequence[str] = (),
) -> Cohort:
    """panel_types: the reference's cell types, if no proportions are given."""
    join = SampleJoin(
        genotype_samples,
        methylation_samples,
        genotype_path,
        methylation_path,
        files.sample_map,
        files.samples,
    )
    shares = files.proportions and join.add_table(
        read_table(files.proportions), "proportion", "array"
    )
    tables = [
        *(join.add_covariates(path, "covariate") for path in files.covariates),
        join.add_covariates(files.cell_covariates, "cell covariate"),
    ]
    local_files = [LocalFile(path, join.names, autosomes) for path in files.local_covariates]
    for file in local_files:
        join.keep(file.path, file.sample_count, file.column_of, "no local covariates")

    samples = join.samples
    require_within(methylation_path, len(samples), MAX_SAMPLES, "samples", "Split the cohort.")
    given = (
        cell_proportions(shares.for_samples(samples), files.merge_types, files.drop_types)
        if shares
        else None
    )
    groups = (
        given.cell_types
        if given
        else type_groups(files.types_from, panel_types, files.merge_types, files.drop_types)
    )
    *by_file, per_type = design_columns(tables, samples, files)
    plain = side_by_side(files.covariates, by_file, len(samples))
    local, local_notes = read_local_covariates(local_files, samples) if local_files else (None, [])
    kinship = read_kinship(files.kinship, join.names, samples) if files.kinship else None
    return Cohort(
        samples=samples,
        methylation_ids=join.methylation_ids,
        cell_types=list(groups),
        proportions=given.values if given else None,
        covariates=given.rescale_copies(plain.values) if given else plain.values,
        covariate_names=plain.names,
        cell_covariates=per_type.values,
        cell_covariate_names=per_type.names,
        kinship=kinship,
        local=local,
        overlap=[
            SampleOverlap(file=str(path), samples=n, used=len(samples)) for path, n in join.sizes
        ],
        dropped=join.dropped,
        notes=[
            *join.notes,
            *(given.notes if given else []),
            *plain.notes,
            *per_type.notes,
            *local_notes,
        ],
    )
