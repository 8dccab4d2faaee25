"""Realised FDR and power of `select-models` on simulated sorted cells.

python -m scripts.studies.markers
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from hbiqtl.models.lineage import Lineage
from hbiqtl.models.markers.candidates import Candidates
from hbiqtl.models.markers.fit import Method, fit_group

BLOOD = Lineage.from_newick("((B,((CD4T,CD8T)PanT,NK)LymphocyteII)LymphocyteI,(Mono,Neu)Myeloid);")
PAPER, ROBUST = Candidates.of(BLOOD, False), Candidates.of(BLOOD, True)
N_MODELS = OFF_LINEAGE = len(PAPER.names)
NOISE_SD = 0.2


@dataclass(frozen=True)
class Scenario:
    """Values are normal on the logit scale."""

    donors: int = 6
    null: float = 0.75
    """The share of null CpGs. The other eleven models share the rest equally."""
    off_lineage: float = 0.0
    """The share of CpGs, taken from the null ones, where types that are no clade stand out."""
    shares: tuple[tuple[str, float], ...] = ()
    """Models with another share, at the expense of `null`."""
    shifts: tuple[float, float] = (0.4, 2.5)
    opposite: float = 0.0
    """The share of markers at which each member picks its own direction."""
    small_shift_sd: float = 0.0
    uneven: float = 0.0
    """The SD among CpGs of the logarithm of `small_shift_sd`."""

    @property
    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Each one's type and donor."""
        return np.tile(np.arange(6), self.donors), np.repeat(np.arange(self.donors), 6)


TISSUE = Scenario(off_lineage=0.05, small_shift_sd=0.1)
RARE = (("LymphocyteI", 0.01), ("all", 0.3))
SCENARIOS = {
    "Only markers differ": Scenario(),
    "and 5% of CpGs off the lineage": Scenario(off_lineage=0.05),
    "and small shifts in every type (*tissue*)": TISSUE,
    "Tissue, members go opposite ways": replace(TISSUE, opposite=1),
    "Tissue, they do so at a fifth of markers": replace(TISSUE, opposite=0.2),
    "LymphocyteI 1%, `all` 30%": Scenario(shares=RARE),
}
CONTROL = Scenario(null=1, small_shift_sd=0.1)
LIMITS = {
    "Tissue, LymphocyteI 1%, `all` 30%": replace(TISSUE, shares=RARE),
    "Tissue, 3 donors": replace(TISSUE, donors=3),
    "Tissue, small shifts vary among CpGs": replace(TISSUE, uneven=0.5),
    "Tissue, markers' shifts from 0": replace(TISSUE, shifts=(0, 2.5)),
}


def simulate(scenario: Scenario, n_cpgs: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Beta values of six types, and each CpG's true model."""
    rng, (types, donors) = np.random.default_rng(seed), scenario.samples
    shares = np.append(np.full(N_MODELS, (1 - scenario.null) / 11), scenario.off_lineage)
    for name, share in scenario.shares:
        shares[PAPER.names.index(name)] = share
    shares[0] = 1 - shares[1:].sum()
    truth = rng.choice(len(shares), n_cpgs, p=shares)
    level = rng.choice([-2.5, 0, 2], (n_cpgs, 1), p=[0.4, 0.15, 0.45])
    level += rng.normal(0, 0.6, level.shape)
    sets = np.array([np.isin(range(6), s) for s in (*ROBUST.members, *ROBUST.off_lineage)])
    moves = sets[np.where(truth < OFF_LINEAGE, truth, rng.integers(OFF_LINEAGE, len(sets), n_cpgs))]
    # Each type that stands out moves by its own amount, as a rule away from the nearer end.
    own_way = rng.random(level.shape) < scenario.opposite
    way = np.where(own_way, rng.choice([-1, 1], moves.shape), -np.sign(level))
    means = level + way * moves * rng.uniform(*scenario.shifts, moves.shape)
    small_sd = scenario.small_shift_sd * rng.lognormal(0, scenario.uneven, level.shape)
    means += rng.normal(0, small_sd, means.shape)
    noise = rng.normal(0, NOISE_SD * rng.lognormal(0, 0.3, level.shape), (n_cpgs, len(types)))
    own = rng.normal(0, 0.2, (n_cpgs, scenario.donors))
    return expit(means[:, types] + own[:, donors] + noise), truth


def tally(scenario: Scenario, n_cpgs: int, seeds: int, robust: bool = True) -> np.ndarray:
    """(panels, [chosen, rightly chosen, true]), summed over the seeds. The first is `all`."""
    counts = np.zeros((len(PAPER.panels), 3), int)
    for seed in range(20, 20 + seeds):
        values, truth = simulate(scenario, n_cpgs, seed)
        fit = fit_group(values, *scenario.samples, ROBUST if robust else PAPER, Method(robust))
        counts += [
            (len(panel.rows), np.sum(truth[panel.rows] == model), np.sum(truth == model))
            for model, panel in fit.panels.items()
        ]
    return counts


def rates(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """FDR and power, of each panel or of their sum."""
    chosen, right, true = counts.T
    return (chosen - right) / np.maximum(chosen, 1), right / np.maximum(true, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpgs", type=int, default=30_000)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print("| Simulation | `paper` | `robust` | Its worst panel | Its `all` |")
    print("|---|---|---|---|---|")
    for name, scenario in (SCENARIOS | LIMITS).items():
        paper, robust = (tally(scenario, options.cpgs, options.seeds, r) for r in (False, True))
        fdr, power = rates(robust[1:])
        pairs = [rates(paper[1:].sum(axis=0)), rates(robust[1:].sum(axis=0))]
        pairs += [(fdr.max(), power.min()), rates(robust[0])]
        print(f"| {name} | {' | '.join('{:.1%} / {:.0%}'.format(*pair) for pair in pairs)} |")
    paper, robust = (
        tally(CONTROL, options.cpgs, options.seeds, r)[:, 0].sum() for r in (False, True)
    )
    tested = options.cpgs * options.seeds
    print(f"\nWith no markers in {tested:,} CpGs, `paper` finds {paper:,} and `robust` {robust:,}.")


if __name__ == "__main__":
    main()
