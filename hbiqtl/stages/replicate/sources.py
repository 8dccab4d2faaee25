"""The second study, as a table or as another run, behind one interface.

A pair is a row of our study's `planned`, a category, and a row of our run's variants.
"""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.alleles import strand_ambiguous
from hbiqtl.inputs.fields import column_key
from hbiqtl.inputs.probes import ProbeIndex, base_ids
from hbiqtl.inputs.replication import ESTIMATES, ReplicationTable, normal_p
from hbiqtl.inputs.variant_matcher import Matcher
from hbiqtl.scan.calls import CalledPairs
from hbiqtl.scan.chunk_rows import ChunkRows
from hbiqtl.scan.completion import require_complete
from hbiqtl.scan.dense import estimates_at
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from hbiqtl.settings.downstream import Replicate
from hbiqtl.store.atomic import read_json, write_json
from hbiqtl.store.cache import Cache
from hbiqtl.store.downstream import BULK
from hbiqtl.store.tables import row_groups

log = logging.getLogger(__name__)


class Listing(Protocol):
    """What the second study has for one chunk of ours."""

    repeated: int
    """Pairs that were left out because it gives them twice, differently."""

    def has_variants(self, variant: np.ndarray) -> np.ndarray: ...

    def has(self, cpg: np.ndarray, category: np.ndarray, variant: np.ndarray) -> np.ndarray: ...

    def estimates(
        self, cpg: np.ndarray, category: np.ndarray, variant: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The effect per our ALT allele and its p-value, for pairs that it has."""


@dataclass(frozen=True)
class Source:
    """The second study, sorted out into a scratch folder."""

    folder: Path
    categories: dict[int, int]
    """Those of ours that it covers, each with its number for it."""
    other: OpenRun | None
    notes: dict[str, Any]

    def listing(self, own: ChunkRows, cpg: np.ndarray) -> Listing:
        """cpg: the chunk's CpGs that have calls."""
        return _OtherRun(self, self.other) if self.other else _Table(self, own, cpg)


def open_source(run: OpenRun, settings: Replicate, calls: CalledPairs, cache: Cache) -> Source:
    """The first shard to come sorts it out for all."""
    other = None
    if settings.against.is_dir():
        other = OpenRun.of(settings.against, MovedInputs(moved=settings.moved))

    def build(folder: Path) -> None:
        theirs = [settings.type_map.get(name, name) for name in calls.categories]
        categories, notes = (
            _sort_run(run, other, settings, theirs, folder)
            if other
            else _sort_table(run, settings, theirs, _called(run, calls), folder)
        )
        absent = [name for ours, name in enumerate(calls.categories) if ours not in categories]
        for name in settings.type_map.keys() & set(absent):
            raise InputError(
                f"{settings.against}: has no cell type {shown(settings.type_map[name])}."
            )
        found = [list(categories.items()), notes | {"types_absent": absent}]
        write_json(folder / "source.json", found)

    folder = cache.entry("study", None, build)
    categories, notes = read_json(folder / "source.json")
    return Source(folder, dict(categories), other, notes)


def _called(run: OpenRun, calls: CalledPairs) -> np.ndarray:
    """The rows of `planned` that have a call."""
    paths = (run.path / f"{table}.parquet" for table in calls.tables)
    ids = [rows["cpg_id"].unique() for path in paths for rows in row_groups(path, ["cpg_id"])]
    return np.flatnonzero(pc.is_in(run.dataset.planned["cpg_id"], pa.concat_arrays(ids)))


def _sort_table(
    run: OpenRun, settings: Replicate, their_types: list[str], called: np.ndarray, folder: Path
) -> tuple[dict[int, int], dict[str, Any]]:
    """Its rows go into a file for each chunk. Returns `Source`'s categories and notes."""
    table = ReplicationTable(settings.against, settings.column, settings.match, their_types)
    ids = run.dataset.planned["cpg_id"].take(called).combine_chunks()
    stops = [chunk.stop for chunk in run.folder.chunks]
    for found in table.estimates(ids, run.variants):
        found["cpg"] = called[found["cpg"]]
        chunk = np.searchsorted(stops, found["cpg"], "right")
        order = np.argsort(chunk, kind="stable")
        numbers, starts = np.unique(chunk[order], return_index=True)
        for number, rows in zip(numbers, np.split(found[order], starts[1:]), strict=False):
            with (folder / f"{number}.estimates").open("ab") as file:
                file.write(rows.data)
    if not table.categories():
        raise table.no_shared_type(their_types)
    if len(called) and table.counts["rows"] == table.counts["other_cpg"]:
        raise InputError(
            f"{table.path}: has none of the {len(called):,} CpGs with a meQTL, such as "
            f"{examples(ids[:3].to_pylist())}. Name its column of CpGs with --column cpg=COLUMN."
        )
    notes = {
        "matched_by": table.match,
        "rows": dict(table.counts),
        "typed": bool(table.types_found),
        "doubtful_strand": table.doubtful_strand,
    }
    return {number: number for number in table.categories()}, notes


class _Table:
    def __init__(self, source: Source, own: ChunkRows, called: np.ndarray) -> None:
        path = source.folder / f"{own.chunk}.estimates"
        rows = np.fromfile(path, ESTIMATES) if path.exists() else np.empty(0, ESTIMATES)
        if source.notes["doubtful_strand"]:
            variants = own.run.variants.table.take(np.ascontiguousarray(rows["variant"]))
            rows = rows[~strand_ambiguous(variants["ref"], variants["alt"])]
        self._start = own.start
        self._stand_in = np.arange(len(own.planned))
        keys = self._key(rows["cpg"], rows["category"], rows["variant"])
        keys, first, same = np.unique(keys, return_index=True, return_inverse=True)
        kept = np.ones(len(keys), bool)
        kept[same[rows != rows[first][same]]] = False
        self.repeated = int((~kept).sum())
        self._keys, self._rows = np.append(keys[kept], 2**62), rows[first[kept]]
        # A table without EPICv2 suffixes was filed under the first replicate of each probe.
        bases = base_ids(own.planned["cpg_id"].take(called - self._start).combine_chunks())
        filed = np.where(np.isin(called, rows["cpg"]), called, called[pc.index_in(bases, bases)])
        self._stand_in[called - self._start] = filed - self._start

    def _key(self, cpg: np.ndarray, category: np.ndarray, variant: np.ndarray) -> np.ndarray:
        return (self._stand_in[cpg - self._start] * 32 + category) * 2**32 + variant

    def has_variants(self, variant: np.ndarray) -> np.ndarray:
        return np.isin(variant, self._rows["variant"], kind="table")

    def has(self, cpg: np.ndarray, category: np.ndarray, variant: np.ndarray) -> np.ndarray:
        keys = self._key(cpg, category, variant)
        return self._keys[np.searchsorted(self._keys, keys)] == keys

    def estimates(
        self, cpg: np.ndarray, category: np.ndarray, variant: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = self._rows[np.searchsorted(self._keys, self._key(cpg, category, variant))]
        return rows["beta"], rows["p"]


def _sort_run(
    run: OpenRun, other: OpenRun, settings: Replicate, their_types: list[str], folder: Path
) -> tuple[dict[int, int], dict[str, Any]]:
    require_complete(other.folder)
    if other.path.samefile(run.path):
        raise InputError(f"{settings.against}: is this run itself; --against needs a second study.")
    if settings.column:
        raise InputError(f"{settings.against}: is a run, which has no columns to name.")
    names = [*other.folder.cell_types, BULK]
    numbers = {column_key(name): number for number, name in enumerate(names)}
    keys = enumerate(map(column_key, their_types))
    categories = {ours: numbers[key] for ours, key in keys if key in numbers}
    if shared := set(run.folder.scan["samples"]) & set(other.folder.scan["samples"]):
        log.warning(
            "%d sample IDs are in both runs; shared people inflate replication.", len(shared)
        )

    theirs = other.dataset.planned
    cpg = ProbeIndex(theirs["cpg_id"].combine_chunks()).find(
        run.dataset.planned["cpg_id"].combine_chunks()
    )
    if (cpg < 0).all():
        raise InputError(f"{settings.against}: tested none of the CpGs of {settings.run}.")
    cpg_place = other.variants.genome.places(theirs["contig"], theirs["pos"].to_numpy())
    ours, match = run.variants.table, settings.match or "position"
    roles = {"id": "variant_id", "chrom": "chrom", "effect_allele": "alt", "other_allele": "ref"}
    block = {role: ours[name] for role, name in roles.items()} | {
        "pos": ours["pos"].cast("float64")
    }
    matcher = Matcher(other.variants, match, settings.against)
    variant, sign = matcher.find(pa.record_batch(block))
    matcher.require_overlap()
    if doubtful := matcher.doubts_strand():
        variant[strand_ambiguous(ours["ref"], ours["alt"])] = -1
    np.save(folder / "cpgs.npy", np.array([cpg, np.where(cpg >= 0, cpg_place[cpg], -1)]))
    np.save(folder / "variants.npy", np.array([variant, sign]))
    counts = {reason: int(count) for reason, count in matcher.counts.items()}
    notes = {"matched_by": match, "rows": counts, "typed": True, "doubtful_strand": doubtful}
    return categories, notes


class _OtherRun:
    """Its kept pairs are the ones that did well, so the pairs wanted are worked out afresh."""

    repeated = 0

    def __init__(self, source: Source, other: OpenRun) -> None:
        self._other, self._categories = other, np.zeros(32, np.int64)
        self._categories[list(source.categories)] = list(source.categories.values())
        self._cpg, self._cpg_place = np.load(source.folder / "cpgs.npy", mmap_mode="r")
        self._variant, self._sign = np.load(source.folder / "variants.npy", mmap_mode="r")

    def has_variants(self, variant: np.ndarray) -> np.ndarray:
        return self._variant[variant] >= 0

    def has(self, cpg: np.ndarray, category: np.ndarray, variant: np.ndarray) -> np.ndarray:
        distance = self._other.variants.places[self._variant[variant]] - self._cpg_place[cpg]
        near = np.abs(distance) <= self._other.dataset.window
        return self.has_variants(variant) & (self._cpg_place[cpg] >= 0) & near

    def estimates(
        self, cpg: np.ndarray, category: np.ndarray, variant: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self._cpg[cpg], kind="stable")
        theirs = self._cpg[cpg], self._variant[variant], self._categories[category]
        beta, se = np.empty((2, len(cpg)))
        beta[order], se[order] = estimates_at(self._other, *(rows[order] for rows in theirs))
        return beta * self._sign[variant], normal_p(beta, se)
