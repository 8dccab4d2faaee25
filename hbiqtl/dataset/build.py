"""From the user's files to a dataset: the one place where a scan's inputs are decoded."""

import functools
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.dataset import Dataset, methylation_of
from hbiqtl.dataset.estimates import Estimates, Measurements, estimate
from hbiqtl.dataset.genotypes import StoredGenotypes
from hbiqtl.dataset.inspection import Inspection, inspect_inputs
from hbiqtl.dataset.methylation import Survey, survey
from hbiqtl.dataset.selection import select_cpgs
from hbiqtl.dataset.sources import Sources
from hbiqtl.dataset.spread import VARIANTS, Spread, load_relatives, spread_entry
from hbiqtl.genome.places import window_bounds
from hbiqtl.inputs.files import first_bytes
from hbiqtl.inputs.local_covariates import LocalCovariates
from hbiqtl.models.cohort.components import MAX_FITTED, unrelated
from hbiqtl.models.cohort.relatives import Relatives
from hbiqtl.parallel.resources import core_count, memory_budget, require_memory
from hbiqtl.parallel.tasks import in_background
from hbiqtl.settings.common import Resources
from hbiqtl.settings.scan import Scan
from hbiqtl.store.atomic import write_json
from hbiqtl.store.cache import Cache
from hbiqtl.store.folder import provenance
from hbiqtl.store.tables import write_arrow
from hbiqtl.store.tsv import write_tsv

log = logging.getLogger(__name__)

OF_THE_SCAN = ("priors", "genes", "shrinkage", "keep", "tolerance", "chunk_pairs")
"""Settings that leave the dataset as it is."""
DROPPED_SAMPLES = "dropped_samples.tsv"
_DROPPED = pa.schema({"sample": pa.string(), "reason": pa.string()})
BASE_BYTES = 450 * 2**20
"""Python and its libraries, with one thread's parse buffers or the tiles of a matrix product."""
THREAD_BYTES, CPG_BYTES = 200 * 2**20, 250
PARQUET_COLUMN_BYTES = 64 * 2**10


def building_bytes(inspection: Inspection) -> int:
    """What building a dataset needs in one process, beside decoding the genotypes."""
    n, matrix = len(inspection.cohort.samples), inspection.matrix
    # The spread of variants exists twice while it is searched, as do the products of people.
    people = int(2.5 * VARIANTS * n) + 16 * min(n, MAX_FITTED) ** 2
    is_parquet = first_bytes(matrix.path).startswith(b"PAR1")
    pages = is_parquet * PARQUET_COLUMN_BYTES * len(matrix.samples)
    return BASE_BYTES + people + pages + CPG_BYTES * matrix.estimated_rows()


def sources_of(inspection: Inspection, cache: Cache) -> Sources:
    files = inspection.settings.input_files() | {"genotypes": inspection.genotype_files.files}
    return Sources(cache, {name: list(map(cache.fingerprint, own)) for name, own in files.items()})


def open_dataset(
    sources: Sources, settings: Scan, resources: Resources, inspection: Inspection | None = None
) -> Dataset:
    """The dataset in the cache, built first if it is absent or damaged.

    settings: with their defaults filled in. inspection: of the same settings, if it is at hand.
    """
    names = sorted(sources.inputs.keys() - set(OF_THE_SCAN))
    values = Scan.from_json(settings.to_json()).result_settings()
    key = [
        {n: v for n, v in values.items() if n not in OF_THE_SCAN},
        names,
        sources.digests(*names),
    ]

    def build(folder: Path) -> None:
        inspected = inspection or inspect_inputs(
            replace(sources.current(settings, *names), priors=None, genes=None)
        )
        _build(folder, sources, settings, inspected, resources)

    return Dataset(sources.cache.entry("dataset", key, build), sources, settings)


def _build(
    folder: Path, sources: Sources, settings: Scan, inspection: Inspection, resources: Resources
) -> None:
    cohort, window = inspection.cohort, settings.reach()
    genotypes = StoredGenotypes(sources, settings, cohort.samples)
    needed = building_bytes(inspection)
    require_memory(resources, needed)
    # The workers start, and one looks for relatives, while this process parses the methylation.
    work = functools.partial(spread_entry, finds_kin=cohort.kinship is None)
    with in_background(work, [genotypes], resources, needed) as gathered:
        spare = memory_budget(resources)[0] - 2 * needed
        threads = min(core_count(resources), 1 + max(spare, 0) // THREAD_BYTES)
        surveyed = _survey_entry(sources, settings, inspection, threads)
        [spread] = gathered
    if cohort.kinship is None:
        relatives = load_relatives(spread)
    else:
        relatives = Relatives(np.column_stack(cohort.kinship[:2]), cohort.kinship[2], 0)
    methylation = Survey.load(surveyed)
    scale = methylation.value_range.scale(inspection.settings.methylation, settings.scale)
    selection = select_cpgs(inspection, methylation, genotypes.reader)
    selection.require_any()
    data = Measurements(
        methylation.for_species(genotypes.reader.autosomes),
        methylation_of(sources, settings, cohort.methylation_ids, 1).values,
        scale,
        Spread.load(spread),
        genotypes.reader,
        unrelated(len(cohort.samples), relatives.pairs),
    )
    estimates = estimate(inspection, data)
    del data
    _save_terms(folder, inspection, estimates, relatives)

    contigs = list(Cpgs.by_contig(selection.planned))
    variants = genotypes.decode(contigs, window, resources)
    bounds = np.hstack([window_bounds(variants[cpgs.contig], cpgs.pos, window) for cpgs in contigs])
    planned = selection.planned.append_column("first", [bounds[0]]).append_column(
        "stop", [bounds[1]]
    )
    if cohort.local is not None:
        segments = _save_local(folder, cohort.local, contigs, len(cohort.samples))
        planned = planned.append_column("segment", [segments])
    write_arrow(folder / "planned.arrow", planned)
    write_arrow(folder / "skipped.arrow", selection.skipped)
    dropped = [{"sample": one, "reason": why} for why, own in cohort.dropped.items() for one in own]
    write_tsv(folder / DROPPED_SAMPLES, pa.Table.from_pylist(dropped, _DROPPED), exact=True)
    built_from = [surveyed, spread, sources.cache.place("index", sources.digests("genotypes"))]
    record = _describe(inspection, estimates) | {
        "scale": scale,
        "repeated_rows": methylation.value_range.cpgs - len(methylation.index),
        "contigs": genotypes.reader.contigs,
        "autosomes": genotypes.reader.autosomes,
        "dosage_field": genotypes.reader.field,
        "related_pairs": len(relatives.pairs),
        "relatives_unseen": relatives.closest_unseen(),
        "built_from": [entry.name for entry in built_from],
    }
    write_json(folder / "dataset.json", provenance() | record)


def _survey_entry(sources: Sources, settings: Scan, inspection: Inspection, threads: int) -> Path:
    ids, now = inspection.cohort.methylation_ids, inspection.settings
    methylation = functools.partial(methylation_of, sources, settings, ids, threads)

    def build(folder: Path) -> None:
        blocks = methylation().blocks()
        survey(now.methylation, blocks, len(ids), now.positions, now.first_base).save(folder)

    methylation()
    key = [sources.digests("methylation", "positions"), ids, now.first_base]
    entry = sources.cache.entry("cpgs", key, build)
    # Arrow would keep what parsing and sorting took, on top of all that follows.
    pa.default_memory_pool().release_unused()
    return entry


def _save_terms(
    folder: Path, inspection: Inspection, estimates: Estimates, relatives: Relatives
) -> None:
    """The arrays for the scan, and what was estimated as tables that `fit` can be given."""
    cohort, terms = inspection.cohort, estimates.terms
    design = terms.design.with_relatives(relatives.pairs, relatives.relationship)
    for name, values in (design._asdict() | {"covariates": terms.covariates}).items():
        np.save(folder / f"{name}.npy", values)
    shares = dict(zip(cohort.cell_types, design.proportions, strict=True))
    tables = {
        "proportions": shares if inspection.panels else {},
        "covariates": estimates.covariates,
    }
    for name, columns in tables.items():
        if columns:
            table = pa.table([cohort.samples, *columns.values()], ["donor_id", *columns])
            write_tsv(folder / f"estimated_{name}.tsv", table, exact=True)


def _save_local(
    folder: Path, local: LocalCovariates, contigs: list[Cpgs], n_samples: int
) -> np.ndarray:
    """Save the segments that hold a CpG, and return each CpG's place among them."""
    segments = np.concatenate([local.segment_of(cpgs.contig, cpgs.pos) for cpgs in contigs])
    used, places = np.unique(segments, return_inverse=True)
    header = {
        "descr": "<f8",
        "fortran_order": False,
        "shape": (len(used), n_samples, len(local.names)),
    }
    with (folder / "local_covariates.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(local.values(segment).tobytes() for segment in used)
    return places


def _describe(inspection: Inspection, estimates: Estimates) -> dict[str, Any]:
    cohort = inspection.cohort
    return {
        "samples": cohort.samples,
        "methylation_ids": cohort.methylation_ids,
        "cell_types": cohort.cell_types,
        "covariates": estimates.terms.names,
        "covariates_dropped": estimates.terms.dropped,
        "estimated": estimates.record,
        "notes": estimates.notes,
        "local_covariates": cohort.local.names if cohort.local else [],
    }
