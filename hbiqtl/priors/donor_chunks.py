"""A worker's two tasks on one chunk of the genome: store and count it, then find strong pairs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.genotypes import StoredGenotypes
from hbiqtl.dataset.methylation import Methylation
from hbiqtl.genome.places import window_bounds
from hbiqtl.models.priors.adjustment import BINS, Adjustment
from hbiqtl.models.priors.correlation import prior_correlations
from hbiqtl.models.priors.regression import SortedType, enough_carriers
from hbiqtl.models.scale import to_m_scale
from hbiqtl.models.scan.design import Design
from hbiqtl.priors.folder import PriorsData, integers_of
from hbiqtl.settings.priors import Priors
from hbiqtl.store.tables import read_arrow, rows_column, rows_of


@dataclass(frozen=True)
class CellType:
    methylation: Methylation
    scale: str
    design: Design
    columns: np.ndarray
    """Its donors among those of all the types."""


@dataclass(frozen=True)
class Build:
    settings: Priors
    genotypes: StoredGenotypes
    """Of all the types' donors."""
    types: list[CellType]
    sites: Path
    """cpg_id, pos, and `rows`: where each type's cache has the site, or -1."""
    data: PriorsData


@dataclass(frozen=True)
class DonorChunk:
    number: int
    contig: str
    start: int
    stop: int
    first_pos: int
    last_pos: int
    seen: int
    """The last position that an earlier chunk's windows hold."""


@dataclass(frozen=True)
class Tally:
    """Arrays have a row for each type."""

    cpgs: np.ndarray
    tests: np.ndarray
    histogram: np.ndarray
    variants: Counter[str]


@dataclass(frozen=True)
class _Tested:
    """The CpGs and variants of a chunk that one type tests."""

    cells: SortedType
    sites: np.ndarray
    variants: np.ndarray
    dosages: np.ndarray
    first: np.ndarray
    stop: np.ndarray


def store_chunk(build: Build, chunk: DonorChunk) -> Tally:
    settings, count = build.settings, len(build.types)
    sites = read_arrow(build.sites).slice(chunk.start, chunk.stop - chunk.start)
    pos = integers_of(sites, "pos")
    found = build.genotypes.near(chunk.contig, pos, settings.reach())
    least = settings.min_carriers or 0
    usable = [enough_carriers(found.dosages[:, kind.columns], least) for kind in build.types]
    variants = {
        "pos": pa.array(found.pos),
        "ref": found.ref,
        "alt": found.alt,
        "dosages": rows_column(found.dosages),
        "usable": rows_column(np.column_stack(usable).astype(np.uint8)),
    }
    columns = {"cpg_id": sites["cpg_id"], "pos": sites["pos"]}
    for k, (kind, rows) in enumerate(zip(build.types, rows_of(sites, "rows").T, strict=True)):
        values = np.full((len(rows), len(kind.columns)), np.nan, np.float32)
        values[rows >= 0] = to_m_scale(kind.methylation.values(rows[rows >= 0]), kind.scale)
        columns[f"values_{k}"] = rows_column(values)

    fates = {reason: int((at > chunk.seen).sum()) for reason, at in found.dropped.items()}
    fates["tested"] = int((found.pos > chunk.seen).sum())
    cpgs, tests = np.zeros((2, count), int)
    tally = Tally(cpgs, tests, np.zeros((count, BINS), int), Counter(fates))
    residuals = np.zeros((len(pos), count, len(build.genotypes.samples)), np.float32)
    for k, tested in _tested(build, pa.table(columns), pa.table(variants)):
        cells, first, stop = tested.cells, tested.first, tested.stop
        tally.cpgs[k] = np.count_nonzero((cells.df > 0) & (stop > first))
        tally.tests[k] = cells.count_tests(first, stop)
        if settings.adjust == "bh":
            tally.histogram[k] = cells.histogram(tested.dosages, first, stop)
        residuals[tested.sites[:, None], k, build.types[k].columns] = cells.residuals
    windows = window_bounds(found.pos, pos, settings.window)
    columns["correlation"] = rows_column(prior_correlations(residuals, found.dosages, *windows))
    build.data.write(f"{chunk.number}.sites", columns)
    build.data.write(f"{chunk.number}.variants", variants)
    return tally


def select_chunk(build: Build, adjustments: list[Adjustment], chunk: DonorChunk) -> np.ndarray:
    """Store the chunk's strong pairs, and count them by type."""
    sites, variants = (build.data.read(f"{chunk.number}.{name}") for name in ("sites", "variants"))
    found = [np.empty((3, 0), np.int32)]
    for k, tested in _tested(build, sites, variants):
        cpg, variant = tested.cells.strong_pairs(
            tested.dosages, tested.first, tested.stop, adjustments[k]
        )
        pairs = [tested.sites[cpg], tested.variants[variant], np.full(len(cpg), k)]
        found.append(np.array(pairs, np.int32))
    strong = np.hstack(found)
    columns = zip(("site", "variant", "type"), map(pa.array, strong), strict=True)
    build.data.write(f"{chunk.number}.strong", dict(columns))
    return np.bincount(strong[2], minlength=len(build.types))


def _tested(build: Build, sites: pa.Table, variants: pa.Table) -> Iterator[tuple[int, _Tested]]:
    for k, kind in enumerate(build.types):
        values = rows_of(sites, f"values_{k}")
        rows = np.flatnonzero(~np.isnan(values).all(axis=1))
        usable = np.flatnonzero(rows_of(variants, "usable")[:, k])
        if len(rows) and len(usable):
            m_scale = values[rows].astype(np.float64)
            cells = SortedType.of(kind.design, m_scale, m_scale)
            dosages = rows_of(variants, "dosages").take(usable, axis=0).take(kind.columns, axis=1)
            windows = window_bounds(
                integers_of(variants, "pos")[usable],
                integers_of(sites, "pos")[rows],
                build.settings.window,
            )
            yield k, _Tested(cells, rows, usable, dosages, *windows)
