"""`hbiqtl check`: what a scan would analyse and cost, from the heads of the files."""

import dataclasses
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hbiqtl.dataset.build import building_bytes
from hbiqtl.dataset.cpgs import Cpgs, on_contigs
from hbiqtl.dataset.estimates import Estimates, Measurements, ancestry_warning, describe, estimate
from hbiqtl.dataset.genes import Annotator
from hbiqtl.dataset.inspection import Inspection, inspect_inputs
from hbiqtl.dataset.methylation import Survey, survey
from hbiqtl.dataset.panel import panel_for
from hbiqtl.dataset.selection import Selection, select_cpgs
from hbiqtl.dataset.spread import VARIANTS, Spread, spread_filters
from hbiqtl.errors import examples
from hbiqtl.inputs.genotypes import Genotypes, build_index, open_genotypes
from hbiqtl.inputs.matrix import Block
from hbiqtl.inputs.tables import form_of
from hbiqtl.inputs.value_range import SCALE_NAMES
from hbiqtl.models.cohort.components import MAX_FITTED, evenly, unrelated
from hbiqtl.models.cohort.relatives import find_relatives
from hbiqtl.parallel.tasks import worker_count
from hbiqtl.priors.lookup import open_priors
from hbiqtl.result import Result, size_text, text_table
from hbiqtl.scan import costs
from hbiqtl.scan.plan import Windows, plan_chunks, worker_bytes
from hbiqtl.settings.scan import Check

VALUES_READ = 50_000_000
VARIANTS_READ, GENOTYPES_READ = 1_000, 20_000_000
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
    values: np.ndarray
    """The rows that were read, if anything is to be estimated from them."""


def run(settings: Check) -> Result:
    inspection = inspect_inputs(settings)
    open_priors(settings, inspection.cohort.cell_types)
    head = _read_head(inspection, worker_count(settings))
    with tempfile.TemporaryDirectory() as scratch:
        genotypes, spread = _read_genotypes(inspection, Path(scratch))
        passing = _pass_rate(genotypes) if genotypes else None
        estimates = _estimate(inspection, head, genotypes, spread)
    windows = _windows(inspection, head)
    sections = [
        _samples(inspection),
        _genotypes(inspection, passing),
        _methylation(inspection, head),
        _genes(inspection, head),
        _design(inspection, head, estimates),
        _cell_types(inspection, estimates),
        _costs(settings, inspection, head, windows, passing),
    ]
    cohort = inspection.cohort
    notes = {
        "samples": cohort.samples,
        "samples_dropped": cohort.dropped,
        "cell_types": cohort.cell_types,
    }
    found = {"covariates": estimates.terms.names, "estimated": estimates.record}
    return Result("\n\n".join(sections), notes=notes | found)


def _read_head(inspection: Inspection, threads: int) -> _Head:
    matrix, settings, whole = inspection.matrix, inspection.settings, True
    samples = inspection.cohort.methylation_ids
    kept = [np.empty((0, len(samples)), np.float32)]

    def first_blocks() -> Iterator[Block]:
        nonlocal whole
        rows = 0
        for block in matrix.blocks(samples, threads):
            if rows * len(matrix.samples) >= VALUES_READ:
                whole = False
                return
            rows += len(block.values)
            if inspection.panels or settings.hidden_factors != "0":
                kept.append(block.values.astype(np.float32))
            yield block

    found = survey(
        matrix.path, first_blocks(), len(samples), settings.positions, settings.first_base
    )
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
    rows = len(found.index) if whole else matrix.estimated_rows()
    return _Head(found, selection, whole, rows, np.concatenate(kept))


def _read_genotypes(inspection: Inspection, index: Path) -> tuple[Genotypes | None, Spread | None]:
    """A large cohort's spread has fewer variants than in `fit`."""
    files, settings = inspection.genotype_files, inspection.settings
    if not files.is_quick_to_index:
        return None, None
    build_index(files, index)
    samples = inspection.cohort.samples
    count = min(max(GENOTYPES_READ // len(samples), VARIANTS_READ), VARIANTS)
    common = open_genotypes(files, index, samples, spread_filters(settings))
    return open_genotypes(files, index, samples, settings), Spread.read(common, len(samples), count)


def _estimate(
    inspection: Inspection, head: _Head, genotypes: Genotypes | None, spread: Spread | None
) -> Estimates:
    """As `fit` would, but from the head."""
    settings, cohort = inspection.settings, inspection.cohort
    n, ids, pairs = len(cohort.samples), head.survey.index["cpg_id"], np.empty((0, 2), int)
    if cohort.kinship is not None:
        pairs = np.column_stack(cohort.kinship[:2])
    elif spread is not None:
        some = evenly(n, MAX_FITTED)
        pairs = some[find_relatives(spread.calls[:, some], spread.locus).pairs]
    if inspection.panels and not head.whole:
        panel = panel_for(inspection.panels, ids)
        if panel.holds(ids).sum() < 1.5 * panel.min_probes:
            # An intercept stands in for the proportions.
            cohort = dataclasses.replace(cohort, proportions=np.ones((n, 1)))
            inspection = dataclasses.replace(inspection, cohort=cohort)
    scale = head.survey.value_range.scale(settings.methylation, settings.scale)
    data = Measurements(
        head.survey,
        lambda rows: head.values[rows].astype(float),
        scale,
        spread,
        genotypes,
        unrelated(n, pairs),
    )
    return estimate(inspection, data)


def _windows(inspection: Inspection, head: _Head) -> list[Windows]:
    """The records near the CpGs read."""
    files, settings = inspection.genotype_files, inspection.settings
    contigs, reach = list(Cpgs.by_contig(head.selection.planned)), settings.reach()
    # Take the records to be spread evenly over the stretches that all the CpGs span.
    placed = on_contigs(head.survey.index, files.contigs)
    spans = (np.ptp(cpgs.pos) + 1 for cpgs in Cpgs.by_contig(head.survey.index.filter(placed)))
    span = sum(max(own, 2 * reach + 1) for own in spans)
    if (np.diff(head.survey.index["row"]) == 1).sum() > len(placed) / 2:
        span *= _growth(head)  # The head of a sorted file spans only its share of the genome.
    density = files.estimated_records / max(span, 1)
    return [((c.pos - reach) * density, (c.pos + reach + 1) * density) for c in contigs]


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
    if not files.is_quick_to_index:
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


def _design(inspection: Inspection, head: _Head, estimates: Estimates) -> str:
    cohort, terms, record = inspection.cohort, estimates.terms, estimates.record
    n, types = len(cohort.samples), len(cohort.cell_types)
    lines = [
        f"Design: {n:,} samples, {types} cell types and {len(terms.names)} covariates leave "
        f"{n - types - len(terms.names):,} degrees of freedom",
        f"  Covariates: {', '.join(terms.names) or 'none'}",
        f"  Dropped as redundant: {', '.join(terms.dropped) or 'none'}",
    ]
    if not inspection.genotype_files.is_quick_to_index:
        lines.append("  Ancestry: `fit` looks at it once it has indexed the genotypes")
        record = record | {"genotype_pcs": record["genotype_pcs"] | {"asked": "0"}}
    lines += [f"  {line}" for line in describe(record) + estimates.notes]
    if len(head.values) and not head.whole:
        lines.append("  These are from the CpGs read so far; `fit` draws on all of them")
    if warning := ancestry_warning(record):
        lines.append(f"  {warning}")
    if cohort.local is not None:
        lines.append(f"  Local covariates: {', '.join(cohort.local.names)}")
    relatives = "`fit` looks for them in the genotypes"
    if cohort.kinship is not None:
        relatives = f"{len(cohort.kinship[0]):,} pairs in {inspection.settings.kinship}"
    return "\n".join([*lines, f"  Relatives: {relatives}"])


def _cell_types(inspection: Inspection, estimates: Estimates) -> str:
    cohort, design = inspection.cohort, estimates.terms.design
    if design.n_types < len(cohort.cell_types):
        return (
            f"Cell types: {', '.join(cohort.cell_types)}. Too few of the panel's CpGs are among "
            "those read; `prepare` or `fit` will estimate the proportions."
        )
    errors = design.relative_standard_errors()
    means, spreads = design.proportions.mean(axis=1), design.proportions.std(axis=1, ddof=1)
    rows = [
        (name, f"{mean:.3f}", f"{sd:.3f}", b, f"{error:.1f}")
        for name, mean, sd, b, error in zip(
            cohort.cell_types, means, spreads, inspection.shrinkage(means), errors, strict=True
        )
    ]
    lines = [text_table(["Cell type", "Mean share", "SD", "Shrinkage b", "SE / bulk SE"], rows)]
    if rare := [cohort.cell_types[k] for k in np.flatnonzero(errors > HARD_TO_RESOLVE)]:
        lines.append(
            f"Only very large effects will be resolved in {', '.join(rare)}. "
            "Consider --merge-types or --drop-types."
        )
    return "\n".join(lines)


def _costs(
    settings: Check,
    inspection: Inspection,
    head: _Head,
    windows: list[Windows],
    passing: float | None,
) -> str:
    if not windows:
        return (
            "No estimates: none of the CpGs read can be scanned. `fit` will stop, unless the "
            "parts of the files that were not read change that."
        )
    n, growth = len(inspection.cohort.samples), _growth(head)
    chunks = plan_chunks(windows, n, settings.chunk_pairs)
    pairs = sum((stop - first).sum() for first, stop in windows)
    size = costs.Size(
        samples=n,
        types=len(inspection.cohort.cell_types),
        cpgs=len(head.selection.planned) * growth,
        records=min(
            sum(chunk.variants for chunk in chunks) * growth,
            inspection.genotype_files.estimated_records,
        ),
        pairs=pairs * growth * (1 if passing is None else passing),
    )
    memory = worker_bytes(chunks, n)
    workers = worker_count(settings, memory)
    seconds = costs.scan_seconds(size, settings.keep_p(), settings.keep == "published")
    time = costs.duration(seconds / workers + costs.START_SECONDS)
    cache = (4 * head.rows + 2 * size.records * (passing or 1)) * n
    far_cpgs = size.cpgs + head.selection.skipped_counts().get("contig_absent", 0) * growth
    variants = inspection.genotype_files.estimated_records * (passing or 1)
    trans = costs.trans_seconds(n, far_cpgs, variants) / workers + costs.START_SECONDS
    lines = [
        "Estimates for `fit`" + (" on the whole file" if not head.whole else ""),
        f"  Pairs: {'at most ' if passing is None else ''}about {float(f'{size.pairs:.2g}'):,.0f}",
        f"  Time: about {time} with --jobs {workers}",
        f"  Memory: up to {size_text(memory)} a worker, and "
        f"{size_text(building_bytes(inspection))} to prepare",
        f"  Disk: about {size_text(costs.result_bytes(size, settings.keep_p()))} of results "
        f"and {size_text(cache)} of cache",
        f"Estimate for `trans`, if wanted: about {costs.duration(trans)} with --jobs {workers}",
    ]
    return "\n".join(lines)
