"""The bulk test of every variant against every CpG, from products with a few of the variants.

Each variant has a tag, with which it correlates by rho. Where its own correlation with a CpG is r,
the tag's is near rho r, with variance (1 - rho^2) / m. So it is looked at only where the tag's
comes within SLACK standard deviations of that.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainccinv

from hbiqtl.accelerate import kernel
from hbiqtl.models.kernels.products import Rounded, products, rounded_columns
from hbiqtl.models.kernels.small_matrices import last_largest
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.linkage import Calls, call_correlations, pack_calls, residual_correlation

REACH = 256
SLACK = 2.5
BLOCK_CPGS, BLOCK_TAGS = 192, 256


class Tags(NamedTuple):
    """Cuts are on the size of a product with a CpG's row."""

    dosages: Rounded
    start: np.ndarray
    members: np.ndarray
    """Tag t stands for variants members[start[t]:start[t + 1]], the lowest `tag_cut` first."""
    tag_cut: np.ndarray
    own_cut: np.ndarray
    """For each member: what its tag's product must reach, and then its own."""


def make_tags(dosages: Dosages, residual_df: int, p: float, min_r2: float) -> Tags:
    """To find the pairs whose bulk test gives `p` or less."""
    tag, rho = _choose(pack_calls(dosages.values), dosages, np.sqrt(min_r2))
    r, length = np.sqrt(betainccinv(0.5, (residual_df - 1) / 2, p)), dosages.residual_squares**0.5
    near = rho * r - SLACK * np.sqrt((1 - rho**2) / residual_df)
    tag_cut = ((near - dosages.screen_margin[tag]) * length[tag]).astype(np.float32)
    own_cut = ((r - dosages.screen_margin) * length).astype(np.float32)
    members = np.lexsort((tag_cut, tag))
    tags, start = np.unique(tag[members], return_index=True)
    columns = rounded_columns(dosages.values[tags], dosages.mean[tags])
    return Tags(columns, np.r_[start, len(tag)], members, tag_cut[members], own_cut[members])


@kernel
def _choose(calls: Calls, dosages: Dosages, min_rho: float) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's tag and rho. It is its own, unless one of the tags before it will do."""
    tag, rho = np.arange(len(calls.total)), np.ones(len(calls.total))
    sums, spare = np.empty(REACH, np.int64), np.empty(REACH, np.float32)
    for v in range(1, len(tag)):
        low = max(v - REACH, 0)
        near = spare[: v - low]
        call_correlations(calls, v, low, sums, near)
        for u in range(len(near)):
            near[u] *= tag[low + u] == low + u
        best = tag[low + last_largest(near)]
        exact = residual_correlation(dosages, best, v)
        if exact >= min_rho:
            tag[v], rho[v] = best, exact
    return tag, rho


@kernel
def screen_tags(rows: Rounded, count: int, tags: Tags, dosages: Dosages) -> np.ndarray:
    """The pairs that pass, as CpG * variants + variant. rows: `count` CpGs' bulk tests' bases."""
    found, n_tags = [0][:0], len(tags.start) - 1
    least, steps = tags.tag_cut[tags.start[:-1]], rows.values.view(np.int16)
    for first in range(0, count, BLOCK_CPGS):
        stop = min(first + BLOCK_CPGS, count)
        for low in range(0, n_tags, BLOCK_TAGS):
            high = min(low + BLOCK_TAGS, n_tags)
            scores = products(rows, first, stop, tags.dosages, low, high)[0]
            for j in range(first, stop):
                for t in range(low, high):
                    score = abs(scores[j - first, t - low])
                    if score < least[t]:
                        continue
                    for i in range(tags.start[t], tags.start[t + 1]):
                        if score < tags.tag_cut[i]:
                            break
                        v, total = tags.members[i], np.float32(0)
                        mean = np.float32(dosages.mean[v])
                        for person in range(dosages.values.shape[1]):
                            total += np.float32(steps[j, person]) * (
                                dosages.values[v, person] - mean
                            )
                        if abs(total) * rows.unit[j] >= tags.own_cut[i]:
                            found.append(j * len(tags.members) + v)
    return np.array(found)
