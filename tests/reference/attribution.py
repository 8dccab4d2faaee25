"""The mixture of normals, with whole K x K matrices."""

import numpy as np
from scipy import stats


def covariances(components):
    for _, member, correlation, variance, _ in zip(*components, strict=True):
        shape = correlation * np.outer(member, member) + (1 - correlation) * np.diag(member)
        yield variance * shape


def densities(b, s, priors):
    return np.array([stats.multivariate_normal.pdf(b, cov=s + u) for u in priors])


def posterior(b, s, components):
    """Each column's probability, and the effects' means, P(> 0), P(< 0) and mean products."""
    weights = components.weights * densities(b, s, covariances(components))
    weights /= weights.sum()
    (mean, positive, negative), square = np.zeros((3, len(b))), 0
    for weight, u in zip(weights, covariances(components), strict=True):
        gain = u @ np.linalg.inv(u + s)
        centre, covariance = gain @ b, gain @ s
        mean += weight * centre
        square += weight * (covariance + np.outer(centre, centre))
        on = np.diag(u) > 0
        z = centre[on] / np.sqrt(np.diag(covariance)[on])
        positive[on] += weight * stats.norm.cdf(z)
        negative[on] += weight * stats.norm.sf(z)
    return np.bincount(components.columns, weights), mean, positive, negative, square
