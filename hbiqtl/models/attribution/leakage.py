"""How errors in the proportions move effects between cell types, learned from the leads.

Least squares on proportions with error estimates L beta, for one matrix L whose rows sum to 1:

    b ~ N(L D beta~, S)        L = I - sum_{j<k} x_jk u_jk d_jk'        d_jk = e_j - e_k

x_jk >= 0 is error that trades type j for type k, and u_jk is where that sends their difference.
D scales each type's effects, so that graded biology is not taken for error.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hbiqtl.models.attribution.kernels import PRODUCTS, Components, Plan

SLACK = 0.05
"""The share of the bulk effect that may reach any type in ways that L does not describe."""
PRICE = 0.03
"""Of x, in log-likelihood per lead that is shared by all types. Such leads say nothing true of L,
but where they are graded they would bend it.
"""
PRIOR_SD = 0.2
UNKNOWN_SD = 0.15
"""Of an x that the leads say nothing of."""
NEWTON_STEPS = 3


@dataclass(frozen=True)
class Leakage:
    mean_proportions: np.ndarray
    directions: np.ndarray
    """(trades, types): u."""
    trades: np.ndarray
    """x."""
    log_sizes: np.ndarray
    """Of D's diagonal."""
    uncertainty: np.ndarray
    """The covariance of x."""

    @classmethod
    def none(cls, v: np.ndarray, mean_proportions: np.ndarray) -> "Leakage":
        """Before learning. Any lead's V is nearly a multiple of the inverse of the proportions'
        second moments, and that inverse turns d into u.
        """
        d = _differences(len(mean_proportions))
        u = d @ (v / np.einsum("ikk->i", v)[:, None, None]).mean(axis=0)
        u -= (u @ mean_proportions)[:, None]
        u /= (u * d).sum(axis=1, keepdims=True)
        unknown = UNKNOWN_SD**2 * np.eye(len(d))
        return cls(mean_proportions, u, np.zeros(len(d)), np.zeros(d.shape[1]), unknown)

    @property
    def matrix(self) -> np.ndarray:
        """L. Its diagonal is the share of an effect in one type that is found in that type."""
        types = len(self.log_sizes)
        return np.eye(types) - (self.directions.T * self.trades) @ _differences(types)

    @property
    def sizes(self) -> np.ndarray:
        return np.exp(self.log_sizes)

    def reliability(self) -> tuple[np.ndarray, np.ndarray]:
        """L's diagonal, and its standard errors."""
        slopes = self.directions * _differences(len(self.log_sizes))
        variance = (slopes * (self.uncertainty @ slopes)).sum(axis=0)
        return np.diag(self.matrix).clip(0, 1), np.sqrt(variance)

    def with_slack(self, b: np.ndarray, v: np.ndarray) -> np.ndarray:
        slack = (SLACK * (b @ self.mean_proportions)) ** 2
        return v + slack[:, None, None] * np.eye(b.shape[1])

    def undone(self, b: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Estimates of beta itself, with covariances that allow for the uncertainty of L."""
        inverse, added = self._undoing
        beta = b @ inverse.T
        products = (beta[:, :, None] * beta[:, None]).reshape(len(b), len(added))
        return beta, transformed(v, inverse) + (products @ added).reshape(v.shape)

    @cached_property
    def _undoing(self) -> tuple[np.ndarray, np.ndarray]:
        """L^-1, and the linear map from beta beta' to the variance of the slack and of x."""
        inverse, w = np.linalg.inv(self.matrix), self.mean_proportions
        each = (self.directions @ inverse.T)[:, :, None] * _differences(len(w))[:, None]
        spread = np.tensordot(each, np.tensordot(self.uncertainty, each, 1), (0, 0))
        slack = SLACK**2 * np.outer(np.outer(w, w), inverse @ inverse.T)
        return inverse, spread.transpose(1, 3, 0, 2).reshape(slack.shape) + slack

    def fitted(self, b: np.ndarray, s: np.ndarray, prior: Components, trading: bool) -> "Leakage":
        """A few steps up the leads' likelihood, with the scores' outer products for a Hessian.

        trading: if false, only D moves.
        """
        count, precision, plan = len(self.trades), np.linalg.inv(s), Plan.of(prior, PRODUCTS)
        shared = len(b) * prior.weights[prior.members.all(axis=1)].sum()
        price = np.r_[np.full(count, PRICE * shared), np.zeros(b.shape[1])]

        def at(values: np.ndarray) -> tuple[float, np.ndarray, Leakage]:
            leakage = replace(self, trades=values[:count], log_sizes=values[count:])
            fit, scores = leakage._scores(b, s, precision, plan)
            return fit - price @ values - values @ values / PRIOR_SD**2 / 2, scores, leakage

        values = np.r_[self.trades, self.log_sizes]
        best, scores, leakage = at(values)
        for _ in range(NEWTON_STEPS):
            gradient = scores.sum(axis=0) - price - values / PRIOR_SD**2
            hessian = scores.T @ scores + np.eye(len(values)) / PRIOR_SD**2
            step = _bounded_step(gradient, hessian, values, count, trading)
            for length in (1, 0.3, 0.1):
                if (trial := at(values + length * step))[0] > best:
                    values, (best, scores, leakage) = values + length * step, trial
                    break
            else:
                break
        information = scores[:, :count].T @ scores[:, :count] + np.eye(count) / UNKNOWN_SD**2
        return replace(leakage, uncertainty=np.linalg.inv(information))

    def _scores(
        self, b: np.ndarray, s: np.ndarray, precision: np.ndarray, plan: Plan
    ) -> tuple[float, np.ndarray]:
        """The log-likelihood, and each lead's gradient in x and log D."""
        matrix, d = self.matrix, _differences(b.shape[1])
        inverse = np.linalg.inv(matrix * self.sizes)
        found = plan.sums(b @ inverse.T, transformed(s, inverse))
        in_l = precision @ (
            b[:, :, None] * found.mean[:, None] - matrix * self.sizes @ found.square
        )
        in_l *= self.sizes
        in_x = -np.tensordot(in_l, self.directions[:, :, None] * d[:, None], ((1, 2), (1, 2)))
        return np.log(found.likelihood).sum(), np.hstack([in_x, (in_l * matrix).sum(axis=1)])


def transformed(covariances: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """M S M' for each S, as one large product instead of many small ones."""
    flat = covariances.reshape(-1, matrix.size)
    return (flat @ np.kron(matrix, matrix).T).reshape(covariances.shape)


def _differences(types: int) -> np.ndarray:
    j, k = np.triu_indices(types, 1)
    return np.eye(types)[j] - np.eye(types)[k]


def _bounded_step(
    gradient: np.ndarray, hessian: np.ndarray, values: np.ndarray, count: int, trading: bool
) -> np.ndarray:
    """Newton's step, with those of the first `count` values that it would make negative at 0."""
    bounded = np.arange(len(values)) < count
    held = bounded & ((values <= 0) & (gradient <= 0) | (not trading))
    while True:
        step, free = -values * held, ~held
        step[free] = np.linalg.solve(hessian[free][:, free], (gradient - hessian @ step)[free])
        if not (crossing := bounded & (values + step < 0)).any():
            return step
        held |= crossing
