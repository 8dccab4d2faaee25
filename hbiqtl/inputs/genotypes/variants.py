"""Variants on their way from a file's records to the arrays that are tested."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.inputs.genotypes.calls import COLUMNS, Calls
from hbiqtl.inputs.genotypes.filters import DUPLICATE, PASSED, REASONS, apply_filters
from hbiqtl.settings.common import VariantFilters

_LABELS = pa.schema(dict.fromkeys(COLUMNS[:3], pa.string()))


@dataclass(frozen=True)
class Variants:
    """The variants of one contig that pass the filters, by position."""

    pos: np.ndarray
    ids: pa.Array
    ref: pa.Array
    alt: pa.Array
    af: np.ndarray
    dosages: np.ndarray
    """float32 (variants, samples); a missing dosage is the variant's mean."""
    dropped: dict[str, np.ndarray] = field(default_factory=dict)
    """The positions of the variants left out, by reason."""
    contig: str = ""
    """The contig's key."""

    def __len__(self) -> int:
        return len(self.pos)

    def take(self, indices: np.ndarray | slice) -> "Variants":
        """Some of the variants, by index, mask or slice, with the same `dropped`."""
        rows = pa.array(np.arange(len(self))[indices])
        ids, ref, alt = (column.take(rows) for column in (self.ids, self.ref, self.alt))
        pos, af, dosages = self.pos[indices], self.af[indices], self.dosages[indices]
        return Variants(pos, ids, ref, alt, af, dosages, self.dropped, self.contig)

    def columns(self, rows: np.ndarray, chrom: str) -> dict[str, Any]:
        """What names some of them in a table. chrom: the study's spelling of `contig`."""
        text = {"variant_id": self.ids, "ref": self.ref, "alt": self.alt}
        place = {"chrom": pa.repeat(chrom, len(rows)), "pos": self.pos[rows], "af": self.af[rows]}
        return {name: column.take(rows) for name, column in text.items()} | place


def collect(
    batches: Iterable[Calls], contig: str, name: str, n_samples: int, filters: VariantFilters
) -> Variants:
    """Filter each batch, whose ploidy is settled, as it comes; then sort and name what passed."""
    positions, labels = [np.empty(0, np.int64)], [pa.RecordBatch.from_pylist([], _LABELS)]
    verdicts, frequencies = [np.empty(0, np.int8)], [np.empty(0)]
    passed = []
    for calls in batches:
        reasons = calls.reasons
        af = apply_filters(calls.values, calls.ploidy.view(bool), reasons, filters, contig)
        kept = calls.values[: np.count_nonzero(reasons == PASSED)]
        # A view would keep the dropped rows in memory.
        passed.append(kept if len(kept) > 0.8 * len(reasons) else kept.copy())
        positions.append(calls.alleles.pos)
        labels.append(calls.alleles.labels)
        verdicts.append(reasons)
        frequencies.append(af)
    pos, reasons = np.concatenate(positions), np.concatenate(verdicts)
    text = pa.concat_batches(labels)
    decoded = np.flatnonzero(reasons == PASSED)
    order, repeated = _settle_ties(pos, text, reasons)
    rows = order[reasons[order] == PASSED]

    places = np.full(len(pos), -1)
    places[rows] = np.arange(len(rows))
    ids, ref, alt = text.take(rows).columns
    return Variants(
        pos[rows],
        _with_keys(ids, repeated[rows], name, pos[rows], ref, alt),
        ref,
        alt,
        np.concatenate(frequencies)[rows],
        _arrange(passed, places[decoded], n_samples),
        {REASONS[r]: np.sort(pos[reasons == r]) for r in np.unique(reasons) if r != PASSED},
        contig,
    )


def _settle_ties(
    pos: np.ndarray, labels: pa.RecordBatch, reasons: np.ndarray
) -> tuple[np.ndarray, ...]:
    """An order that does not depend on the file's, and which IDs repeat at one position.

    Where passing rows would still share an ID, all but the first become DUPLICATE.
    """
    order = np.argsort(pos, kind="stable")
    repeated = np.zeros(len(pos), bool)
    same = np.diff(pos[order]) == 0
    if not same.any():
        return order, repeated
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    rows = order[tied]
    records = list(zip(pos[rows].tolist(), *labels.take(rows).to_pydict().values(), strict=True))
    uses = Counter(record[:2] for record in records)
    seen, keys = set(), []
    for row, (position, name, ref, alt) in zip(rows.tolist(), records, strict=True):
        repeated[row] = is_repeated = uses[position, name] > 1 or name in ("", ".")
        keys.append((position, min(ref, alt), max(ref, alt), name, ref, row))
        if is_repeated and reasons[row] == PASSED:
            if (position, ref, alt) in seen:
                reasons[row] = DUPLICATE
            seen.add((position, ref, alt))
    order[tied] = [key[-1] for key in sorted(keys)]
    return order, repeated


def _with_keys(
    ids: pa.Array, repeated: np.ndarray, name: str, pos: np.ndarray, ref: pa.Array, alt: pa.Array
) -> pa.Array:
    """The IDs, with chrom:pos:ref:alt for those that are missing or repeated."""
    keyed = pc.or_(pc.is_in(ids, pa.array(["", "."])), pa.array(repeated))
    if not keyed.true_count:
        return ids
    keys = pc.binary_join_element_wise(name, pa.array(pos).cast(pa.string()), ref, alt, ":")
    return pc.if_else(keyed, keys, ids)


def _arrange(batches: list[np.ndarray], places: np.ndarray, n_samples: int) -> np.ndarray:
    """Move the batches' rows to their places (-1: nowhere), freeing each batch once it is done."""
    dosages = np.empty((np.count_nonzero(places >= 0), n_samples), np.float32)
    bounds = itertools.accumulate((len(batch) for batch in batches), initial=0)
    for start, end in reversed(list(itertools.pairwise(bounds))):
        batch, targets = batches.pop(), places[start:end]
        if (targets < 0).any():
            batch, targets = batch[targets >= 0], targets[targets >= 0]
        dosages[targets] = batch
    return dosages
