"""One group's posteriors and panels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.effects import MarkerEffects, estimate_effects, type_totals
from hbiqtl.models.markers.evidence import SortedDesign, chunks
from hbiqtl.models.markers.paper import Explained, GPrior
from hbiqtl.models.markers.robust import ShiftPrior, TypeMeans

MIN_ROBUST_POSTERIOR = 0.5
ALL_DOUBT = 2
"""`all` takes whatever the other models fit badly, so it errs about twice as often as it says."""


@dataclass(frozen=True)
class Method:
    robust: bool = True
    fdr: float = 0.05
    min_delta: float = 0.0
    g: float | None = None
    b0: float | None = None

    def design(
        self, values: np.ndarray, types: np.ndarray, donors: np.ndarray | None
    ) -> SortedDesign:
        if self.robust:
            return SortedDesign.paired_if_possible(types, donors)
        if self.b0 is not None:
            return SortedDesign(types, None, self.b0)
        counts, sums = type_totals(values, np.zeros_like(types), 1)
        return SortedDesign(types, None, float(sums.sum() / max(counts.sum(), 1)))


@dataclass(frozen=True)
class MarkerPanel:
    """One model's markers, most probable first."""

    rows: np.ndarray
    q_value: np.ndarray
    effects: MarkerEffects


class NothingTestedError(Exception):
    """Every CpG was skipped. The argument is each one's status."""


@dataclass(frozen=True)
class GroupFit:
    design: SortedDesign
    prior: GPrior | ShiftPrior
    status: np.ndarray
    probabilities: np.ndarray
    """(names, cpgs), NaN for a skipped CpG."""
    panels: dict[int, MarkerPanel]


def fit_group(
    values: np.ndarray,
    types: np.ndarray,
    donors: np.ndarray | None,
    models: Candidates,
    method: Method,
    spread: Callable[..., Any] = map,
) -> GroupFit:
    """values: (cpgs, samples) beta values, NaN where missing. `spread` is a `map`."""
    design = method.design(values, types, donors)

    def weigh(rows: slice) -> TypeMeans | Explained:
        own = values[rows]
        return TypeMeans.of(own, design) if method.robust else Explained.of(own, design, models)

    parts = list(spread(weigh, chunks(*values.shape)))
    status = np.concatenate([part.status for part in parts])
    if status.all():
        raise NothingTestedError(status)
    prior: GPrior | ShiftPrior
    if method.robust:
        prior, g, least = ShiftPrior.learn(parts, models), None, MIN_ROBUST_POSTERIOR
    else:
        prior = GPrior.learn(parts, models, method.g, spread)
        g, least = prior.g, 0
    probabilities = np.full((len(models.names), len(values)), np.nan)
    probabilities[:, status == 0] = np.hstack(list(spread(prior.posteriors, parts)))
    parts.clear()

    def panel(model: int) -> MarkerPanel:
        doubt = ALL_DOUBT if method.robust and models.names[model] == "all" else 1
        rows, q_value = bayes_fdr_panel(probabilities[model], method.fdr / doubt, least)
        effects = estimate_effects(values, rows, design, models, model, g)
        kept = np.flatnonzero(effects.least_difference >= method.min_delta)
        return MarkerPanel(rows[kept], doubt * q_value[kept], effects.take(kept))

    panels = dict(zip(models.panels, spread(panel, models.panels), strict=True))
    return GroupFit(design, prior, status, probabilities, panels)


def bayes_fdr_panel(z: np.ndarray, fdr: float, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows with q <= fdr (Newton et al. 2004) and z above `least`, best first, and their q."""
    rows = np.flatnonzero(z > least)
    rows = rows[np.argsort(-z[rows], kind="stable")]
    q_value = np.cumsum(1 - z[rows]) / np.arange(1, len(rows) + 1)
    return rows[q_value <= fdr], q_value[q_value <= fdr]
