"""What `prepare` and `fit` both do before any chunk is scanned."""

import logging

import pyarrow as pa

from hbiqtl.dataset.dataset import Dataset
from hbiqtl.inputs.value_range import SCALE_NAMES
from hbiqtl.parallel.tasks import in_background, worker_count
from hbiqtl.settings.common import Resources
from hbiqtl.settings.scan import Prepare, Scan
from hbiqtl.store.cache import Cache

log = logging.getLogger(__name__)


def open_dataset(settings: Prepare) -> Dataset:
    """Check the inputs and fingerprint them. Nothing long happens yet."""
    cache = Cache(settings.cache) if settings.cache else Cache.beside(settings.out)
    return Dataset(settings, cache, worker_count(settings))


def fill_cache(dataset: Dataset) -> None:
    """Build all that workers need, and log each decision made on the way."""
    cohort, inspection = dataset.cohort, dataset.inspection
    log.info(
        "%d samples, %d cell types, %d covariates",
        len(cohort.samples),
        len(cohort.cell_types),
        len(inspection.covariates_used),
    )
    for reason, samples in cohort.dropped.items():
        log.info("Samples dropped, %s: %d", reason, len(samples))
    for note in cohort.notes:
        log.info("%s", note)
    if inspection.covariates_dropped:
        log.info("Redundant covariates dropped: %s", ", ".join(inspection.covariates_dropped))
    log.info("Genotypes are read from %s", dataset.genotypes.field)
    # With a core to spare, a worker looks for relatives while this process parses methylation.
    tasks = (
        [(dataset.settings, dataset.cache)]
        if dataset.threads > 1 and cohort.kinship is None
        else []
    )
    with in_background(_cache_relatives, tasks, Resources(jobs=dataset.threads)) as results:
        log.info("Methylation is %s", SCALE_NAMES[dataset.scale])
        list(results)
    _log_relatives(dataset)
    log.info("%s CpGs to scan, in %d chunks", f"{len(dataset.planned):,}", len(dataset.chunks))
    # Workers are forked from this process, and would each carry what Arrow has set aside.
    pa.default_memory_pool().release_unused()


def _cache_relatives(task: tuple[Scan, Cache]) -> int:
    return len(Dataset(*task).relatives.pairs)


def _log_relatives(dataset: Dataset) -> None:
    count, unseen = len(dataset.relatives.pairs), dataset.relatives.closest_unseen()
    if dataset.settings.kinship:
        log.info("Allowing for %d pairs of relatives from %s", count, dataset.settings.kinship)
    else:
        log.info("Allowing for %d pairs of relatives found in the genotypes", count)
    if unseen:
        log.info("The genotypes span too little to reveal %s; --kinship can name them", unseen)
