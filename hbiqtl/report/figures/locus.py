"""One CpG's statistics at every variant near it, worked out again from the dataset."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from hbiqtl.dataset.dataset import Dataset
from hbiqtl.models.downstream.clump import unit_dosages
from hbiqtl.models.scale import mixing_divisor, points_per_unit
from hbiqtl.models.scan.dosages import make_dosages
from hbiqtl.models.signals.conditional import MIN_OWN_SHARE, design_given
from hbiqtl.scan.locus import Batch, Locus, load
from hbiqtl.scan.pairs import Pairs, neg_log10


@dataclass(frozen=True)
class People:
    """Individuals' data at one pair, for those who have both a genotype and a value."""

    dosage: np.ndarray
    values: np.ndarray
    """Beta values (or the phenotype) adjusted for proportions and covariates."""
    proportions: dict[str, np.ndarray]


@dataclass(frozen=True)
class LocusStatistics:
    batch: Batch
    variants: pd.DataFrame
    """Columns as in a run's tables, and `row`, the variant's place in the batch."""
    beta: pd.DataFrame
    se: pd.DataFrame
    """Unshrunk, a column for each cell type."""

    @classmethod
    def of(cls, dataset: Dataset, cpg_id: str) -> "LocusStatistics":
        (cpgs,) = dataset.find_cpgs([cpg_id])
        # A base ID also finds the EPICv2 probes that share it.
        own = cpgs.ids.to_pylist().index(cpg_id)
        (locus,) = load(dataset, cpgs[own : own + 1])
        return cls._of(locus, np.ones(len(locus.variants), bool))

    def given(self, indices: list[int]) -> "LocusStatistics":
        """With these variants among the covariates. It is NaN at them, and at their proxies."""
        locus = self.batch.locus
        rows = np.array(self.variants["row"][indices], np.int64)
        design = design_given(locus.design, locus.dosages.values, rows)
        dosages = make_dosages(design, locus.dosages.values)
        is_own = dosages.residual_squares > MIN_OWN_SHARE * locus.dosages.residual_squares
        return self._of(replace(locus, design=design, dosages=dosages), is_own)

    @classmethod
    def _of(cls, locus: Locus, testable: np.ndarray) -> "LocusStatistics":
        (batch,) = locus.batches(max_pairs=1)
        cpg, variant = batch.all_pairs()
        variants = pa.table(batch.identity(cpg, variant)).to_pandas().assign(row=variant)
        tested = np.flatnonzero(testable[variant])
        pairs = Pairs.test(batch, cpg[tested], variant[tested])
        fit = pairs.least_squares(np.ones(len(tested), bool))
        beta_bulk, se_bulk = pairs.bulk(fit)
        w, points = locus.design.proportions.mean(axis=1), points_per_unit(batch.mean_beta[0])
        tests = pd.DataFrame(index=tested).assign(
            points_se_bulk=np.sqrt(fit.covariance @ w @ w) * points,
            neg_log10_p=neg_log10(pairs.tests.log_p_any),
            neg_log10_p_bulk=neg_log10(pairs.tests.log_p_bulk),
            beta_bulk=beta_bulk,
            se_bulk=se_bulk,
        )
        se = np.sqrt(np.diagonal(fit.covariance, axis1=1, axis2=2))
        by_type = (pd.DataFrame(x, tested, locus.dataset.cell_types) for x in (fit.beta, se))
        return cls(batch, variants.join(tests), *(one.reindex(variants.index) for one in by_type))

    @property
    def cpg_pos(self) -> int:
        return int(self.batch.cpgs.pos[0])

    def r2(self, index: int) -> np.ndarray:
        units = unit_dosages(self.batch.locus.dosages.values[self.variants["row"]])
        return (units @ units[index]) ** 2

    def people(self, index: int) -> People:
        batch, locus = self.batch, self.batch.locus
        dosage = locus.dosages.values[self.variants["row"][index]]
        mean, residual = batch.mean_beta[0], batch.responses.residuals[0, 1]
        if locus.dataset.scale == "as-is":
            values = np.nanmean(batch.m_scale[0]) + residual
        else:
            values = mean + residual * mixing_divisor(mean)
        # A missing genotype was given the variant's mean.
        filled = np.isclose(dosage, 2 * self.variants["af"][index], 0, 1e-6) & (dosage % 1 > 0)
        known = ~np.isnan(batch.m_scale[0]) & ~filled
        shares = zip(locus.dataset.cell_types, locus.design.proportions[:, known], strict=True)
        return People(dosage[known], values[known], dict(shares))
