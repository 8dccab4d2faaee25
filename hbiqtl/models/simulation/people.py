"""Cell types, and the people who are measured."""

from dataclasses import dataclass

import numpy as np

from hbiqtl.models.lineage import Lineage, blood_lineage

BLOOD_SHARES = {
    "Neu": 0.55,
    "CD4T": 0.15,
    "CD8T": 0.10,
    "Mono": 0.08,
    "B": 0.06,
    "NK": 0.06,
    "Eos": 0.03,
}
CONCENTRATION = 20
"""Of the Dirichlet proportions; it gives neutrophils an SD of 0.11, as in adult blood."""


@dataclass(frozen=True)
class Tissue:
    cell_types: list[str]
    shares: np.ndarray
    lineage: Lineage

    @classmethod
    def of(cls, count: int) -> "Tissue":
        names = list(BLOOD_SHARES)[:count]
        shares = np.array([BLOOD_SHARES[name] for name in names])
        lineage = blood_lineage(names)
        if count > len(BLOOD_SHARES) or lineage is None:
            names = [f"type{number:02}" for number in range(1, count + 1)]
            shares = 1 / np.arange(2, count + 2)
            lineage = Lineage.from_newick(_balanced_tree(names) + ";")
        return cls(names, shares / shares.sum(), lineage)

    def clade_masks(self) -> np.ndarray:
        """(clades, types), for clades of two or more types that leave two or more outside."""
        count = len(self.cell_types)
        clades = [leaves for _, leaves in self.lineage.clades() if 2 <= len(leaves) <= count - 2]
        return np.array([np.isin(self.cell_types, c) for c in clades], bool).reshape(-1, count)

    def pattern_name(self, mask: np.ndarray) -> str:
        members = [name for name, member in zip(self.cell_types, mask, strict=True) if member]
        return "all" if len(members) == len(self.cell_types) else "+".join(members)


def _balanced_tree(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    half = len(names) // 2
    return f"({_balanced_tree(names[:half])},{_balanced_tree(names[half:])})"


@dataclass(frozen=True)
class SimulatedPeople:
    ids: list[str]
    genome: np.ndarray
    """Each person's genome, numbered from 0; identical twins share one."""
    female: np.ndarray
    covariates: np.ndarray
    """(people, covariates), standardised; sex, which acts through `female`, is not among them."""

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        prefix: str,
        count: int,
        covariates: int = 0,
        twins: float = 0.0,
    ) -> "SimulatedPeople":
        pairs = int(count * twins) // 2
        genome = np.concatenate([np.repeat(np.arange(pairs), 2), np.arange(pairs, count - pairs)])
        values = rng.standard_normal((count, covariates))
        values[:, :1] = values[genome, :1]  # The first is age.
        ids = [f"{prefix}{number:0{len(str(count))}}" for number in range(1, count + 1)]
        return cls(ids, genome, genome % 2 == 0, values)

    @property
    def genomes(self) -> int:
        return int(self.genome[-1]) + 1


def draw_proportions(rng: np.random.Generator, tissue: Tissue, count: int) -> np.ndarray:
    concentration = max(CONCENTRATION, 3 * len(tissue.shares))
    return rng.dirichlet(concentration * tissue.shares, count)


def misjudge(rng: np.random.Generator, proportions: np.ndarray, sd: float) -> np.ndarray:
    """As deconvolution would estimate them: with error, none negative, and summing to 1."""
    estimates = np.maximum(rng.normal(proportions, sd), 0)
    return estimates / estimates.sum(axis=1, keepdims=True)
