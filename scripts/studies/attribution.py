"""Cell types' calls, intervals and verdicts, where the proportions have error and where not.

    python -m scripts.studies.attribution --data DIR --work DIR

The cohort is that of realistic.py, with one causal variant a CpG. Each is tested in memory at that
variant alone, and is a lead if p < 1e-5. The last table goes through `fit` and `call` instead.
"""

import argparse
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from hbiqtl.models.attribution import CALL_LFSR
from hbiqtl.models.attribution.model import Attribution, Unshrunk
from hbiqtl.models.attribution.patterns import CONFINED, SHARED, Patterns, judge
from hbiqtl.models.scale import m_values, mixing_divisor, to_mixing_scale
from hbiqtl.models.scan.association import associate
from hbiqtl.models.scan.design import make_design
from hbiqtl.models.scan.dosages import make_dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.scan.responses import make_responses
from scripts.studies import realistic
from tests.cohorts import inputs, per_type
from tests.support import hbiqtl

LEAD_P = 1e-5
BLOCK = 250
SORTED_DONORS = 60
SORTED = [2, 3, 4]
"""Monocytes, and CD4 and CD8 T cells."""


@dataclass(frozen=True)
class Scenario:
    people: int = 500
    shared: float = 0.2
    error: str = "none"
    graded: bool = False
    cpgs: int = 3000
    leads: int | None = None
    """Keep only so many."""
    split: bool = False
    """Five of the seven types are split in two, which makes twelve."""
    sorted_cells: bool = False


SCENARIOS = {
    "Off by 0.04, 500 people": Scenario(error="0.04"),
    "Off by 0.04, 5,000 people": Scenario(5000, error="0.04", cpgs=1500),
    "The same, 70% shared": Scenario(5000, 0.7, "0.04", cpgs=1500),
    "Off by 30% of each share": Scenario(2000, error="relative", cpgs=2000),
    "Neighbours confused": Scenario(2000, error="traded", cpgs=2000),
    "A biased reference": Scenario(2000, error="biased", cpgs=2000),
    "Exact, 500 people": Scenario(),
    "Exact, 5,000 people": Scenario(5000, cpgs=1500),
    "Graded, all shared, 500 people": Scenario(shared=1, graded=True),
    "Graded, 70% shared, 5,000 people": Scenario(5000, 0.7, graded=True, cpgs=1500),
    "50 leads": Scenario(cpgs=250, leads=50),
    "50 leads, off by 0.04": Scenario(error="0.04", cpgs=250, leads=50),
    "12 types": Scenario(split=True, cpgs=2000),
    "Sorted cells, off by 0.04": Scenario(error="0.04", sorted_cells=True),
}


def given_proportions(true, error, rng):
    noise, types = rng.normal(size=true.shape), true.shape[1]
    # Neighbours are the likeliest to be mistaken for one another.
    neighbours = np.eye(types) - np.roll(np.eye(types), 1, axis=1)
    given = {
        "none": true,
        "0.04": true + 0.04 * noise,
        "relative": true * np.exp(0.3 * noise),
        "traded": true + 0.025 * noise @ neighbours,
        "biased": true @ (0.85 * np.eye(types) + 0.15 * rng.dirichlet(np.ones(types), types)),
    }[error].clip(min=0)
    return given / given.sum(axis=1, keepdims=True)


def draw_leads(scenario, data, seed):
    """The leads' estimates and true effects, the given proportions' mean, and the patterns."""
    rng = np.random.default_rng([seed, scenario.people])
    cohort = realistic.Realistic(
        people=scenario.people,
        meqtl_share=1,
        shared_share=scenario.shared,
        several_signals=False,
        graded=scenario.graded,
    )
    people, places = realistic.draw_people(cohort, data, rng), np.arange(scenario.cpgs) * 10_000
    frequency = rng.uniform(0.1, 0.5, scenario.cpgs)
    effects = realistic.draw_effects(cohort, places, places, frequency, rng)[2]
    true = people.proportions
    clades = [list(map(realistic.CELL_TYPES.index, clade)) for clade in realistic.CLADES]
    if scenario.split:
        true, effects, clades = split_types(true, effects, clades, rng)
    given = given_proportions(true, scenario.error, rng)
    covariates = pd.get_dummies(people.covariates, drop_first=True).to_numpy(float)
    design, parts = make_design(given).with_covariates(covariates)[0], []
    for start in range(0, len(effects), BLOCK):
        planted = effects[start : start + BLOCK]
        real, own = rng.integers(len(people.fitted), size=len(planted)), np.arange(len(planted))
        planted = planted * people.residuals.std(axis=1)[real, None]
        chance = frequency[start + own, None]
        g = (rng.random((2, len(own), len(true))) < chance).sum(axis=0, dtype=np.float32)
        columns = people.blood
        if len(true) > people.residuals.shape[1]:
            columns = rng.integers(people.residuals.shape[1], size=g.shape)
        beta = people.fitted[real] + people.residuals[real[:, None], columns]
        beta += planted @ true.T * (g - 2 * chance)
        parts.append(estimate(design, beta, g, planted))
    b, v, truth = (np.concatenate(part)[: scenario.leads] for part in zip(*parts, strict=True))
    estimates, w = Unshrunk(b, v), given.mean(axis=0)
    if scenario.sorted_cells:
        # Each donor is as noisy as a person of the bulk, and the platform's effects are larger.
        se = np.full(b.shape, np.nan)
        se[:, SORTED] = np.sqrt(v @ w @ w * scenario.people / SORTED_DONORS)[:, None]
        measured = truth + se * rng.normal(size=b.shape)
        estimates = Unshrunk(b, v, 1.3 * np.stack([measured, se], axis=1))
    return estimates, truth, w, Patterns.of(len(w), clades)


def split_types(true, effects, clades, rng):
    """The halves share effects, but for a third of those that lay in the one type."""
    parents = np.r_[np.arange(7), [0, 2, 3, 4, 6]]
    share = rng.beta(4, 4, (len(true), 5))
    true, effects = true[:, parents], effects[:, parents]
    true[:, parents[7:]] *= share
    true[:, 7:] *= 1 - share
    alone = (effects[:, :7] != 0).sum(axis=1) == 1
    effects[alone & (rng.random(len(effects)) < 1 / 3), 7:] = 0
    clades = [np.flatnonzero(np.isin(parents, clade)) for clade in [*parents[7:], *clades]]
    return true, effects, clades


def estimate(design, beta, genotypes, effects):
    """The leads' b, V and true effects, on the mixing scale and per SD of the dosage."""
    mixing, mean = to_mixing_scale(beta, "beta")
    responses, own = make_responses(design, m_values(beta), mixing), np.arange(len(beta))
    dosages = make_dosages(design, genotypes)
    leads = own[associate(design, responses, dosages, own, own).log_p_any < np.log(LEAD_P)]
    fit = least_squares(design, responses, dosages, leads, leads, np.ones(len(leads), bool))
    sd, truth = dosages.sd[leads, None], (effects / mixing_divisor(mean)[:, None])[leads]
    return fit.beta * sd, fit.covariance * sd[:, :, None] ** 2, truth * sd


def tally(truth, mean, sd, lfsr, shared, confined, inside):
    """Counts to add up over seeds. inside: flags of the types that a confined effect is held to."""
    called, wrong = lfsr < CALL_LFSR, mean * truth <= 0
    return {
        "leads": len(truth),
        "true calls": (called & ~wrong).sum(),
        "false calls": (called & wrong).sum(),
        "covered": (np.abs(mean - truth) <= 1.96 * sd).mean(axis=1).sum(),
        "squared error": ((mean - truth) ** 2).mean(axis=1).sum(),
        "shared": shared.sum(),
        "wrongly shared": (truth == 0)[shared].any(axis=1).sum(),
        "confined": confined.sum(),
        "wrongly confined": ((truth != 0) & ~inside)[confined].any(axis=1).sum(),
    }


def rates(tallies):
    total = pd.DataFrame(tallies).sum()
    return {
        "Leads": total["leads"],
        "True calls": total["true calls"],
        "False calls": total["false calls"] / (total["true calls"] + total["false calls"]),
        "Coverage": total["covered"] / total["leads"],
        "Squared error": total["squared error"] / total["leads"],
        "Shared": total["shared"],
        "Wrongly shared": total["wrongly shared"] / max(total["shared"], 1),
        "Confined": total["confined"],
        "Wrongly confined": total["wrongly confined"] / max(total["confined"], 1),
    }


def judged(model, estimates, truth):
    found, nodes = model.posterior(estimates), model.mixture.patterns.nodes
    verdict, node, _ = judge(found.within, found.everywhere)
    return tally(truth, *found[:3], verdict == SHARED, verdict == CONFINED, nodes[node])


def in_memory(draws):
    """draws: what `draw_leads` gives, for each seed."""
    tallies, least, start = [], [], time.process_time()
    for estimates, truth, w, patterns in draws:
        model = Attribution.learn(estimates, patterns, w)
        tallies.append(judged(model, estimates, truth))
        least.append(model.leakage.reliability()[0].min())
    seconds = (time.process_time() - start) / len(draws)
    return rates(tallies) | {"Least reliability": np.mean(least), "CPU seconds": seconds}


def by_command_line(cohort, data, work):
    """At the causal pairs that are significant, in points."""
    types, run = realistic.CELL_TYPES, work / "run"
    truth = replace(cohort, several_signals=False).write(data, work)
    hbiqtl("fit", *inputs(work), "--out", run, "--jobs", 1, "--overwrite")
    hbiqtl("call", run, "--jobs", 1)
    found = pd.read_parquet(run / "meqtls.parquet").merge(truth, on=["cpg_id", "variant_id"])
    found = found.dropna(subset="points_Neu")
    points, sd, lfsr, beta, hbi, effects = (
        per_type(found, name, types)
        for name in ("points", "points_sd", "lfsr", "beta", "hbi_beta", "effect")
    )
    inside = [np.isin(types, node.split("+")) for node in found["confined_to"].fillna("")]
    verdicts = (found["verdict"] == name for name in ("shared", "confined"))
    result = rates([tally(100 * effects, points, sd, lfsr, *verdicts, np.array(inside))])
    hbi_error = ((hbi * points / beta - 100 * effects) ** 2).mean()
    return result | {"HBI's squared error": hbi_error}


def print_table(rows):
    names = list(next(iter(rows.values())))
    print("\n| | " + " | ".join(names) + " |\n|---|" + "---:|" * len(names))
    for label, row in rows.items():
        cells = (f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in row.values())
        print(f"| {label} | " + " | ".join(cells) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    options = parser.parse_args()
    print_table(
        {
            name: in_memory([draw_leads(scenario, options.data, seed) for seed in range(1, 6)])
            for name, scenario in SCENARIOS.items()
        }
    )
    cohort = realistic.Realistic(shared_share=0.2, proportion_error=0.04)
    print_table({"Off by 0.04, 500 people": by_command_line(cohort, options.data, options.work)})


if __name__ == "__main__":
    main()
