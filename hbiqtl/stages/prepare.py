"""`hbiqtl prepare`: fill the cache."""

from hbiqtl.scan.preparation import fill_cache, open_dataset
from hbiqtl.settings.scan import Prepare


def run(settings: Prepare) -> str:
    dataset = open_dataset(settings)
    fill_cache(dataset)
    return (
        f"Prepared {len(dataset.planned):,} CpGs of {len(dataset.cohort.samples):,} samples in "
        f"{dataset.cache.path}. Up to {len(dataset.chunks):,} shards can share the scan."
    )
