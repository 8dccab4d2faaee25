"""What a second study should find at our signals, if they are true."""

import numpy as np

from hbiqtl.genome.places import between, ranges
from hbiqtl.models.downstream.replication import marginal_effects
from hbiqtl.models.scale import mixing_divisor
from hbiqtl.scan.chunk_rows import ChunkRows
from hbiqtl.store.schemas import per_type
from hbiqtl.store.tables import matrix_of, read_parquet


def predicted(
    own: ChunkRows, cpg: np.ndarray, category: np.ndarray, variant: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's effect and its SD. Theirs are of one variant at a time, so ours must be too."""
    run, types = own.run, own.run.folder.cell_types
    effects, sds = per_type("beta", types), per_type("sd", types)
    names = ["cpg_id", "chrom", "pos", "variant_id", "beta_bulk", "se_bulk"]
    signals = own.read("signals", [*names, *effects, *sds])
    typed = matrix_of(signals, effects)
    # The posterior is shrunk, which undoes some of the winner's curse.
    bulk = typed @ np.array(run.folder.scan["mean_proportions"])
    beta = np.c_[typed, np.where(np.isnan(bulk), signals["beta_bulk"], bulk)]
    beta, sd = np.nan_to_num(beta), np.nan_to_num(matrix_of(signals, [*sds, "se_bulk"]))

    needed = run.variants.table.take(np.r_[run.variants.rows_of(signals), variant])
    genotypes, row = run.read(own.contig, needed["pos"].to_numpy(), needed["variant_id"])
    pair, signal = ranges(*between(own.rows_of(signals), cpg, cpg))
    cell = signal, category[pair]
    return marginal_effects(
        genotypes.dosages, row[len(signals) :], pair, row[signal], beta[cell], sd[cell]
    )


def in_their_units(own: ChunkRows, cpg: np.ndarray, units: str | None) -> np.ndarray:
    """One of our units at each CpG; NaN if theirs are not known."""
    if units != "beta":
        return np.full(len(cpg), 1.0 if units else np.nan)
    means = read_parquet(own.run.folder.part("cpg_stats", own.chunk), ["mean_beta"])
    return mixing_divisor(matrix_of(means, ["mean_beta"])[cpg - own.start, 0])
