"""Priors from summary statistics.

The table may be large and in any order, and a row's weight depends on all the others. So one
pass counts the rows and puts them in buckets by probe, and a second weighs and sorts each.
"""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.limits import MAX_CELL_TYPES, require_within
from hbiqtl.inputs.prior_table import PriorTable
from hbiqtl.inputs.probes import base_ids
from hbiqtl.models.priors.adjustment import (
    BIN_WIDTH,
    BINS,
    STRONG_WEIGHT,
    Adjustment,
    p_histogram,
    prior_moments,
)
from hbiqtl.parallel.tasks import worker_count
from hbiqtl.priors.folder import PriorsData, integers_of, probe_keys
from hbiqtl.settings.priors import Priors
from hbiqtl.store.tables import rows_column, rows_of

log = logging.getLogger(__name__)

BUCKET_ROWS = 1_000_000
MAX_BUCKETS = 500
"""Each is an open file."""
MAX_KEY = 2**63 - 1
MIN_P = 1e-300
MIN_FRACTION_ABOVE_HALF = 0.1
"""About half of a whole scan's p-values are above 0.5. A table with under this was filtered."""
PAIR = ["cpg_id", "variant_id", "pos", "ref", "alt"]


def build(settings: Priors, path: Path, data: PriorsData, scratch: Path) -> dict[str, Any]:
    """Fill `data`, and return the notes for its record."""
    table = PriorTable(path)
    require_within(path, len(table.cell_types), MAX_CELL_TYPES, "cell types", "Keep fewer.")
    count = min(table.estimated_rows() // BUCKET_ROWS + 1, MAX_BUCKETS)
    buckets = [scratch / f"{number}.arrow" for number in range(count)]
    histogram = _partition(table, buckets, worker_count(settings))
    histograms = dict(zip(table.cell_types, histogram, strict=True))
    if empty := [name for name, counts in histograms.items() if not counts.any()]:
        problem = f"{path}: no row has both a beta and a p for {examples(empty, 20)}"
        if len(empty) == len(histograms):
            raise InputError(f"{problem}.")
        log.warning("%s, so they have no prior.", problem)
    adjustments = [_adjustment(settings, name, counts) for name, counts in histograms.items()]

    keys, starts, rows = [], [], 0
    cpgs, strong = np.zeros((2, len(adjustments)), int)
    with ExitStack() as stack:
        writer = None
        for bucket in filter(Path.exists, buckets):
            with pa.ipc.open_stream(pa.memory_map(str(bucket))) as reader:
                listed_rows = reader.read_all().combine_chunks()
            for k, p in enumerate(rows_of(listed_rows, "p").T):
                cpgs[k] += len(listed_rows["cpg_id"].filter(~np.isnan(p)).unique())
            pairs = _weighed(listed_rows, adjustments, path)
            key, start = np.unique(integers_of(pairs, "key"), return_index=True)
            keys.append(key)
            starts.append(rows + start)
            rows += len(pairs)
            strong += (rows_of(pairs, "weight") >= STRONG_WEIGHT).sum(axis=0)
            pairs = pairs.drop_columns("key")
            writer = writer or stack.enter_context(
                pa.ipc.new_file(data.file("pairs"), pairs.schema)
            )
            writer.write_table(pairs)
            bucket.unlink()
    key, start = np.hstack([*keys, MAX_KEY]), np.hstack([*starts, rows])
    data.write("probes", {"key": pa.array(key), "start": pa.array(start)})
    counts = zip(table.cell_types, cpgs.tolist(), adjustments, strong.tolist(), strict=True)
    return {
        "source": "summary",
        "types": {
            name: {"donors": [], "cpgs": n, "pairs_tested": a.tests, "strong_pairs": s}
            for name, n, a, s in counts
        },
        "donors": [],
        "pairs_with_weight": rows,
    }


def _adjustment(settings: Priors, cell_type: str, histogram: np.ndarray) -> Adjustment:
    listed, path = int(histogram.sum()), settings.summary
    above_half = histogram[: int(np.log(2) / BIN_WIDTH) + 1].sum()
    if settings.pairs_tested is None and above_half < MIN_FRACTION_ABOVE_HALF * listed:
        raise InputError(
            f"{path}: only {above_half:,} of its {listed:,} p-values for {cell_type} are above "
            "0.5, so it seems to list just the best pairs. Give --pairs-tested, the number before "
            "any filter on p, or the weights would be too large."
        )
    tests = settings.pairs_tested or listed
    if tests < listed:
        raise InputError(f"{path}: has {listed:,} pairs for {cell_type}, above --pairs-tested.")
    if settings.adjust == "bh":
        return Adjustment.benjamini_hochberg(tests, histogram)
    return Adjustment(tests)


def _partition(table: PriorTable, buckets: list[Path], threads: int) -> np.ndarray:
    """Write each row to the bucket of its probe's key, and return each type's histogram of p."""
    histogram = np.zeros((len(table.cell_types), BINS), int)
    edges = np.arange(len(buckets)) * (MAX_KEY // len(buckets))
    with ExitStack() as stack:
        writers = {}
        for block in table.blocks(threads):
            p = np.maximum(block.p, MIN_P)
            for k, own in enumerate(p.T):
                histogram[k] += p_histogram(np.log(own[~np.isnan(own)]))
            probes = block.labels["cpg_id"].dictionary_encode()
            key = probe_keys(base_ids(probes.dictionary).to_pylist())[probes.indices.to_numpy()]
            numbers = {"key": key, "beta": rows_column(block.beta), "p": rows_column(p)}
            order = np.argsort(key, kind="stable")
            rows = pa.table(block.labels | numbers).take(order)
            bounds = np.append(np.searchsorted(key[order], edges), len(key))
            for bucket in np.flatnonzero(np.diff(bounds)):
                if bucket not in writers:
                    writers[bucket] = stack.enter_context(
                        pa.ipc.new_stream(buckets[bucket], rows.schema)
                    )
                writers[bucket].write_table(rows[bounds[bucket] : bounds[bucket + 1]])
    return histogram


def _weighed(rows: pa.Table, adjustments: list[Adjustment], path: Path) -> pa.Table:
    """The rows with any weight, sorted by key, with mu and its variance."""
    log_p = np.log(np.nan_to_num(rows_of(rows, "p"), nan=1))
    weight = np.column_stack([a.weights(own) for a, own in zip(adjustments, log_p.T, strict=True)])
    weight[log_p == 0] = 0
    rows = rows.append_column("weight", rows_column(weight)).filter(weight.any(axis=1))
    rows = rows.sort_by([(name, "ascending") for name in ("key", *PAIR)]).combine_chunks()
    repeats = np.ones(max(len(rows) - 1, 0), bool)
    for name in PAIR:
        repeats &= pc.equal(rows[name][1:], rows[name][:-1]).to_numpy()
    for row in rows[:-1].filter(repeats)[:1].to_pylist():
        raise InputError(
            f"{path}: lists {shown(row['cpg_id'])} with {shown(row['variant_id'])} twice. Keep "
            "one row, with a pair of columns for each cell type."
        )
    beta, p, weight = (rows_of(rows, name) for name in ("beta", "p", "weight"))
    se = np.abs(beta) / np.maximum(-ndtri(p / 2), 1e-9)
    mean, variance = prior_moments(weight, beta, se)
    rows = rows.drop_columns(["beta", "p"]).append_column("mean", rows_column(mean))
    return rows.append_column("variance", rows_column(variance))
