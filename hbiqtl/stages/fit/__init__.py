"""`hbiqtl fit`: the scan."""

import logging
import uuid
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl import __version__
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.errors import InputError
from hbiqtl.parallel.resources import require_memory
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.priors.lookup import open_priors
from hbiqtl.scan.completion import require_complete
from hbiqtl.scan.plan import assign_shards, worker_bytes
from hbiqtl.scan.preparation import fill_cache, open_dataset
from hbiqtl.settings.scan import Fit
from hbiqtl.stages.fit.chunk import Job, scan_chunk
from hbiqtl.stages.fit.finish import finish, summary
from hbiqtl.store import schemas
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.fingerprints import digest_of
from hbiqtl.store.folder import provenance
from hbiqtl.store.run import UNTESTED, RunFolder
from hbiqtl.store.tables import table_of, write_parquet

log = logging.getLogger(__name__)

# Left out of run.json, so that every shard would write the same record and only the first does.
PER_JOB = ("shard", "overwrite", "jobs", "memory", "scheduler")


def run(settings: Fit) -> str:
    folder = RunFolder(settings.out)
    folder.require_room()
    dataset = open_dataset(settings)
    if not settings.overwrite:
        folder.require_compatible(dataset.settings.result_settings(), dataset.inputs)
    priors = open_priors(dataset)
    fill_cache(dataset)
    needed = worker_bytes(dataset.chunks, len(dataset.cohort.samples))
    require_memory(settings, needed)
    shard, n_shards = settings.shard_numbers()
    scan = _scan_record(dataset, settings) | {"priors": priors.describe() if priors else None}
    with folder.lock():
        # A shard never restarts the same scan: its fellows may have finished it a moment ago.
        folder.start(scan, settings.overwrite, restart=settings.overwrite and not settings.shard)
        if not (folder.path / UNTESTED).exists():
            _write_untested(dataset, folder)

    shards = assign_shards(folder.scan["chunk_costs"], n_shards)
    own = [chunk for chunk, owner in enumerate(shards) if owner == shard]
    waiting = [chunk for chunk in own if folder.chunk_counts(chunk) is None]
    if len(waiting) < len(own):
        log.info("%d of %d chunks are already done", len(own) - len(waiting), len(own))
    # Dearest first, so that no worker is left with a long chunk at the end.
    waiting.sort(key=lambda chunk: -dataset.chunks[chunk].cost)
    job = Job(folder.path.absolute(), dataset.cache.path.absolute(), uuid.uuid4().hex)
    for _ in run_tasks(scan_chunk, [(job, chunk) for chunk in waiting], settings, "Scan", needed):
        pass

    with folder.lock():
        folder.require_unreplaced()
        owed = folder.chunks_owed()
        if not owed:
            return summary(folder, finish(dataset, folder, settings))
    return f"Shard {shard}/{n_shards} is done. Other shards still owe {owed:,} chunks."


def require_same_scan(settings: Fit) -> None:
    """Refuse, as `run` would, a folder that holds a scan of other inputs or settings."""
    folder = RunFolder(settings.out)
    if folder.stored_scan() is not None:
        dataset = open_dataset(settings)
        folder.require_compatible(dataset.settings.result_settings(), dataset.inputs)


def is_done(settings: Fit) -> bool:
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


def _scan_record(dataset: Dataset, settings: Fit) -> dict[str, Any]:
    cohort, inspection = dataset.cohort, dataset.inspection
    return provenance() | {
        "id": digest_of([__version__, dataset.identity(), dataset.chunks]),
        "path": str(settings.out.resolve()),
        "settings": {
            name: value for name, value in dataset.settings.to_json().items() if name not in PER_JOB
        },
        "result_settings": dataset.settings.result_settings(),
        "inputs": dataset.inputs,
        "scale": dataset.scale,
        "dosage_field": dataset.genotypes.field,
        "cell_types": dataset.cell_types,
        "mean_proportions": cohort.proportions.mean(axis=0).tolist(),
        "sd_proportions": cohort.proportions.std(axis=0, ddof=1).tolist(),
        "relative_standard_errors": dataset.design.relative_standard_errors().tolist(),
        "shrinkage": inspection.shrinkage.tolist(),
        "covariates": inspection.covariates_used,
        "covariates_dropped": inspection.covariates_dropped,
        "local_covariates": cohort.local.names if cohort.local else [],
        "related_pairs": len(dataset.design.related),
        "notes": cohort.notes,
        "sample_overlap": cohort.overlap,
        "samples_dropped": {why: len(ids) for why, ids in cohort.dropped.items()},
        "samples_incomplete": cohort.incomplete,
        "samples": cohort.samples,
        "shards": settings.shard_numbers()[1],
        "chunk_costs": [round(chunk.cost) for chunk in dataset.chunks],
    }


def _write_untested(dataset: Dataset, folder: RunFolder) -> None:
    skipped, contigs = dataset.skipped(), dataset.genotypes.contigs
    schema = schemas.cpg_stats(dataset.cell_types)
    # A contig has one spelling in the results: the genotypes', where they have it.
    known = pc.index_in(skipped["contig"], pa.array(list(contigs), pa.string()))
    chrom = pc.coalesce(pa.array(list(contigs.values()), pa.string()).take(known), skipped["chrom"])
    columns = {field.name: pa.nulls(len(skipped), field.type) for field in schema} | {
        "cpg_id": skipped["cpg_id"],
        "chrom": chrom,
        "cpg_pos": pc.if_else(skipped["contig"].is_valid(), skipped["pos"], None),
        "status": skipped["status"],
        "n_variants": pa.repeat(0, len(skipped)),
        "variant_at_cpg": pa.repeat(False, len(skipped)),
    }
    with atomic_path(folder.path / UNTESTED) as partial:
        write_parquet(partial, table_of(schema, columns))
