"""Linkage disequilibrium between dosages, and greedy clumps of significant variants."""

import numpy as np

from hbiqtl.accelerate import kernel


def unit_dosages(dosages: np.ndarray) -> np.ndarray:
    """Rows centred and of length 1, so that a dot product is Pearson's r. Constant rows are 0."""
    centred = dosages - dosages.mean(axis=1, keepdims=True, dtype=np.float64)
    lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    centred /= np.where(lengths > 0, lengths, 1)[:, None]
    return centred


def clump(
    units: np.ndarray,
    positions: np.ndarray,
    variant: np.ndarray,
    group: np.ndarray,
    strength: np.ndarray,
    min_r2: float,
    max_distance: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, the entry that is its clump's index, and their r^2.

    units: `unit_dosages`, (variants, samples), with `positions` in ascending order.
    variant, group, strength: per entry, a row of `units`, its CpG and cell type as one number,
    and its rank (|z| or -log p). The strongest free entry of a group claims the free ones above
    `min_r2`; ties go to the lower position.
    """
    order = np.lexsort((variant, -strength, group))
    starts = np.flatnonzero(np.diff(group[order], prepend=-1, append=-1))
    owner, r2 = _claim(units, positions, variant[order], starts, min_r2, float(max_distance))
    place = np.argsort(order)
    return order[owner][place], r2[place]


@kernel
def _claim(
    units: np.ndarray,
    positions: np.ndarray,
    variant: np.ndarray,
    starts: np.ndarray,
    min_r2: float,
    max_distance: float,
) -> tuple[np.ndarray, np.ndarray]:
    owner = np.full(len(variant), -1)
    r2 = np.ones(len(variant))
    for g in range(len(starts) - 1):
        for index in range(starts[g], starts[g + 1]):
            if owner[index] >= 0:
                continue
            owner[index] = index
            mine = units[variant[index]]
            for entry in range(index + 1, starts[g + 1]):
                distance = abs(positions[variant[entry]] - positions[variant[index]])
                if owner[entry] >= 0 or distance > max_distance:
                    continue
                theirs = units[variant[entry]]
                r = 0.0
                for i in range(len(mine)):
                    r += mine[i] * theirs[i]
                if min(r * r, 1.0) > min_r2:
                    owner[entry], r2[entry] = index, min(r * r, 1.0)
    return owner, r2
