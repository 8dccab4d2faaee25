"""Variants with many CpGs, whose cell types are clearer from all of them than from any one.

A variant's CpGs are averaged for each person, each signed as its effect is. Least squares on that
average allows for whatever noise they share, as pooling their separate estimates would not.
"""

import numpy as np

from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.least_squares import LeastSquares, least_squares
from hbiqtl.models.scan.responses import make_responses

MIN_CPGS = 10


class Pools:
    """Running sums over each variant's significant pairs."""

    def __init__(self, n_variants: int, n_samples: int) -> None:
        self.cpgs, self.suspects = np.zeros((2, n_variants), int)
        self.neg_log10_p, self._weights = np.zeros((2, n_variants))
        self._sums = np.zeros((n_variants, n_samples), np.float32)

    def add(
        self,
        residuals: np.ndarray,
        cpg: np.ndarray,
        variant: np.ndarray,
        beta: np.ndarray,
        neg_log10_p: np.ndarray,
        suspect: np.ndarray,
    ) -> None:
        """residuals: (cpgs, n), on the mixing scale. The others have an entry for each pair."""
        distinct, place = np.unique(variant, return_inverse=True)
        weights = np.zeros((len(distinct), len(residuals)))
        weights[place, cpg] = np.sign(np.nan_to_num(beta)) / residuals.std(axis=1)[cpg]
        self._sums[distinct] += weights @ residuals
        self._weights[distinct] += np.abs(weights).sum(axis=1)
        np.add.at(self.cpgs, variant, 1)
        np.add.at(self.neg_log10_p, variant, neg_log10_p)
        np.add.at(self.suspects, variant, suspect)

    def fit(self, design: Design, dosages: Dosages, variant: np.ndarray) -> LeastSquares:
        average = self._sums[variant] / self._weights[variant, None]
        responses, each = make_responses(design, average, average), np.arange(len(variant))
        return least_squares(design, responses, dosages, each, variant, each >= 0)
