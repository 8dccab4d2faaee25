"""Priors from the donors' own genotypes and methylation."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs, reasons_to_skip
from hbiqtl.dataset.genotypes import StoredGenotypes
from hbiqtl.dataset.methylation import Survey, require_positions, stored_methylation, survey
from hbiqtl.dataset.sources import Sources
from hbiqtl.errors import InputError
from hbiqtl.genome.places import window_bounds
from hbiqtl.inputs.donors import Donors, read_donors
from hbiqtl.inputs.genotypes import GenotypeFiles
from hbiqtl.inputs.value_range import SCALE_NAMES
from hbiqtl.models.priors.adjustment import Adjustment
from hbiqtl.models.priors.regression import donor_design
from hbiqtl.models.scan.design import Design
from hbiqtl.parallel.tasks import run_tasks, worker_count
from hbiqtl.priors.donor_chunks import Build, CellType, DonorChunk, select_chunk, store_chunk
from hbiqtl.priors.folder import PriorsData
from hbiqtl.priors.matching import match_sites
from hbiqtl.scan.plan import plan_chunks, worker_bytes
from hbiqtl.settings.priors import Priors
from hbiqtl.store.cache import Cache
from hbiqtl.store.tables import rows_column, write_arrow

log = logging.getLogger(__name__)

MIN_DONORS = 10
"""Beyond one for each covariate."""


def from_donors(
    settings: Priors, files: GenotypeFiles, data: PriorsData, scratch: Path
) -> dict[str, Any]:
    """Fill `data`, and return the notes for its record."""
    cohorts = {
        name: read_donors(path, settings, files.samples, scratch)
        for name, path in settings.sorted.items()
    }
    designs = [_design(name, cohort, settings) for name, cohort in cohorts.items()]
    donors = sorted({donor for cohort in cohorts.values() for donor in cohort.ids})
    cache = Cache(scratch)
    sources = Sources(cache, {"genotypes": list(map(cache.fingerprint, files.files))})
    genotypes = StoredGenotypes(sources, settings, donors)
    types, indexes, notes = [], [], {}
    for (name, cohort), design in zip(cohorts.items(), designs, strict=True):
        matrix = cohort.matrix
        # Bisulfite files name their own positions, even where another type needs a manifest.
        positions = None if matrix.has_positions else settings.positions
        ids, threads = cohort.methylation_ids, worker_count(settings)
        methylation = stored_methylation(cache, name, ids, lambda: matrix, threads)  # noqa: B023
        found = survey(cohort.path, methylation.blocks(), len(ids), positions, settings.first_base)
        scale = found.value_range.scale(cohort.path, settings.scale)
        log.info("%s: %d donors, %s", name, len(cohort.ids), SCALE_NAMES[scale])
        found = found.for_species(genotypes.reader.autosomes)
        index, skipped = _testable(found, cohort, settings, genotypes.reader.contigs)
        columns = np.searchsorted(donors, cohort.ids)
        types.append(CellType(methylation, scale, design, columns))
        indexes.append(index)
        notes[name] = {
            "donors": cohort.ids,
            "samples_dropped": {why: len(ids) for why, ids in cohort.dropped.items()},
            "covariates": cohort.covariate_names,
            "scale": scale,
            "cpgs_skipped": skipped,
        }

    build = Build(settings, replace(genotypes), types, scratch / "sites.arrow", data)
    chunks, needed = _plan(build, indexes)
    cpgs, tests, histogram = 0, 0, 0
    variants: Counter[str] = Counter()
    for tally in run_tasks(partial(store_chunk, build), chunks, settings, "Sorted cells", needed):
        cpgs, tests, histogram = cpgs + tally.cpgs, tests + tally.tests, histogram + tally.histogram
        variants += tally.variants
    adjustments = _adjustments(settings, np.asarray(tests), np.asarray(histogram), variants)
    select = partial(select_chunk, build, adjustments)
    strong = sum(run_tasks(select, chunks, settings, "Weights", needed))

    arrays: dict[str, np.ndarray] = {}
    for k, (kind, adjustment) in enumerate(zip(types, adjustments, strict=True)):
        arrays |= {f"basis_{k}": kind.design.basis, f"columns_{k}": kind.columns}
        if adjustment.q_values is not None:
            arrays[f"q_values_{k}"] = adjustment.q_values
    data.write_types(arrays)
    for own, counts in zip(notes.values(), np.c_[cpgs, tests, strong].tolist(), strict=True):
        own |= dict(zip(("cpgs", "pairs_tested", "strong_pairs"), counts, strict=True))
    return {
        "source": "individuals",
        "types": notes,
        "donors": donors,
        "as_is": settings.scale == "as-is",
        "window": settings.window,
        "variants": dict(sorted(variants.items())),
        "parts": [(chunk.contig, chunk.first_pos, chunk.last_pos) for chunk in chunks],
    }


def _design(name: str, cohort: Donors, settings: Priors) -> Design:
    require_positions(cohort.matrix, settings.positions)
    design, redundant = donor_design(cohort.covariates)
    needed = MIN_DONORS + len(design.basis) - 1
    if len(cohort.ids) < needed:
        raise InputError(
            f"{cohort.path}: {len(cohort.ids)} donors are in all the files, but with "
            f"{len(cohort.covariate_names)} covariates a type needs at least {needed}."
        )
    for reason, samples in cohort.dropped.items():
        log.info("%s: samples dropped, %s: %d", name, reason, len(samples))
    for note in cohort.notes:
        log.info("%s: %s", name, note)
    if redundant:
        names = ", ".join(cohort.covariate_names[i] for i in redundant)
        log.info("%s: redundant covariates dropped: %s", name, names)
    return design


def _testable(
    methylation: Survey, cohort: Donors, settings: Priors, contigs: dict[str, str]
) -> tuple[dict[str, Cpgs], dict[str, int]]:
    """The CpGs to test by contig, and how many are not, by reason."""
    reasons = reasons_to_skip(methylation, settings, contigs)
    left, skipped = np.ones(len(methylation.index), bool), {}
    for reason, mask in reasons.items():
        if count := int(np.count_nonzero(mask & left)):
            skipped[reason] = count
        left &= ~mask
    if not left.any():
        detail = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
        raise InputError(f"{cohort.path}: no CpG is left to test ({detail}).")
    index = methylation.index.filter(pa.array(left))
    return {cpgs.contig: cpgs for cpgs in Cpgs.by_contig(index)}, skipped


def _plan(build: Build, indexes: list[dict[str, Cpgs]]) -> tuple[list[DonorChunk], int]:
    """Write the sites of all types together. Returns the chunks, and a worker's bytes."""
    contigs, tables, window = [], [], build.settings.reach()
    for contig in sorted({contig for index in indexes for contig in index}):
        sites = _union([index[contig] for index in indexes if contig in index])
        rows = np.full((len(sites), len(indexes)), -1)
        for k, index in enumerate(indexes):
            if own := index.get(contig):
                found = match_sites(sites.pos, sites.ids, own.pos, own.ids)
                rows[:, k] = np.append(own.row, -1)[found]
        contigs.append(sites)
        columns = {"pos": pa.array(sites.pos), "rows": rows_column(rows)}
        tables.append(pa.table({"cpg_id": sites.ids} | columns))
    write_arrow(build.sites, pa.concat_tables(tables))

    # A worker holds the dosages several times over, once in double precision.
    width = 3 * len(build.genotypes.samples)
    variants = build.genotypes.decode(contigs, window, build.settings)
    plan = plan_chunks((window_bounds(variants[c.contig], c.pos, window) for c in contigs), width)
    ends, pos = np.cumsum([len(c) for c in contigs]), np.concatenate([c.pos for c in contigs])
    chunks: list[DonorChunk] = []
    for number, (start, stop, *_) in enumerate(plan):
        contig = contigs[np.searchsorted(ends, start, "right")].contig
        seen = chunks[-1].last_pos + window if chunks and chunks[-1].contig == contig else -1
        first, last = int(pos[start]), int(pos[stop - 1])
        chunks.append(DonorChunk(number, contig, start, stop, first, last, seen))
    return chunks, worker_bytes(plan, width)


def _union(types: Sequence[Cpgs]) -> Cpgs:
    sites = types[0]
    for own in types[1:]:
        new = np.ones(len(own) + 1, bool)
        new[match_sites(sites.pos, sites.ids, own.pos, own.ids)] = False
        pos = np.concatenate([sites.pos, own.pos[new[:-1]]])
        ids = pa.concat_arrays([sites.ids, own.ids.filter(pa.array(new[:-1]))])
        order = np.argsort(pos, kind="stable")
        sites = Cpgs(sites.contig, ids.take(pa.array(order)), pos[order], order)
    return sites


def _adjustments(
    settings: Priors, tests: np.ndarray, histogram: np.ndarray, variants: Counter[str]
) -> list[Adjustment]:
    for path, count in zip(settings.sorted.values(), tests, strict=True):
        if not count:
            detail = ", ".join(f"{number:,} {reason}" for reason, number in variants.items())
            raise InputError(
                f"{path}: no CpG has enough values and a variant to test in "
                f"{settings.genotypes[0]} (variants nearby: {detail or 'none'}). Check the genome "
                "builds and the filters."
            )
    if settings.adjust == "bh":
        return list(map(Adjustment.benjamini_hochberg, tests.tolist(), histogram))
    return list(map(Adjustment, tests.tolist()))
