"""Making a run's clumps."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.models.downstream.clump import clump, unit_dosages
from hbiqtl.scan.calls import Calls, strength
from hbiqtl.scan.finished import ChunkRows, FinishedRun, shares
from hbiqtl.settings.downstream import Clump
from hbiqtl.store.downstream import CLUMP_MEMBERS, CLUMPS
from hbiqtl.store.tables import RowWriter, columns_of, read_arrow, table_of, write_arrow


def make_clumps(visit: FinishedRun, settings: Clump) -> dict[str, Any]:
    """Run the stage, and return its notes."""
    calls = Calls(visit.folder, settings.calls)
    parts = shares(visit, calls.tables)
    counts: Counter[tuple[str, str]] = Counter()
    with (
        visit.folder.stage("clump", settings, after=["call"]) as draft,
        tempfile.TemporaryDirectory(dir=draft.scratch) as scratch,
        RowWriter(draft.path("clumps.parquet"), CLUMPS) as clumps,
        RowWriter(draft.path("clump_members.parquet"), CLUMP_MEMBERS) as members,
    ):
        tasks = [(share, settings, Path(scratch, str(share.chunk))) for share in parts]
        for found in visit.work(_clump_chunk, tasks, settings, "Clump"):
            counts.update(found)
        for _, _, stem in tasks:
            before = clumps.rows
            for writer, ending in ((clumps, ".clumps"), (members, ".members")):
                if stem.with_suffix(ending).exists():
                    part = read_arrow(stem.with_suffix(ending))
                    writer.add(
                        columns_of(part) | {"clump_id": part["clump_id"].to_numpy() + before}
                    )
                    stem.with_suffix(ending).unlink()
        for unit in ("cpgs", "pairs", "clumps"):
            draft.notes[unit] = {name: counts[unit, name] for name in calls.categories}
    return draft.notes


def _clump_chunk(task: tuple[ChunkRows, Clump, Path]) -> dict[tuple[str, str], int]:
    share, settings, stem = task
    source = Calls(share.visit.folder, settings.calls)
    calls, names = source.of(share), source.categories
    if not len(calls):
        return {}
    pos, category = calls["pos"].to_numpy(), calls["category"].to_numpy()
    variants, variant = share.visit.read(share.contig, pos, calls["variant_id"])
    group, rank_by = share.rows_of(calls) * len(names) + category, strength(calls)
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
    for ending, schema, columns in (
        (".clumps", CLUMPS, columns_of(calls.take(index)) | clumps),
        (".members", CLUMP_MEMBERS, columns_of(calls.take(order)) | members),
    ):
        write_arrow(stem.with_suffix(ending), table_of(schema, columns))
    counted = {"pairs": category, "clumps": category[index], "cpgs": category[index][rank == 1]}
    return {
        (unit, name): int(count)
        for unit, categories in counted.items()
        for name, count in zip(names, np.bincount(categories), strict=False)
    }
