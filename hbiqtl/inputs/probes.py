"""Array probes: their IDs, and the bases that they cover."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.places import index_in

# Strand (top or bottom), converted or opposite, Infinium type, replicate.
_EPICV2 = r"^((?:cg|ch|rs|nv).+)_[TB][CO][12]\d+$"
PROBE = r"^(cg[0-9]|ch\.)"
PROBE_BASES = 50


def are_probes(ids: pa.Array) -> np.ndarray:
    """By Illumina's names for probes of CpGs and of other cytosines."""
    return pc.match_substring_regex(ids, PROBE).to_numpy(zero_copy_only=False)


def footprints(sides: np.ndarray, designs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last base that each probe reads, counted from the C of its CpG.

    sides, designs: as in `Manifest`. A type II probe ends on the CpG's nearer base, and a type I
    on its further one. Each is then extended by one base. What is unknown could be either.
    """
    near, far = np.where(designs == 2, 0, 1), np.where(designs == 1, PROBE_BASES - 1, PROBE_BASES)
    return np.where(sides > 0, -near, 1 - far), np.where(sides < 0, 1 + near, far)


def base_ids(ids: pa.Array) -> pa.Array:
    """IDs without their EPICv2 suffix: cg00000029_TC21 becomes cg00000029."""
    return pc.replace_substring_regex(ids, _EPICV2, r"\1")


class ProbeIndex:
    """Finds probes in a list by ID, or by base ID where only one side has a suffix."""

    def __init__(self, ids: pa.Array | Collection[str]) -> None:
        self.ids = ids if isinstance(ids, pa.Array) else pa.array(ids, pa.string())
        self.bases = base_ids(self.ids)
        self.has_suffixes = not self.bases.equals(self.ids)

    def find(self, ids: pa.Array) -> np.ndarray:
        """Each ID's first place in the list, or -1."""
        found = index_in(ids, self.ids)
        if (found < 0).any():
            bases = base_ids(ids)
            if not bases.equals(ids):
                found = np.where(found < 0, index_in(bases, self.ids), found)
            if self.has_suffixes:
                found = np.where(found < 0, index_in(ids, self.bases), found)
        return found
