"""The marker models as their equations read: one CpG and one model at a time."""

import itertools

import numpy as np
from scipy import stats
from scipy.special import gammaln, softmax


def dummies(labels):
    return (np.asarray(labels)[:, None] == np.unique(labels)).astype(float)


def residual_squares(y, x):
    return np.sum((y - x @ np.linalg.lstsq(x, y, rcond=1e-10)[0]) ** 2)


def sums_of_squares(y, blocks, b0):
    """The paper's S0, E, nu and d. `blocks` labels the samples."""
    seen = ~np.isnan(y)
    x, y = dummies(blocks[seen]), y[seen] - b0
    return y @ y, y @ y - residual_squares(y, x), len(y), x.shape[1]


def table(values, partitions, types, b0):
    """S0, E, nu and d, each (cpgs, models)."""
    cells = [[sums_of_squares(y, p[types], b0) for p in partitions] for y in values]
    return np.moveaxis(np.array(cells), 2, 0)


def log_marginal(s0, e, nu, d, g):
    q = s0 - g / (1 + g) * e
    return gammaln(nu / 2) - nu / 2 * np.log(np.pi * q) - d / 2 * np.log(1 + g)


def em(s0, e, nu, d):
    """g and z, by plain EM run far past the product's tolerance."""
    g = 1000.0
    for _ in range(100_000):
        z = softmax(log_marginal(s0, e, nu, d, g), axis=1)
        q = s0 - g / (1 + g) * e
        g, before = np.clip(np.sum(nu * z * e / q) / np.sum(z * d) - 1, 1, 1e8), g
        if abs(np.log(g / before)) < 1e-12:
            return g, z
    raise AssertionError("EM did not converge")


def contrast(y, blocks, donors, b0, g, a):
    """The posterior mean and sd of a'(the blocks' means less b0). Without g the prior is flat."""
    seen = ~np.isnan(y)
    x, y, nu = dummies(blocks[seen]), y[seen] - b0, seen.sum()
    if donors is not None:
        z = dummies(donors[seen])
        x, y, nu = x - z @ np.linalg.pinv(z) @ x, y - z @ np.linalg.pinv(z) @ y, nu - z.shape[1]
    s, nu = (g / (1 + g), nu) if g else (1, nu - np.linalg.matrix_rank(x))
    q = y @ y - s * (y @ y - residual_squares(y, x))
    inverse = np.linalg.pinv(x.T @ x, rcond=1e-10)
    return s * a @ inverse @ x.T @ y, np.sqrt(s * q / (nu - 2) * a @ inverse @ a)


def type_means(beta, types, donors):
    """Least squares on logits: the types' means, their unit covariance, and residuals' size."""
    seen = ~np.isnan(beta)
    y = np.log((beta[seen] + 0.01) / (1.01 - beta[seen]))
    x, k = np.hstack([dummies(types[seen]), dummies(donors[seen])[:, 1:]]), types.max() + 1
    inverse = np.linalg.inv(x.T @ x)
    return (inverse @ x.T @ y)[:k], inverse[:k, :k], residual_squares(y, x), len(y) - x.shape[1]


def robust_posteriors(means, variances, degrees, models, prior):
    """z of one CpG. A flat level leaves the density of the differences from the last type."""
    k, sizes = len(means), [0.35, 0.7, 1.4, 2.8]
    differences = np.eye(k)[:-1] - np.eye(k)[-1]

    def density(centre, extra):
        shape = differences @ np.diag(variances + extra) @ differences.T
        return stats.multivariate_t.pdf(differences @ means, differences @ centre, shape, degrees)

    z = np.zeros(len(models.names))
    for way, (i, size) in itertools.product((0, 1), enumerate(sizes)):
        weight, width = prior.components[:, way, i], size * np.sqrt(2) ** way
        z[0] += weight[0] * density(np.zeros(k), (prior.tau * width) ** 2)
        z[1] += weight[1] * density(np.zeros(k), prior.tau**2 + width**2)
        for model in range(2, len(z)):
            named = model < len(models.members)
            for members in (sets := [models.members[model]] if named else models.off_lineage):
                inside = np.isin(range(k), members)
                level = np.average(means, weights=~inside / (variances + prior.tau**2))
                signs = np.sign(means - level) * inside
                if way == (len(set(signs[inside])) > 1):
                    patterns = 2 ** len(members) - 2 if way else 2
                    fit = density(size * signs, prior.tau**2 + inside * (prior.scatter * size) ** 2)
                    z[model] += weight[model] * fit / patterns / len(sets)
    return z / z.sum()
