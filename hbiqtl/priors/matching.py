"""Joining sorted cells to a scan's CpGs and pairs, whichever kind of priors they come as."""

import numpy as np
import pyarrow as pa

from hbiqtl.genome.places import between, index_in


def match_sites(
    pos: np.ndarray, ids: pa.Array, other_pos: np.ndarray, other_ids: pa.Array
) -> np.ndarray:
    """Each site's place among the others, which are sorted, or -1.

    Sites match by position. Where several share one, the same ID wins, or else the first.
    """
    first, stop = between(other_pos, pos, pos)
    found = np.where(stop > first, first, -1)
    tied = np.flatnonzero(stop - first > 1)
    if len(tied):
        named = index_in(ids.take(tied), other_ids)
        found[tied] = np.where((first[tied] <= named) & (named < stop[tied]), named, first[tied])
    return found
