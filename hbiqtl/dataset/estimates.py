"""What the user left out, worked out from the data: proportions, ancestry and hidden factors.

Nothing here looks at --cpg or --region, so every part of a study gets the same values.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from hbiqtl.dataset.beta_matrix import at_probes
from hbiqtl.dataset.cpgs import reasons_to_skip
from hbiqtl.dataset.inspection import Inspection
from hbiqtl.dataset.methylation import Survey
from hbiqtl.dataset.panel import POOR_FIT, panel_for
from hbiqtl.dataset.spread import Spread
from hbiqtl.dataset.terms import Terms, given_terms, room_left
from hbiqtl.errors import InputError, examples
from hbiqtl.genome.contigs import PARTLY_HAPLOID
from hbiqtl.inputs.genotypes import Genotypes
from hbiqtl.inputs.proportions import estimated_proportions
from hbiqtl.inputs.tables import map_labels
from hbiqtl.models.cohort.components import (
    PrincipalComponents,
    evenly,
    least_p,
    principal_components,
    standardised,
)
from hbiqtl.models.cohort.relatives import LOCUS
from hbiqtl.models.scale import beta_values, to_m_scale

log = logging.getLogger(__name__)

MAX_AUTO, SHOWN = 100, 10
MIN_LOCI = 20
MIN_CPGS, MAX_CPGS, CPG_SPACING = 4000, 10_000, 5000
GENETIC_P = 1e-7
TOP_CPGS, NEAR = 3, 50_000
"""A factor is also tested against the variants this near to the CpGs that load on it most."""
STRONG_ANCESTRY = 3
"""In units of `strength`. Among 500 people, two groups with an Fst of 0.01 reach it."""

Decisions = dict[str, Any]


@dataclass(frozen=True)
class Measurements:
    """What a dataset is built from, or the part of it that `check` reads."""

    survey: Survey
    values: Callable[[np.ndarray], np.ndarray]
    """The methylation in these rows of the file."""
    scale: str
    spread: Spread | None
    genotypes: Genotypes | None
    """Neither is there in `check`, if the files have no index."""
    fitted: np.ndarray
    """The unrelated people."""


@dataclass(frozen=True)
class Estimates:
    terms: Terms
    record: Decisions
    """`reference`, `genotype_pcs` and `hidden_factors`. It holds nothing of any individual."""
    notes: list[str]
    covariates: dict[str, np.ndarray]
    """Those that were added to the user's."""


def estimate(inspection: Inspection, data: Measurements) -> Estimates:
    settings, cohort = inspection.settings, inspection.cohort
    path, proportions, reference = settings.methylation, cohort.proportions, None
    notes: list[str] = []
    # Sums must not depend on the number of threads.
    with threadpool_limits(1):
        if proportions is None:
            proportions, reference, notes = _proportions(inspection, data)
        given = given_terms(path, cohort, proportions)
        terms, pcs = _add_ancestry(inspection, data, given)
        terms, factors = _add_factors(inspection, data, terms)
    room_left(path, cohort, len(terms.names))
    added = dict(list(zip(terms.names, terms.covariates.T, strict=True))[len(given.names) :])
    record = {"reference": reference, "genotype_pcs": pcs, "hidden_factors": factors}
    return Estimates(terms, record, notes, added)


def _proportions(
    inspection: Inspection, data: Measurements
) -> tuple[np.ndarray, Decisions, list[str]]:
    settings, samples = inspection.settings, np.array(inspection.cohort.samples)
    path, index = settings.methylation, data.survey.index
    if data.scale == "as-is":
        raise InputError(f"{path}: with --scale as-is, cell proportions need --proportions.")
    panel = panel_for(inspection.panels, index["cpg_id"])
    own = index.filter(panel.holds(index["cpg_id"]))
    values = data.values(own["row"].to_numpy())
    beta = beta_values(values) if data.scale == "m" else values
    bulk = at_probes(own["cpg_id"].combine_chunks(), beta, panel.ids)
    mixtures, shared = panel.estimate(path, bulk, panel.min_probes)
    if (failed := np.isnan(mixtures.rmse)).any():
        raise InputError(
            f"{path}: has too few CpGs of {panel.name} to estimate the cell proportions of "
            f"{examples(samples[failed].tolist())}. Leave them out with --samples."
        )
    if (poor := mixtures.rmse > POOR_FIT).any():
        log.warning("The panel fits poorly: %s.", examples(samples[poor].tolist(), 20))
    found = estimated_proportions(settings, samples, panel.cell_types, mixtures.proportions)
    record = {
        "array": panel.array,
        "size": len(panel.ids),
        "shared": shared,
        "median_rmse": float(np.median(mixtures.rmse)),
        "poor_fits": int(poor.sum()),
        "cpgs": own["cpg_id"].to_pylist(),
    }
    return found.values, record, found.notes


def _add_ancestry(
    inspection: Inspection, data: Measurements, terms: Terms
) -> tuple[Terms, Decisions]:
    asked, found = inspection.settings.genotype_pcs, None
    most = _most(inspection, terms, asked)
    if data.spread is None:
        return terms, _record(asked, None, 0)
    # Even where none is asked for, they show whether the user's covariates cover ancestry.
    if asked not in ("auto", "0") or len(np.unique(data.spread.locus)) >= MIN_LOCI:
        found = data.spread.components(data.fitted, most + SHOWN)
    count = _count("--genotype-pcs", asked, found, most)
    if found is None:
        return terms, _record(asked, None, 0)
    more = terms.plus([f"genotype_pc{i + 1}" for i in range(count)], found.scores[:, :count])
    standing = found.scores[:, : found.standing]
    left = 1 - ((more.design.basis @ standing) ** 2).sum(axis=0) / len(standing)
    strong = bool((left * found.strength[: found.standing] > STRONG_ANCESTRY).any())
    return more, _record(asked, found, len(more.names) - len(terms.names)) | {"left": strong}


def _add_factors(
    inspection: Inspection, data: Measurements, terms: Terms
) -> tuple[Terms, Decisions]:
    asked, design = inspection.settings.hidden_factors, terms.design
    if asked == "0":
        return terms, _record(asked, None, 0)
    cpgs, locus = _spread_cpgs(inspection, data)
    most = _most(inspection, terms, asked)
    found = None
    rows = cpgs["row"].to_numpy()

    def read(block: slice) -> np.ndarray:
        return standardised(to_m_scale(data.values(rows[block]), data.scale), design.basis)

    if len(rows) >= (MIN_CPGS if asked == "auto" else 1):
        free = design.residual_df / design.n_samples
        found = principal_components(read, locus, data.fitted, most + SHOWN, free)
    count = _count("--hidden-factors", asked, found, most)
    if found is None or not count:
        return terms, _record(asked, found, 0)
    top = np.unique(np.argsort(-np.abs(found.loadings[:, :count]), axis=0)[:TOP_CPGS])
    basis = np.linalg.svd(design.basis[:, data.fitted], full_matrices=False)[2]
    p = least_p(found.scores[data.fitted, :count], _variants(data, cpgs.take(top)), basis)
    kept = np.flatnonzero(p >= GENETIC_P)
    more = terms.plus([f"hidden_factor{i + 1}" for i in kept], found.scores[:, kept])
    genetic = {"genetic": np.flatnonzero(p < GENETIC_P).tolist()}
    return more, _record(asked, found, len(more.names) - len(terms.names)) | genetic


def _spread_cpgs(inspection: Inspection, data: Measurements) -> tuple[pa.Table, np.ndarray]:
    """Autosomal CpGs, no two of them neighbours, and the locus of each."""
    index = data.survey.index
    names = index["contig"].unique().drop_null().to_pylist()
    keys = set(names) - {"0", *PARTLY_HAPLOID}
    autosomes = set(filter(str.isdecimal, keys)) or keys
    skipped = reasons_to_skip(data.survey, inspection.settings, autosomes).values()
    usable = np.flatnonzero(~np.logical_or.reduce(list(skipped)))
    number = {name: i for i, name in enumerate(names)}
    contig = map_labels(index["contig"].take(usable).combine_chunks(), number.get, np.int64)
    place = contig * 10_000 * LOCUS + index["pos"].to_numpy()[usable]
    apart = np.flatnonzero(np.diff(place // CPG_SPACING, prepend=-1))
    chosen = apart[evenly(len(apart), MAX_CPGS)]
    return index.take(usable[chosen]), place[chosen] // LOCUS


def _variants(data: Measurements, cpgs: pa.Table) -> Iterator[np.ndarray]:
    if data.spread is not None and data.genotypes is not None:
        yield from data.spread.blocks(data.fitted)
        for cpg in cpgs.to_pylist():
            near = data.genotypes.read(cpg["contig"], cpg["pos"] - NEAR, cpg["pos"] + NEAR)
            yield near.dosages[:, data.fitted]


def _most(inspection: Inspection, terms: Terms, asked: str | None) -> int:
    if asked != "auto":
        return int(asked or 0)
    room = room_left(inspection.settings.methylation, inspection.cohort, len(terms.names))
    return min(terms.design.n_samples // 10, room // 2, MAX_AUTO)


def _count(option: str, asked: str | None, found: PrincipalComponents | None, most: int) -> int:
    if asked == "auto":
        return min(found.standing, most) if found else 0
    if most > (available := len(found.strength) if found else 0):
        raise InputError(f"{option} is {asked}, but the autosomes' data have only {available}.")
    return most


def _record(asked: str | None, found: PrincipalComponents | None, used: int) -> Decisions:
    return {
        "asked": asked,
        "used": used,
        "rows": len(found.loadings) if found else 0,
        "strength": found.strength.round(3).tolist() if found else [],
        "genetic": [],
        "left": False,
    }


def describe(record: Decisions) -> list[str]:
    """An `Estimates.record`, for the log and for `check`."""
    lines = []
    if reference := record["reference"]:
        panel = f"built-in {reference['array']} blood panel" if reference["array"] else "panel"
        lines.append(
            f"Cell proportions: estimated from {reference['shared']:,} of the {panel}'s "
            f"{reference['size']:,} CpGs; median fit error {reference['median_rmse']:.3f}"
        )
    for name, rows in (("genotype_pcs", "variants"), ("hidden_factors", "CpGs")):
        own, label = record[name], "Genotype PCs" if rows == "variants" else "Hidden factors"
        if own["asked"] == "0":
            continue
        line = f"{own['used']}, from {own['rows']:,} {rows}"
        if not own["rows"]:
            line = f"none, as the autosomes have too few {rows} to tell; give them as --covariates"
        elif own["genetic"]:
            line += f"; {len(own['genetic'])} more left out, as a variant explains them"
        lines.append(f"{label}: {line}")
    return lines


def ancestry_warning(record: Decisions) -> str | None:
    if not record["genotype_pcs"]["left"]:
        return None
    return (
        "The genotypes show strong ancestry structure that the covariates do not account for, "
        "which makes false meQTLs. Add --genotype-pcs auto."
    )
