"""The groups' fits, and what follows from comparing them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.effects import GroupDifference, MarkerEffects
from hbiqtl.models.markers.fit import GroupFit, MarkerPanel
from hbiqtl.stages.select_models.sites import Sites
from hbiqtl.store.markers import COMMON


@dataclass(frozen=True)
class MarkerFits:
    models: Candidates
    fits: dict[str, GroupFit]
    sites: Sites

    def panels(self) -> Iterator[tuple[str, int, MarkerPanel]]:
        for group, fit in self.fits.items():
            for model, panel in fit.panels.items():
                yield group, model, panel

    def member_names(self, model: int) -> list[str]:
        return [self.models.cell_types[j] for j in self.models.members[model]]

    @cached_property
    def common(self) -> dict[int, np.ndarray]:
        """Per model, the rows that are in every group's panel, in input order."""
        return {
            model: reduce(
                np.intersect1d, [np.sort(f.panels[model].rows) for f in self.fits.values()]
            )
            for model in self.models.panels
        }

    def common_effects(self, group: str, model: int) -> MarkerEffects:
        panel = self.fits[group].panels[model]
        places = np.flatnonzero(np.isin(panel.rows, self.common[model]))
        return panel.effects.take(places[np.argsort(panel.rows[places])])

    def differences(self, model: int) -> Iterator[tuple[str, str, GroupDifference]]:
        """For each two groups, at the model's common markers."""
        effects = {group: self.common_effects(group, model) for group in self.fits}
        for first, second in itertools.combinations(effects, 2):
            yield first, second, GroupDifference.between(effects[first], effects[second])

    @cached_property
    def sex_effect(self) -> dict[int, np.ndarray]:
        """Per model, whether each common marker is flagged."""
        flags = {model: np.zeros(len(rows), bool) for model, rows in self.common.items()}
        for model, flagged in flags.items():
            for *_, difference in self.differences(model):
                flagged |= difference.flagged.any(axis=1)
        return flags

    @cached_property
    def marker_rows(self) -> np.ndarray:
        """The CpGs in any panel of any group."""
        return np.unique(np.concatenate([panel.rows for *_, panel in self.panels()]))

    def listings(self) -> Iterator[tuple[str, int, np.ndarray, np.ndarray]]:
        """Group, model, rows and the tested CpGs' mask, for each panel and each common panel."""
        tested = {group: fit.status == 0 for group, fit in self.fits.items()}
        for group, model, panel in self.panels():
            yield group, model, panel.rows, tested[group]
        if len(self.fits) > 1:
            everywhere = np.logical_and.reduce(list(tested.values()))
            for model, rows in self.common.items():
                yield COMMON, model, rows, everywhere
