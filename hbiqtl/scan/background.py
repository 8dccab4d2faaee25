"""All of a run's signals, as the background against which some of them are judged."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from hbiqtl.genome.places import Genome
from hbiqtl.models.downstream.matching import Matched, loci_of, locus_weights, strata_of
from hbiqtl.scan.signals import Signals
from hbiqtl.store.tables import matrix_of, read_parquet


@dataclass(frozen=True)
class Background:
    sets: pa.Table
    """The credible sets' variants, with their `pip`."""
    owner: np.ndarray
    """The signal of each of those."""
    locus: np.ndarray
    """Signals whose credible sets overlap have the same."""
    strength: np.ndarray
    af: np.ndarray

    @classmethod
    def of(cls, signals: Signals) -> "Background":
        table = signals.table(["credible_size", "log_bf", "af"])
        sets = read_parquet(signals.path("credible_sets"), ["variant_id", "chrom", "pos", "pip"])
        owner = np.repeat(np.arange(len(table)), table["credible_size"].to_numpy())
        genome = Genome(sets["chrom"].unique().to_pylist(), signals.run.autosomes)
        places = genome.places(sets["chrom"], sets["pos"].to_numpy())
        distinct, place = np.unique(places, return_inverse=True)
        shape = len(table), len(distinct)
        members = sparse.csr_array((np.ones(len(sets)), (owner, place)), shape)
        return cls(sets, owner, loci_of(members), *matrix_of(table, ["log_bf", "af"]).T)

    def matched(self, values: sparse.csr_array, rows: np.ndarray | slice = slice(None)) -> Matched:
        """values: of the signals `rows`, which alone take part."""
        strata = strata_of(self.strength[rows], self.af[rows])
        return Matched(values, strata, locus_weights(self.locus[rows]))
