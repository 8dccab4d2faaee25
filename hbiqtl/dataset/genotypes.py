"""Genotypes with whatever index they need kept in the cache, never beside the user's files."""

import functools
from collections.abc import Sequence

from hbiqtl.inputs.genotypes import GenotypeFiles, Genotypes, build_index, open_genotypes
from hbiqtl.settings.common import VariantFilters
from hbiqtl.store.cache import Cache


def cached_genotypes(
    cache: Cache, files: GenotypeFiles, samples: Sequence[str], filters: VariantFilters
) -> Genotypes:
    index = None
    if files.needs_index:
        key = [cache.fingerprint(path)["digest"] for path in files.files]
        index = cache.entry("genotypes", key, functools.partial(build_index, files))
    return open_genotypes(files, index, samples, filters)
