"""The published enrichment tests, which take variants, genes and clumps to be independent.

`lead_enrichment` holds the test that does not.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats


class OddsRatio(NamedTuple):
    log_odds_ratio: float
    ci_low: float
    ci_high: float
    p_fisher: float


def fisher(a: int, b: int, c: int, d: int) -> OddsRatio:
    """Hits and others inside an annotation (a, b), and outside it (c, d)."""
    if 0 in (a + b, c + d, a + c, b + d):
        return OddsRatio(np.nan, np.nan, np.nan, np.nan)
    cells = np.array([a, b, c, d]) + (0.5 if 0 in (a, b, c, d) else 0.0)
    estimate = np.log(cells[0] * cells[3] / (cells[1] * cells[2]))
    margin = special.ndtri(0.975) * np.sqrt((1 / cells).sum())
    p = stats.fisher_exact([[a, b], [c, d]]).pvalue
    return OddsRatio(estimate, estimate - margin, estimate + margin, p)


def hypergeometric_p(
    found: np.ndarray, marked: np.ndarray, drawn: int, population: int
) -> np.ndarray:
    """The chance of `found` or more of the `marked` items among those `drawn`."""
    return stats.hypergeom.sf(found - 1, population, marked, drawn)


def cell_type_enrichment(
    colocalized: np.ndarray, clumps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each category's score, one-sided p of equal proportions, and exact p, for one trait.

    The score is its share of the colocalized clumps over its share of all clumps.
    """
    all_colocalized, all_clumps = colocalized.sum(), clumps.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        score = (colocalized / all_colocalized) / (clumps / all_clumps)
        gap = colocalized / all_colocalized - clumps / all_clumps
        spread = 1 / all_colocalized + 1 / all_clumps
        pooled = (colocalized + clumps) / (all_colocalized + all_clumps)
        corrected = np.sign(gap) * np.maximum(np.abs(gap) - spread / 2, 0)
        z = corrected / np.sqrt(pooled * (1 - pooled) * spread)
    exact = hypergeometric_p(colocalized, clumps, all_colocalized, all_clumps)
    return score, special.ndtr(-z), exact
