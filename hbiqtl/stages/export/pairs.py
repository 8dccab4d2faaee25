"""Exports of every pair of some CpGs, worked out afresh from the dataset."""

import shutil
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.places import between
from hbiqtl.priors.lookup import priors_of
from hbiqtl.scan.dense import dense_batches, unshrunk
from hbiqtl.scan.pairs import Pairs
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Export
from hbiqtl.stages.export.layouts import hbi_layout, smr_layout, smr_repeats
from hbiqtl.stages.export.output import encoded, ending
from hbiqtl.stages.export.selection import category_of
from hbiqtl.store import schemas
from hbiqtl.store.atomic import PARTIAL_PREFIX
from hbiqtl.store.downstream import dense
from hbiqtl.store.genes import annotations_of
from hbiqtl.store.tables import by_type, columns_of, table_of
from hbiqtl.store.tsv import body_lines, header_line

TASK_PAIRS = 200_000
DENSE_HEADER_MARK = '"'
"""tabix knows a header by its first character. A # would hide it from R, and rename a column."""


class Task(NamedTuple):
    run: OpenRun
    settings: Export
    rows: np.ndarray
    """Of the study's `planned`, on one contig."""
    span: tuple[int, int] | None
    """Only the variants from one position to another; None for the whole windows."""
    repeats: pa.Array | None
    """For SMR, the IDs that several variants own."""
    genes: pa.Table | None
    """For SMR, the annotations of `rows`."""
    out: Path


def write_pairs(run: OpenRun, settings: Export, rows: np.ndarray, path: Path) -> int:
    """Write the pairs of these rows of `planned`, and return their number."""
    repeats, genes = None, None
    if settings.format == "smr":
        repeats = smr_repeats(run.variants.table["variant_id"])
        genes = annotations_of(run.folder, run.dataset.planned["cpg_id"].take(rows))
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.absolute().parent) as scratch:
        tasks = []
        for i, (own, span) in enumerate(_plan(run, rows, by_variant=settings.format == "dense")):
            own_genes = None if genes is None else genes.take(np.searchsorted(rows, own))
            tasks.append(Task(run, settings, own, span, repeats, own_genes, Path(scratch, str(i))))
        count = sum(run.work(_write_task, tasks, settings, "Export"))
        with path.open("wb") as file:
            file.write(encoded(_header(settings, run.dataset.cell_types, repeats), settings.out))
            for task in tasks:
                with task.out.open("rb") as part:
                    shutil.copyfileobj(part, file, 2**20)
                task.out.unlink()
            file.write(ending(settings.out))
    return count


def _header(settings: Export, cell_types: list[str], repeats: pa.Array | None) -> bytes:
    empty = dense(cell_types).empty_table()
    if settings.format == "hbi":
        return header_line(hbi_layout(empty, cell_types).column_names)
    if settings.format == "smr":
        empty = pa.table(columns_of(empty) | columns_of(schemas.CPG_ANNOTATIONS.empty_table()))
        return header_line(smr_layout(empty, np.empty(0), np.empty(0), repeats).column_names)
    return header_line(empty.column_names).replace(b"chrom", b'"chrom"', 1)


def _plan(
    run: OpenRun, rows: np.ndarray, by_variant: bool
) -> Iterator[tuple[np.ndarray, tuple[int, int] | None]]:
    """Tasks in the order of the file: runs of CpGs, or for tabix, runs of variants."""
    tested, window = run.variants, run.dataset.window
    for cpgs in run.cpgs(rows):
        own, rows = rows[: len(cpgs)], rows[len(cpgs) :]
        origin = tested.genome.start(cpgs.contig)
        first, stop = between(tested.places, origin + cpgs.pos - window, origin + cpgs.pos + window)
        if not by_variant:
            yield from ((own[a:b], None) for a, b in _runs(stop - first))
            continue
        pos = tested.places[first[0] : stop[-1]] - origin
        low, high = between(cpgs.pos, pos - window, pos + window)
        pos, low, high = (array[high > low] for array in (pos, low, high))
        # A run ends at a wide gap, and never between two variants at one position.
        gaps = np.flatnonzero(np.diff(pos) > 2 * window) + 1
        cuts = np.searchsorted(pos, pos[[*(a for a, _ in _runs(high - low)), *gaps]])
        for a, b in pairwise(np.unique([*cuts, len(pos)]).astype(np.int64)):
            yield own[low[a] : high[b - 1]], (int(pos[a]), int(pos[b - 1]))


def _runs(pairs: np.ndarray) -> Iterator[tuple[int, int]]:
    starts = np.flatnonzero(np.diff((np.cumsum(pairs) - pairs) // TASK_PAIRS, prepend=-1))
    return pairwise([*starts, len(pairs)])


def _write_task(task: Task) -> int:
    tables, count = _tables(task), 0
    if task.span:
        whole = pa.concat_tables(tables)
        tables = iter([whole.take(np.argsort(whole["pos"].to_numpy(), kind="stable"))])
    with task.out.open("wb") as file:
        for table in tables:
            for start in range(0, len(table), 50_000):
                file.write(encoded(body_lines(table.slice(start, 50_000)), task.settings.out))
            count += len(table)
    return count


def _tables(task: Task) -> Iterator[pa.Table]:
    dataset, settings = task.run.dataset, task.settings
    (cpgs,), types = task.run.cpgs(task.rows), dataset.cell_types
    variants = dataset.genotypes.read(cpgs.contig, *task.span) if task.span else None
    if task.genes is not None:
        category = category_of(settings, types)
        for batch in dense_batches(dataset, cpgs):
            cpg, variant = batch.all_pairs()
            estimates = unshrunk(batch, cpg, variant, np.full(len(cpg), category))
            genes = task.genes.take(pc.index_in(batch.cpgs.ids, cpgs.ids).take(cpg))
            named = pa.table(batch.identity(cpg, variant) | columns_of(genes))
            yield smr_layout(named, *estimates, task.repeats)
        return
    priors, locus, locus_priors = priors_of(task.run), None, None
    for batch in dense_batches(dataset, cpgs, variants):
        if priors and batch.locus is not locus:
            locus, locus_priors = batch.locus, priors.for_locus(batch.locus)
        cpg, variant = batch.all_pairs()
        prior = locus_priors.for_pairs(batch, cpg, variant).prior if locus_priors else None
        pairs = (Pairs.test if settings.format == "dense" else Pairs.untested)(batch, cpg, variant)
        fit = pairs.least_squares(np.full(len(cpg), settings.format == "dense"))
        columns = pairs.columns(pairs.bulk(fit), pairs.hbi(fit, task.run.options, prior))
        if settings.format == "hbi":
            unit = batch.locus.dosages.sd[variant] if settings.per_sd else 1.0
            yield hbi_layout(table_of(schemas.pairs(types), columns), types, unit)
        else:
            se = np.sqrt(np.diagonal(fit.covariance, axis1=1, axis2=2))
            columns |= by_type("ls_beta", types, fit.beta) | by_type("ls_se", types, se)
            yield table_of(dense(types), columns)
