"""`hbiqtl prepare`: build the dataset."""

from hbiqtl.priors.lookup import open_priors
from hbiqtl.result import Result
from hbiqtl.scan.preparation import inspect_study, prepare
from hbiqtl.settings.scan import Prepare


def run(settings: Prepare) -> Result:
    inspection, sources = inspect_study(settings)
    priors = open_priors(settings, inspection.cohort.cell_types)
    dataset, chunks = prepare(inspection, sources, settings)
    if priors:
        priors.describe(dataset)
    notes = {"cpgs": len(dataset.planned), "samples": len(dataset.samples), "chunks": len(chunks)}
    summary = (
        f"Prepared {notes['cpgs']:,} CpGs of {notes['samples']:,} samples in "
        f"{sources.cache.path}. Up to {len(chunks):,} shards can share the scan."
    )
    return Result(summary, sources.cache.path, notes)
