"""The markers' effects in independent sorted cells."""

import logging

import numpy as np

from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.sample_sheet import NO_GROUP, group_key
from hbiqtl.models.markers.effects import Validation
from hbiqtl.settings.markers import SelectModels
from hbiqtl.stages.select_models.results import MarkerFits
from hbiqtl.stages.select_models.study import Group, SortedFiles

log = logging.getLogger(__name__)


def open_validation(settings: SelectModels, discovery: SortedFiles) -> SortedFiles:
    path = settings.validation_samples or settings.samples
    files = SortedFiles.open(settings.validation, path, settings, needs_group=False)
    used = set(discovery.samples)
    again = [sample.name for sample in files.samples if sample in used]
    if again and path.samefile(settings.samples):
        raise InputError(
            f"{settings.validation[0]}: {examples(again)} found the markers, so they cannot also "
            "validate them. List only independent samples in --validation-samples."
        )
    unknown = sorted(set(files.cell_types) - set(discovery.cell_types))
    if len(files.cell_types) - len(unknown) < 2:
        raise InputError(
            f"{path}: validation needs two of the cell types {examples(discovery.cell_types, 12)}; "
            f"it has {examples(files.cell_types, 12)}."
        )
    if unknown:
        log.warning("%s: not used, as no marker knows these types: %s.", path, examples(unknown))
    return files


def validate(
    results: MarkerFits, files: SortedFiles, threads: int
) -> tuple[dict[tuple[str, int], Validation], dict[str, str]]:
    """Each panel's check, and for each group the validation group that it met.

    That is the group of the same name, or all the samples where there is none.
    """
    cell_types, rows = results.models.cell_types, results.marker_rows
    groups = files.read_at(results.sites.ids.take(rows), cell_types, threads)
    values = np.hstack([group.values for group in groups])
    if len(rows) and np.isnan(values).all():
        raise InputError(f"{files.matrices[0].path}: has none of the {len(rows):,} markers.")
    pooled = Group(NO_GROUP, [sample for group in groups for sample in group.samples], values)
    by_key = {group_key(group.name): group for group in groups}
    against = {name: by_key.get(group_key(name), pooled) for name in results.fits}
    checks = {}
    for name, model, panel in results.panels():
        own, types = against[name].values, against[name].types(cell_types)
        own = own[np.searchsorted(rows, panel.rows)]
        checks[name, model] = Validation.of(panel.effects, own, types, results.models, model)
    return checks, {name: group.name for name, group in against.items()}
