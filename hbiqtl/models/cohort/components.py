"""Principal components over people, and which of them stand above chance.

Chance is the same matrix with each person's sign flipped at random, locus by locus. That keeps
what a locus shares within itself, such as LD, and removes only what different loci share.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import betainc

MAX_FITTED = 3000
"""People on whom components are fitted. The rest are projected, so the cost is linear in them."""
MARGIN = 1.1
"""One draw of chance varies by a few percent."""
STRONG, ROUNDS = 2, 3
MAX_SD = 5
MAX_R2 = 0.2
BLOCK_ROWS = 256


class PrincipalComponents(NamedTuple):
    scores: np.ndarray
    """(people, components), each with an SD of 1."""
    strength: np.ndarray
    """Each one's share of the variance that earlier ones leave, over the most that chance gives."""
    loadings: np.ndarray
    """(rows, components)."""

    @property
    def standing(self) -> int:
        """How many stand above chance."""
        return int(np.cumprod(self.strength > MARGIN).sum())


def evenly(size: int, most: int) -> np.ndarray:
    return np.arange(min(size, most)) * size // min(size, most) if size else np.arange(0)


def unrelated(n: int, pairs: np.ndarray) -> np.ndarray:
    """Whom to fit on: a family would make a component of its own."""
    kept = set(evenly(n, MAX_FITTED).tolist())
    for one, other in sorted(map(sorted, pairs.tolist())):
        if one in kept:
            kept.discard(other)
    return np.array(sorted(kept))


def standardised(rows: np.ndarray, basis: np.ndarray | None = None) -> np.ndarray:
    """Rows with mean 0 and SD 1, and 0 for NaN. basis: orthonormal rows to regress out."""
    rows, gaps = rows.astype(np.float32), np.isnan(rows)
    rows[gaps] = 0
    seen = np.maximum(rows.shape[1] - gaps.sum(axis=1, keepdims=True), 1)
    rows -= rows.sum(axis=1, keepdims=True) / seen
    rows[gaps] = 0
    # What the basis leaves of a row that it spans is rounding, and must not be scaled up.
    floor = 1e-3 * _spread(rows) + 1e-20
    if basis is not None:
        single = basis.astype(np.float32)
        rows -= (rows @ single.T) @ single
    rows /= np.maximum(_spread(rows), floor)
    return rows.clip(-MAX_SD, MAX_SD, out=rows)


def _spread(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])[:, None]


def thinned(rows: np.ndarray) -> np.ndarray:
    """Which standardised rows to keep, so that none is in LD with an earlier one."""
    n = rows.shape[1]
    # Among few people, chance alone would pass MAX_R2.
    linked = (rows @ rows.T / n) ** 2 > max(MAX_R2, min(16 / n, 0.5))
    keep = np.count_nonzero(rows, axis=1) > 0
    for row in range(len(rows)):
        if keep[row]:
            keep[row + 1 :] &= ~linked[row, row + 1 :]
    return keep


def principal_components(
    read: Callable[[slice], np.ndarray],
    locus: np.ndarray,
    fitted: np.ndarray,
    count: int,
    free_share: float = 1,
) -> PrincipalComponents:
    """The first `count` components, or as many as there are, from two passes over the rows.

    read: gives standardised rows, with a column for everyone. locus: a label for each row.
    free_share: the share of the people's degrees of freedom that covariates have left.
    """
    n, locus = len(fitted), np.unique(locus, return_inverse=True)[1]
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(locus), BLOCK_ROWS)]
    signs = 2 * np.random.default_rng(0).integers(2, size=(locus.max() + 1, n), dtype=np.int8) - 1
    products, by_chance = np.zeros((2, n, n), np.float32)
    for block in blocks:
        rows = read(block)[:, fitted]
        products += rows.T @ rows
        rows *= signs[locus[block]]
        by_chance += rows.T @ rows
    count = max(1, min(count, int(min(n * free_share, len(locus))) - 1))
    # People are weighted to equal noise, or the noisiest would stand out as components.
    # At first all their variance is taken for noise; then what strong components leave of it.
    total = np.maximum(np.diag(products), 1e-9)
    chance, noise = max(_leading(by_chance, total**-0.5, 1)[0][0], 1), total
    del by_chance
    for _ in range(ROUNDS):
        weight = noise**-0.5
        values, vectors = _leading(products, weight, count)
        left = np.maximum((total / noise).sum() - np.cumsum(values) + values, 1e-9)
        left /= n * free_share - np.arange(count)
        strength = values / left / chance
        if not (strong := np.count_nonzero(strength[:-1] > STRONG)):
            break
        shared = vectors[:, :strong] ** 2 @ (values[:strong] - left[strong])
        noise = np.maximum(total - shared * noise, total / 50).astype(np.float32)

    scores, loadings = np.zeros((1, count)), []
    for block in blocks:
        rows = read(block)
        loadings.append(rows[:, fitted] @ (vectors * weight[:, None]))
        scores = scores + rows.T @ loadings[-1]
    scale = np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(count)]) / (
        scores.std(axis=0) + 1e-30
    )
    return PrincipalComponents(
        (scores - scores.mean(axis=0)) * scale, strength, np.concatenate(loadings)
    )


def _leading(products: np.ndarray, weight: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    weighted, top = products * weight, [len(weight) - count, len(weight) - 1]
    weighted *= weight[:, None]
    values, vectors = eigh(weighted.T, subset_by_index=top, overwrite_a=True, check_finite=False)
    return values[::-1].astype(float), vectors[:, ::-1]


def least_p(scores: np.ndarray, blocks: Iterable[np.ndarray], basis: np.ndarray) -> np.ndarray:
    """For each of (people, components) scores, the p-value of the variant that explains it best."""
    own, best = standardised(scores.T, basis), np.zeros(scores.shape[1])
    for dosages in blocks:
        r = standardised(dosages, basis) @ own.T / len(scores)
        best = np.maximum(best, (r**2).max(axis=0, initial=0))
    return betainc((len(scores) - len(basis) - 1) / 2, 0.5, 1 - best.clip(max=1))
