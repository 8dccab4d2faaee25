"""Exports of every pair of some CpGs, worked out afresh from the dataset."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.genome.places import window_bounds
from hbiqtl.priors.lookup import priors_of
from hbiqtl.scan.dense import dense_batches, unshrunk
from hbiqtl.scan.mapping import Work, map_file
from hbiqtl.scan.pairs import Pairs
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Export
from hbiqtl.stages.export.layouts import hbi_layout, smr_layout, smr_repeats
from hbiqtl.stages.export.output import encoded, ending
from hbiqtl.stages.export.selection import category_of
from hbiqtl.store import schemas
from hbiqtl.store.chunks import ChunkedTables, Writers
from hbiqtl.store.downstream import dense
from hbiqtl.store.fingerprints import digest_of
from hbiqtl.store.genes import annotations_of
from hbiqtl.store.origins import origin_of
from hbiqtl.store.tables import by_type, columns_of, read_arrow, table_of, write_arrow
from hbiqtl.store.tsv import body_lines, header_line

CHUNK_PAIRS = 200_000
_SCHEMAS = {"text": pa.schema({"bytes": pa.binary()})}
DENSE_HEADER_MARK = '"'
"""tabix knows a header by its first character. A # would hide it from R, and rename a column."""


class ExportJob(NamedTuple):
    run: OpenRun
    settings: Export
    plan: Path
    """It has the chosen `cpgs`, with their annotations for SMR, and the `chunks` of `_plan`."""
    repeats: pa.Array | None
    """For SMR, the IDs that several variants own."""


def write_pairs(run: OpenRun, settings: Export, rows: np.ndarray, path: Path) -> int:
    """Write the pairs of these rows of `planned`, and return their number."""
    chunks, out = list(_plan(run, rows, by_variant=settings.format == "dense")), settings.out
    repeats = smr_repeats(run.variants.table["variant_id"]) if settings.format == "smr" else None

    def prepare(tables: ChunkedTables) -> ExportJob:
        plan, cpgs = tables.record.parent, columns_of(run.dataset.planned.take(rows))
        if settings.format == "smr":
            cpgs |= columns_of(annotations_of(run.folder, cpgs["cpg_id"]))
        write_arrow(plan / "cpgs.arrow", pa.table(cpgs))
        np.save(plan / "chunks.npy", chunks)
        return ExportJob(run, settings, plan, repeats)

    work = Work("Export", _write_chunk, prepare, _SCHEMAS, [1] * len(chunks), run.worker_bytes)
    identity = digest_of([origin_of(settings, {"fit": run.folder.scan["id"]})["id"], rows.tolist()])
    with (
        map_file(work, out, identity, run.cache, settings) as tables,
        path.open("wb") as file,
    ):
        count = tables.totals().get("rows", 0)
        file.write(encoded(_header(settings, run.dataset.cell_types, repeats), out))
        for chunk, own in enumerate(tables.rows("text")):
            file.writelines(own["bytes"].to_pylist())
            tables.path("text", chunk).unlink()  # So that the disk holds little twice.
        file.write(ending(out))
    return count


def _header(settings: Export, cell_types: list[str], repeats: pa.Array | None) -> bytes:
    empty = dense(cell_types).empty_table()
    if settings.format == "hbi":
        return header_line(hbi_layout(empty, cell_types).column_names)
    if settings.format == "smr":
        empty = pa.table(columns_of(empty) | columns_of(schemas.CPG_ANNOTATIONS.empty_table()))
        return header_line(smr_layout(empty, np.empty(0), np.empty(0), repeats).column_names)
    return header_line(empty.column_names).replace(b"chrom", b'"chrom"', 1)


def _plan(run: OpenRun, rows: np.ndarray, by_variant: bool) -> Iterator[tuple[int, ...]]:
    """Chunks in the order of the file: runs of CpGs, or for tabix, runs of variants.

    Each is the start and stop of its CpGs among `rows`, and then its variants' first and last POS.
    """
    tested, window, start = run.variants, run.dataset.window, 0
    for cpgs in run.cpgs(rows):
        origin = tested.genome.start(cpgs.contig)
        first, stop = window_bounds(tested.places, origin + cpgs.pos, window)
        if by_variant:
            pos = tested.places[first[0] : stop[-1]] - origin
            low, high = window_bounds(cpgs.pos, pos, window)
            pos, low, high = (array[high > low] for array in (pos, low, high))
            # A run ends at a wide gap, and never between two variants at one position.
            gaps = np.flatnonzero(np.diff(pos) > 2 * window) + 1
            cuts = np.searchsorted(pos, pos[[*(a for a, _ in _runs(high - low)), *gaps]])
            for a, b in pairwise(np.unique([*cuts, len(pos)]).astype(np.int64)):
                yield start + low[a], start + high[b - 1], pos[a], pos[b - 1]
        else:
            yield from ((start + a, start + b) for a, b in _runs(stop - first))
        start += len(cpgs)


def _runs(pairs: np.ndarray) -> Iterator[tuple[int, int]]:
    starts = np.flatnonzero(np.diff((np.cumsum(pairs) - pairs) // CHUNK_PAIRS, prepend=-1))
    return pairwise([*starts, len(pairs)])


def _write_chunk(job: ExportJob, chunk: int, writers: Writers) -> dict[str, int]:
    start, stop, *span = np.load(job.plan / "chunks.npy", mmap_mode="r")[chunk].tolist()
    tables, count = _tables(job, read_arrow(job.plan / "cpgs.arrow")[start:stop], span), 0
    for table in [pa.concat_tables(tables).sort_by("pos")] if span else tables:
        for first in range(0, len(table), 50_000):
            text = encoded(body_lines(table.slice(first, 50_000)), job.settings.out)
            writers["text"].add({"bytes": [text]})
        count += len(table)
    return {"rows": count}


def _tables(job: ExportJob, chosen: pa.Table, span: list[int]) -> Iterator[pa.Table]:
    dataset, settings = job.run.dataset, job.settings
    (cpgs,), types = Cpgs.by_contig(chosen), dataset.cell_types
    variants = dataset.genotypes.read(cpgs.contig, *span) if span else None
    if settings.format == "smr":
        category, annotations = category_of(settings, types), chosen.select(["gene", "gene_strand"])
        for batch in dense_batches(dataset, cpgs):
            cpg, variant = batch.all_pairs()
            estimates = unshrunk(batch, cpg, variant, np.full(len(cpg), category))
            genes = annotations.take(pc.index_in(batch.cpgs.ids, cpgs.ids).take(cpg))
            named = pa.table(batch.identity(cpg, variant) | columns_of(genes))
            yield smr_layout(named, *estimates, job.repeats)
        return
    priors, locus, locus_priors = priors_of(job.run), None, None
    for batch in dense_batches(dataset, cpgs, variants):
        if priors and batch.locus is not locus:
            locus, locus_priors = batch.locus, priors.for_locus(batch.locus)
        cpg, variant = batch.all_pairs()
        prior = locus_priors.for_pairs(batch, cpg, variant).prior if locus_priors else None
        pairs = (Pairs.test if settings.format == "dense" else Pairs.untested)(batch, cpg, variant)
        fit = pairs.least_squares(np.full(len(cpg), settings.format == "dense"))
        columns = pairs.columns(pairs.bulk(fit), pairs.hbi(fit, job.run.options, prior))
        if settings.format == "hbi":
            unit = batch.locus.dosages.sd[variant] if settings.per_sd else 1.0
            yield hbi_layout(table_of(schemas.pairs(types), columns), types, unit)
        else:
            se = np.sqrt(np.diagonal(fit.covariance, axis1=1, axis2=2))
            columns |= by_type("ls_beta", types, fit.beta) | by_type("ls_se", types, se)
            yield table_of(dense(types), columns)
