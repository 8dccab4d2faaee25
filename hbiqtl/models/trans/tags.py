"""The bulk test of every variant against every CpG, from products with far fewer vectors.

Variants in LD form a group, whose mean is their tag. Let a variant correlate with its tag by rho.
Where its own correlation with a CpG is r, the tag's is near rho r, with variance (1 - rho^2) / m.
So it is looked at only where the tag's comes within SLACK standard deviations of that.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainccinv

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.products import Rounded, products, rounded_columns
from hbiqtl.models.kernels.small_matrices import last_largest
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages, make_dosages
from hbiqtl.models.scan.linkage import (
    PackedCalls,
    call_correlations,
    pack_calls,
    residual_correlation,
)

REACH = 256
SLACK = 2.5
BLOCK_CPGS, BLOCK_TAGS, TAGS_AT_ONCE = 192, 256, 32


class Tags(NamedTuple):
    """Cuts are on the size of a product with a CpG's row."""

    dosages: Rounded
    least: np.ndarray
    """Each tag's lowest `tag_cut`, and then infinities to fill a block."""
    start: np.ndarray
    members: np.ndarray
    """Tag t stands for variants members[start[t]:start[t + 1]], the lowest `tag_cut` first."""
    tag_cut: np.ndarray
    own_cut: np.ndarray
    """For each member: what its tag's product must reach, and then its own."""


def make_tags(design: Design, dosages: Dosages, p: float, min_r2: float) -> Tags:
    """To find the pairs whose bulk test gives `p` or less."""
    founder = _founders(pack_calls(dosages.values), dosages, np.sqrt(min_r2))
    group = np.unique(founder, return_inverse=True)[1]
    tags = make_dosages(design, _sums(dosages, founder, group))
    length = dosages.residual_squares**0.5
    tag_length, df = tags.residual_squares[group] ** 0.5, design.residual_df
    rho = _correlations(tags, group, dosages)
    r = np.sqrt(betainccinv(0.5, (df - 1) / 2, p))
    near = rho * r - SLACK * np.sqrt((1 - rho**2) / df)
    tag_cut = ((near - tags.screen_margin[group]) * tag_length).astype(np.float32)
    own_cut = ((r - dosages.screen_margin) * length).astype(np.float32)
    members, start = np.lexsort((tag_cut, group)), np.r_[0, np.cumsum(np.bincount(group))]
    least = np.pad(tag_cut[members[start[:-1]]], (0, BLOCK_TAGS), constant_values=np.inf)
    columns = rounded_columns(tags.values, tags.mean)
    return Tags(columns, least, start, members, tag_cut[members], own_cut[members])


@kernel
def _founders(calls: PackedCalls, dosages: Dosages, min_rho: float) -> np.ndarray:
    """The first variant of each one's group. It founds one, unless an earlier founder will do."""
    founder = np.arange(len(calls.total))
    sums, spare = np.empty(REACH, np.int64), np.empty(REACH, np.float32)
    for v in range(1, len(founder)):
        low = max(v - REACH, 0)
        near = spare[: v - low]
        call_correlations(calls, v, low, sums, near)
        for u in range(len(near)):
            near[u] *= founder[low + u] == low + u
        best = founder[low + last_largest(near)]
        if abs(residual_correlation(dosages, best, dosages, v)) >= min_rho:
            founder[v] = best
    return founder


@kernel
def _sums(dosages: Dosages, founder: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each group's standardised dosages added up, with the alleles that go with its founder's."""
    out = np.zeros((group.max() + 1, dosages.values.shape[1]), np.float32)
    for v in range(len(group)):
        sign = np.sign(residual_correlation(dosages, founder[v], dosages, v))
        weight, mean, row = sign / dosages.sd[v], dosages.mean[v], out[group[v]]
        for t in range(len(row)):
            row[t] += weight * (dosages.values[v, t] - mean)
    return out


@kernel
def _correlations(tags: Dosages, group: np.ndarray, dosages: Dosages) -> np.ndarray:
    rho = np.empty(len(group))
    for v in range(len(group)):
        rho[v] = abs(residual_correlation(tags, group[v], dosages, v))
    return rho


@kernel
def screen_tags(rows: Rounded, count: int, tags: Tags, dosages: Dosages) -> np.ndarray:
    """The pairs that pass, as CpG * variants + variant. rows: `count` CpGs' bulk tests' bases."""
    found, n_tags, steps = [0][:0], len(tags.start) - 1, rows.values.view(np.int16)
    values, means, members, tag_cut = dosages.values, dosages.mean, tags.members, tags.tag_cut
    for first in range(0, count, BLOCK_CPGS):
        stop = min(first + BLOCK_CPGS, count)
        for low in range(0, n_tags, BLOCK_TAGS):
            scores = products(rows, first, stop, tags.dosages, low, min(low + BLOCK_TAGS, n_tags))[
                0
            ]
            for place in _passing(scores, tags.least[low:]):
                j, t = divmod(place, scores.shape[1])
                for i in range(tags.start[low + t], tags.start[low + t + 1]):
                    if abs(scores[j, t]) < tag_cut[i]:
                        break
                    v, total = members[i], np.float32(0)
                    mean = np.float32(means[v])
                    for k in range(values.shape[1]):
                        total += np.float32(steps[first + j, k]) * (values[v, k] - mean)
                    if abs(total) * rows.unit[first + j] >= tags.own_cut[i]:
                        found.append((first + j) * len(members) + v)
    return np.array(found)


@kernel
def _passing(scores: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The places of the scores that reach their column's cut. Few do, so most are seen at once."""
    out, count, width = np.empty(scores.size, np.int64), 0, scores.shape[1]
    for j in range(len(scores)):
        for low in range(0, width, TAGS_AT_ONCE):
            first, stop, passing = np.uint64(low), np.uint64(min(low + TAGS_AT_ONCE, width)), False
            for t in range(first, stop):
                passing |= abs(scores[j, t]) >= least[t]
            if passing:
                for t in range(first, stop):
                    out[count] = j * width + np.int64(t)
                    count += abs(scores[j, t]) >= least[t]
    return out[:count]
