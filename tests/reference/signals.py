"""One effect's Bayes factors, written like their equations and sharing no code with the product."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from tests.reference.scan import residual


def log_bayes_factor(gram, cross, variance, weights, covariances):
    s = variance * np.linalg.inv(gram)
    b = s @ cross / variance
    each = [stats.multivariate_normal.logpdf(b, cov=s + u) for u in covariances]
    return logsumexp(each, b=weights) - stats.multivariate_normal.logpdf(b, cov=s)


def single_effect(y, g, w, x, lead, others, weights, covariances, phi=None):
    """The log Bayes factor of each of (variants, n) dosages, and its bulk effect."""
    seen, everyone = ~np.isnan(y), np.c_[w, x]
    c = np.hstack([everyone, *(w * g[v][:, None] for v in others)])[seen]
    y, own = residual(c, y[seen]), residual(c, (w * g[lead][:, None])[seen])
    bulk = own.sum(axis=1, keepdims=True)
    allele = (
        abs(bulk[:, 0] @ y) / np.linalg.norm(bulk) / np.linalg.norm(residual(everyone, g[lead]))
    )
    r = y
    for terms in (bulk, own):
        fitted = r - residual(terms, r)
        limit = max(3.5 * 1.4826 * np.quantile(abs(y - fitted), 0.5, method="higher"), allele)
        r = fitted + residual(c, np.clip(y - fitted, -limit, limit))
    e = residual(own, r)
    squares = e @ e
    if phi is not None:
        annihilator = residual(everyone, np.eye(len(seen)))
        scale = np.trace(annihilator) / np.trace(annihilator @ phi)
        squares = max(squares, e @ phi[np.ix_(seen, seen)] @ e * scale)
    variance = squares / (len(y) - np.linalg.matrix_rank(np.c_[c, own]))
    log_bf, beta = np.zeros((2, len(g)))
    for v, dosage in enumerate(g):
        z = residual(c, (w * dosage[:, None])[seen] / dosage.std(ddof=1))
        gram = z.T @ z + 1e-9 * len(seen) * np.eye(w.shape[1])
        if np.linalg.matrix_rank(z, 1e-6):
            log_bf[v] = log_bayes_factor(gram, z.T @ r, variance, weights, covariances)
            beta[v] = z.sum(axis=1) @ r / (z.sum(axis=1) ** 2).sum() / dosage.std(ddof=1)
    return log_bf, beta
