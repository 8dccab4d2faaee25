"""Which CpGs, and which cell type, an export is for."""

import logging

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import in_region, named, unnamed
from hbiqtl.errors import InputError, examples, shown
from hbiqtl.genome.contigs import count_autosomes
from hbiqtl.inputs.tables import read_ids
from hbiqtl.models.scan.responses import STATUSES
from hbiqtl.scan.dense import dense_batches
from hbiqtl.scan.locus import Batch
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Export
from hbiqtl.store.downstream import BULK

log = logging.getLogger(__name__)


def selected(settings: Export, cpgs: pa.Table, autosomes: int | None) -> np.ndarray:
    """The rows of a table of cpg_id, chrom and pos that all the options allow; at least one."""
    chosen = np.ones(len(cpgs), bool)
    if settings.cpg or settings.cpg_file:
        given = settings.cpg_ids()
        listed = read_ids(settings.cpg_file) if settings.cpg_file else []
        chosen = named(cpgs, given + listed)
        found, path = cpgs.filter(chosen), settings.cpg_file
        if absent := unnamed(found, given):
            raise InputError(f"{settings.run}: has no results for the CpG {examples(absent)}.")
        # The first line may be a header.
        if absent := unnamed(found, listed[1:]):
            log.warning("%d CpGs of %s have no results: %s", len(absent), path, examples(absent))
    if settings.region:
        autosomes = autosomes or count_autosomes(cpgs["chrom"].drop_null().unique().to_pylist())
        chosen = chosen & in_region(cpgs, settings.region, autosomes)
    if not chosen.any():
        raise InputError(f"{settings.run}: none of its CpGs is among those chosen.")
    return np.flatnonzero(chosen)


def one_cpg(run: OpenRun, settings: Export, rows: np.ndarray) -> Batch:
    """rows: of the dataset's `planned`, as `selected` gives them."""
    if len(rows) > 1:
        names = ", ".join(run.dataset.planned["cpg_id"].take(rows).to_pylist())
        raise InputError(f"--format {settings.format} is for one CpG; choose among {names}.")
    (batch,) = dense_batches(run.dataset, next(run.cpgs(rows)))
    if not len(batch.all_pairs()[0]):
        why = STATUSES[batch.responses.status[0]] if batch.responses.status[0] else "no_variants"
        name = shown(settings.cpg[0])
        raise InputError(f"{settings.run}: the CpG {name} was not tested ({why}).")
    return batch


def category_of(settings: Export, cell_types: list[str]) -> int:
    """The cell type's number; bulk comes after the last."""
    names, name = [*cell_types, BULK], settings.cell_type or BULK
    if name not in names:
        raise InputError(f"--cell-type is {shown(name)}; choose from {examples(names, 21)}.")
    return names.index(name)
