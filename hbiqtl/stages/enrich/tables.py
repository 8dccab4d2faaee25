"""The rows of the two enrichment tables, a panel at a time."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.annotations import Intervals
from hbiqtl.inputs.gene_sets import GeneSet
from hbiqtl.inputs.manifest import Manifest
from hbiqtl.models.downstream.enrichment import OddsRatio, fisher, hypergeometric_p
from hbiqtl.models.downstream.lead_enrichment import LeadNull, LeadTest
from hbiqtl.models.downstream.matching import locus_weights
from hbiqtl.models.scan.multiple_testing import bh_q_values
from hbiqtl.stages.enrich.membership import gene_matrix, inside, matrix
from hbiqtl.stages.enrich.universe import Hits, Universe
from hbiqtl.store.tables import Columns

LEVEL = 0.05
_ENSEMBL_VERSION = re.compile(r"(?<=^ENSG\d{11})\.\d+$")


def annotation_rows(universe: Universe, files: list[tuple[Path, Intervals]]) -> Iterator[Columns]:
    universe = universe.placed()
    panels = universe.panels
    nulls = [LeadNull(panel.leads, panel.expected, universe.places) for panel in panels]
    found: list[list[np.ndarray]] = [[] for _ in panels]
    for path, intervals in files:
        members = inside(intervals, universe, path)
        sizes = np.diff(members.indptr)
        contrasts = _contrasts(universe, members)
        for panel, null, contrast, results in zip(panels, nulls, contrasts, found, strict=True):
            results.append(np.array([members @ panel.hit, sizes, *null.test(members), *contrast]))
    names = [name for _, intervals in files for name in intervals.names]
    for panel, results in zip(panels, found, strict=True):
        joined = np.concatenate(results, axis=1)
        (a, sizes), hits = joined[:2].astype(np.int64), panel.hit.sum()
        test, (fold_contrast, p_contrast) = LeadTest(*joined[2:-2]), joined[-2:]
        cells = {
            "hits_inside": a,
            "others_inside": sizes - a,
            "hits_outside": hits - a,
            "others_outside": len(panel.hit) - sizes - hits + a,
        }
        published = np.array(list(map(fisher, *cells.values()))).T
        yield {
            "annotation": names,
            **_lead_columns(panel, panel.leads.sum(), test, test.p_either()),
            "fold_contrast": fold_contrast,
            "p_contrast": p_contrast,
            **cells,
            **dict(zip(OddsRatio._fields, published, strict=True)),
        }


def _contrasts(universe: Universe, members: sparse.csr_array) -> np.ndarray:
    """(panels, 2, annotations): the fold and p of a panel's signals against matched ones."""
    found = np.full((len(universe.panels), 2, members.shape[0]), np.nan)
    if universe.signals:
        background, shares = universe.signals
        matched, weight = background.matched(shares @ members.T), locus_weights(background.locus)
        for panel, own in zip(universe.panels, found, strict=True):
            if panel.signals is not None and not panel.signals.all():
                test = matched.compare(weight * panel.signals)
                own[:] = test.fold(), test.p_either()
    return found


def gene_set_rows(
    universe: Universe, genes: Intervals | Manifest, path: Path, files: dict[Path, list[GeneSet]]
) -> Iterator[Columns]:
    units, names = gene_matrix(genes, universe, path)
    # The genes that could have been hit, in the order of the genome.
    units.sort_indices()
    reached = np.flatnonzero(np.diff(units.indptr))
    places = universe.places[units.indices[units.indptr[reached]]]
    order = np.argsort(places, kind="stable")
    units, places, names = units[reached[order]], places[order], [names[g] for g in reached[order]]
    members, labels = _set_matrix(files, names, path)
    sizes, name_array = np.diff(members.indptr), pa.array(names)
    for panel in universe.panels:
        hit, leads, expected = units @ panel.hit > 0, units @ panel.leads, units @ panel.expected
        expected *= leads.sum() / (expected.sum() or 1)
        test = LeadNull(leads, expected, places).test(members)
        found = (members @ hit).astype(np.int64)
        published = hypergeometric_p(found, sizes, hit.sum(), len(hit))
        hit_names = name_array.take(members.indices[hit[members.indices]])
        yield {
            **labels,
            **_lead_columns(panel, leads.sum(), test, test.p_more),
            "set_hits": found,
            "set_genes": sizes,
            "all_hits": hit.sum(),
            "all_genes": len(hit),
            "p_hypergeometric": published,
            "hit_genes": pc.binary_join(
                pa.ListArray.from_arrays(np.r_[0, found.cumsum()], hit_names), ","
            ),
        }


def _set_matrix(
    files: dict[Path, list[GeneSet]], names: list[str], genes_path: Path
) -> tuple[sparse.csr_array, Columns]:
    """(sets, genes) for the sets that have any of these genes, and the columns that name them."""
    numbers: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        numbers.setdefault(_gene_key(name), []).append(number)
    members = []
    labels: list[tuple[str, str, str]] = []
    for path, sets in files.items():
        before = len(labels)
        known = {g: numbers.get(_gene_key(g), []) for g in set().union(*(s.genes for s in sets))}
        for one in sets:
            if found := {number for gene in one.genes for number in known[gene]}:
                members.append(list(found))
                labels.append((one.name, one.description, path.name))
        if len(labels) == before:
            raise InputError(
                f"{path}: has none of the {len(names):,} genes that could have been hit. It names "
                f"{examples(sorted(known), 3)}; {genes_path} names {examples(names, 3)}."
            )
    rows = np.repeat(np.arange(len(members)), list(map(len, members)))
    columns = dict(zip(("gene_set", "description", "file"), zip(*labels, strict=True), strict=True))
    return matrix(rows, np.concatenate(members), (len(members), len(names))), columns


def _gene_key(name: str) -> str:
    return _ENSEMBL_VERSION.sub("", name.upper())


def _lead_columns(panel: Hits, leads: float, test: LeadTest, p: np.ndarray) -> Columns:
    return {
        **panel.key,
        "leads": round(leads),
        "leads_inside": test.observed.round(6),
        "leads_expected": test.expected,
        "fold": test.fold(),
        "p_value": p,
    }


def with_q_values(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each panel's rows together, corrected as one family whichever command added them."""
    panel = rows.groupby(keys, sort=False).ngroup()
    for p, q in (("p_value", "q_value"), ("p_hypergeometric", "q_hypergeometric")):
        if p in rows:
            rows[q] = rows[p].groupby(panel).transform(lambda own: bh_q_values(own.to_numpy(float)))
    if "p_contrast" in rows:
        rows["q_contrast"] = bh_q_values(rows["p_contrast"].to_numpy(float))
    rows["significant"] = rows["q_value"] < LEVEL
    return rows.iloc[np.argsort(panel, kind="stable")]
