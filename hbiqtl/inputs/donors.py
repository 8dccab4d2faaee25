"""The donors of one sorted cell type, joined across its files by ID."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hbiqtl.inputs.bisulfite import Bisulfite, is_sheet, open_bisulfite, read_formats, read_sheet
from hbiqtl.inputs.cohort import pair_samples
from hbiqtl.inputs.covariates import design_columns, incomplete_rows
from hbiqtl.inputs.matrix import Matrix, open_matrix
from hbiqtl.inputs.samples import SampleNames, read_sample_table
from hbiqtl.inputs.tables import read_table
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


def listed_files(path: Path) -> dict[str, Path]:
    """Each sample's bisulfite file, if `path` is a sheet and not a matrix."""
    return read_sheet(path) if is_sheet(path) else {}


def read_donors(path: Path, settings: Priors, genotyped: Sequence[str], scratch: Path) -> Donors:
    files = listed_files(path)
    matrix = (
        open_bisulfite(files, settings.min_coverage, scratch, read_formats(path))
        if files
        else open_matrix(path)
    )
    sample_map = settings.sample_map
    if sample_map and not _concerns(sample_map, set(matrix.samples), set(genotyped)):
        sample_map = None
    donor_of = pair_samples(sample_map, genotyped, matrix.samples, settings.genotypes[0], path)
    ids = sorted(donor_of.values())
    dropped = {"no genotypes": sorted(set(matrix.samples).difference(donor_of))}
    names: list[str] = []
    notes: list[str] = []
    covariates = np.empty((len(ids), 0))
    if settings.covariates:
        table = read_sample_table(settings.covariates, SampleNames(frozenset(ids), donor_of), None)
        dropped["no covariates"] = [donor for donor in ids if donor not in table.row_of]
        ids = [donor for donor in ids if donor in table.row_of]
        gaps = incomplete_rows(table.for_samples(ids))
        dropped["a missing covariate"] = [ids[i] for i in np.flatnonzero(gaps)]
        ids = [ids[i] for i in np.flatnonzero(~gaps)]
        names, covariates, notes = design_columns(table.for_samples(ids))
    sample_of = {donor: sample for sample, donor in donor_of.items()}
    samples = [sample_of[donor] for donor in ids]
    dropped = {reason: who for reason, who in dropped.items() if who}
    return Donors(path, matrix, ids, samples, covariates, names, dropped, notes)


def _concerns(sample_map: Path, samples: set[str], genotyped: set[str]) -> bool:
    """One map serves all the types, and has no rows for a type that uses the donors' own IDs."""
    columns = zip(*read_table(sample_map, header=False).rows, strict=True)
    listed = [found for column in columns if (found := samples.intersection(column))]
    as_donors_only = len(listed) < 2 and all(found <= genotyped for found in listed)
    return not (as_donors_only and samples & genotyped)
