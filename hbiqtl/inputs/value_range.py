"""Telling beta values from M-values, by one rule for every command."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hbiqtl.errors import InputError

SCALE_NAMES = {"beta": "beta values", "m": "M-values", "as-is": "values taken as they are"}
MAX_M = 20
OVERSHOOT = 0.25
"""Batch correction leaves many beta values this far outside [0, 1], and a few twice as far."""
MIN_SAMPLES = 10
"""To judge one CpG's values."""
MIN_CPGS = 50
"""To judge one sample's values, or to expect both high and low CpGs."""


@dataclass
class ValueRange:
    """Tallies of a file's values. All are plain numbers, so that they can be stored as JSON."""

    count: int = 0
    least: float = 0
    greatest: float = 0
    at_least_value: int = 0
    """How many values equal `least`, if that is negative."""
    beyond_overshoot: int = 0
    beyond_m: int = 0
    in_unit: list[int] = field(default_factory=list)
    """Each sample's values in [0, 1]."""
    cpgs: int = 0
    varying_cpgs: int = 0
    """Those with enough values, not all alike. The next two are counted among them."""
    low_beta_cpgs: int = 0
    """In [0, 0.2] throughout, as many CpGs' beta values are. M-values vary more than that."""
    centred_cpgs: int = 0

    def add(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take in a block, and return each row's least and greatest value and its gaps."""
        low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        n_missing = np.isnan(values).sum(axis=1, dtype=np.int32)
        self.count += values.size - int(n_missing.sum())
        if (least := float(np.fmin.reduce(low, initial=0))) < self.least:
            self.least, self.at_least_value = least, 0
        if least == self.least < 0:
            self.at_least_value += int(np.count_nonzero(values[low == least] == least))
        self.greatest = float(np.fmax.reduce(high, initial=self.greatest))
        self.beyond_overshoot += _count_beyond(values, low, high, -OVERSHOOT, 1 + OVERSHOOT)
        self.beyond_m += _count_beyond(values, low, high, -MAX_M, MAX_M)
        in_unit = ((values >= 0) & (values <= 1)).sum(axis=0)
        self.in_unit = (in_unit + (self.in_unit or 0)).tolist()
        varying = (low < high) & (values.shape[1] - n_missing >= MIN_SAMPLES)
        self.cpgs += len(values)
        self.varying_cpgs += int(varying.sum())
        self.low_beta_cpgs += int((varying & (low >= 0) & (high <= 0.2)).sum())
        self.centred_cpgs += _count_centred(values[varying & (low < 0) & (high > 0)])
        return low, high, n_missing

    def scale(self, path: Path, requested: str | None) -> str:
        """beta, m or as-is. requested: --scale, or None in a command that lacks it."""
        if requested == "as-is":
            return requested
        holds = f"{path}: its values run from {self.least:.4g} to {self.greatest:.4g}"
        other = " For another phenotype, use --scale as-is." if requested else ""
        if self.beyond_m > 0.01 * self.count:
            cure = "Divide percentages by 100"
            if self.greatest > 100 * (1 + OVERSHOOT):
                cure = "Make beta values from intensities or read counts"
            raise InputError(
                f"{holds}, so they are neither beta values nor M-values. {cure}, and write a "
                f"missing value as NA.{other}"
            )
        if requested == "beta" and (self.least < -1 or self.greatest > 2):
            raise InputError(f"{holds}, too far outside [0, 1] for --scale beta.")
        if requested in ("beta", "m"):
            return requested
        outside = 1 - sum(self.in_unit) / self.count if self.count else 0
        scale = "m" if outside > 1 / 3 else "beta"
        doubt = self._against_m() if scale == "m" else self._against_beta()
        if self.centred_cpgs > 0.9 * self.varying_cpgs:
            doubt = (
                "the CpGs have a mean of 0, as after centring or rank normalisation, so their "
                "levels of methylation are lost"
            )
        if doubt:
            settle = " If they are one of the two, say which with --scale beta or --scale m."
            raise InputError(
                f"{holds}, but {doubt}. Give beta values or M-values throughout, and write a "
                f"missing value as NA.{other}{settle if requested else ''}"
            )
        return scale

    def _against_beta(self) -> str | None:
        stray = self.least < -2 * OVERSHOOT or self.greatest > 1 + 2 * OVERSHOOT
        if stray or self.beyond_overshoot > 0.001 * self.count:
            return (
                f"{self.count - sum(self.in_unit):,} of {self.count:,} lie outside [0, 1]: too few "
                "for M-values, and further or more often than batch correction explains"
            )
        return None

    def _against_m(self) -> str | None:
        if not self.beyond_overshoot:
            return "they lie too often outside [0, 1] for beta values, and too near for M-values"
        if self.least % 1 == 0 and self.at_least_value > max(0.9 * self.beyond_overshoot, 1):
            return f"{self.least:g} looks like a code for missing beta values"
        if self.cpgs < MIN_CPGS:
            return None
        if self.least >= -OVERSHOOT:
            return f"none of {self.cpgs:,} CpGs has the negative M-values of an unmethylated site"
        # A mixture has two kinds of sample, with few between.
        within = np.array(self.in_unit) / self.cpgs
        samples, between = (within > 0.8).sum(), ((within > 0.4) & (within <= 0.8)).mean()
        if samples and between < 0.1:
            return f"{samples:,} of the samples seem to have beta values, and the rest M-values"
        if self.low_beta_cpgs > 0.05 * self.cpgs:
            return f"at least {self.low_beta_cpgs:,} of the CpGs seem to have beta values"
        return None


def _count_beyond(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, least: float, greatest: float
) -> int:
    rows = values[(low < least) | (high > greatest)]
    return int(np.count_nonzero((rows < least) | (rows > greatest)))


def _count_centred(values: np.ndarray) -> int:
    """Rows with a mean within 3 standard errors of 0: a study may use only some of the samples."""
    n = np.count_nonzero(~np.isnan(values), axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        squared_error = np.nanvar(values, axis=1) / n
        return int(np.count_nonzero(np.nanmean(values, axis=1) ** 2 < 9 * squared_error))
