"""`hbiqtl check`: what a scan would analyse and cost, from the heads of the files."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hbiqtl.dataset.cpgs import Cpgs, on_contigs
from hbiqtl.dataset.genes import Annotator
from hbiqtl.dataset.inspection import Inspection, inspect_inputs
from hbiqtl.dataset.methylation import Survey, survey
from hbiqtl.dataset.selection import Selection, select_cpgs
from hbiqtl.errors import examples
from hbiqtl.inputs.genotypes import Genotypes, open_genotypes
from hbiqtl.inputs.matrix import Block
from hbiqtl.inputs.tables import form_of
from hbiqtl.inputs.value_range import SCALE_NAMES
from hbiqtl.parallel.tasks import worker_count
from hbiqtl.priors.lookup import open_priors
from hbiqtl.result import Result, size_text, text_table
from hbiqtl.scan import costs
from hbiqtl.scan.plan import Window, plan_chunks, worker_bytes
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


def run(settings: Check) -> Result:
    inspection = inspect_inputs(settings)
    open_priors(settings, inspection.cohort.cell_types)
    head = _read_head(inspection, worker_count(settings))
    windows, passing = _windows(inspection, head)
    sections = [
        _samples(inspection),
        _genotypes(inspection, passing),
        _methylation(inspection, head),
        _genes(inspection, head),
        _design(inspection),
        _cell_types(inspection),
        _estimates(settings, inspection, head, windows, passing),
    ]
    cohort = inspection.cohort
    notes = {
        "samples": cohort.samples,
        "samples_dropped": cohort.dropped,
        "cell_types": cohort.cell_types,
    }
    return Result("\n\n".join(sections), notes=notes | {"covariates": inspection.covariates_used})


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
    found = found.for_species(inspection.genotype_files.autosomes)
    if not whole:
        # The CpGs that were asked for may lie further on.
        everything = dataclasses.replace(settings, cpg=(), region=None)
        inspection = dataclasses.replace(inspection, settings=everything)
    selection = select_cpgs(inspection, found, inspection.genotype_files)
    # Without an index, the genotypes may have contigs that a glance does not show.
    unsure = inspection.genotype_files.needs_index and "contig_absent" in selection.skipped_counts()
    if whole and not unsure:
        selection.require_any()
    return _Head(found, selection, whole, len(found.index) if whole else matrix.estimated_rows())


def _windows(inspection: Inspection, head: _Head) -> tuple[list[Window], float | None]:
    """The records near the CpGs read, and the share of variants that pass, if it is known."""
    files, settings = inspection.genotype_files, inspection.settings
    contigs, reach = list(Cpgs.by_contig(head.selection.planned)), settings.reach()
    # Take the records to be spread evenly over the stretches that all the CpGs span.
    placed = on_contigs(head.survey.index, files.contigs)
    spans = (np.ptp(cpgs.pos) + 1 for cpgs in Cpgs.by_contig(head.survey.index.filter(placed)))
    span = sum(max(own, 2 * reach + 1) for own in spans)
    if (np.diff(head.survey.index["row"]) == 1).sum() > len(placed) / 2:
        span *= _growth(head)  # The head of a sorted file spans only its share of the genome.
    density, passing = files.estimated_records / max(span, 1), None
    if not files.needs_index:
        passing = _pass_rate(open_genotypes(files, None, inspection.cohort.samples, settings))
    return [((c.pos - reach) * density, (c.pos + reach + 1) * density) for c in contigs], passing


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
        f"  Format: {', '.join(dict.fromkeys(source.form for source in files.sources))}\n"
        f"  Dosage field: {files.field(inspection.settings.dosage_field)}\n"
        f"  Least MAF: {inspection.settings.maf_bound(len(inspection.cohort.samples))}\n"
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
            f"  Format: {form_of(settings.methylation)}",
            f"  Scale: {SCALE_NAMES[scale]}",
            f"  Contigs: {examples(index['chrom'].drop_null().unique().to_pylist(), 25)}",
            "  CpGs: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()),
        ]
    )


def _genes(inspection: Inspection, head: _Head) -> str:
    files, cpgs = inspection.genotype_files, head.selection.planned
    # Without an index, the genotypes may have contigs that a glance does not show.
    contigs = {key: key for key in cpgs["contig"].unique().to_pylist()} | files.contigs
    annotator = Annotator.of(inspection.settings, contigs, files.autosomes)
    if annotator.genes is None:
        return "Genes: none; --genes takes a GTF or a BED, and --positions a manifest"
    named = len(cpgs) - annotator.annotate(cpgs)["gene"].null_count
    return (
        f"Genes: {len(annotator.spans['gene'].unique()):,} from {annotator.genes_path}\n"
        f"  CpGs with a gene: {named:,} of {len(cpgs):,}"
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
    settings: Check,
    inspection: Inspection,
    head: _Head,
    windows: list[Window],
    passing: float | None,
) -> str:
    if not windows:
        return (
            "No estimates: none of the CpGs read can be scanned. `fit` will stop, unless the "
            "parts of the files that were not read change that."
        )
    design, growth = inspection.design, _growth(head)
    chunks = plan_chunks(windows, design.n_samples, settings.chunk_pairs)
    pairs = sum((stop - first).sum() for first, stop in windows)
    size = costs.Size(
        samples=design.n_samples,
        types=design.n_types,
        cpgs=len(head.selection.planned) * growth,
        records=min(
            sum(chunk.variants for chunk in chunks) * growth,
            inspection.genotype_files.estimated_records,
        ),
        pairs=pairs * growth * (1 if passing is None else passing),
    )
    memory = worker_bytes(chunks, design.n_samples)
    workers = worker_count(settings, memory)
    seconds = costs.scan_seconds(size, settings.keep_p(), settings.keep == "published")
    time = costs.duration(seconds / workers + costs.START_SECONDS)
    cache = (4 * head.rows + 2 * size.records * (passing or 1)) * design.n_samples
    lines = [
        "Estimates for `fit`" + (" on the whole file" if not head.whole else ""),
        f"  Pairs: {'at most ' if passing is None else ''}about {float(f'{size.pairs:.2g}'):,.0f}",
        f"  Time: about {time} with --jobs {workers}",
        f"  Memory: up to {size_text(memory)} a worker",
        f"  Disk: about {size_text(costs.result_bytes(size, settings.keep_p()))} of results "
        f"and {size_text(cache)} of cache",
    ]
    return "\n".join(lines)
