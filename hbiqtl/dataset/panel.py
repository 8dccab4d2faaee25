"""Reference panels of cell types, and the proportions that one gives."""

import logging
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.beta_matrix import read_beta
from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.matrix import open_matrix
from hbiqtl.inputs.probes import base_ids
from hbiqtl.models.cohort.deconvolution import MIN_SEPARATION, Mixtures, project, singular_values
from hbiqtl.settings.common import BLOOD

log = logging.getLogger(__name__)

PROBES_PER_TYPE = 10
MAX_TYPES = 100
POOR_FIT = 0.1
"""An RMSE above this, in beta units, suggests another tissue or a failed array."""
BLOOD_TYPES = {
    **{"neutrophil": "Neu", "cd4_t_cell": "CD4T", "cd8_t_cell": "CD8T"},
    **{"monocyte": "Mono", "nk_cell": "NK", "b_cell": "B"},
}
MIN_EPIC_RATIO = 0.7
"""Of the EPIC panel's CpGs to the 450K panel's. A 450K array gives 0.43, whatever QC removed."""
OTHER_TISSUES = (
    "Give a panel for this tissue and array with --reference, or give `fit` --proportions."
)


@dataclass(frozen=True)
class Panel:
    name: str
    ids: pa.Array
    """Without EPICv2's suffixes."""
    cell_types: list[str]
    profiles: np.ndarray
    """(CpGs, types) beta values."""
    array: str | None = None
    """450K or EPIC, for a built-in panel."""

    @property
    def min_probes(self) -> int:
        types = len(self.cell_types)
        return max(types - 1, min(PROBES_PER_TYPE * types, len(self.ids) // 2))

    def holds(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return np.asarray(pc.is_in(base_ids(ids), self.ids))

    def estimate(self, path: Path, bulk: np.ndarray, least: int) -> tuple[Mixtures, int]:
        """From the (CpGs, samples) beta values in `path`. Also gives how many CpGs it has."""
        shared = int((~np.isnan(bulk).all(axis=1)).sum())
        overlap = f"{shared:,} of the {len(self.ids):,} CpGs of {self.name}"
        if shared < least:
            raise InputError(
                f"{path}: has only {overlap}, such as {examples(self.ids[:2].to_pylist())}, and "
                f"{least} are needed to estimate cell proportions. {OTHER_TISSUES}"
            )
        mixtures = project(bulk, self.profiles, least)
        if np.isnan(mixtures.rmse).all():
            raise InputError(
                f"{path}: has {overlap}, but no sample has {least} of them that tell all the "
                f"cell types apart. {OTHER_TISSUES}"
            )
        if self.array and (error := np.nanmedian(mixtures.rmse)) > POOR_FIT:
            raise InputError(
                f"{path}: does not look like blood. The median sample is {error:.2f} in beta "
                f"from any mix of blood cells, where blood is within {POOR_FIT}. {OTHER_TISSUES}"
            )
        if shared < len(self.ids) / 2:
            log.warning("%s: has only %s.", path, overlap)
        return mixtures, shared


def read_panels(reference: Path | None) -> list[Panel]:
    """The panels to choose from, which have the same cell types."""
    if reference not in (None, BLOOD):
        return [_read(reference)]
    panels = []
    for array in ("450K", "EPIC"):
        read = _read(Path(str(files("hbiqtl.inputs") / "panels" / f"blood_{array.lower()}.csv")))
        profiles = read.profiles[:, list(map(read.cell_types.index, BLOOD_TYPES))]
        name = f"the built-in {array} blood panel"
        panels.append(Panel(name, read.ids, list(BLOOD_TYPES.values()), profiles, array))
    return panels


def panel_for(panels: list[Panel], ids: pa.Array | pa.ChunkedArray) -> Panel:
    """EPIC and EPICv2 have most CpGs of both blood panels, so the greater count would not do."""
    bases = base_ids(ids)
    first, last = (len(bases.filter(pc.is_in(bases, panels[i].ids)).unique()) for i in (0, -1))
    return panels[-1] if last > MIN_EPIC_RATIO * first else panels[0]


def _read(path: Path) -> Panel:
    """The CpGs that have a value for every cell type."""
    matrix = open_matrix(path)
    if not 2 <= len(matrix.samples) <= MAX_TYPES:
        raise InputError(
            f"{path}: has {len(matrix.samples):,} columns of values. A reference has one for "
            f"each of 2 to {MAX_TYPES} cell types, and a row for each CpG."
        )
    panel = read_beta(matrix, matrix.samples, 1)
    ids = base_ids(panel.ids).unique()
    profiles = panel.at(ids)
    complete = ~np.isnan(profiles).any(axis=1)
    if not complete.all():
        log.warning("%s: %d CpGs lack a cell type and are not used.", path, (~complete).sum())
    if singular_values(profiles[complete])[0] < MIN_SEPARATION:
        raise InputError(
            f"{path}: its {complete.sum():,} complete CpGs do not tell "
            f"{examples(matrix.samples, 12)} apart. Merge the types that are alike, or add CpGs."
        )
    return Panel(str(path), ids.filter(complete), matrix.samples, profiles[complete])
