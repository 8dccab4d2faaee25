"""A chunk's stored evidence, as the arrays that attribution takes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hbiqtl.models.attribution.mixture import with_proportion_error
from hbiqtl.models.priors.likelihood import Platform, estimate_platform
from hbiqtl.store.run import RunFolder
from hbiqtl.store.schemas import covariance_columns, per_type
from hbiqtl.store.tables import matrix_of


@dataclass(frozen=True)
class Evidence:
    """The estimable rows of an evidence table, per SD of the dosage."""

    estimable: np.ndarray
    """A mask over the table."""
    sd: np.ndarray
    """(rows, 1)."""
    b: np.ndarray
    s: np.ndarray
    sorted_cells: tuple[np.ndarray, np.ndarray] | None
    """Their effects and standard errors; NaN for a type without data."""
    overlap: float = 0.0
    """The share of the bulk cohort who are also their donors."""

    @classmethod
    def of(cls, table: pa.Table, run: RunFolder) -> "Evidence":
        types = run.cell_types
        estimable = table[per_type("ls_beta", types)[0]].is_valid().to_numpy()
        table = table.filter(estimable)
        sd = matrix_of(table, ["dosage_sd"])
        b = matrix_of(table, per_type("ls_beta", types)) * sd
        v = covariances(table, len(types)) * sd[:, :, None] ** 2
        sorted_cells, overlap = None, 0.0
        if per_type("sorted_beta", types)[0] in table.column_names:
            sorted_cells = (
                matrix_of(table, per_type("sorted_beta", types)) * sd,
                matrix_of(table, per_type("sorted_se", types)) * sd,
            )
            overlap = run.scan["priors"]["donors_in_bulk"] / len(run.scan["samples"])
        s = with_proportion_error(b, v, np.array(run.scan["mean_proportions"]))
        return cls(estimable, sd, b, s, sorted_cells, overlap)

    def platform(self) -> Platform | None:
        """How the sorted cells' effects relate to the bulk's, if there are any."""
        if self.sorted_cells is None:
            return None
        return estimate_platform(self.b, self.s, *self.sorted_cells)

    def likelihood(self, platform: Platform | None) -> tuple[np.ndarray, np.ndarray]:
        if platform is None or self.sorted_cells is None:
            return self.b, self.s
        return platform.combine(self.b, self.s, *self.sorted_cells, self.overlap)


def covariances(table: pa.Table, n_types: int) -> np.ndarray:
    place = np.zeros((n_types, n_types), int)
    place[np.tril_indices(n_types)] = np.arange(n_types * (n_types + 1) // 2)
    return matrix_of(table, covariance_columns(n_types))[:, np.maximum(place, place.T)]
