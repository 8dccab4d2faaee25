"""Who is measured, and the files that describe them."""

import functools
from dataclasses import dataclass

import numpy as np

from hbiqtl.models.simulation import stream
from hbiqtl.models.simulation.methylation import Samples
from hbiqtl.models.simulation.people import SimulatedPeople, Tissue, draw_proportions, misjudge
from hbiqtl.settings.simulate import Simulate
from hbiqtl.stages.simulate.text import line, lines

MARKER_DONORS = {"marker": 12, "validation": 6}
SORTED_TYPES = 3
SORTED_NOISE = 1.8
"""Sorted cells are often sequenced, at a depth that is noisier than an array."""


@dataclass(frozen=True)
class Cast:
    tissue: Tissue
    cohort: SimulatedPeople
    bulk: Samples
    donors: SimulatedPeople
    """Of the sorted cells for `priors`; none of them is in the cohort."""
    marker_donors: dict[str, SimulatedPeople]

    def sorted_samples(self) -> dict[str, Samples]:
        """The donors' samples by cell type, for the commonest types after the first."""
        count, names = len(self.donors.ids), self.tissue.cell_types
        pure = np.eye(len(names))
        return {
            names[k]: Samples(self.donors.ids, np.arange(count), pure[[k] * count], SORTED_NOISE)
            for k in range(1, min(1 + SORTED_TYPES, len(names)))
            if count
        }


@functools.lru_cache(maxsize=1)
def cast_of(settings: Simulate) -> Cast:
    rng = stream(settings.seed, "people")
    tissue = Tissue.of(settings.cell_types)
    proportions = draw_proportions(rng, tissue, settings.samples)
    measured = settings.covariates - (settings.covariates > 1)  # The second is sex.
    cohort = SimulatedPeople.draw(rng, "S", settings.samples, measured, settings.twins)
    return Cast(
        tissue,
        cohort,
        Samples(cohort.ids, np.arange(settings.samples), proportions),
        SimulatedPeople.draw(rng, "D", settings.sorted_donors),
        {
            name: SimulatedPeople.draw(rng, name[0].upper(), count)
            for name, count in MARKER_DONORS.items()
            if settings.extras
        },
    )


def sample_files(settings: Simulate) -> dict[str, bytes]:
    cast = cast_of(settings)
    types, cohort = cast.tissue.cell_types, cast.cohort
    files = {"lineage.nwk": line(cast.tissue.lineage.to_newick().strip())}
    true = cast.bulk.proportions
    given = misjudge(stream(settings.seed, "proportions"), true, settings.proportion_error)
    for name, shares in (("proportions.tsv", given), ("truth_proportions.tsv", true)):
        rows = lines("%s" + "\t%.8f" * len(types) + "\n", cohort.ids, *shares.T)
        files[name] = line("sample", *types) + rows
    if settings.covariates:
        age, *others = cohort.covariates.T
        columns = {"age": np.round(55 + 9 * age, 2), "sex": _sexes(cohort)}
        columns |= {f"factor{i}": np.round(values, 5) for i, values in enumerate(others, 1)}
        names = list(columns)[: settings.covariates]
        files["covariates.tsv"] = line("sample", *names) + lines(
            "%s" + "\t%s" * len(names) + "\n", cohort.ids, *(columns[name] for name in names)
        )
    if settings.twins:
        second = np.flatnonzero(np.diff(cohort.genome) == 0) + 1
        ids = np.array(cohort.ids)
        files["truth_twins.tsv"] = line("first", "second") + lines(
            "%s\t%s\n", ids[second - 1], ids[second]
        )
    for name, people in cast.marker_donors.items():
        samples = Samples.sorted_from(people, cast.tissue)
        files[f"{name}_samples.tsv"] = line("sample", "cell_type", "donor", "sex") + lines(
            "%s\t%s\t%s\t%s\n",
            samples.ids,
            np.array(types)[samples.proportions.argmax(axis=1)],
            np.array(people.ids)[samples.person],
            _sexes(people)[samples.person],
        )
    return files


def _sexes(people: SimulatedPeople) -> np.ndarray:
    return np.where(people.female, "F", "M")
