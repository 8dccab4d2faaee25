"""Finding signals by gene, CpG, variant or region, from the columns that say where they are.

pyarrow imports pandas, which takes longer than a search, as soon as it converts a Python value or
makes a NumPy array. So whatever is compared here is made by `_texts`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import contig_key
from hbiqtl.genome.variant_names import VariantNames
from hbiqtl.inputs.probes import base_ids
from hbiqtl.scan.signals import Signals
from hbiqtl.settings.common import parse_region
from hbiqtl.settings.report import Search
from hbiqtl.store.genes import GENES
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import read_parquet, row_groups, rows_where

Row = dict[str, Any]
Test = tuple[list[str], Callable[[pa.Table], pa.ChunkedArray]]
"""The columns that it reads, and a function that marks rows."""


class Finder:
    def __init__(self, run: RunFolder, search: Search) -> None:
        self.run, self.search, self._path = run, search, Signals(run).path
        if search.gene and GENES not in run.require("fit")["files"]:
            raise InputError(
                f"{run.path}: knows no genes. Search by --region, or run `fit` with --genes."
            )

    def signals(self, columns: Sequence[str] | None = None) -> pa.Table:
        """In the order of the genome."""
        tests = self._cpg_tests("cpg_chrom")
        if self.search.variant:
            tests.append(_of_signals(self.members))
        return _passing(self._path("signals"), tests, columns)

    def strongest(self, count: int) -> tuple[list[Row], int]:
        """Some of `signals`, and the number of them all."""
        keys = self.signals(["cpg_id", "signal", "neg_log10_p"])
        best = keys.sort_by([("neg_log10_p", "descending")])[:count].to_pylist()
        return _passing(self._path("signals"), [_of_signals(best)]).to_pylist(), len(keys)

    @cached_property
    def members(self) -> list[Row]:
        """The rows of credible_sets.parquet that are the variants searched for."""
        names = VariantNames(self.search.variant, self.run.autosomes)
        wanted = {"variant_id": _texts(names.ids), "pos": _texts(names.positions).cast(pa.int64())}
        found = [
            row
            for key, values in wanted.items()
            if len(values)
            for row in _passing(self._path("credible_sets"), [_among(key, values)]).to_pylist()
        ]
        return list({tuple(row.values()): row for row in found if row in names}.values())

    def cpgs(self) -> pa.Table:
        """The CpGs that match, with or without a signal."""
        names = ["cpg_id", "status", "q_value"]
        return _passing(self.run.path / "cpgs.parquet", self._cpg_tests("chrom"), names)

    def colocalized(self, signals: list[Row]) -> list[Row]:
        """The traits of these signals, the likeliest first. Those of clumps belong to none."""
        path = self.run.path / "coloc.parquet"
        if not self.run.record("coloc") or "signal" not in next(row_groups(path)).column_names:
            return []
        names = ["trait", "cpg_id", "signal", "ppfc", "colocalized"]
        rows = _passing(path, [_of_signals(signals)], names).to_pylist()
        return sorted((row for row in rows if row["colocalized"]), key=lambda row: -row["ppfc"])

    def _cpg_tests(self, chrom: str) -> list[Test]:
        search, tests = self.search, []
        if search.gene:
            tests.append(_of_genes(search.genes()))
        if search.cpg:
            tests.append(_of_cpgs(search.cpg_ids()))
        if search.region:
            tests.append(_in_region(search.region, chrom, self.run.autosomes))
        return tests


def _passing(path: Path, tests: list[Test], columns: Sequence[str] | None = None) -> pa.Table:
    if not tests:
        return read_parquet(path, columns)
    keys = list({key for own, _ in tests for key in own})
    return rows_where(path, keys, lambda t: reduce(pc.and_, (f(t) for _, f in tests)), columns)


def _among(key: str, values: pa.Array) -> Test:
    if len(values) == 1:  # Several times as fast as hashing every row.
        return [key], lambda rows: pc.equal(rows[key], values[0])
    return [key], lambda rows: pc.is_in(rows[key], values)


def _of_genes(genes: list[str]) -> Test:
    wanted = pc.utf8_upper(_texts(genes))

    def test(rows: pa.Table) -> pa.ChunkedArray:
        labels = rows["gene"].unique()
        names = pc.split_pattern(pc.utf8_upper(labels), ";")
        own = pc.list_parent_indices(names).filter(pc.is_in(names.flatten(), wanted))
        return pc.is_in(rows["gene"], labels.take(own))

    return ["gene"], test


def _of_cpgs(ids: list[str]) -> Test:
    """By ID, or by base ID where only one side has an EPICv2 suffix."""
    given = _texts(ids)
    either = pa.concat_arrays([given, base_ids(given)])
    # A pattern costs ten times a comparison, so it is kept for the IDs that begin alike.
    length = min(map(len, either.to_pylist()), default=0)
    starts = pc.utf8_slice_codeunits(given, 0, length)

    def test(rows: pa.Table) -> pa.ChunkedArray:
        own = rows["cpg_id"].combine_chunks()
        near = own.filter(pc.is_in(pc.utf8_slice_codeunits(own, 0, length), starts))
        if len(near):
            near = near.filter(pc.or_(pc.is_in(near, either), pc.is_in(base_ids(near), given)))
        return pc.is_in(own, near)

    return ["cpg_id"], test


def _in_region(region: str, chrom: str, autosomes: int) -> Test:
    contig, *ends = parse_region(region)
    key, (start, end) = contig_key(contig, autosomes), _texts(ends).cast(pa.int64())

    def test(rows: pa.Table) -> pa.ChunkedArray:
        names, pos = rows[chrom].unique().drop_null().to_pylist(), rows["cpg_pos"]
        spellings = _texts(name for name in names if contig_key(name, autosomes) == key)
        inside = pc.and_(pc.greater_equal(pos, start), pc.less_equal(pos, end))
        return pc.and_(pc.is_in(rows[chrom], spellings), inside)

    return [chrom, "cpg_pos"], test


def _of_signals(signals: list[Row]) -> Test:
    """signals: each with its cpg_id and signal."""
    by_number: dict[int, list[str]] = {}
    for row in signals:
        by_number.setdefault(row["signal"], []).append(row["cpg_id"])
    numbers, ids = _texts(by_number).cast(pa.int64()), list(map(_texts, by_number.values()))
    _, of_any = _among("cpg_id", _texts({row["cpg_id"] for row in signals}))

    def test(rows: pa.Table) -> pa.ChunkedArray:
        near = of_any(rows)
        if not pc.any(near).as_py():
            return near
        own = (
            pc.and_(pc.equal(rows["signal"], number), pc.is_in(rows["cpg_id"], cpgs))
            for number, cpgs in zip(numbers, ids, strict=True)
        )
        return reduce(pc.or_, own)

    return ["cpg_id", "signal"], test


def _texts(values: Iterable[object]) -> pa.Array:
    words = [str(value).encode(errors="replace") for value in values]
    offsets = np.array(list(accumulate(map(len, words), initial=0)), np.int32)
    return pa.StringArray.from_buffers(len(words), *map(pa.py_buffer, (offsets, b"".join(words))))
