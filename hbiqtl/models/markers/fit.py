"""One group's posteriors and panels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbiqtl.models.markers import ceiling
from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.effects import MarkerEffects, estimate_effects, type_totals
from hbiqtl.models.markers.evidence import ModelEvidence, SortedDesign, chunks, weigh
from hbiqtl.models.markers.posterior import MAX_G, Estimate, ModelPrior, estimate_prior

MIN_PAPER_G, MIN_ROBUST_G = 1.0, 1000.0
MIN_ROBUST_POSTERIOR = 0.5


@dataclass(frozen=True)
class Method:
    robust: bool = True
    fdr: float = 0.05
    min_delta: float = 0.0
    g: float | None = None
    b0: float | None = None

    @property
    def g_range(self) -> tuple[float, float]:
        if self.g is not None:
            return self.g, self.g
        return MIN_ROBUST_G if self.robust else MIN_PAPER_G, MAX_G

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
    probability: np.ndarray
    """What the q-values rest on: z, or more for a plain case under a ceiling."""
    q_value: np.ndarray
    rescued: np.ndarray
    """Whether z alone would have left the marker out."""
    effects: MarkerEffects
    lookalike_share: float
    """Of the plain cases, the share that may be a rival's. NaN if the ceiling does not bind."""


class NothingTestedError(Exception):
    """Every CpG was skipped. The argument is each one's status."""


@dataclass(frozen=True)
class GroupFit:
    design: SortedDesign
    estimate: Estimate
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
    parts = chunks(*values.shape)
    evidence = list(spread(lambda part: weigh(values[part], design, models), parts))
    status = np.concatenate([part.status for part in evidence])
    if status.all():
        raise NothingTestedError(status)
    degrees = design.degrees(models)
    estimate = estimate_prior(evidence, degrees, method.g_range, method.robust, spread)
    prior = estimate.prior
    limited = [
        m for m in models.panels if method.robust and ceiling.binds(prior, models, m, method.fdr)
    ]
    probabilities = np.full((len(models.names), len(values)), np.nan)

    def judge(part: slice, weighed: ModelEvidence) -> list[ceiling.Contest]:
        rows, z = part.start + np.flatnonzero(weighed.status == 0), prior.posteriors(weighed)
        probabilities[:, rows] = np.minimum(models.by_name(z), 1)
        return [ceiling.Contest.of(weighed, z, rows, prior, models, m, method.fdr) for m in limited]

    by_model = zip(*spread(judge, parts, evidence), strict=True)
    contests = {m: ceiling.Contest.concatenate(c) for m, c in zip(limited, by_model, strict=True)}
    evidence.clear()
    panels = _panels(values, design, models, method, prior, probabilities, contests, spread)
    return GroupFit(design, estimate, status, probabilities, panels)


def _panels(
    values: np.ndarray,
    design: SortedDesign,
    models: Candidates,
    method: Method,
    prior: ModelPrior,
    probabilities: np.ndarray,
    contests: dict[int, ceiling.Contest],
    spread: Callable[..., Any],
) -> dict[int, MarkerPanel]:
    def effects_at(rows: np.ndarray, model: int) -> MarkerEffects:
        return estimate_effects(values, rows, design, models, model, prior.g)

    # A plain case goes to the smallest model that claims it, and so leaves every other panel.
    claimant, claim = np.zeros(len(values), int), np.zeros(len(values))
    lookalike_shares = {}
    for model, contest in contests.items():
        effects = effects_at(contest.rows, model)
        member_z = np.abs(effects.delta / effects.sd).min(axis=1)
        admitted, lookalike_shares[model] = contest.admitted(member_z, method.fdr)
        admitted &= claimant[contest.rows] == 0
        claimant[contest.rows[admitted]] = model
        claim[contest.rows[admitted]] = contest.probability[admitted]

    def panel(model: int) -> MarkerPanel:
        claimed = claimant == model
        z = np.where(claimed | (claimant == 0), probabilities[model], 0)
        by_z = bayes_fdr_panel(z, method.fdr, MIN_ROBUST_POSTERIOR if method.robust else 0)
        rows = np.union1d(by_z, np.flatnonzero(claimed))
        probability = np.where(claimed[rows], claim[rows], z[rows])
        order, q_value = ranked(probability)
        rows, probability = rows[order], probability[order]
        effects = effects_at(rows, model)
        kept = np.flatnonzero(effects.least_difference >= method.min_delta)
        return MarkerPanel(
            rows[kept],
            probability[kept],
            q_value[kept],
            ~np.isin(rows[kept], by_z),
            effects.take(kept),
            lookalike_shares.get(model, np.nan),
        )

    return dict(zip(models.panels, spread(panel, models.panels), strict=True))


def ranked(probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of decreasing probability, ties as given, and the q-values in that order."""
    order = np.argsort(-probability, kind="stable")
    return order, np.cumsum(1 - probability[order]) / np.arange(1, len(order) + 1)


def bayes_fdr_panel(z: np.ndarray, fdr: float, least: float) -> np.ndarray:
    """The rows with q <= fdr (Newton et al. 2004) and z above `least`. NaN is never chosen."""
    eligible = np.flatnonzero(z > least)
    order, q_value = ranked(z[eligible])
    return eligible[order[q_value <= fdr]]
