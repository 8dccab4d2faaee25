"""Which CpGs an export is for."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.cpgs import named
from hbiqtl.errors import InputError, examples
from hbiqtl.genome.contigs import count_autosomes
from hbiqtl.genome.places import Genome
from hbiqtl.inputs.probes import base_ids
from hbiqtl.inputs.tables import read_ids
from hbiqtl.settings.common import parse_region
from hbiqtl.settings.downstream import Export

log = logging.getLogger(__name__)


def is_selective(settings: Export) -> bool:
    return bool(settings.cpg or settings.cpg_file or settings.region)


def selected(settings: Export, cpgs: pa.Table, autosomes: int | None) -> np.ndarray:
    """The rows of a table of cpg_id, chrom and pos that all the options allow; at least one."""
    chosen = np.ones(len(cpgs), bool)
    if settings.cpg or settings.cpg_file:
        given = settings.cpg_ids()
        listed = read_ids(settings.cpg_file) if settings.cpg_file else []
        chosen = named(cpgs, given + listed)
        found = cpgs["cpg_id"].filter(chosen).combine_chunks()
        known = {*found.to_pylist(), *base_ids(found).to_pylist()}
        if absent := [name for name in given if name not in known]:
            raise InputError(f"{settings.run}: has no results for the CpG {examples(absent)}.")
        # The first line may be a header.
        if absent := [name for name in listed[1:] if name not in known]:
            log.warning(
                "%d CpGs of %s have no results: %s",
                len(absent),
                settings.cpg_file,
                examples(absent),
            )
    if settings.region:
        contig, start, end = parse_region(settings.region)
        names = cpgs["chrom"].drop_null().unique().to_pylist()
        genome = Genome([contig], autosomes or count_autosomes(names))
        pos = genome.places(cpgs["chrom"], pc.fill_null(cpgs["pos"], -1).to_numpy())
        chosen = chosen & (pos >= start) & (pos <= end)
    if not chosen.any():
        raise InputError(f"{settings.run}: none of its CpGs is among those chosen.")
    return np.flatnonzero(chosen)
