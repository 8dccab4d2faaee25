"""The part of the model that every pair shares: C = [proportions, covariates]."""

from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import padded

REDUNDANT = 1e-6
"""A covariate is dropped when less than this share of its spread is its own."""

ROUNDED_PROPORTION = 1e-2
"""The same, against the proportions alone: copies of them are often rounded."""


class Design(NamedTuple):
    """Samples run along the last axis. A tuple, so that kernels can take it."""

    proportions: np.ndarray
    """(types, n)."""
    basis: np.ndarray
    """(rank, n): orthonormal rows that span C, the first `types` of them the proportions."""
    related: np.ndarray
    """(pairs, 2): close relatives."""
    relationship: np.ndarray
    """(pairs,): twice their kinship."""

    @property
    def n_types(self) -> int:
        return len(self.proportions)

    @property
    def n_samples(self) -> int:
        return self.basis.shape[1]

    @property
    def residual_df(self) -> int:
        return self.n_samples - len(self.basis)

    def with_relatives(self, related: np.ndarray, relationship: np.ndarray) -> "Design":
        return self._replace(
            related=np.array(related, np.int64, order="C"),
            relationship=np.array(relationship, np.float64),
        )

    def with_covariates(self, covariates: np.ndarray) -> tuple["Design", list[int]]:
        """Add columns of (n, p) covariates, and list those that were redundant."""
        basis, redundant = self.basis, []
        for index, column in enumerate(covariates.T):
            # The proportions sum to 1, so C holds an intercept and centring costs nothing.
            centred = column - column.mean()
            spread = np.linalg.norm(centred)
            own = _orthogonal_part(centred, basis)
            beyond_types = _orthogonal_part(centred, basis[: self.n_types])
            if (
                np.ptp(column) == 0
                or np.linalg.norm(own) < REDUNDANT * spread
                or np.linalg.norm(beyond_types) < ROUNDED_PROPORTION * spread
            ):
                redundant.append(index)
            else:
                basis = np.vstack([basis, own / np.linalg.norm(own)])
        return self._replace(basis=basis), redundant

    def per_type(self, covariates: np.ndarray) -> np.ndarray:
        """(n, q) covariates times each proportion: (n, q * types), a covariate's types together."""
        centred = covariates - covariates.mean(axis=0)
        return (centred[:, :, None] * self.proportions.T[:, None, :]).reshape(len(centred), -1)

    def relative_standard_errors(self) -> np.ndarray:
        """Each type's expected standard error, over that of the bulk effect."""
        moments = self.proportions @ self.proportions.T / self.n_samples
        return np.sqrt(np.diag(np.linalg.inv(moments)))


@kernel
def relationship_scale(design: Design) -> float:
    """What gives the relationship matrix, residualised on C, a trace of `residual_df`."""
    basis, related, explained = design.basis, design.related, 0.0
    rank, n = basis.shape
    for a in range(rank):
        for p in range(len(related)):
            both = basis[a, related[p, 0]] * basis[a, related[p, 1]]
            explained += 2 * design.relationship[p] * both
    return (n - rank) / (n - rank - explained)


@kernel
def padded_design(design: Design) -> Design:
    """The same with a few more samples, all zero, at the end."""
    proportions, basis = padded(design.proportions), padded(design.basis)
    return Design(proportions, basis, design.related, design.relationship)


def dependent_types(proportions: np.ndarray) -> list[int]:
    """Columns of (n, types) proportions that the earlier ones determine."""
    pivots = np.abs(np.diag(np.linalg.qr(proportions, mode="r")))
    return np.flatnonzero(pivots <= 1e-4 * np.linalg.norm(proportions, axis=0)).tolist()


def make_design(proportions: np.ndarray) -> Design:
    """The design of (n, types) proportions, whose rows sum to 1, with no covariates yet."""
    return Design(
        np.array(proportions.T, np.float64, order="C"),
        np.array(np.linalg.qr(proportions)[0].T, order="C"),
        np.empty((0, 2), np.int64),
        np.empty(0),
    )


def _orthogonal_part(vector: np.ndarray, basis: np.ndarray) -> np.ndarray:
    # The second pass removes what rounding left in the first.
    for _ in range(2):
        vector = vector - (basis @ vector) @ basis
    return vector
