"""Telling beta values from M-values, with one decision for a whole file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hbiqtl.errors import InputError

MAX_M = 20
SCALE_NAMES = {"beta": "beta values", "m": "M-values", "as-is": "values taken as they are"}


@dataclass
class ValueRange:
    count: int = 0
    outside_unit: int = 0
    beyond_m: int = 0

    def add(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take in a block, and return each row's least and greatest value and its gaps."""
        low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        n_missing = np.isnan(values).sum(axis=1, dtype=np.int32)
        self.count += values.size - int(n_missing.sum())
        if (low < 0).any() or (high > 1).any():
            self.outside_unit += int(np.count_nonzero((values < 0) | (values > 1)))
        if (low < -MAX_M).any() or (high > MAX_M).any():
            self.beyond_m += int(np.count_nonzero(np.abs(values) > MAX_M))
        return low, high, n_missing

    def scale(self, path: Path, requested: str) -> str:
        """beta, m or as-is."""
        if requested == "as-is":
            return requested
        if not self.outside_unit:
            return "beta"
        if self.beyond_m > 0.01 * self.count:
            raise InputError(
                f"{path}: {self.beyond_m / self.count:.0%} of the values lie beyond "
                f"+/-{MAX_M}, so they are neither beta values nor M-values. Divide "
                "percentages by 100, or use --scale as-is for another phenotype."
            )
        if self.outside_unit < 0.05 * self.count:
            raise InputError(
                f"{path}: the values look like beta values, but {self.outside_unit:,} of "
                f"{self.count:,} lie outside [0, 1]. Clip those or set them to NA, or use "
                "--scale as-is."
            )
        return "m"
