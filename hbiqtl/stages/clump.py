"""`hbiqtl clump`: each CpG's significant variants, grouped by LD."""

from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.models.downstream.clump import clump, unit_dosages
from hbiqtl.result import Result, text_table
from hbiqtl.scan.calls import CalledPairs, strength
from hbiqtl.scan.chunk_rows import ChunkRows, RowGroups, find_row_groups
from hbiqtl.scan.mapping import Work, map_stage
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Clump
from hbiqtl.store.chunks import ChunkedTables, Join, Writers
from hbiqtl.store.downstream import CLUMP_MEMBERS, CLUMPS
from hbiqtl.store.folder import Draft
from hbiqtl.store.tables import columns_of

_SCHEMAS = {"clumps": CLUMPS, "clump_members": CLUMP_MEMBERS}
_JOINS = [Join(name, number="clump_id", counted="clumps") for name in _SCHEMAS]
_UNITS = ("cpgs", "pairs", "clumps")
_WARNING = "Clumps are not independent signals: one variant can make several. See `finemap`."


def run(settings: Clump) -> Result:
    run = OpenRun.of(settings.run, settings)
    calls = CalledPairs(run.folder, settings.calls)

    def finish(tables: ChunkedTables, draft: Draft) -> None:
        totals = tables.totals()
        for unit in _UNITS:
            draft.notes[unit] = {n: totals.get(unit, {}).get(n, 0) for n in calls.categories}

    def summary(notes: dict[str, Any]) -> str:
        rows = [[name, *(notes[unit][name] for unit in _UNITS)] for name in calls.categories]
        table = text_table(["Cell type", "CpGs", "Significant pairs", "Clumps"], rows)
        return f"{_WARNING}\n{table}{calls.caveat}"

    def prepare(_: ChunkedTables) -> tuple[OpenRun, RowGroups, Clump]:
        return run, find_row_groups(run, calls.tables), settings

    work = Work("Clump", _clump_chunk, prepare, _SCHEMAS, run.costs, run.worker_bytes, _JOINS)
    return map_stage(work, run.folder, "clump", settings, ["call"], finish, summary)


def _clump_chunk(
    shared: tuple[OpenRun, RowGroups, Clump], chunk: int, writers: Writers
) -> dict[str, int]:
    run, groups, settings = shared
    own, source = ChunkRows(run, groups, chunk), CalledPairs(run.folder, settings.calls)
    calls, names = source.of(own), source.categories
    if not len(calls):
        return {}
    pos, category = calls["pos"].to_numpy(), calls["category"].to_numpy()
    variants, variant = run.read(own.contig, pos, calls["variant_id"])
    group, rank_by = own.rows_of(calls) * len(names) + category, strength(calls)
    owner, r2 = clump(
        unit_dosages(variants.dosages),
        variants.pos,
        variant,
        group,
        rank_by,
        settings.r2,
        np.inf if settings.max_distance is None else settings.max_distance,
    )

    order = np.lexsort((variant, variant[owner], -rank_by[owner], group))
    starts = np.flatnonzero(np.diff(owner[order], prepend=-1))
    index, sizes = owner[order][starts], np.diff(starts, append=len(order))
    numbers = np.arange(len(index))
    rank = numbers - np.searchsorted(group[index], group[index]) + 1
    calls = calls.append_column("cell_type", pa.array(names).take(category))
    clumps = {
        "clump_id": numbers,
        "rank": rank,
        "n_members": sizes,
        "start": pos[order][starts],
        "end": pos[order][starts + sizes - 1],
    }
    members = {"clump_id": np.repeat(numbers, sizes), "r2": r2[order]}
    writers["clumps"].add(columns_of(calls.take(index)) | clumps)
    writers["clump_members"].add(columns_of(calls.take(order)) | members)
    counted = {"pairs": category, "clumps": category[index], "cpgs": category[index][rank == 1]}
    return {
        f"{unit}.{name}": count
        for unit, categories in counted.items()
        for name, count in zip(names, np.bincount(categories), strict=False)
    }
