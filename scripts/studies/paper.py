"""The simulation of Cheng et al. (2024), run on hbiqtl's own models.

    python -m scripts.studies.paper --figure docs/priors-study.png

Prints the table in docs/published.md.
"""

import argparse
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from threadpoolctl import threadpool_limits

from hbiqtl.models.attribution.model import Attribution, Unshrunk
from hbiqtl.models.attribution.patterns import Patterns
from hbiqtl.models.priors.adjustment import Adjustment, prior_moments
from hbiqtl.models.priors.correlation import prior_correlations
from hbiqtl.models.priors.regression import SortedType, donor_design
from hbiqtl.models.scan import emiwls
from hbiqtl.models.scan.association import associate
from hbiqtl.models.scan.design import make_design
from hbiqtl.models.scan.dosages import make_dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.scan.multiple_testing import bh_q_values
from hbiqtl.models.scan.responses import make_responses

PEOPLE, SORTED_SHARE = 15_918, 0.05
DIRICHLET = (5.30, 1.27, 1.62)
SHRINKAGE = np.array([0.005, 0.1, 0.1])
HERITABILITY, BULK_NOISE_SD, LEVEL = 0.3, 0.1, 0.05
SCENARIOS = {1: "the major type", 2: "the rarest type", 3: "all types"}
AFFECTED = {1: [0], 2: [1], 3: [0, 1, 2]}
METHODS = [
    "Least squares",
    "HBI",
    "HBI, Bonferroni priors",
    "HBI, BH priors",
    "Attribution",
    "Attribution, sorted cells",
]
PUBLISHED = {
    (1, "HBI", "power"): 0.65,
    (1, "HBI, Bonferroni priors", "power"): 0.65,
    (2, "HBI", "power"): 0.15,
    (2, "HBI, Bonferroni priors", "power"): 0.24,
    (1, "Least squares", "correlation"): 0.77,
    (1, "HBI", "correlation"): 0.94,
}


@dataclass(frozen=True)
class Setting:
    causal: float = 0.1
    proportion_error: float = 0.0
    variants: int = 500
    maf: tuple[float, float] = (0.01, 0.5)


BASE = "10% causal"
SETTINGS = {
    BASE: Setting(),
    "20% causal": Setting(causal=0.2),
    "40% causal": Setting(causal=0.4),
    "proportions off by 0.05": Setting(proportion_error=0.05),
    "proportions off by 0.1": Setting(proportion_error=0.1),
    "1,000 variants": Setting(variants=1000),
    "2,000 variants": Setting(variants=2000),
    "MAF 0.01-0.05": Setting(maf=(0.01, 0.05)),
    "MAF 0.05-0.5": Setting(maf=(0.05, 0.5)),
}


def replicate(number, setting, scenarios=tuple(SCENARIOS)):
    """One cohort, and a row of scores for each scenario and method."""
    rng = np.random.default_rng(number)
    proportions = rng.dirichlet(DIRICHLET, PEOPLE)
    maf = rng.uniform(*setting.maf, (setting.variants, 1))
    draws = rng.random((setting.variants, PEOPLE), np.float32)
    genotypes = np.add(draws < maf**2, draws < 1 - (1 - maf) ** 2, dtype=np.float32)
    design = make_design(blurred(rng, proportions, setting.proportion_error))
    dosages = make_dosages(design, genotypes)
    for scenario in scenarios:
        rng = np.random.default_rng([number, scenario])
        truth = true_effects(rng, setting, AFFECTED[scenario])
        per_allele = (truth / dosages.sd[:, None]).astype(np.float32)
        by_type = genotypes.T @ per_allele - dosages.mean @ per_allele
        by_type += rng.normal(0, np.sqrt(1 - HERITABILITY * truth.any(axis=0)), by_type.shape)
        bulk = (by_type * proportions).sum(axis=1) + rng.normal(0, BULK_NOISE_SD, PEOPLE)
        sorted_cells = by_type[: round(SORTED_SHARE * PEOPLE)].T
        results = analyse(design, dosages, bulk[None], sorted_cells)
        for method, (estimate, called) in zip(METHODS, results, strict=True):
            scores = score(estimate, called, truth)
            yield {"scenario": scenario, "method": method} | scores


def blurred(rng, proportions, error):
    """Add normal noise, truncated to [0, 1], that leaves this mean absolute error."""
    if not error:
        return proportions
    uniform = rng.random(proportions.shape)

    def noisy(sd):
        low, high = ndtr(-proportions / sd), ndtr((1 - proportions) / sd)
        values = proportions + sd * ndtri(low + uniform * (high - low))
        return values / values.sum(axis=1, keepdims=True)

    return noisy(brentq(lambda sd: np.abs(noisy(sd) - proportions).mean() - error, 0.01, 1))


def true_effects(rng, setting, affected):
    """(variants, types), per SD of the dosage."""
    count = round(setting.causal * setting.variants)
    covariance = HERITABILITY / count * (0.5 + 0.5 * np.eye(len(affected)))
    truth = np.zeros((setting.variants, len(DIRICHLET)))
    truth[:count, affected] = rng.multivariate_normal(np.zeros(len(affected)), covariance, count)
    return truth


def analyse(design, dosages, bulk, sorted_cells):
    """Each method's effects per SD and its calls, in the order of METHODS."""
    count, sd = len(dosages.sd), dosages.sd[:, None]
    cpg, variant = np.zeros(count, np.int64), np.arange(count)
    responses = make_responses(design, bulk, bulk)
    fit = least_squares(design, responses, dosages, cpg, variant, np.ones(count, bool))
    yield fit.beta * sd, by_p_value(fit.beta, np.sqrt(np.einsum("ikk->ik", fit.covariance)))

    cross = associate(design, responses, dosages, cpg, variant).cross
    totals = responses.sum_squares[cpg], responses.n[cpg]
    problems = emiwls.Problems(fit.grams, fit.gram_of, cross, *totals, dosages.sd, fit.singular)
    priors, b_seq, se_seq = from_sorted_cells(sorted_cells, dosages.values)
    for prior in (None, *priors):
        hbi = emiwls.fit_hbi(problems, SHRINKAGE, 1e-4, prior)
        yield hbi.beta * sd, by_p_value(hbi.beta, hbi.se)

    b, v = fit.beta * sd, fit.covariance * sd[:, :, None] ** 2
    # No pair was selected as significant here, so the mixture needs a null pattern.
    patterns, w = Patterns.of(design.n_types, [()]), design.proportions.mean(axis=1)
    for estimates in (Unshrunk(b, v), Unshrunk(b, v, np.stack([b_seq * sd, se_seq * sd], 1))):
        found = Attribution.learn(estimates, patterns, w).posterior(estimates)
        yield found.mean, by_mean_lfsr(found.lfsr)


def from_sorted_cells(values, genotypes):
    """HBI's prior under each adjustment, then the sorted cells' effects and standard errors."""
    count, donors = len(genotypes), values.shape[1]
    dosages = np.ascontiguousarray(genotypes[:, :donors])
    cpg, variant = np.zeros(count, np.int64), np.arange(count)
    window = np.array([0]), np.array([count])
    design = donor_design(np.empty((donors, 0)))[0]
    types = [SortedType.of(design, y[None], y[None]) for y in values]
    effects = [cells.effects(dosages, cpg, variant) for cells in types]
    beta, se = (np.column_stack([getattr(e, name)[0] for e in effects]) for name in ("beta", "se"))
    r = prior_correlations(np.stack([cells.residuals for cells in types], axis=1), dosages, *window)
    by_rank = [Adjustment.benjamini_hochberg(count, t.histogram(dosages, *window)) for t in types]
    priors = []
    for adjustments in ([Adjustment(count)] * len(types), by_rank):
        weights = np.column_stack([e.weights(a) for e, a in zip(effects, adjustments, strict=True)])
        priors.append(emiwls.HbiPrior(*prior_moments(weights, beta, se), r, cpg))
    return priors, beta, np.column_stack([e.likelihood_se() for e in effects])


def by_p_value(beta, se):
    p = 2 * ndtr(-np.abs(beta / se))
    return np.column_stack([bh_q_values(column) <= LEVEL for column in p.T])


def by_mean_lfsr(lfsr):
    """In each type, the largest set whose mean local false sign rate is within the level."""
    means = np.cumsum(np.sort(lfsr, axis=0), axis=0) / np.arange(1, len(lfsr) + 1)[:, None]
    return lfsr.argsort(axis=0).argsort(axis=0) < (means <= LEVEL).sum(axis=0)


def score(estimate, called, truth):
    causal, variants = truth != 0, truth.any(axis=1)
    return {
        "power": called[causal].mean(),
        "fdr": (called & ~causal).sum() / max(called.sum(), 1),
        "correlation": np.corrcoef(estimate[variants].flat, truth[variants].flat)[0, 1],
        "correlation_all": np.corrcoef(estimate.flat, truth.flat)[0, 1],
        "mse": ((estimate - truth) ** 2).mean(),
    }


def table(medians):
    columns = ["power", "fdr", "correlation", "correlation_all"]
    lines = [
        "| Effects in | Method | Power | FDR | r, causal | r, all | MSE x 10,000 |",
        "|---|---|---|---|---|---|---|",
    ]
    for scenario, method in itertools.product(SCENARIOS, METHODS):
        row, cells = medians.loc[scenario, method, BASE], []
        for name in columns:
            published = PUBLISHED.get((scenario, method, name))
            cells.append(f"{row[name]:.2f}" + (f" (published {published})" if published else ""))
        label = f"{scenario}. {SCENARIOS[scenario]}" if method == METHODS[0] else ""
        lines.append(f"| {label} | {method} | {' | '.join(cells)} | {1e4 * row.mse:.1f} |")
    return "\n".join(lines)


def draw(medians, path):
    from matplotlib.figure import Figure

    labels = {
        "power": "Power",
        "fdr": "False discovery rate",
        "correlation": "Correlation with truth,\ncausal variants",
        "mse": "Mean squared error",
    }
    colours = ["#777777", "#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00"]
    figure = Figure(figsize=(12, 10), layout="constrained")
    grid = figure.subplots(len(labels), len(SCENARIOS), sharex=True, sharey="row")
    for (i, name), (j, scenario) in itertools.product(enumerate(labels), enumerate(SCENARIOS)):
        axes = grid[i, j]
        for k, method in enumerate(METHODS):
            x = np.arange(len(SETTINGS)) + (k - 2.5) * 0.12
            y = [medians.loc[(scenario, method, setting), name] for setting in SETTINGS]
            axes.plot(x, y, "osD^vP"[k], color=colours[k], markersize=4.5, label=method)
            if published := PUBLISHED.get((scenario, method, name)):
                axes.plot(x[0], published, "k_", markersize=7, label="Published")
        for band in range(1, len(SETTINGS), 2):
            axes.axvspan(band - 0.5, band + 0.5, color="#f2f2f2", zorder=0)
        if name == "fdr":
            axes.axhline(LEVEL, color="black", linewidth=0.6)
        axes.set_yscale("log" if name == "mse" else "linear")
        axes.set_xticks(range(len(SETTINGS)), SETTINGS, rotation=45, ha="right")
        axes.set_xlim(-0.5, len(SETTINGS) - 0.5)
        grid[0, j].set_title(f"{scenario}. Effects in {SCENARIOS[scenario]}")
        grid[i, 0].set_ylabel(labels[name])
    handles = dict(zip(*reversed(grid[0, 0].get_legend_handles_labels()), strict=True))
    names = [*METHODS, "Published"]
    figure.legend([handles[name] for name in names], names, loc="outside upper center", ncols=7)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--figure", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=40, help="cohorts for each setting")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        rows = [
            row | {"setting": name}
            for name, setting in SETTINGS.items()
            for number in range(arguments.runs)
            for row in replicate(number, setting)
        ]
    runs = pd.DataFrame(rows).groupby(["scenario", "method", "setting"])
    # The FDR is a mean by definition; with few discoveries its median would be 0.
    medians = runs.median().assign(fdr=runs.fdr.mean())
    draw(medians, arguments.figure)
    print(table(medians))
    worst = medians.fdr.unstack("method")[METHODS].groupby("setting").max().loc[list(SETTINGS)]
    print("\nThe largest FDR of the three scenarios:\n", worst.round(2).to_string())


if __name__ == "__main__":
    main()
