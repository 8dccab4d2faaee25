"""Whether the combined errors hold when the sorted cells' donors are in the bulk cohort too.

    python -m scripts.studies.shared_donors

Each person's tissue is the mix of their own cells, so the same noise is in both sources.
"""

import numpy as np

from hbiqtl.models.priors.likelihood import estimate_platform

ALPHA = np.array([12.0, 5.0, 3.0])
"""Of the proportions' Dirichlet distribution."""


def least_squares(x, y):
    """x: (pairs, people, terms). Each pair's coefficients and their sandwich covariance."""
    solver = np.linalg.solve(x.mT @ x, x.mT)
    beta = solver @ y[..., None]
    residuals = (y - (x @ beta)[..., 0]) / (1 - (x * solver.mT).sum(axis=2))
    influence = solver * residuals[:, None]
    return beta[..., 0], influence @ influence.mT


def two_sources(people, donors, shared, pairs, seed=0):
    """The true effects, and the arguments of `combine`. The two largest types are sorted."""
    rng, types, everyone = np.random.default_rng(seed), len(ALPHA), people + donors - shared
    truth = rng.normal(0, 1, (pairs, types))
    g = rng.binomial(2, 0.4, (pairs, everyone, 1))
    cells = g * truth[:, None] + rng.normal(size=(pairs, everyone, types))
    w = rng.dirichlet(ALPHA, (pairs, people))
    tissue = (w * cells[:, :people]).sum(axis=2) + rng.normal(0, 0.2, (pairs, people))
    beta, covariance = least_squares(np.concatenate([w * g[:, :people], w], axis=2), tissue)
    b_seq, se_seq = np.full((2, pairs, types), np.nan)
    x = np.concatenate([g, np.ones_like(g)], axis=2)[:, -donors:]
    for k in range(2):
        b, v = least_squares(x, cells[:, -donors:, k] + rng.normal(0, 0.2, (pairs, donors)))
        b_seq[:, k], se_seq[:, k] = b[:, 0], np.sqrt(v[:, 0, 0])
    return truth, (beta[:, :types], covariance[:, :types, :types], b_seq, se_seq)


def scores(truth, beta, covariance):
    """The SD of errors over their SEs, at its worst among the types and the tissue; and the MSE."""
    contrasts = np.vstack([np.eye(len(ALPHA)), ALPHA / ALPHA.sum()])
    variance = np.einsum("cj,ijk,ck->ic", contrasts, covariance, contrasts)
    z = (beta - truth) @ contrasts.T / np.sqrt(variance)
    return z.std(axis=0).max(), ((beta - truth) ** 2).mean()


def compare(people, donors, shared, pairs):
    """Scores of the bulk alone, of the sources as if independent, and with the allowance."""
    truth, sources = two_sources(people, donors, shared, pairs)
    platform = estimate_platform(*sources)
    results = sources[:2], platform.combine(*sources), platform.combine(*sources, shared / people)
    return [scores(truth, *result) for result in results]


def main():
    for design in ((431, 35, 0), (431, 35, 35), (431, 150, 150), (120, 120, 120)):
        cells = [f"{worst:.2f}; {mse:.3f}" for worst, mse in compare(*design, 5000)]
        print("|", " | ".join([*map(str, design), *cells]), "|")


if __name__ == "__main__":
    main()
