"""The donors of one sorted cell type, joined across its files by ID."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hbiqtl.inputs.bisulfite import Bisulfite, read_sheet
from hbiqtl.inputs.covariates import design_columns
from hbiqtl.inputs.matrix import Matrix, open_matrix
from hbiqtl.inputs.sample_ids import r_name
from hbiqtl.inputs.sample_join import SampleJoin
from hbiqtl.inputs.samples import sample_map_columns
from hbiqtl.settings.priors import Priors


@dataclass(frozen=True)
class Donors:
    path: Path
    matrix: Matrix | Bisulfite
    ids: list[str]
    """The genotypes' IDs, sorted."""
    methylation_ids: list[str]
    covariates: np.ndarray
    covariate_names: list[str]
    dropped: dict[str, list[str]]
    notes: list[str]


def read_donors(path: Path, settings: Priors, genotyped: Sequence[str], scratch: Path) -> Donors:
    sheet = read_sheet(path)
    matrix: Matrix | Bisulfite
    if sheet.files:
        matrix = Bisulfite(sheet, settings.min_coverage, scratch)
    else:
        matrix = open_matrix(path, settings.first_base)
    sample_map = settings.sample_map
    if sample_map and not _concerns(sample_map, matrix.samples, genotyped):
        sample_map = None
    join = SampleJoin(genotyped, matrix.samples, settings.genotypes[0], path, sample_map)
    table = join.add_covariates(settings.covariates, "covariate")
    [(names, covariates, notes)] = design_columns([table], join.samples, settings)
    ids, arrays = join.samples, join.methylation_ids
    return Donors(path, matrix, ids, arrays, covariates, names, join.dropped, join.notes + notes)


def _concerns(sample_map: Path, arrays: Sequence[str], donors: Sequence[str]) -> bool:
    """One map serves all the types, and has no rows for a type that uses the donors' own IDs."""
    samples, genotyped = set(map(r_name, arrays)), set(map(r_name, donors))
    columns = sample_map_columns(sample_map)
    listed = [found for column in columns if (found := samples.intersection(map(r_name, column)))]
    as_donors_only = len(listed) < 2 and all(found <= genotyped for found in listed)
    return not (as_donors_only and samples & genotyped)
