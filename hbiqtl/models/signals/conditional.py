"""The scan's test and estimates, with other variants' K terms among the covariates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainccinv

from hbiqtl.models.kernels.products import Rounded, products, rounded_rows
from hbiqtl.models.kernels.small_matrices import add_product, dots, gram_matrix, product, whitener
from hbiqtl.models.scan.association import associate
from hbiqtl.models.scan.bulk import bulk_effects
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import Dosages, make_dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.scan.responses import TESTED, Responses, make_responses

MIN_OWN_SHARE = 0.01
"""A variant with less of its variance left than this is one of the given ones in all but name."""

HINT_R2, HINT_CHI_SQUARE = 0.15, 7.0
"""A hint's least R2 on the given variants, and its least bulk chi-square beside them."""

FIRST_TESTED = 8
"""The exact test takes so many of the best variants first, as one of them mostly passes."""


class Window(NamedTuple):
    """A CpG's variants: first:stop of a locus's."""

    design: Design
    dosages: Dosages
    rounded: Rounded
    first: int
    stop: int

    def products(self, rows: np.ndarray) -> np.ndarray:
        """Rows that sum to zero times every variant, to about five digits."""
        rounded = rounded_rows(rows.astype(np.float32))
        out, start = products(rounded, 0, len(rows), self.rounded, self.first, self.stop)
        return out[:, start : start + self.stop - self.first]


class Estimates(NamedTuple):
    """One entry a pair. Effects are per ALT allele."""

    log_p_any: np.ndarray
    beta_bulk: np.ndarray
    se_bulk: np.ndarray
    b: np.ndarray
    v: np.ndarray
    """Least squares on the mixing scale, as `LeastSquares` has it."""
    explained: np.ndarray
    """The sum of squares that b explains, less what chance would."""


def orthonormal(terms: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Each row's own part, beyond `basis` and the earlier rows, with a length of 1 or else 0."""
    fitted, out = np.empty((len(terms), len(basis))), np.empty_like(terms)
    raw_gram, factor = np.empty((2, len(terms), len(terms)))
    gram_matrix(terms, None, raw_gram)
    dots(terms, basis, fitted)
    whitener(raw_gram - fitted @ fitted.T, raw_gram, factor)
    product(factor, terms, out)
    add_product(out, -1.0, factor @ fitted, basis)
    return out


def design_given(window: Window, variants: Sequence[int]) -> Design:
    design = window.design
    # Only the span matters, so the better conditioned basis stands in for the proportions.
    terms = window.dosages.values[variants, None] * design.basis[: design.n_types]
    terms = orthonormal(terms.reshape(-1, design.n_samples), design.basis)
    return design._replace(basis=np.vstack([design.basis, terms[terms.any(axis=1)]]))


def next_variant(
    window: Window, mixing: np.ndarray, given: Sequence[int], log_level: float
) -> tuple[int | None, bool]:
    """A variant among the best whose `p_any` passes the level, with `given` allowed for, and True.

    Failing that, a hint if there is one: a variant in LD with the given that they do not explain.

    The test is on the mixing scale, where effects add up. On the M scale a strong effect bends,
    and variants in LD with it would take up the bend.
    """
    design = design_given(window, given)
    responses = make_responses(design, mixing[None], mixing[None])
    if responses.status[0] != TESTED:
        return None, False
    types, added = design.n_types, design.basis[len(window.design.basis) :]
    rows = np.vstack([responses.rows[0, : types + 1, : design.n_samples], added])
    squares = window.products(rows) ** 2
    before = window.dosages.residual_squares[window.first : window.stop]
    left = before - squares[types + 1 :].sum(axis=0)
    terms = np.array([types, 1])
    joint_cut, bulk_cut = betainccinv(
        terms / 2, (design.residual_df - terms) / 2, np.exp(log_level) / 2
    )
    # Correcting for skew only lowers an R2, so no variant below these cuts can pass.
    excess = np.maximum(squares[:types].sum(axis=0) / joint_cut, squares[types] / bulk_cut)
    usable = left > MIN_OWN_SHARE * before
    near = np.flatnonzero(usable & (excess > 0.98 * left))
    near = window.first + near[np.argsort(-excess[near] / left[near], kind="stable")]
    for variants in filter(len, (near[:FIRST_TESTED], near[FIRST_TESTED:])):
        dosages = make_dosages(design, window.dosages.values[variants])
        pairs = np.zeros_like(variants), np.arange(len(variants))
        log_p = associate(design, responses, dosages, *pairs).log_p_any
        if log_p.min() <= log_level:
            return int(variants[log_p.argmin()]), True
    linked = np.flatnonzero(usable & (left < (1 - HINT_R2) * before))
    chi_squares = squares[types, linked] / left[linked] * design.residual_df
    if chi_squares.max(initial=0) < HINT_CHI_SQUARE:
        return None, False
    return window.first + int(linked[chi_squares.argmax()]), False


def estimate(
    design: Design, responses: Responses, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> Estimates:
    tests = associate(design, responses, dosages, cpg, variant)
    fit = least_squares(design, responses, dosages, cpg, variant, np.ones(len(cpg), bool))
    explained = np.einsum("pi,pij,pj->p", fit.beta, fit.grams[fit.gram_of], fit.beta)
    unexplained = (responses.residuals[cpg, 1] ** 2).sum(axis=1) - explained
    chance = unexplained * design.n_types / ((responses.n - responses.rank)[cpg] - design.n_types)
    bulk = bulk_effects(design, responses, dosages, tests, fit)
    return Estimates(tests.log_p_any, *bulk, fit.beta, fit.covariance, explained - chance)


def estimate_given(
    window: Window, m_scale: np.ndarray, mixing: np.ndarray, variant: int, given: Sequence[int]
) -> Estimates:
    """A variant's part of the fit of all these variants together."""
    design = design_given(window, given)
    responses = make_responses(design, m_scale[None], mixing[None])
    dosages = make_dosages(design, window.dosages.values[variant : variant + 1])
    return estimate(design, responses, dosages, *np.zeros((2, 1), np.int64))
