"""A whole matrix, or some of its rows, as beta values in memory."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs.matrix import Matrix
from hbiqtl.inputs.probes import base_ids
from hbiqtl.models.scale import beta_values

log = logging.getLogger(__name__)

OVERSHOOT = 0.25
"""Batch correction leaves some beta values a little outside [0, 1]."""


@dataclass(frozen=True)
class BetaMatrix:
    ids: pa.StringArray
    chrom: pa.StringArray
    """Null where unknown."""
    pos: np.ndarray
    """1-based, -1 where unknown."""
    values: np.ndarray
    """(CpGs, samples), NaN where missing."""
    scale: str
    """What the file held: beta or m."""

    def at(self, ids: pa.Array) -> np.ndarray:
        """The values of these CpGs, NaN for absent ones. EPICv2 replicates are averaged."""
        bases = base_ids(self.ids).dictionary_encode()
        codes, observed = bases.indices.to_numpy(), ~np.isnan(self.values)
        sums, counts = np.zeros((2, len(bases.dictionary) + 1, self.values.shape[1]))
        np.add.at(sums, codes, np.where(observed, self.values, 0))
        np.add.at(counts, codes, observed)
        rows = pc.index_in(base_ids(ids), bases.dictionary).fill_null(-1).to_numpy()
        with np.errstate(invalid="ignore"):
            return sums[rows] / counts[rows]


def read_beta(
    matrix: Matrix, samples: Sequence[str], threads: int, only: Collection[str] | None = None
) -> BetaMatrix:
    """M-values are converted; values that are neither are refused, and so is a repeated CpG."""
    blocks = list(matrix.blocks(samples, threads, only))
    ids = pa.concat_arrays([pa.array([], pa.string()), *(block.ids for block in blocks)])
    if len(ids.unique()) < len(ids):
        counts = ids.value_counts()
        repeated = counts.field("values")[int(counts.field("counts").to_numpy().argmax())].as_py()
        raise InputError(f"{matrix.path}: has two rows for {shown(repeated)}. Keep one.")
    chrom, pos = pa.nulls(len(ids), pa.string()), np.full(len(ids), -1)
    if matrix.has_positions and blocks:
        pos = np.concatenate([np.asarray(block.pos) for block in blocks])
        chrom = pc.if_else(pos > 0, pa.concat_arrays([block.chrom for block in blocks]), chrom)
    # Filled from the end, so that each block is freed as soon as it is copied.
    values, end = np.empty((len(ids), len(samples))), len(ids)
    while blocks:
        block = blocks.pop()
        values[end - len(block.ids) : end], end = block.values, end - len(block.ids)
    if _holds_m_values(matrix.path, values, ids, samples):
        log.info("%s: holds M-values, which are turned into beta values.", matrix.path)
        for start in range(0, len(values), 4096):
            values[start : start + 4096] = beta_values(values[start : start + 4096])
        return BetaMatrix(ids, chrom, pos, values, "m")
    return BetaMatrix(ids, chrom, pos, values, "beta")


def _holds_m_values(path: Path, values: np.ndarray, ids: pa.Array, samples: Sequence[str]) -> bool:
    low, high = values < -OVERSHOOT, values > 1 + OVERSHOOT
    outside = np.count_nonzero(low | high, axis=0)
    if not outside.any():
        return False
    observed = np.count_nonzero(~np.isnan(values), axis=0)
    # Most M-values lie outside, on both sides. A stray value or one odd sample is a mistake.
    widespread = (outside >= 0.25 * observed)[observed >= min(20, observed.max())].all()
    huge = np.count_nonzero(values > 20) + np.count_nonzero(values < -20)
    if widespread and low.any() and huge <= 0.01 * observed.sum():
        return True
    row, column = divmod(int((low | high).argmax()), len(samples))
    raise InputError(
        f"{path}: {shown(ids[row].as_py())} is {values[row, column]:g} for "
        f"{shown(samples[column])}, which is no beta value, and the file does not hold M-values "
        "throughout. Divide percentages by 100, and write a missing value as NA."
    )
