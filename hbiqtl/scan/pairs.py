"""Statistics of chosen pairs in a batch, for `fit` and for the commands that recompute them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hbiqtl.models.scan import emiwls
from hbiqtl.models.scan.association import Tests, associate, cross_products
from hbiqtl.models.scan.bulk import bulk_effects
from hbiqtl.models.scan.least_squares import LeastSquares, least_squares
from hbiqtl.scan.locus import Batch
from hbiqtl.store.tables import by_type


class Options(NamedTuple):
    """What a scan's settings mean for its numbers."""

    keep_p: float
    keeps_published: bool
    shrinkage: np.ndarray
    tolerance: float


@dataclass(frozen=True)
class Pairs:
    batch: Batch
    tests: Tests

    @classmethod
    def test(cls, batch: Batch, cpg: np.ndarray, variant: np.ndarray) -> "Pairs":
        """The pairs must be sorted by CpG, and their CpGs have the status `tested`."""
        locus = batch.locus
        return cls(batch, associate(locus.design, batch.responses, locus.dosages, cpg, variant))

    @classmethod
    def untested(cls, batch: Batch, cpg: np.ndarray, variant: np.ndarray) -> "Pairs":
        """For estimates alone: NaN stands for the p-values, which cost as much again."""
        cross = cross_products(batch.responses, batch.locus.dosages, cpg, variant)
        unknown = np.broadcast_to(np.nan, len(cpg))
        return cls(batch, Tests(cpg, variant, unknown, unknown, cross))

    def take(self, indices: np.ndarray) -> "Pairs":
        return Pairs(self.batch, self.tests.take(indices))

    def least_squares(self, wants_evidence: np.ndarray) -> LeastSquares:
        locus, tests = self.batch.locus, self.tests
        responses, variant = self.batch.responses, locus.first_copies[tests.variant]
        return least_squares(
            locus.design, responses, locus.dosages, tests.cpg, variant, wants_evidence
        )

    def bulk(self, fit: LeastSquares) -> tuple[np.ndarray, np.ndarray]:
        locus = self.batch.locus
        return bulk_effects(locus.design, self.batch.responses, locus.dosages, self.tests, fit)

    def hbi(
        self, fit: LeastSquares, options: Options, prior: emiwls.HbiPrior | None = None
    ) -> emiwls.HbiEstimates:
        locus, responses, tests = self.batch.locus, self.batch.responses, self.tests
        problems = emiwls.Problems(
            fit.grams,
            fit.gram_of,
            tests.cross,
            responses.sum_squares[tests.cpg],
            responses.n[tests.cpg],
            locus.dosages.sd[tests.variant],
            fit.singular,
        )
        return emiwls.fit_hbi(problems, options.shrinkage, options.tolerance, prior)

    def columns(
        self, bulk: tuple[np.ndarray, np.ndarray], hbi: emiwls.HbiEstimates
    ) -> dict[str, Any]:
        """The columns of schemas.pairs."""
        batch, tests = self.batch, self.tests
        cell_types, log_p_any = batch.locus.dataset.cell_types, tests.log_p_any
        return {
            **batch.identity(tests.cpg, tests.variant),
            "n": batch.responses.n[tests.cpg],
            "p_any": np.exp(log_p_any),
            "neg_log10_p": neg_log10(log_p_any),
            "p_joint": np.exp(tests.log_p_joint),
            "p_bulk": np.exp(tests.log_p_bulk),
            "beta_bulk": bulk[0],
            "se_bulk": bulk[1],
            **by_type("hbi_beta", cell_types, hbi.beta),
            **by_type("hbi_se", cell_types, hbi.se),
            "hbi_converged": hbi.converged,
        }


def neg_log10(log_p: np.ndarray) -> np.ndarray:
    return np.abs(log_p) / np.log(10)
