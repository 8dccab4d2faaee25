"""`hbiqtl select-models`: lineage markers from sorted cells."""

import logging
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.manifest import read_manifest
from hbiqtl.inputs.newick import read_newick
from hbiqtl.models.lineage import Lineage
from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.effects import type_means
from hbiqtl.models.markers.evidence import STATUSES
from hbiqtl.models.markers.fit import GroupFit, Method, NothingTestedError, fit_group
from hbiqtl.models.markers.paper import GPrior
from hbiqtl.parallel.tasks import worker_count
from hbiqtl.result import Result, text_table
from hbiqtl.settings.common import Resources
from hbiqtl.settings.markers import SelectModels
from hbiqtl.stages.select_models import summaries, tables
from hbiqtl.stages.select_models.reference import write_reference
from hbiqtl.stages.select_models.results import MarkerFits
from hbiqtl.stages.select_models.sites import describe_sites
from hbiqtl.stages.select_models.study import Group, SortedFiles, Study
from hbiqtl.stages.select_models.validation import open_validation, validate
from hbiqtl.store import markers as schemas
from hbiqtl.store.folder import Draft, Folder
from hbiqtl.store.tables import write_parquet

log = logging.getLogger(__name__)

MAX_GROUPS = 10


def run(settings: SelectModels) -> Result:
    threads = worker_count(Resources(jobs=settings.jobs))
    files, notes = _open(settings)
    lineage = _given_lineage(settings, files.cell_types)
    independent = open_validation(settings, files) if settings.validation else None
    manifest = read_manifest(settings.manifest, settings.first_base) if settings.manifest else None
    if settings.variants and not (manifest or any(m.has_positions for m in files.matrices)):
        raise InputError("--variants needs the CpGs' positions; give them with --manifest.")
    with (
        Folder(settings.out).stage(schemas.STAGE, settings) as draft,
        ThreadPoolExecutor(threads) as pool,
    ):
        study = files.read(threads)
        log.info("Read %s CpGs in %d samples", f"{len(study.ids):,}", len(files.samples))
        sites = describe_sites(study, manifest, settings.variants, settings.maf)
        lineage = lineage or _clustered(study, files.cell_types)
        models = _candidates(lineage, settings, settings.samples)
        fits = {group.name: _fit(group, models, settings, pool.map) for group in study.groups}
        results = MarkerFits(models, fits, sites)
        draft.path("lineage.nwk").write_text(lineage.to_newick() + "\n", encoding="utf-8")
        draft.notes |= notes | _notes(study, results, settings)
        draft.private = any(notes["unused_samples"].values())
        _write(draft, study, results, independent, settings, pool, threads)
    return Result(_summary(results, draft.notes, settings), settings.out, draft.notes)


def _open(settings: SelectModels) -> tuple[SortedFiles, dict[str, Any]]:
    """The samples to use, and what the record says of the others."""
    path = settings.samples
    files = SortedFiles.open(settings.methylation, path, settings, needs_group=True)
    sheet = files.sheet
    unmatched = sorted(settings.dropped_labels() - set(sheet.dropped))
    if unmatched and not settings.validation_samples:
        raise InputError(f"{path}: has no cell type {examples(unmatched)} (--drop-types).")
    if schemas.COMMON in files.group_names:
        raise InputError(f"{path}: {schemas.COMMON!r} names the shared panels; rename that group.")
    if len(files.group_names) > MAX_GROUPS:
        raise InputError(
            f"{path}: {sheet.group_column} has {len(files.group_names)} values; "
            f"the limit is {MAX_GROUPS} groups."
        )
    files.require_every_type(path)
    listed = {s.name for s in sheet.samples}
    dropped = {n for v in sheet.dropped.values() for n in v}
    absent, unlisted = sorted(listed - files.names), sorted(files.names - listed - dropped)
    # One sheet may serve the validation samples too.
    if absent and not (settings.validation and not settings.validation_samples):
        log.warning("%s: no methylation for %s.", path, examples(absent))
    if unlisted:
        log.warning("Not used, as %s does not list them: %s.", path, examples(unlisted))
    unused = {"dropped_type": sorted(dropped), "no_methylation": absent, "not_in_sheet": unlisted}
    return files, {"group_column": sheet.group_column, "unused_samples": unused}


def _given_lineage(settings: SelectModels, cell_types: list[str]) -> Lineage | None:
    """None if it is left to clustering. Either way, unusable cell types are refused here."""
    if settings.lineage is None:
        _candidates(Lineage("", tuple(map(Lineage, cell_types))), settings, settings.samples)
        return None
    text = read_newick(settings.lineage)
    cure = ""
    try:
        tree = Lineage.from_newick(text)
        cure = " Add them, or leave them out with --drop-types."
        tree = tree.pruned(cell_types)
    except InputError as error:
        raise InputError(f"{settings.lineage}: {error}{cure}") from None
    _candidates(tree, settings, settings.lineage if len(cell_types) > 1 else settings.samples)
    return tree


def _candidates(lineage: Lineage, settings: SelectModels, source: Path) -> Candidates:
    try:
        return Candidates.of(lineage, settings.method == "robust")
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _clustered(study: Study, cell_types: list[str]) -> Lineage:
    means = [type_means(g.values, g.types(cell_types), len(cell_types)) for g in study.groups]
    lineage = Lineage.cluster(cell_types, np.mean(means, axis=0).T)
    log.info("Clustering gives the lineage %s", lineage.to_newick())
    return lineage


def _fit(
    group: Group, models: Candidates, settings: SelectModels, spread: Callable[..., Any]
) -> GroupFit:
    robust, name = settings.method == "robust", shown(group.name)
    method = Method(robust, settings.fdr, settings.min_delta, settings.g, settings.b0)
    types = group.types(models.cell_types)
    try:
        fit = fit_group(group.values, types, group.donors, models, method, spread)
    except NothingTestedError as error:
        raise InputError(
            f"{settings.samples}: no CpG can be tested in group {name} ({_counts(error.args[0])}). "
            "Each needs a value for every cell type, and repeats of some type."
        ) from None
    if robust and group.donors is not None and not fit.design.paired:
        log.info("Group %s is fitted unpaired: its donors do not each link cell types", name)
    return fit


def _counts(status: np.ndarray) -> dict[str, int]:
    return {STATUSES[code]: int(n) for code, n in enumerate(np.bincount(status)) if n}


def _parameters(fit: GroupFit) -> dict[str, float | None]:
    if isinstance(fit.prior, GPrior):
        return {"g": fit.prior.g, "b0": fit.design.b0}
    return {"g": None, "b0": None, "tau": fit.prior.tau, "scatter": fit.prior.scatter}


def _notes(study: Study, results: MarkerFits, settings: SelectModels) -> dict[str, Any]:
    models, groups = results.models, {}
    for group in study.groups:
        fit = results.fits[group.name]
        groups[group.name] = {
            "samples": dict(Counter(sample.cell_type for sample in group.samples)),
            "paired": fit.design.paired,
            **_parameters(fit),
            "weights": dict(zip(models.names, fit.prior.weights.tolist(), strict=True)),
            "cpgs": _counts(fit.status),
        }
    others = np.logical_or.reduce([fit.status == 0 for fit in results.fits.values()])
    others[results.marker_rows] = False
    kinds = {"markers": results.marker_rows, "others": others}
    has_variant = results.sites.has_variant
    return {
        "cpgs": len(study.ids),
        "scales": study.scales,
        "lineage": "given" if settings.lineage else "clustered",
        "cell_types": list(models.cell_types),
        "models": {models.names[m]: results.member_names(m) for m in models.panels},
        "groups": groups,
        "share_with_variant": {k: summaries.share(has_variant[rows]) for k, rows in kinds.items()},
    }


def _write(
    draft: Draft,
    study: Study,
    results: MarkerFits,
    independent: SortedFiles | None,
    settings: SelectModels,
    pool: ThreadPoolExecutor,
    threads: int,
) -> None:
    models, manifest, rows = results.models, results.sites.manifest, results.marker_rows
    checks, against = validate(results, independent, threads) if independent else ({}, {})
    means = {
        g.name: type_means(g.values[rows], g.types(models.cell_types), len(models.cell_types))
        for g in study.groups
    }
    large = {
        "cpgs": (schemas.cpgs_schema(models.names), tables.cpgs(results)),
        "effects": (schemas.EFFECTS, tables.effects(results, checks)),
        "markers": (schemas.MARKERS, tables.markers(results)),
        "sex_effects": (schemas.SEX_EFFECTS, tables.sex_effects(results)),
        "means": (schemas.means_schema(models.cell_types), tables.means(results, means)),
    }
    if manifest and manifest.annotations.keys() - {"genes"}:
        large["features"] = (schemas.FEATURES, summaries.features(results, manifest))
    if manifest and "genes" in manifest.annotations:
        large["genes"] = (schemas.GENES, summaries.genes(results, manifest))
    writing = [
        pool.submit(tables.write_blocks, draft.path(f"{name}.parquet"), *table)
        for name, table in large.items()
    ]
    small = {"panels": (schemas.PANELS, summaries.panels(results))}
    if independent:
        small["validation"] = (schemas.VALIDATION, summaries.validation(results, checks, against))
    for name, (schema, lines) in small.items():
        write_parquet(draft.path(f"{name}.parquet"), pa.Table.from_pylist(list(lines), schema))
    path = draft.path("reference.tsv")
    draft.notes["reference"] = write_reference(path, study, results, settings)
    for job in writing:
        job.result()


def _summary(results: MarkerFits, notes: dict[str, Any], settings: SelectModels) -> str:
    models, fits = results.models, results.fits
    header = ["panel", *fits, *(["common", "sex effects"] if len(fits) > 1 else [])]
    rows: list[list[object]] = []
    for model in models.panels:
        sizes = [len(fit.panels[model].rows) for fit in fits.values()]
        shared = [len(results.common[model]), results.sex_effect[model].sum()]
        rows.append([models.names[model], *sizes, *shared][: len(header)])
    shown_keys = ("g", "b0") if settings.method == "paper" else ("tau",)
    lines = [
        f"{name}: {group['cpgs']['tested']:,} of {notes['cpgs']:,} CpGs tested, "
        + ", ".join(f"{key} = {group[key]:.6g}" for key in shown_keys)
        for name, group in notes["groups"].items()
    ]
    lines.append(text_table(header, rows))
    if all(share is not None for share in notes["share_with_variant"].values()):
        on_cpg = "A common variant lies on {markers:.1%} of markers and {others:.1%} of other CpGs"
        lines.append(on_cpg.format(**notes["share_with_variant"]))
    ending = f"Wrote {settings.out}, with {notes['reference']['cpgs']:,} CpGs in reference.tsv"
    return "\n".join([*lines, ending])
