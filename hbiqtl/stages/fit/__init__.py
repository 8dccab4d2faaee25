"""`hbiqtl fit`: the scan."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl import __version__
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.dataset.inspection import Inspection
from hbiqtl.dataset.sources import Sources
from hbiqtl.errors import InputError
from hbiqtl.parallel.resources import require_memory
from hbiqtl.priors.lookup import open_priors
from hbiqtl.result import Result
from hbiqtl.scan.completion import require_complete
from hbiqtl.scan.mapping import Work, map_chunks, shard_result
from hbiqtl.scan.plan import worker_bytes
from hbiqtl.scan.preparation import inspect_study, prepare
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from hbiqtl.settings.scan import Fit
from hbiqtl.stages.fit.annotations import annotations_entry
from hbiqtl.stages.fit.chunk import scan_chunk, table_schemas
from hbiqtl.stages.fit.finish import finish, result
from hbiqtl.store import schemas
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.fingerprints import digest_of, digests
from hbiqtl.store.folder import provenance
from hbiqtl.store.locks import require_locks_between_nodes
from hbiqtl.store.run import UNTESTED, Chunk, RunFolder
from hbiqtl.store.tables import columns_of, table_of, write_parquet

# Left out of run.json, so that every shard would write the same record and only the first does.
PER_JOB = ("shard", "overwrite", "jobs", "memory", "scheduler")
FROM_DATASET = (
    *("samples", "cell_types", "scale", "repeated_rows", "dosage_field", "related_pairs"),
    *("covariates", "covariates_dropped", "local_covariates", "autosomes", "estimated"),
)


def run(settings: Fit) -> Result:
    folder = RunFolder(settings.out)
    folder.require_room()
    if settings.overwrite and settings.shard:
        require_locks_between_nodes(settings.out)
    inspection, sources = inspect_study(settings)
    if not settings.overwrite:
        folder.require_compatible(inspection.settings, sources.inputs)
        stored = folder.stored_scan()
        if stored and stored["versions"]["hbiqtl"] != __version__ and folder.record("fit"):
            require_complete(folder)
            return result(folder)
    priors = open_priors(settings, inspection.cohort.cell_types)
    dataset, chunks = prepare(inspection, sources, settings)
    annotations = annotations_entry(dataset, sources, chunks, settings)
    needed = worker_bytes(chunks, len(dataset.samples))
    require_memory(settings, needed)
    scan = _scan_record(inspection, sources, dataset, chunks, settings)
    scan["priors"] = priors.describe(dataset) if priors else None
    with folder.lock():
        # A shard never restarts the same scan: its fellows may have finished it a moment ago.
        folder.start(scan, settings.overwrite, restart=settings.overwrite and not settings.shard)
        if not (folder.path / UNTESTED).exists():
            _write_untested(dataset, folder)
    sources.cache.claim(folder.path, [*dataset.entries(), annotations.name])

    shared = OpenRun.of(folder.path, MovedInputs(cache=sources.cache.path))
    tables = table_schemas(dataset.cell_types, priors is not None)
    work = Work("Scan", scan_chunk, lambda _: shared, tables, scan["chunk_costs"], needed)
    map_chunks(work, folder.scanned, settings)
    with folder.lock():
        if waiting := shard_result(folder.scanned, settings):
            return waiting
        if folder.record("fit") is None:
            finish(dataset, folder, annotations, settings)
        return result(folder)


def require_same_scan(settings: Fit) -> None:
    """Refuse, as `run` would, a folder that holds a scan of other inputs or settings."""
    folder = RunFolder(settings.out)
    if folder.stored_scan() is not None:
        inspection, sources = inspect_study(settings)
        folder.require_compatible(inspection.settings, sources.inputs)


def is_current(settings: Fit) -> bool:
    """Whether the folder holds the whole of this scan. The cache need not be there."""
    folder = RunFolder(settings.out)
    if folder.record("fit") is None:
        return False
    try:
        require_complete(folder)
        require_same_scan(settings)
    except InputError:
        return False
    return folder.scan["versions"]["hbiqtl"] == __version__


def _scan_record(
    inspection: Inspection, sources: Sources, dataset: Dataset, chunks: list[Chunk], settings: Fit
) -> dict[str, Any]:
    cohort, resolved, shares = inspection.cohort, inspection.settings, dataset.design.proportions
    return provenance() | {
        "id": digest_of([__version__, resolved.result_settings(), digests(sources.inputs), chunks]),
        "path": str(settings.out.resolve()),
        "settings": {
            name: value for name, value in resolved.to_json().items() if name not in PER_JOB
        },
        "result_settings": resolved.result_settings(),
        "inputs": sources.inputs,
        "mean_proportions": shares.mean(axis=1).tolist(),
        "sd_proportions": shares.std(axis=1, ddof=1).tolist(),
        "relative_standard_errors": dataset.design.relative_standard_errors().tolist(),
        "shrinkage": inspection.shrinkage(shares.mean(axis=1)).tolist(),
        **{name: dataset.record[name] for name in FROM_DATASET},
        "notes": cohort.notes + dataset.record["notes"],
        "sample_overlap": cohort.overlap,
        "samples_dropped": {why: len(ids) for why, ids in cohort.dropped.items()},
        "samples_incomplete": cohort.incomplete,
        "shards": settings.shard_numbers()[1],
        "chunk_costs": [chunk.cost for chunk in chunks],
        "chunk_cpgs": [chunk.stop - chunk.start for chunk in chunks],
        "chunk_variants": [chunk.variants for chunk in chunks],
    }


def _write_untested(dataset: Dataset, folder: RunFolder) -> None:
    skipped, contigs = dataset.skipped, dataset.contigs
    schema = schemas.cpg_stats(dataset.cell_types)
    # A contig has one spelling in the results: the genotypes', where they have it.
    known = pc.index_in(skipped["contig"], pa.array(list(contigs), pa.string()))
    chrom = pc.coalesce(pa.array(list(contigs.values()), pa.string()).take(known), skipped["chrom"])
    pos = pc.if_else(skipped["contig"].is_valid(), skipped["pos"], None)
    columns = dict.fromkeys(schema.names) | columns_of(skipped) | {"chrom": chrom, "cpg_pos": pos}
    columns |= {"n_variants": 0, "n_tests": 0, "variant_at_cpg": False}
    with atomic_path(folder.path / UNTESTED) as partial:
        write_parquet(partial, table_of(schema, columns))
