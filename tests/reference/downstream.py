"""Slow, plain twins of the clumping, colocalization and enrichment kernels."""

import math

import numpy as np
from scipy import special, stats


def clump(dosages, positions, strength, min_r2=0.1, max_distance=math.inf):
    """The index of each variant of one CpG and cell type."""
    index = {}
    for one in sorted(range(len(positions)), key=lambda j: (-strength[j], positions[j])):
        if one in index:
            continue
        index[one] = one
        for other in set(range(len(positions))) - set(index):
            linked = np.corrcoef(dosages[one], dosages[other])[0, 1] ** 2 > min_r2
            if linked and abs(positions[one] - positions[other]) <= max_distance:
                index[other] = one
    return [index[j] for j in range(len(positions))]


def log_bayes_factor(beta, se, prior_sd):
    return stats.norm.logpdf(beta, scale=np.hypot(se, prior_sd)) - stats.norm.logpdf(beta, scale=se)


def region_sums(first, second):
    """log of: each trait's sum, the diagonal of the outer product, and the rest of it."""
    outer = first[:, None] + second
    off_diagonal = outer[~np.eye(len(first), dtype=bool)]
    return [special.logsumexp(x) for x in (first, second, np.diag(outer), off_diagonal)]


def ppfc(first, second):
    one, two, shared, apart = region_sums(first, second)
    both = math.log(2e-6) + shared
    regional = both - special.logsumexp([both, 0, math.log(1e-4) + one, math.log(1e-4) + two])
    return math.exp(regional + both - np.logaddexp(both, math.log(0.5e-8) + apart))


def lead_p_more(inside, leads, expected, block):
    n, x, m = leads.sum(), leads[inside].sum(), expected[inside].sum()
    fitted = expected * np.where(inside, x / m, (n - x) / (n - m))
    residual = (inside - x / n) * (leads - fitted)
    blocks = len(set(block[leads > 0]))
    variance = sum(residual[block == b].sum() ** 2 for b in set(block)) * blocks / (blocks - 1)
    excess = np.bincount(block, inside * (leads - expected)).clip(0)
    inflation = max(
        1, (excess**2).sum() / x, variance / (x * (1 - x / n)), ((leads - expected) ** 2).sum() / n
    )
    inflation *= (stats.t.ppf(0.975, blocks - 1) / stats.norm.ppf(0.975)) ** 2
    return stats.beta.cdf(m / n, x / inflation, (n - x) / inflation + 1)


def signal_ppfc(log_bf, pip, r, near, z, trait_log_bf, lead, n):
    """Over one window. log_bf is NaN where it was not stored, and z where the trait has none."""
    log_bf, pip, has = log_bf.copy(), np.nan_to_num(pip), ~np.isnan(z)
    nearest = lead if has[lead] else np.where(has, np.abs(r), -1).argmax()
    if nearest != lead and r[nearest] ** 2 >= 0.8:
        log_bf[nearest] = np.logaddexp(np.nan_to_num(log_bf[nearest], nan=-np.inf), log_bf[lead])
        pip[nearest] += pip[lead]
    if pip[has].sum() < 0.5:
        return np.nan
    sd = np.sqrt(1 - r**2 + z**2 * (1 / n + 0.05**2 + 1 - r[nearest] ** 2))
    apart = (np.abs(z) > abs(z[nearest])) & (abs(z[nearest]) - np.abs(r * z) > 3.5 * sd)
    used = has & ~apart & (near | ~np.isnan(log_bf))
    return ppfc(np.nan_to_num(log_bf, nan=-np.inf)[used], trait_log_bf[used])
