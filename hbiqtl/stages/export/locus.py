"""One CpG's statistics, a variant a row, and beside them their LD matrix."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, shown
from hbiqtl.models.downstream.ld import summarise
from hbiqtl.scan.dense import unshrunk
from hbiqtl.scan.locus import Batch
from hbiqtl.settings.downstream import Export
from hbiqtl.stages.export.layouts import places_for_repeats, repeated
from hbiqtl.stages.export.selection import category_of
from hbiqtl.store.tables import columns_of

MAX_VARIANTS = 10_000
"""Their matrix is about 1 GB of text."""
BLOCK_VARIANTS = 1000


def locus_tables(batch: Batch, settings: Export) -> Iterator[pa.Table]:
    """The columns have the names that coloc expects."""
    locus, design = batch.locus, batch.locus.design
    category = category_of(settings, locus.dataset.cell_types)
    cpg, variant = batch.all_pairs()
    _, se = unshrunk(batch, cpg, variant, np.full(len(cpg), category))
    kept = (se > 0) & (np.abs(batch.distance(cpg, variant)) <= (settings.flank or np.inf))
    cpg, variant = cpg[kept], variant[kept]
    if not 0 < len(variant) <= MAX_VARIANTS:
        raise InputError(
            f"{settings.run}: {shown(settings.cpg[0])} has estimates at {len(variant):,} variants "
            f"within reach, and --format locus takes 1 to {MAX_VARIANTS:,}. Change --flank."
        )
    seen, is_bulk = ~np.isnan(batch.m_scale[0]), category == design.n_types
    beta, se, n, ld = summarise(
        batch.responses.residuals[0, 0 if is_bulk else 1, seen],
        locus.dosages.values[variant][:, seen],
        design.basis[:, seen],
        np.ones((1, seen.sum())) if is_bulk else design.proportions[:, seen],
        0 if is_bulk else category,
        se[kept],
    )

    pairs = pa.table(batch.identity(cpg, variant))
    statistics = pa.table(
        {
            "snp": places_for_repeats(pairs["variant_id"], pairs, repeated(pairs["variant_id"])),
            "chrom": pairs["chrom"],
            "position": pairs["pos"],
            **columns_of(pairs.select(["ref", "alt", "af"])),
            "MAF": np.minimum(pairs["af"], 1 - pairs["af"].to_numpy()),
            "N": np.full(len(beta), n),
            "beta": beta,
            "se": se,
            "varbeta": se**2,
            "z": beta / se,
        }
    )
    for start in range(0, len(ld), BLOCK_VARIANTS):
        block = ld[start : start + BLOCK_VARIANTS].round(6).T.copy()
        matrix = {f"r_{number}": column for number, column in enumerate(block, 1)}
        yield pa.table(columns_of(statistics[start : start + BLOCK_VARIANTS]) | matrix)
