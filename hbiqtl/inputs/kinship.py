"""Relatives named by the user: a list of pairs, or a square matrix."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key
from hbiqtl.inputs.sample_ids import SampleNames
from hbiqtl.inputs.streams import TableStream
from hbiqtl.inputs.tables import stream_table

CLOSE_RELATIONSHIP = 2**-3.5
"""KING's lower bound for third-degree relatives. Weaker ties are mostly noise or ancestry."""

_FIRST, _SECOND = (
    [f"{stem}{n}" for stem in ("iid", "id", "sample", "sample_", "id_")] for n in (1, 2)
)
_MAX_RELATIONSHIP = 1.5


class Kinship(NamedTuple):
    """Pairs by their places in the cohort, first < second. Identical twins have 1, siblings 0.5."""

    first: np.ndarray
    second: np.ndarray
    relationship: np.ndarray


def read_kinship(path: Path, names: SampleNames, samples: Sequence[str]) -> Kinship:
    table = stream_table(path)
    first, second = table.find(*_FIRST), table.find(*_SECOND)
    if first is not None and second is not None:
        ids, pairs = _pair_list(table, first, second)
    elif names.count(table.columns):
        ids, pairs = _square(table)
    else:
        raise InputError(
            f"{path}: needs the columns ID1, ID2 and Kinship, or the samples' IDs across the top "
            f"of a square matrix; it has {examples(table.columns)}."
        )
    if not names.count(ids) and (not ids or not names.assayed.isdisjoint(ids)):
        # The IDs are of the right kind, but none of these relatives has methylation.
        return Kinship(pairs.first[:0], pairs.second[:0], pairs.relationship[:0])
    if len(pairs.relationship) and (top := pairs.relationship.max()) > _MAX_RELATIONSHIP:
        raise InputError(
            f"{path}: implies a relationship of {top:.3g}, but identical twins have 1 "
            "(kinship 0.5). If the values are relationships, name their column so."
        )
    places = names.resolve(path, ids, "donor")
    index = np.full(len(ids), -1)
    for i, sample in enumerate(samples):
        if sample in places:
            index[places[sample]] = i
    low, high = np.sort([index[pairs.first], index[pairs.second]], axis=0)
    used = (low >= 0) & (low != high)
    return _once_each(path, samples, Kinship(low[used], high[used], pairs.relationship[used]))


def _pair_list(table: TableStream, first: int, second: int) -> tuple[list[str], Kinship]:
    column = table.require("Kinship", "Kin", "Relationship", "PI_HAT")
    factor = 2 if column_key(table.columns[column]).startswith("kin") else 1
    places: dict[str, int] = {}
    found = [Kinship(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for block in table.blocks([first, second], [column]):
        values = block.numbers[:, 0] * factor
        both = pc.dictionary_encode(pa.concat_arrays(block.text))
        codes = np.array([places.setdefault(i, len(places)) for i in both.dictionary.to_pylist()])
        a, b = codes[np.asarray(both.indices, np.int64)].reshape(2, -1)
        close = (values >= CLOSE_RELATIONSHIP) & (a != b)
        found.append(Kinship(a[close], b[close], values[close]))
    return list(places), Kinship(*map(np.concatenate, zip(*found, strict=True)))


def _square(table: TableStream) -> tuple[list[str], Kinship]:
    path = table.path
    labelled = bool(table.head) and table.head[0][0] in table.columns[1:]
    ids = table.columns[labelled:]
    place = {name: i for i, name in enumerate(ids)}
    diagonal = np.full(len(ids), np.nan)
    found, count = [], 0
    for block in table.blocks([0] * labelled, range(labelled, len(table.columns))):
        rows = np.arange(count, count + len(block.numbers))
        count += len(rows)
        if labelled:
            rows = np.array([place.get(name, len(ids)) for name in block.text[0].to_pylist()])
        if rows.max() >= len(ids):
            break
        diagonal[rows] = block.numbers[np.arange(len(rows)), rows]
        # The scale is not known yet, so keep what would be close as a kinship.
        row, column = np.nonzero(block.numbers >= CLOSE_RELATIONSHIP / 2)
        found.append(Kinship(rows[row], column, block.numbers[row, column]))
    if count != len(ids) or np.isnan(diagonal).any():
        raise InputError(
            f"{path}: is not a square matrix with a row and a diagonal value for each of its "
            f"{len(ids):,} columns."
        )
    own = float(np.median(diagonal))
    if not 0.4 <= own <= 1.3:
        raise InputError(
            f"{path}: has {own:.3g} on its diagonal, where a kinship matrix has 0.5 and a "
            "relationship matrix 1."
        )
    first, second, values = map(np.concatenate, zip(*found, strict=True))
    values = values * (2 if own < 0.75 else 1)
    close = (values >= CLOSE_RELATIONSHIP) & (first != second)
    return ids, Kinship(first[close], second[close], values[close])


def _once_each(path: Path, samples: Sequence[str], pairs: Kinship) -> Kinship:
    keys = pairs.first * len(samples) + pairs.second
    order = np.lexsort((pairs.relationship, keys))
    _, starts, groups = np.unique(keys[order], return_index=True, return_inverse=True)
    once = Kinship(*(array[order][starts] for array in pairs))
    for group in groups[pairs.relationship[order] - once.relationship[groups] > 0.01][:1]:
        raise InputError(
            f"{path}: gives {shown(samples[once.first[group]])} and "
            f"{shown(samples[once.second[group]])} two different values. Keep one."
        )
    return once
