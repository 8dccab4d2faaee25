"""The people of a study, joined across its files by ID."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.covariates import design_columns, incomplete_rows
from hbiqtl.inputs.fields import first_repeat
from hbiqtl.inputs.kinship import Kinship, read_kinship
from hbiqtl.inputs.limits import MAX_SAMPLES, require_within
from hbiqtl.inputs.local_covariates import LocalCovariates, LocalFile, read_local_covariates
from hbiqtl.inputs.proportions import cell_proportions
from hbiqtl.inputs.samples import (
    SampleNames,
    SampleTable,
    read_sample_list,
    read_sample_map,
    read_sample_table,
)
from hbiqtl.settings.common import SampleFiles

_OUTSIDERS = _NO_METHYLATION, _NO_GENOTYPES, _NOT_LISTED = (
    "no methylation",
    "no genotypes",
    "not in --samples",
)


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

    @property
    def genotype_ids(self) -> list[str]:
        return self.samples

    @property
    def incomplete(self) -> dict[str, list[str]]:
        """The dropped samples that results may name: the rest can be a whole biobank."""
        return {why: ids for why, ids in self.dropped.items() if why not in _OUTSIDERS}


class _Roll:
    """Who is still in the study, and why the others are not."""

    def __init__(self, donors: Collection[str]) -> None:
        self.samples = sorted(donors)
        self.dropped: dict[str, list[str]] = {}
        self.sizes: list[tuple[Path, int]] = []

    def record(self, reason: str, samples: Collection[str]) -> None:
        if samples:
            self.dropped[reason] = sorted([*self.dropped.get(reason, []), *samples])

    def keep(self, path: Path, present: Collection[str], reason: str) -> None:
        kept = [sample for sample in self.samples if sample in present]
        if not kept:
            raise InputError(
                f"{path}: has none of the {len(self.samples):,} samples that the other files "
                f"share, such as {examples(self.samples[:3])}. It has "
                f"{examples(sorted(present), 3)}."
            )
        self.record(reason, set(self.samples).difference(kept))
        self.samples = kept


def read_cohort(
    files: SampleFiles,
    genotype_samples: Sequence[str],
    methylation_samples: Sequence[str],
    genotype_path: Path,
    methylation_path: Path,
) -> Cohort:
    donor_of = pair_samples(
        files.sample_map, genotype_samples, methylation_samples, genotype_path, methylation_path
    )
    names = SampleNames(frozenset(donor_of.values()), donor_of)
    roll = _Roll(names.donors)
    roll.sizes += [(genotype_path, len(genotype_samples))]
    roll.sizes += [(methylation_path, len(methylation_samples))]
    roll.record(_NO_METHYLATION, set(genotype_samples) - names.donors)
    roll.record(_NO_GENOTYPES, set(methylation_samples).difference(donor_of))
    if files.samples:
        listed, length = read_sample_list(files.samples, names)
        roll.sizes.append((files.samples, length))
        roll.keep(files.samples, listed, _NOT_LISTED)
    shares = read_sample_table(files.proportions, names, "array")
    roll.sizes.append((files.proportions, len(shares.table.rows)))
    roll.keep(files.proportions, shares.row_of, "no proportions")
    plain = _covariate_table(files.covariates, names, roll, "covariate")
    per_type = _covariate_table(files.cell_covariates, names, roll, "cell covariate")
    local_files = [LocalFile(path, names) for path in files.local_covariates]
    for file in local_files:
        roll.sizes.append((file.path, file.sample_count))
        roll.keep(file.path, file.column_of, "no local covariates")

    samples = roll.samples
    require_within(methylation_path, len(samples), MAX_SAMPLES, "samples", "Split the cohort.")
    proportions = cell_proportions(shares.for_samples(samples), files.merge_types, files.drop_types)
    notes = list(proportions.notes)
    covariate_names, covariates = _design(plain, samples, notes)
    cell_covariate_names, cell_covariates = _design(per_type, samples, notes)
    local = None
    if local_files:
        local, local_notes = read_local_covariates(local_files, samples)
        notes += local_notes
    kinship = None
    if files.kinship:
        kinship = read_kinship(files.kinship, names, samples, genotype_samples)
    array_of = {donor: array for array, donor in donor_of.items()}
    return Cohort(
        samples=samples,
        methylation_ids=[array_of[sample] for sample in samples],
        cell_types=proportions.cell_types,
        proportions=proportions.values,
        covariates=proportions.rescale_copies(covariates),
        covariate_names=covariate_names,
        cell_covariates=cell_covariates,
        cell_covariate_names=cell_covariate_names,
        kinship=kinship,
        local=local,
        overlap=[Overlap(file=str(path), samples=n, used=len(samples)) for path, n in roll.sizes],
        dropped=roll.dropped,
        notes=notes,
    )


def pair_samples(
    sample_map: Path | None,
    genotype_samples: Sequence[str],
    methylation_samples: Sequence[str],
    genotype_path: Path,
    methylation_path: Path,
) -> dict[str, str]:
    """The genotype ID of each methylation sample that has one."""
    for path, ids in ((genotype_path, genotype_samples), (methylation_path, methylation_samples)):
        if repeated := first_repeat(ids):
            raise InputError(f"{path}: has sample {shown(repeated)} twice. Keep one.")
    mapped = (
        read_sample_map(sample_map, methylation_samples, genotype_samples) if sample_map else {}
    )
    genotyped = set(genotype_samples)
    # An array that the map leaves out keeps its own ID, unless the map gave that donor another.
    unclaimed = genotyped.difference(mapped.values())
    donor_of = {array: array for array in methylation_samples if array in unclaimed} | mapped
    donor_of = {array: donor for array, donor in donor_of.items() if donor in genotyped}
    if not donor_of:
        raise InputError(
            f"No sample is in both {genotype_path} ({examples(genotype_samples, 3)}) and "
            f"the columns of {methylation_path} ({examples(methylation_samples, 3)}). If they use "
            "different IDs, pair them with --sample-map."
        )
    return donor_of


def _covariate_table(
    path: Path | None, names: SampleNames, roll: _Roll, noun: str
) -> SampleTable | None:
    if path is None:
        return None
    table = read_sample_table(path, names, None)
    roll.sizes.append((path, len(table.table.rows)))
    roll.keep(path, table.row_of, f"no {noun}s")
    gaps = incomplete_rows(table.for_samples(roll.samples))
    complete = {sample for sample, gap in zip(roll.samples, gaps, strict=True) if not gap}
    roll.keep(path, complete, f"a missing {noun}")
    return table


def _design(
    table: SampleTable | None, samples: list[str], notes: list[str]
) -> tuple[list[str], np.ndarray]:
    if table is None:
        return [], np.empty((len(samples), 0))
    names, values, new_notes = design_columns(table.for_samples(samples))
    notes += new_notes
    return names, values
