"""The scan for one pair, written like its equations and sharing no code with the kernels."""

import numpy as np
from scipy import stats


def residual(design, values):
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]


def leverages(design):
    return np.diag(design @ np.linalg.pinv(design))


def p_values(y, g, w, x, phi=None):
    """p_joint and p_bulk."""
    c, seen = np.c_[w, x], ~np.isnan(y)
    n, m = len(y), len(y) - np.linalg.matrix_rank(c)
    r = np.zeros(n)
    r[seen] = residual(c[seen], y[seen])
    annihilator = residual(c, np.eye(n))
    shared = np.eye(n) if phi is None else phi
    phi = annihilator @ shared @ annihilator
    phi *= m / np.trace(phi)
    out = []
    for e, cap in ((r[:, None] * w, 4), (r[:, None], 9)):
        d = e.shape[1]
        for _ in range(4):
            e = e * np.minimum(1, np.sqrt(cap * d / (n * leverages(e) + 1e-300)))[:, None]
        e = residual(c, e)
        o = e @ np.linalg.solve(e.T @ phi @ e, e.T @ g)
        r2 = g @ o / (residual(c, g) ** 2).sum()
        o, standard = o / np.sqrt(o @ phi @ o), (g - g.mean()) / g.std(ddof=1)
        u = o @ standard * np.mean(standard**3) * o @ (shared @ o) ** 2
        if u > 0:
            r2 *= 2 * ((1 + u) * np.log1p(u) - u) / u**2
        out.append(stats.beta.sf(r2, d / 2, (m - d) / 2))
    return out


def n_tests(g, w, x, z=4.3):
    """Hunter's bound for one window of (variants, n) dosages."""
    calls = np.abs(np.corrcoef((g > 1.5) * 1.0 - (g < 0.5))).round(9)
    exact, total = np.abs(np.corrcoef(residual(np.c_[w, x], g.T).T)), 1
    for v in range(1, len(g)):
        rho = exact[v, max(range(max(v - 128, 0), v), key=lambda u: (calls[v, u], u))]
        total += 2 * stats.norm.cdf(z * np.sqrt((1 - rho) / (1 + rho))) - 1
    return total


def bulk(y, g, w, x, phi=None):
    seen, phi = ~np.isnan(y), np.eye(len(y)) if phi is None else phi
    annihilator = residual(np.c_[w, x], np.eye(len(y)))
    phi = phi[np.ix_(seen, seen)] * np.trace(annihilator) / np.trace(annihilator @ phi)
    design, y = np.c_[g, w, x][seen], y[seen]
    e = residual(design, y)
    variance = max(e @ e, e @ phi @ e) / (len(y) - np.linalg.matrix_rank(design))
    inverse = np.linalg.pinv(design)
    return inverse[0] @ y, np.sqrt(variance * inverse[0] @ inverse[0])


def evidence(y, g, w, x, related=None):
    """Least squares with its robust covariance. related: 1 for two relatives, else 0."""
    seen = ~np.isnan(y)
    design, y = np.c_[w * g[:, None], w, x][seen], y[seen]
    e = residual(design, y)
    variance = e @ e / (len(y) - np.linalg.matrix_rank(design))
    meat = np.diag(e**2 + leverages(design) * variance)
    if related is not None:
        meat += related[np.ix_(seen, seen)] * np.outer(e, e)
    bread = np.linalg.pinv(design)[: w.shape[1]]
    return bread @ y, bread @ meat @ bread.T


def hbi(y, g, w, x, b, mu=None, var_mu=None, correlation=None, tolerance=1e-4):
    """EM-IWLS on the full regression, with the prior as K extra observations."""
    types, seen, sd = w.shape[1], ~np.isnan(y), g.std(ddof=1)
    mu = np.zeros(types) if mu is None else mu * sd
    var_mu = np.zeros(types) if var_mu is None else var_mu * sd**2
    root = np.linalg.inv(np.linalg.cholesky(np.eye(types) if correlation is None else correlation))
    terms, c = (w * ((g - g.mean()) / sd)[:, None])[seen], np.c_[w, x][seen]
    shifted = y[seen] - terms @ mu
    d, phi = np.linalg.lstsq(np.c_[terms, c], shifted, rcond=None)[0][:types], 1.0
    for _ in range(1000):
        s = 1.5 / (np.abs(d) + b)
        tau = np.sqrt(np.abs(d) / s)
        # The unknowns are d / tau, which stay finite as tau goes to 0.
        design = np.block([[terms * tau, c], [np.sqrt(phi) * root, np.zeros((types, c.shape[1]))]])
        target = np.r_[shifted, np.zeros(types)]
        inverse = np.linalg.pinv(design)
        previous, d = d, tau * (inverse[:types] @ target)
        phi = ((target - design @ inverse @ target) ** 2).sum() / len(shifted)
        if np.abs(d - previous).max() <= tolerance:
            break
    shrunk = tau[:, None] * (inverse[:types] @ inverse[:types].T) * tau
    z = residual(c, terms)
    follows = np.eye(types) - shrunk @ z.T @ z
    variance = phi * np.diag(shrunk) + follows**2 @ var_mu
    return (d + mu) / sd, np.sqrt(variance) / sd
