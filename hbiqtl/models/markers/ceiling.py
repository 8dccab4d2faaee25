"""Markers that a posterior's ceiling would hide.

A rival that splits a model's reference fits the model's own CpGs at least as well, so it keeps
odds of (w_rival / w_model) / sqrt(1 + g) however clean the data. Where those odds would cost a
panel its members, a plain case is admitted on a claim that clean data can prove: the model
explains nearly all the variation between cell types.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, chndtr

from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.evidence import ModelEvidence
from hbiqtl.models.markers.posterior import ModelPrior

BINDING_SHARE = 0.7
"""The ceiling binds once the rivals' odds alone use up this share of the FDR."""
NEGLIGIBLE_SPLIT = 0.05
"""A split of the reference is negligible below this share of what the model explains."""
SPLIT_LEVEL = 0.05
MIN_MEMBER_Z = 2.576
"""Every member must stand off the reference, or some smaller set of types may be the truth."""
MAX_LOOKALIKE_SHARE = 0.4
"""Panels that did not exist scored 0.5 to 0.9 in simulations, as a rival's splits thin outwards."""


def ceiling(prior: ModelPrior, models: Candidates, model: int) -> float:
    """The most that this model's own partition can get against those that refine it."""
    return float(1 / (1 + prior.odds[models.refinements(model)].sum() / prior.odds[model]))


def binds(prior: ModelPrior, models: Candidates, model: int, fdr: float) -> bool:
    return 1 - ceiling(prior, models, model) > BINDING_SHARE * fdr


@dataclass(frozen=True)
class Contest:
    """CpGs that belong to one model or its rivals, and either fit the model or nearly miss."""

    rows: np.ndarray
    probability: np.ndarray
    """That the model, or a negligible refinement of it, is true. 0 for a near miss."""
    lookalikes: np.ndarray
    """For a near miss, how many of a rival's CpGs like it should fit the model by chance."""

    @classmethod
    def of(
        cls,
        evidence: ModelEvidence,
        z: np.ndarray,
        rows: np.ndarray,
        prior: ModelPrior,
        models: Candidates,
        model: int,
        fdr: float,
    ) -> "Contest":
        """z: (partitions, tested CpGs). rows: what to call those CpGs."""
        rivals = np.array(models.refinements(model))
        own = z[models.credit == model].sum(axis=0)
        close = np.flatnonzero(own + z[rivals].sum(axis=0) >= 1 - fdr)
        left, cells = evidence.unexplained[model, close], np.ix_(rivals, close)
        left_by_rivals, rival_z = evidence.unexplained[cells], z[cells]
        noise = (1 - prior.shrinkage * (1 - left_by_rivals)) / (evidence.nu[close] - 2)
        chi2 = np.maximum(left - left_by_rivals, 0) / noise
        extra = (prior.degrees[rivals] - prior.degrees[model])[:, None]
        distance = np.sqrt(chi2 / chdtri(extra, SPLIT_LEVEL))
        fits = (distance < 1).all(axis=0)
        probability = np.zeros(len(close))
        # Far beyond the noise the answer is 1 already, and the series only gets slower.
        allowed = np.minimum(NEGLIGIBLE_SPLIT * (1 - left) / noise, 400)
        negligible = chndtr(allowed[:, fits], extra, chi2[:, fits])
        probability[fits] = own[close[fits]] + (rival_z[:, fits] * negligible).sum(axis=0)
        # A rival's splits are spread evenly near zero, so counts go by volume: the shell from
        # two to three times the limit says how many lie within it.
        best = rival_z.argmax(axis=0)
        in_shell = np.abs(distance[best, np.arange(len(close))] - 2.5) < 0.5
        lookalikes = in_shell / (3.0 ** extra[best, 0] - 2.0 ** extra[best, 0])
        kept = fits | in_shell
        return cls(rows[close[kept]], np.minimum(probability[kept], 1), lookalikes[kept])

    @classmethod
    def concatenate(cls, parts: Sequence["Contest"]) -> "Contest":
        columns = ([part.rows, part.probability, part.lookalikes] for part in parts)
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    def admitted(self, member_z: np.ndarray, fdr: float) -> tuple[np.ndarray, float]:
        """Which CpGs are plain cases, and the share of them that may be a rival's.

        member_z: each CpG's least |delta| / sd. None is admitted if the lookalikes are many.
        """
        distinct = member_z > MIN_MEMBER_Z
        n_cases = np.count_nonzero(distinct & (self.probability > 0))
        n_lookalikes = self.lookalikes[distinct].sum()
        exists = n_lookalikes + 1 < MAX_LOOKALIKE_SHARE * n_cases
        share = min(n_lookalikes / max(n_cases, 1), 1.0)
        return exists & distinct & (self.probability >= 1 - fdr), share
