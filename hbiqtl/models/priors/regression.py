"""One sorted cell type's methylation on single variants, by complete-case least squares."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.priors.adjustment import BINS, STRONG_WEIGHT, Adjustment, p_histogram
from hbiqtl.models.scan.design import Design, make_design
from hbiqtl.models.scan.responses import TESTED, Responses, make_responses
from hbiqtl.models.scan.screen import blocks
from hbiqtl.models.scan.tails import log_r2_tail

MIN_DF = 5
MIN_SPREAD = 1.0
"""Of the residual dosage's sum of squares: gaps must leave more than one heterozygote."""
R_BINS = 8192
R_MARGIN = 1e-3
"""Far more than single precision can be off in a correlation."""
BLOCK_CPGS = 256


def donor_design(covariates: np.ndarray) -> tuple[Design, list[int]]:
    """An intercept and (donors, p) covariates, with the columns that were redundant."""
    return make_design(np.ones((len(covariates), 1))).with_covariates(covariates)


def enough_carriers(dosages: np.ndarray, least: int) -> np.ndarray:
    minor = np.where(dosages.mean(axis=1, keepdims=True) > 1, 2 - dosages, dosages)
    return np.count_nonzero(minor >= 0.5, axis=1) >= max(least, 1)


class SortedEffects(NamedTuple):
    """One entry a pair, per ALT allele; NaN where the pair cannot be estimated."""

    beta: np.ndarray
    """(2, pairs): on the M scale, and on the mixing scale."""
    se: np.ndarray
    df: np.ndarray

    def weights(self, adjustment: Adjustment) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            t_squared = (self.beta[0] / self.se[0]) ** 2
        weights = np.zeros(len(t_squared))
        candidates = np.flatnonzero(t_squared > adjustment.least_statistic() ** 2)
        for df in np.unique(self.df[candidates]).tolist():
            pairs = candidates[self.df[candidates] == df]
            r2 = 1 - df / (df + t_squared[pairs])
            weights[pairs] = adjustment.weights(log_r2_tail(r2, 1, df + 1))
        return weights

    def likelihood_se(self) -> np.ndarray:
        """On the mixing scale: the SD of the t distribution that few donors leave."""
        return self.se[1] * np.sqrt(self.df / np.maximum(self.df - 2, 1))


@dataclass(frozen=True)
class SortedType:
    """A batch of CpGs in one cell type. Dosages are (variants, this type's donors)."""

    design: Design
    responses: Responses
    df: np.ndarray
    """Per CpG, after the dosage is fitted; 0 where the CpG cannot be tested."""

    @classmethod
    def of(cls, design: Design, m_scale: np.ndarray, mixing_scale: np.ndarray) -> "SortedType":
        responses = make_responses(design, m_scale, mixing_scale)
        df = responses.n - responses.rank - 1
        return cls(design, responses, df * ((responses.status == TESTED) & (df >= MIN_DF)))

    @property
    def residuals(self) -> np.ndarray:
        """(cpgs, donors), with 0 at gaps and untested CpGs."""
        return np.where(self.df[:, None] > 0, self.responses.residuals[:, 0], 0)

    def effects(self, dosages: np.ndarray, cpg: np.ndarray, variant: np.ndarray) -> SortedEffects:
        beta, se = np.full((2, 2, len(cpg)), np.nan)
        _regress(self.design.basis, self.responses, self.df, dosages, cpg, variant, beta, se)
        return SortedEffects(beta, se, self.df[cpg])

    def count_tests(self, first: np.ndarray, stop: np.ndarray) -> int:
        """CpG j meets variants first[j]:stop[j], both ascending in j; here and below."""
        return int((stop - first)[self.df > 0].sum())

    def histogram(self, dosages: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Counts of all pairs' p-values, for `Adjustment.benjamini_hochberg`."""
        dfs, level = np.unique(self.df, return_inverse=True)
        counts = np.zeros((len(dfs), R_BINS), np.int64)
        for cpgs, offset, r in self._correlations(dosages, first, stop):
            _count(r, first[cpgs] - offset, stop[cpgs] - offset, level[cpgs], counts)
        histogram = np.zeros(BINS, np.int64)
        for df, row in zip(dfs.tolist(), counts, strict=True):
            filled = np.flatnonzero(row) if df else np.empty(0, np.intp)
            histogram += p_histogram(log_r2_tail((filled / R_BINS) ** 2, 1, df + 1), row[filled])
        return histogram

    def strong_pairs(
        self, dosages: np.ndarray, first: np.ndarray, stop: np.ndarray, adjustment: Adjustment
    ) -> tuple[np.ndarray, np.ndarray]:
        """CpGs and variants of the pairs with a weight of at least STRONG_WEIGHT."""
        grid, cuts = np.linspace(0, 1, 1001), np.full(len(self.df), np.inf, np.float32)
        for df in np.unique(self.df[self.df > 0]).tolist():
            weak = log_r2_tail(grid**2, 1, df + 1) > adjustment.log_p_cut(STRONG_WEIGHT)
            cuts[self.df == df] = grid[weak].max(initial=0) - R_MARGIN
        found = [np.empty((2, 0), np.int64)]
        for cpgs, offset, r in self._correlations(dosages, first, stop):
            row, column = np.divmod(np.flatnonzero(r >= cuts[cpgs, None]), r.shape[1])
            found.append(np.array([row + cpgs.start, column + offset]))
        cpg, variant = np.hstack(found)
        inside = (first[cpg] <= variant) & (variant < stop[cpg])
        cpg, variant = cpg[inside], variant[inside]
        strong = self.effects(dosages, cpg, variant).weights(adjustment) >= STRONG_WEIGHT
        return cpg[strong], variant[strong]

    def _correlations(
        self, dosages: np.ndarray, first: np.ndarray, stop: np.ndarray
    ) -> Iterator[tuple[slice, int, np.ndarray]]:
        """Runs of CpGs, their first variant, and |partial correlation| in single precision."""
        single, responses = np.float32, self.responses
        basis = self.design.basis.astype(single)
        centred = dosages - dosages.mean(axis=1, keepdims=True)
        squares = centred**2
        complete_scale = _scale(squares.sum(axis=1) - ((centred @ basis.T) ** 2).sum(axis=1))
        lengths = np.sqrt(np.where(self.df > 0, responses.sum_squares, 1))
        unit = (self.residuals / lengths[:, None]).astype(single)
        gaps = np.diff(responses.gap_start)
        observed = np.ones(unit.shape, single)
        observed[np.repeat(np.arange(len(unit)), gaps), responses.gaps] = 0
        bounds = np.union1d(blocks(first, stop, 1), np.arange(0, len(first), BLOCK_CPGS)).tolist()
        for a, b in itertools.pairwise(bounds):
            variants = slice(first[a], stop[b - 1])
            r = np.abs(unit[a:b] @ centred[variants].T)
            gapped = np.flatnonzero(gaps[a:b] * self.df[a:b])
            products = r[gapped]
            r *= complete_scale[variants]
            if len(gapped):
                seen = observed[a + gapped]
                spread = seen @ squares[variants].T
                bases = responses.gap_whitener[a + gapped].astype(single) @ (basis * seen[:, None])
                for term in range(len(basis)):
                    spread -= np.square(bases[:, term] @ centred[variants].T)
                r[gapped] = products * _scale(spread)
            yield slice(a, b), int(first[a]), r


def _scale(spread: np.ndarray) -> np.ndarray:
    least = np.float32(MIN_SPREAD - R_MARGIN)
    return (spread >= least) / np.sqrt(np.maximum(spread, least))


@kernel
def _count(
    r: np.ndarray, first: np.ndarray, stop: np.ndarray, level: np.ndarray, counts: np.ndarray
) -> None:
    for j in range(len(r)):
        row = counts[level[j]]
        for value in r[j, first[j] : stop[j]]:
            row[np.uint64(min(int(value * np.float32(R_BINS)), R_BINS - 1))] += 1


@kernel
def _regress(
    basis: np.ndarray,
    responses: Responses,
    df: np.ndarray,
    dosages: np.ndarray,
    cpg: np.ndarray,
    variant: np.ndarray,
    beta: np.ndarray,
    se: np.ndarray,
) -> None:
    rank, n = basis.shape
    residuals, gaps, gap_start = responses.residuals, responses.gaps, responses.gap_start
    g, fitted = np.empty(n), np.empty(rank)
    for pair in range(len(cpg)):
        j, v = cpg[pair], variant[pair]
        if not df[j]:
            continue
        for t in range(n):
            g[t] = dosages[v, t]
        for gap in range(gap_start[j], gap_start[j + 1]):
            g[gaps[gap]] = 0.0
        spread = 0.0
        for t in range(n):
            spread += g[t] * g[t]
        for a in range(rank):
            total = 0.0
            for t in range(n):
                total += basis[a, t] * g[t]
            fitted[a] = total
            if gap_start[j + 1] > gap_start[j]:
                total = 0.0
                for b in range(a + 1):
                    total += responses.gap_whitener[j, a, b] * fitted[b]
            spread -= total * total
        if spread < MIN_SPREAD:
            continue
        for scale in range(2):
            cross = squares = 0.0
            for t in range(n):
                cross += residuals[j, scale, t] * g[t]
                squares += residuals[j, scale, t] ** 2
            # The floor is for a perfect fit, where rounding could leave a negative variance.
            unexplained = max(squares - cross * cross / spread, 1e-12 * squares)
            beta[scale, pair] = cross / spread
            se[scale, pair] = np.sqrt(unexplained / df[j] / spread)
