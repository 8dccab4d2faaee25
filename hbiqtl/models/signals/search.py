"""From a significant CpG to its signals: single effects that can be placed in a credible set."""

from typing import NamedTuple

import numpy as np

from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.signals.conditional import next_variant
from hbiqtl.models.signals.single_effects import Effect, SingleEffects

COVERAGE = 0.95
MIN_PURITY = 0.5
PURITY_VARIANTS = 100
"""A larger set is judged by an even sample of this many."""
TIE_DIGITS = 4
"""Log Bayes factors tie if they agree to so many decimals, as those in perfect LD do."""


class Signal(NamedTuple):
    effect: Effect
    members: np.ndarray
    """The credible set among the locus's variants, the likeliest first."""
    purity: float

    @property
    def lead(self) -> int:
        return int(self.members[0])


def find_signals(
    model: SingleEffects,
    mixing: np.ndarray,
    distance: np.ndarray,
    lead: int,
    log_level: float,
    max_signals: int,
) -> list[Signal]:
    """mixing: the CpG's values. distance: of the window's variants. lead: the scan's.

    log_level: what a further signal's conditional `p_any` must pass.
    """
    window = model.window
    variant: int | None = lead
    while variant is not None:
        model.add(variant)
        model.settle()
        sets = [window.first + credible_set(effect, distance) for effect in model.effects]
        if len(sets) == max_signals:
            break
        variant = next_variant(window, mixing, [members[0] for members in sets], log_level)
    signals: list[Signal] = []
    for effect, members in sorted(
        zip(model.effects, sets, strict=True), key=lambda one: -one[0].log_mean_bf
    ):
        # Two effects may share one variant's work, and are then one signal.
        repeats = any(members[0] in s.members or s.lead in members for s in signals)
        least = purity(window.dosages, members)
        if effect.log_mean_bf > 0 and least >= MIN_PURITY and not repeats:
            signals.append(Signal(effect, members, least))
    return signals


def credible_set(effect: Effect, distance: np.ndarray) -> np.ndarray:
    """Variants that tie are in it together, the nearest to the CpG first."""
    likely = np.flatnonzero(effect.pip >= (1 - COVERAGE) / len(distance))
    loss = (effect.log_bf.max() - effect.log_bf[likely]).round(TIE_DIGITS)
    order = np.lexsort((np.abs(distance[likely]), loss))
    last = order[np.searchsorted(effect.pip[likely[order]].cumsum(), COVERAGE)]
    return likely[order[loss[order] <= loss[last]]]


def purity(dosages: Dosages, members: np.ndarray) -> float:
    """The least absolute correlation between two of them."""
    some = members[:: -(-len(members) // PURITY_VARIANTS)]
    centred = dosages.values[some] - dosages.mean[some, None]
    squares = np.outer(dosages.sd[some], dosages.sd[some]) * (centred.shape[1] - 1)
    return min(np.abs(centred @ centred.T / squares).min(), 1)
