"""The built-in blood panel's CpGs among the simulated ones, so that `fit` can find proportions."""

import functools
from dataclasses import replace

import numpy as np

from hbiqtl.dataset.panel import read_panels
from hbiqtl.models.scale import m_values
from hbiqtl.models.simulation.genome import Segment
from hbiqtl.models.simulation.methylation import SimulatedCpgs
from hbiqtl.models.simulation.people import Tissue
from hbiqtl.settings.simulate import Simulate

MIN_STEP = 5
"""In a smaller study, the panel would crowd out the other CpGs."""
MARKER_GAP = 0.25

_panels = functools.cache(read_panels)


def with_panel(
    settings: Simulate, segment: Segment, tissue: Tissue, cpgs: SimulatedCpgs
) -> tuple[SimulatedCpgs, np.ndarray]:
    """The CpGs, some of them now the panel's, and their IDs."""
    panel, numbers = _panels(None)[0], np.array(segment.cpgs)
    ids = np.array([f"cg{number + 1:08}" for number in segment.cpgs], object)
    step, real = settings.cpgs // len(panel.ids), panel.ids.to_pylist()
    if step < MIN_STEP or set(tissue.cell_types) != set(panel.cell_types):
        return cpgs, ids
    taken = np.array(list(map(set(real).__contains__, ids)), bool)
    ids[taken] += "s"
    rows = np.flatnonzero((numbers % step == 0) & (numbers // step < len(real)))
    own = numbers[rows] // step
    beta = panel.profiles[own][:, list(map(panel.cell_types.index, tissue.cell_types))]
    baseline, shift, marker = cpgs.baseline.copy(), cpgs.female_shift.copy(), cpgs.marker.copy()
    ids[rows], baseline[rows], shift[rows] = np.array(real, object)[own], m_values(beta), 0
    gap = np.abs(beta - np.sort(beta, axis=1)[:, [beta.shape[1] // 2]])
    marker[rows] = gap >= np.minimum(MARKER_GAP, gap.max(axis=1, keepdims=True))
    return replace(cpgs, baseline=baseline, female_shift=shift, marker=marker), ids
