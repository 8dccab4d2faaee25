"""From a significant CpG to its signals: single effects that can be placed in a credible set."""

import math
from typing import NamedTuple

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.small_matrices import aligned_zeros, gram_matrix
from hbiqtl.models.scan.dosages import Dosages, centre
from hbiqtl.models.signals.conditional import next_variant
from hbiqtl.models.signals.single_effects import Effect, SingleEffects

COVERAGE = 0.95
MIN_PURITY = 0.5
PURITY_VARIANTS = 100
"""A larger set is judged by an even sample of this many."""
MIN_GAIN, MAX_GAIN, MAX_MOVES = 1.0, 20.0, 30
"""A lead moves for more log Bayes factor than the first. Past the second it is fitted again."""
MIN_SPLIT_GAIN = 3.0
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
    window, effects = model.window, _settle(model, [lead])
    # An effect may be dropped for one that is added, so the additions need a bound of their own.
    for _ in range(2 * max_signals):
        if len(effects) == max_signals:
            break
        variant, passes = next_variant(window, mixing, list(effects), log_level)
        if variant is None:
            break
        if passes:
            grown = _settle(model, [*effects, variant])
        else:
            grown = _split(model, list(effects), variant, mixing, log_level) or effects
        if grown.keys() == effects.keys():
            break
        effects = grown
    signals: list[Signal] = []
    for effect in effects.values():
        if effect.log_mean_bf > 0:
            members = window.first + credible_set(effect, distance)
            if (least := purity(window.dosages, members)) >= MIN_PURITY:
                signals.append(Signal(effect, members, least))
    return signals


def _settle(model: SingleEffects, leads: list[int]) -> dict[int, Effect]:
    """Move each lead in turn to its effect's best variant, and drop those that are not needed."""
    effects: dict[int, Effect] = {}
    moves = 0
    while stale := [lead for lead in leads if lead not in effects]:
        lead, others = stale[-1], [other for other in leads if other != stale[-1]]
        effect = model.fit(lead, others)
        if others and effect.log_mean_bf <= 0:
            leads, effects = others, {}
        elif effect.gain > MIN_GAIN and moves < MAX_MOVES:
            leads, moves = [effect.best, *others], moves + 1
            effects = {effect.best: effect} if effect.gain < MAX_GAIN else {}
        else:
            effects[lead] = effect
    return effects


def _split(
    model: SingleEffects, leads: list[int], hint: int, mixing: np.ndarray, log_level: float
) -> dict[int, Effect] | None:
    """The effects with one more, if a lead turns out to stand in for two.

    A variant that tags two causal ones can beat both, and leave neither significant beside it.
    Given one of the two, though, the other does much better than the tag.
    """
    for lead in leads:
        others = [hint, *(other for other in leads if other != lead)]
        effect = model.fit(lead, others)
        if effect.gain > MIN_SPLIT_GAIN:
            effects = _settle(model, [effect.best, *others])
            rests = ([other for other in effects if other != one] for one in effects)
            tests = (next_variant(model.window, mixing, rest, log_level)[1] for rest in rests)
            if len(effects) > len(leads) and all(tests):
                return effects
    return None


def credible_set(effect: Effect, distance: np.ndarray) -> np.ndarray:
    """Variants that tie are in it together, the nearest to the CpG first."""
    likely = (effect.pip >= (1 - COVERAGE) / len(distance)).nonzero()[0]
    if len(likely) == 1:
        return likely
    log_bf = effect.log_bf[likely]
    loss = np.rint((log_bf[log_bf.argmax()] - log_bf) * 10**TIE_DIGITS)
    order = np.lexsort((np.abs(distance[likely]), loss))
    likely, loss = likely[order], loss[order]
    last = effect.pip[likely].cumsum().searchsorted(COVERAGE)
    return likely[: loss.searchsorted(loss[last], "right")]


@kernel
def purity(dosages: Dosages, members: np.ndarray) -> float:
    """The least absolute correlation between two of them."""
    step, n = -(-len(members) // PURITY_VARIANTS), dosages.values.shape[1]
    count = -(-len(members) // step)
    centred, gram, least = aligned_zeros(count, n), np.empty((count, count)), 1.0
    for i in range(count):
        centre(dosages.values[members[i * step]], dosages.mean[members[i * step]], centred[i])
    gram_matrix(centred, None, gram)
    for i in range(count):
        for j in range(i):
            least = min(least, gram[i, j] ** 2 / (gram[i, i] * gram[j, j]))
    return math.sqrt(least)
