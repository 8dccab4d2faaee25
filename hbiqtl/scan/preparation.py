"""What `prepare` and `fit` both do before any chunk is scanned."""

import logging

from hbiqtl.dataset.build import DROPPED_SAMPLES, open_dataset, sources_of
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.dataset.estimates import ancestry_warning, describe
from hbiqtl.dataset.inspection import Inspection, inspect_inputs
from hbiqtl.dataset.sources import Sources
from hbiqtl.inputs.value_range import SCALE_NAMES
from hbiqtl.scan.plan import plan_chunks
from hbiqtl.settings.scan import Prepare
from hbiqtl.store.cache import Cache
from hbiqtl.store.run import Chunk

log = logging.getLogger(__name__)


def inspect_study(settings: Prepare) -> tuple[Inspection, Sources]:
    """Check the inputs and fingerprint them. Nothing long happens yet."""
    inspection = inspect_inputs(settings)
    cache = Cache(settings.cache.absolute()) if settings.cache else Cache.beside(settings.out)
    return inspection, sources_of(inspection, cache)


def prepare(
    inspection: Inspection, sources: Sources, settings: Prepare
) -> tuple[Dataset, list[Chunk]]:
    """Build the dataset and plan the scan, and log each decision made on the way."""
    cohort = inspection.cohort
    for reason, samples in cohort.dropped.items():
        log.info("Samples dropped, %s: %d", reason, len(samples))
    for note in cohort.notes:
        log.info("%s", note)

    dataset = open_dataset(sources, inspection.settings, settings, inspection)
    if cohort.dropped:
        log.info("The dropped samples are listed in %s", dataset.folder / DROPPED_SAMPLES)
    log.info("Genotypes are read from %s", dataset.record["dosage_field"])
    log.info("Methylation is %s", SCALE_NAMES[dataset.scale])
    origin = f"from {settings.kinship}" if settings.kinship else "found in the genotypes"
    log.info("Allowing for %d pairs of relatives %s", dataset.record["related_pairs"], origin)
    if unseen := dataset.record["relatives_unseen"]:
        log.info("The genotypes span too little to reveal %s; --kinship can name them", unseen)
    _log_terms(dataset)

    chunks = plan_chunks(dataset.windows(), len(dataset.samples), settings.chunk_pairs)
    log.info("%s CpGs to scan, in %d chunks", f"{len(dataset.planned):,}", len(chunks))
    return dataset, chunks


def _log_terms(dataset: Dataset) -> None:
    record = dataset.record
    for line in describe(record["estimated"]) + record["notes"]:
        log.info("%s", line)
    for path in sorted(dataset.folder.glob("estimated_*.tsv")):
        log.info("Each sample's estimates are in %s", path)
    sizes = (len(record[name]) for name in ("samples", "cell_types", "covariates"))
    log.info("%d samples, %d cell types and %d covariates are in the model", *sizes)
    if record["covariates_dropped"]:
        log.info("Redundant covariates dropped: %s", ", ".join(record["covariates_dropped"]))
    if warning := ancestry_warning(record["estimated"]):
        log.warning("%s", warning)
