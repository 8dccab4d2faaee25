"""The published analysis: each clump against each trait, and counts of clumps by cell type."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.models.downstream.coloc import region_sums
from hbiqtl.models.downstream.enrichment import cell_type_enrichment
from hbiqtl.scan.chunk_rows import ChunkRows, RowGroups, find_row_groups
from hbiqtl.scan.mapping import Work
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Coloc
from hbiqtl.stages.coloc.columns import counts_of, probabilities
from hbiqtl.stages.coloc.regions import regions_of
from hbiqtl.stages.coloc.traits import Gwas
from hbiqtl.store.chunks import ChunkedTables, Writers
from hbiqtl.store.downstream import BULK, CLUMP_COLOC, CLUMP_COLOC_ENRICHMENT
from hbiqtl.store.folder import Draft
from hbiqtl.store.tables import columns_of

SOURCE, UNIT = "clump", "clumps"
MIN_COLOCALIZED = 10
"""A trait with fewer takes no part in the cell-type enrichment."""
_STATUSES = pa.array(["no_shared_variants", "one_shared_variant", "tested"])


class ClumpJob(NamedTuple):
    run: OpenRun
    groups: RowGroups
    settings: Coloc
    traits: list[Gwas]


def work(run: OpenRun, settings: Coloc, traits: Callable[[ChunkedTables], list[Gwas]]) -> Work:
    _left_out(run, settings)

    def prepare(tables: ChunkedTables) -> ClumpJob:
        groups = find_row_groups(run, ["clumps", "clump_members"])
        return ClumpJob(run, groups, settings, traits(tables))

    return Work("Coloc", colocalize, prepare, {"coloc": CLUMP_COLOC}, run.costs, run.worker_bytes)


def colocalize(job: ClumpJob, chunk: int, writers: Writers) -> Counter[str]:
    counts, tested = Counter[str](), job.run.variants.table
    for clumps, regions in regions_of(ChunkRows(job.run, job.groups, chunk), job.settings):
        variant, first, starts = regions.variants(), regions.log_bf, regions.starts
        near = slice(variant.min(), variant.max() + 1)
        for number, gwas in enumerate(job.traits):
            second = gwas.evidence(near)[1][variant - near.start]
            sums = region_sums(first, second, starts)
            found = probabilities(sums, first + second, starts, variant, regions.beta, gwas, tested)
            found["status"] = _STATUSES.take(np.minimum(sums.n_variants, 2))
            found["other_index_in_region"] = regions.other_index
            writers["coloc"].add(columns_of(clumps) | found)
            counts.update(counts_of(number, sums, found, clumps["cell_type"]))
    return counts


def enrichment(run: OpenRun, settings: Coloc, draft: Draft) -> pa.Table:
    """Over all the traits, whichever command added them."""
    clumps = run.folder.require("clump")["notes"]["clumps"]
    draft.notes |= {"clumps": clumps, "left_out": _left_out(run, settings)}
    return pa.Table.from_pylist(list(_tests(draft.notes)), CLUMP_COLOC_ENRICHMENT)


def _left_out(run: OpenRun, settings: Coloc) -> list[str]:
    categories = [*run.folder.cell_types, BULK]
    names = [
        n
        for item in settings.leave_out
        for n in ([item] if item in categories else item.split(","))
    ]
    for name in set(names) - set(categories):
        raise InputError(
            f"--leave-out names {shown(name)}; choose from {examples(categories, 21)}."
        )
    return names


def _tests(notes: dict[str, Any]) -> Iterator[dict[str, Any]]:
    results = notes["traits"]
    clumps = {name: n for name, n in notes["clumps"].items() if n and name not in notes["left_out"]}
    found = {one["name"]: [one["colocalized"].get(name, 0) for name in clumps] for one in results}
    found = {trait: counts for trait, counts in found.items() if sum(counts) >= MIN_COLOCALIZED}
    for trait, counts in found.items():
        threshold = 0.05 / (len(found) * len(clumps))
        tests = cell_type_enrichment(np.array(counts), np.array(list(clumps.values())))
        for name, count, score, p_prop, p_exact in zip(clumps, counts, *tests, strict=True):
            yield {
                "trait": trait,
                "cell_type": name,
                "colocalized": count,
                "all_colocalized": sum(counts),
                "clumps": clumps[name],
                "all_clumps": sum(clumps.values()),
                "score": score,
                "p_prop": None if np.isnan(p_prop) else p_prop,
                "p_exact": p_exact,
                "threshold": threshold,
                "significant": bool(p_exact < threshold),
            }
