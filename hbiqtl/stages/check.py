"""`hbiqtl check`: what a scan would analyse and cost, from the heads of the files."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.inspection import Inspection, inspect_inputs
from hbiqtl.dataset.methylation import Survey, survey
from hbiqtl.dataset.selection import Selection, select_cpgs
from hbiqtl.errors import examples
from hbiqtl.inputs.genotypes import Genotypes, open_genotypes
from hbiqtl.inputs.matrix import Block
from hbiqtl.inputs.value_range import SCALE_NAMES
from hbiqtl.parallel.tasks import worker_count
from hbiqtl.result import size_text, text_table
from hbiqtl.scan import costs
from hbiqtl.scan.plan import Chunk, plan_chunks, worker_bytes
from hbiqtl.settings.scan import Check

VALUES_READ = 50_000_000
VARIANTS_READ = 1_000
HARD_TO_RESOLVE = 20
"""A type whose standard error is this many times the bulk's shows only very large effects."""


@dataclass(frozen=True)
class _Head:
    """The start of the methylation file, or all of a small one."""

    survey: Survey
    selection: Selection
    whole: bool
    rows: int
    """In the whole file; estimated unless it was all read."""


def run(settings: Check) -> str:
    inspection = inspect_inputs(settings)
    head = _read_head(inspection, worker_count(settings))
    chunks, passing = _plan(inspection, head)
    sections = [
        _samples(inspection),
        _genotypes(inspection, passing),
        _methylation(inspection, head),
        _design(inspection),
        _cell_types(inspection),
        _estimates(settings, inspection, head, chunks, passing),
    ]
    return "\n\n".join(sections)


def _read_head(inspection: Inspection, threads: int) -> _Head:
    matrix, settings, whole = inspection.matrix, inspection.settings, True
    samples = inspection.cohort.methylation_ids

    def first_blocks() -> Iterator[Block]:
        nonlocal whole
        rows = 0
        for block in matrix.blocks(samples, threads):
            if rows * len(matrix.samples) >= VALUES_READ:
                whole = False
                return
            rows += len(block.values)
            yield block

    found = survey(matrix.path, first_blocks(), len(samples), settings.positions)
    if not whole:
        # The CpGs that were asked for may lie further on.
        everything = dataclasses.replace(settings, cpg=(), region=None)
        inspection = dataclasses.replace(inspection, settings=everything)
    selection = select_cpgs(inspection, found, inspection.genotype_files.contigs)
    # Without an index, the genotypes may have contigs that a glance does not show.
    unsure = inspection.genotype_files.needs_index and "contig_absent" in selection.skipped_counts()
    if whole and not unsure:
        selection.require_any()
    return _Head(found, selection, whole, len(found.index) if whole else matrix.estimated_rows())


def _plan(inspection: Inspection, head: _Head) -> tuple[list[Chunk], float | None]:
    """Chunks for the CpGs read, and the share of variants that pass, if it is known."""
    files, settings, cohort = inspection.genotype_files, inspection.settings, inspection.cohort
    contigs = list(Cpgs.by_contig(head.selection.planned))
    if files.needs_index:
        # Take the records to be spread evenly over the stretches that the CpGs span.
        span = sum(np.ptp(cpgs.pos) + 2 * settings.window + 1 for cpgs in contigs) * _growth(head)
        density, passing = files.estimated_records / max(span, 1), None

        def cumulative(contig: str, positions: np.ndarray) -> np.ndarray:
            return positions * density
    else:
        genotypes = open_genotypes(files, None, cohort.genotype_ids, settings)
        cumulative, passing = genotypes.cumulative_variants, _pass_rate(genotypes)
    n_samples = len(cohort.samples)
    return plan_chunks(
        contigs, cumulative, settings.window, n_samples, settings.chunk_pairs
    ), passing


def _pass_rate(genotypes: Genotypes) -> float | None:
    parts = list(genotypes.spread(VARIANTS_READ))
    passed = sum(map(len, parts))
    dropped = sum(len(positions) for part in parts for positions in part.dropped.values())
    return passed / (passed + dropped) if passed else None


def _growth(head: _Head) -> float:
    return max(head.rows / len(head.survey.index), 1)


def _samples(inspection: Inspection) -> str:
    cohort = inspection.cohort
    rows = [(entry["file"], entry["samples"], entry["used"]) for entry in cohort.overlap]
    lines = [text_table(["File", "Samples", "Used"], rows)]
    lines += [
        f"Dropped, {why}: {len(ids):,} ({examples(ids, 3)})" for why, ids in cohort.dropped.items()
    ]
    return "\n".join(lines + cohort.notes)


def _genotypes(inspection: Inspection, passing: float | None) -> str:
    files = inspection.genotype_files
    if files.needs_index:
        filters = "`fit` will index them in its cache"
    elif passing is None:
        filters = "a sample of the autosomes has none that pass the filters"
    else:
        filters = f"about {passing:.0%} pass the filters"
    return (
        f"Genotypes: about {files.estimated_records:,} records; {filters}\n"
        f"  Dosage field: {files.field(inspection.settings.dosage_field)}\n"
        f"  Contigs: {examples(list(files.contigs.values()), 25) or 'none in the header'}"
    )


def _methylation(inspection: Inspection, head: _Head) -> str:
    settings, index = inspection.settings, head.survey.index
    scale = head.survey.value_range.scale(settings.methylation, settings.scale)
    extent = f"{head.rows:,} CpGs"
    if not head.whole:
        extent = f"about {extent}; what follows is for the first {len(index):,}"
    counts = {"to be scanned": len(head.selection.planned)} | head.selection.skipped_counts()
    return "\n".join(
        [
            f"Methylation: {extent}",
            f"  Scale: {SCALE_NAMES[scale]}",
            f"  Contigs: {examples(index['chrom'].drop_null().unique().to_pylist(), 25)}",
            "  CpGs: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()),
        ]
    )


def _design(inspection: Inspection) -> str:
    cohort, design = inspection.cohort, inspection.design
    lines = [
        f"Design: {design.n_samples:,} samples, {design.n_types} cell types and "
        f"{len(inspection.covariates_used)} covariates leave "
        f"{design.residual_df:,} degrees of freedom",
        f"  Covariates: {', '.join(inspection.covariates_used) or 'none'}",
        f"  Dropped as redundant: {', '.join(inspection.covariates_dropped) or 'none'}",
    ]
    if cohort.local is not None:
        lines.append(f"  Local covariates: {', '.join(cohort.local.names)}")
    relatives = "`fit` looks for them in the genotypes"
    if cohort.kinship is not None:
        relatives = f"{len(cohort.kinship[0]):,} pairs in {inspection.settings.kinship}"
    return "\n".join([*lines, f"  Relatives: {relatives}"])


def _cell_types(inspection: Inspection) -> str:
    cohort, errors = inspection.cohort, inspection.design.relative_standard_errors()
    means, spreads = cohort.proportions.mean(axis=0), cohort.proportions.std(axis=0, ddof=1)
    rows = [
        (name, f"{mean:.3f}", f"{sd:.3f}", b, f"{error:.1f}")
        for name, mean, sd, b, error in zip(
            cohort.cell_types, means, spreads, inspection.shrinkage, errors, strict=True
        )
    ]
    lines = [text_table(["Cell type", "Mean share", "SD", "Shrinkage b", "SE / bulk SE"], rows)]
    if rare := [cohort.cell_types[k] for k in np.flatnonzero(errors > HARD_TO_RESOLVE)]:
        lines.append(
            f"Only very large effects will be resolved in {', '.join(rare)}. "
            "Consider --merge-types or --drop-types."
        )
    return "\n".join(lines)


def _estimates(
    settings: Check, inspection: Inspection, head: _Head, chunks: list[Chunk], passing: float | None
) -> str:
    if not chunks:
        return (
            "No estimates: none of the CpGs read can be scanned. `fit` will stop, unless the "
            "parts of the files that were not read change that."
        )
    design, growth = inspection.design, _growth(head)
    size = costs.Size(
        samples=design.n_samples,
        types=design.n_types,
        cpgs=len(head.selection.planned) * growth,
        records=sum(chunk.variants for chunk in chunks) * growth,
        pairs=sum(chunk.pairs for chunk in chunks) * growth * (1 if passing is None else passing),
    )
    memory = worker_bytes(chunks, design.n_samples)
    workers = worker_count(settings, memory)
    seconds = costs.scan_seconds(size, settings.keep_p(), settings.keep == "published")
    time = costs.duration(seconds / workers + costs.START_SECONDS)
    lines = [
        "Estimates for `fit`" + (" on the whole file" if not head.whole else ""),
        f"  Pairs: {'at most ' if passing is None else ''}about {float(f'{size.pairs:.2g}'):,.0f}",
        f"  Time: about {time} with --jobs {workers}",
        f"  Memory: up to {size_text(memory)} a worker",
        f"  Disk: about {size_text(costs.result_bytes(size, settings.keep_p()))} of results "
        f"and {size_text(8 * head.rows * design.n_samples)} of cache",
    ]
    return "\n".join(lines)
