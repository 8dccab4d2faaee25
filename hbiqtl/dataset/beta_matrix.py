"""A whole matrix, or some of its rows, as beta values in memory."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs.matrix import Block, Matrix, distinct_rows, restricted
from hbiqtl.inputs.probes import base_ids
from hbiqtl.inputs.value_range import ValueRange
from hbiqtl.models.scale import beta_values

log = logging.getLogger(__name__)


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
        return at_probes(self.ids, self.values, ids)


def at_probes(own: pa.Array, values: np.ndarray, ids: pa.Array) -> np.ndarray:
    """The rows of `values` for these CpGs, NaN for absent ones. EPICv2 replicates are averaged."""
    bases = base_ids(own).dictionary_encode()
    codes, observed = bases.indices.to_numpy(), ~np.isnan(values)
    sums, counts = np.zeros((2, len(bases.dictionary) + 1, values.shape[1]))
    np.add.at(sums, codes, np.where(observed, values, 0))
    np.add.at(counts, codes, observed)
    rows = pc.index_in(base_ids(ids), bases.dictionary).fill_null(-1).to_numpy()
    with np.errstate(invalid="ignore"):
        return sums[rows] / counts[rows]


def read_beta(
    matrix: Matrix, samples: Sequence[str], threads: int, only: Collection[str] | None = None
) -> BetaMatrix:
    """M-values are converted, and values that are neither are refused."""
    read = matrix.blocks(samples, threads)
    blocks = list(read if only is None else restricted(read, only))
    ids = pa.concat_arrays([pa.array([], pa.string()), *(block.ids for block in blocks)])
    checksums = np.concatenate([np.empty(0, np.uint32), *(block.checksums() for block in blocks)])
    keep = distinct_rows(matrix.path, ids, checksums)
    if not keep.all():
        masks = np.split(keep, np.cumsum([len(block.ids) for block in blocks])[:-1])
        ids, blocks = ids.filter(keep), list(map(Block.select, blocks, masks))
    chrom, pos = pa.nulls(len(ids), pa.string()), np.full(len(ids), -1)
    if matrix.has_positions and blocks:
        pos = np.concatenate([np.asarray(block.pos) for block in blocks])
        chrom = pc.if_else(pos > 0, pa.concat_arrays([block.chrom for block in blocks]), chrom)
    # Filled from the end, so that each block is freed as soon as it is copied.
    values, end, value_range = np.empty((len(ids), len(samples))), len(ids), ValueRange()
    while blocks:
        block = blocks.pop()
        value_range.add(block.values)
        values[end - len(block.ids) : end], end = block.values, end - len(block.ids)
    try:
        scale = value_range.scale(matrix.path, None)
    except InputError as error:
        row, column = divmod(int(np.nanargmax(np.abs(values - 0.5))), len(samples))
        raise InputError(
            f"{error} At the extreme, {shown(ids[row].as_py())} is {values[row, column]:g} for "
            f"{shown(samples[column])}."
        ) from None
    if scale == "m":
        log.info("%s: holds M-values, which are turned into beta values.", matrix.path)
        for start in range(0, len(values), 4096):
            values[start : start + 4096] = beta_values(values[start : start + 4096])
    return BetaMatrix(ids, chrom, pos, values, scale)
