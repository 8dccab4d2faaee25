"""Least squares for every CpG. CpGs are the last axis of every result.

With nuisance columns Z (none, an intercept or donors) and T the cell-type indicators after
regressing out Z, a model whose blocks are A explains E = u' C^-1 u, where u = A T'y and
C = A T'T A'. Each CpG has its own T'T, so missing values cost nothing extra.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

STATUSES = ("tested", "missing_cell_type", "too_few_values", "constant", "unlinked_cell_types")
MIN_VARIATION = 1e-12
MIN_PIVOT = 1e-9
CHUNK_VALUES = 2**17


def chunks(n_cpgs: int, n_samples: int) -> list[slice]:
    """Runs of CpGs small enough to stay in the processor's cache; always at least one."""
    size = int(np.clip(CHUNK_VALUES // n_samples, 256, 4096))
    return [slice(start, start + size) for start in range(0, max(n_cpgs, 1), size)]


@dataclass(frozen=True)
class SortedDesign:
    """One group's samples."""

    types: np.ndarray
    """Each sample's cell type, as an index. Every type has a sample."""
    strata: np.ndarray | None = None
    """Each sample's column of Z: its donor, or 0 for an intercept. None: there is no Z."""
    b0: float = 0.0
    """The prior mean of every block, where there is no Z."""

    @classmethod
    def paired_if_possible(cls, types: np.ndarray, donors: np.ndarray | None) -> "SortedDesign":
        """Z is the donors if each has two or more types and they link all types."""
        if donors is not None:
            strata = np.unique(donors, return_inverse=True)[1]
            has = (_indicators(strata) @ _indicators(types).T).toarray() > 0
            linked = np.linalg.matrix_power(has.T @ has, has.shape[1])
            if has.sum(axis=1).min() >= 2 and linked.all():
                return cls(types, strata)
        return cls(types, np.zeros_like(types))

    @property
    def paired(self) -> bool:
        return self.strata is not None and bool(self.strata.any())

    @cached_property
    def _by_type(self) -> sparse.csr_array:
        return _indicators(self.types)

    @cached_property
    def _by_stratum_and_type(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        assert self.strata is not None
        n_types = self.types.max() + 1
        cells = _indicators(self.strata * n_types + self.types, (self.strata.max() + 1) * n_types)
        return _indicators(self.strata), cells

    def equations(self, values: np.ndarray) -> "Equations":
        """values: (cpgs, samples), NaN where missing."""
        y = np.array(values.T, order="C")
        observed = ~np.isnan(y)
        present = observed.astype(float)
        y[~observed] = 0
        counts, sums = self._by_type @ present, self._by_type @ y
        n_types, nu = len(counts), counts.sum(axis=0)
        if self.strata is None:
            y -= self.b0
            information = np.zeros((n_types, *counts.shape))
        else:
            by_stratum, by_cell = self._by_stratum_and_type
            cells = (by_cell @ present).reshape(by_stratum.shape[0], *counts.shape)
            sizes = cells.sum(axis=1)
            inverse = 1 / np.maximum(sizes, 1)
            y -= ((by_stratum @ y) * inverse)[self.strata]
            information = np.einsum("dik,djk->ijk", cells * -inverse[:, None], cells)
            nu -= (sizes > 0).sum(axis=0)
        y *= present
        information[range(n_types), range(n_types)] += counts
        total = np.einsum("nk,nk->k", y, y)
        return Equations(counts, sums, information, self._by_type @ y, total, nu)


@dataclass(frozen=True)
class Equations:
    counts: np.ndarray
    """(types, cpgs): the number of values observed. `sums` holds their totals."""
    sums: np.ndarray
    information: np.ndarray
    """(types, types, cpgs): T'T."""
    score: np.ndarray
    """(types, cpgs): T'y."""
    total: np.ndarray
    """S0, the sum of squares that Z leaves."""
    nu: np.ndarray

    def project(self, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """C and u for `blocks`, a (d, types) indicator matrix."""
        return blocks @ np.tensordot(blocks, self.information, 1), blocks @ self.score


def statuses(
    values: np.ndarray, equations: Equations, degrees: int, linked: np.ndarray | bool = True
) -> np.ndarray:
    """Each CpG's index into STATUSES. degrees: those that the largest model takes."""
    level = np.fmax.reduce(values, axis=1) == np.fmin.reduce(values, axis=1)
    reasons = [
        (equations.counts == 0).any(axis=0),
        equations.nu <= max(degrees, 2),
        level | (equations.total <= MIN_VARIATION),
        np.logical_not(linked),
    ]
    return np.select(reasons, range(1, len(STATUSES))).astype(np.int8)


def invert(c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each inverse of (d, d, cpgs), by elimination in place, and whether it has full rank."""
    full_rank = np.ones(c.shape[2], bool)
    for i in range(len(c)):
        full_rank &= c[i, i] > MIN_PIVOT
        pivot, column = np.where(full_rank, c[i, i], 1), c[:, i].copy()
        c[:, i], c[i, i], column[i] = 0, 1, 0
        c[i] *= full_rank / pivot
        c -= column[:, None] * c[i]
    return c, full_rank


def _indicators(labels: np.ndarray, count: int | None = None) -> sparse.csr_array:
    shape = (count or labels.max() + 1, len(labels))
    return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), shape=shape)
