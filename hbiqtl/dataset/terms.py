"""The terms that every pair's model shares, and whether the samples can bear them."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hbiqtl.errors import InputError
from hbiqtl.inputs.cohort import Cohort
from hbiqtl.models.scan.design import Design, dependent_types, make_design

SPARE_SAMPLES = 10
"""Residual degrees of freedom that the full model must leave."""


@dataclass(frozen=True)
class Terms:
    design: Design
    """Without relatives or local covariates."""
    covariates: np.ndarray
    """(samples, names)."""
    names: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    """As redundant."""

    def plus(self, names: list[str], columns: np.ndarray) -> "Terms":
        design, redundant = self.design.with_covariates(columns)
        return Terms(
            design,
            np.hstack([self.covariates, np.delete(columns, redundant, axis=1)]),
            self.names + [name for i, name in enumerate(names) if i not in redundant],
            self.dropped + [names[i] for i in redundant],
        )


def given_terms(path: Path, cohort: Cohort, proportions: np.ndarray) -> Terms:
    """The proportions, which are from `path`, and the user's covariates."""
    dependent = [cohort.cell_types[k] for k in dependent_types(proportions)]
    if dependent:
        raise InputError(
            f"{path}: the proportion of {dependent[0]} follows from those of "
            "other types, so their effects cannot be told apart. Use --merge-types or --drop-types."
        )
    design = make_design(proportions)
    names = cohort.covariate_names + [
        f"{name}:{cell_type}"
        for name in cohort.cell_covariate_names
        for cell_type in cohort.cell_types[: design.n_types]
    ]
    columns = np.hstack([cohort.covariates, design.per_type(cohort.cell_covariates)])
    terms = Terms(design, columns[:, :0]).plus(names, columns)
    room_left(path, cohort, len(terms.names))
    return terms


def room_left(path: Path, cohort: Cohort, n_covariates: int) -> int:
    """How many more covariates the samples can bear. Having too many already is an error."""
    types = len(cohort.cell_types)
    n_covariates += len(cohort.local.names) if cohort.local else 0
    needed = 2 * types + n_covariates + SPARE_SAMPLES
    if len(cohort.samples) < needed:
        raise InputError(
            f"{path}: {len(cohort.samples)} samples are in all the files, but {types} cell types "
            f"and {n_covariates} covariates need at least {needed}. Use fewer covariates, or "
            "--merge-types."
        )
    return len(cohort.samples) - needed
