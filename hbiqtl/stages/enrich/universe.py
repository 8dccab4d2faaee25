"""What could have been hit (tested variants, or tested CpGs), and each set of hits among it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import count_autosomes
from hbiqtl.genome.places import CONTIG_SPAN, Genome, RunVariants
from hbiqtl.inputs.manifest import Manifest
from hbiqtl.models.attribution.patterns import SURE
from hbiqtl.models.downstream.lead_enrichment import expected_leads, exposure_covariates
from hbiqtl.scan.background import Background
from hbiqtl.scan.calls import CalledPairs, strongest
from hbiqtl.scan.run import read_variants
from hbiqtl.scan.signals import Signals
from hbiqtl.store.downstream import ANY, SHARED
from hbiqtl.store.markers import COMMON
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import read_parquet


@dataclass(frozen=True)
class Hits:
    """One cell type's meQTLs, or one marker panel. Arrays are per unit of the universe."""

    key: dict[str, str]
    hit: np.ndarray
    leads: np.ndarray
    expected: np.ndarray
    signals: np.ndarray | None = None
    """A flag for each of the run's signals, if it is made of some."""


@dataclass(frozen=True)
class Universe:
    genome: Genome
    places: np.ndarray
    """Ascending. CpGs without a position come first, each far from the next, and below 0."""
    panels: list[Hits]
    cpg_ids: pa.Array | None = None
    signals: tuple[Background, sparse.csr_array] | None = None
    """All of the run's, and (signals, units): how each is spread."""

    def placed(self) -> "Universe":
        keep = slice(int(np.searchsorted(self.places, 0)), None)
        if not keep.start:
            return self
        panels = [_markers(panel.key, panel.hit[keep]) for panel in self.panels]
        return dataclasses.replace(self, places=self.places[keep], panels=panels, cpg_ids=None)


def signal_universe(run: RunFolder) -> Universe:
    """All signals, the shared ones, and those confined to each node of the lineage."""
    signals, tested = Signals(run), RunVariants(read_variants(run), run.autosomes)
    table = signals.table(["distance", "verdict", "outside_saturated"])
    background, (nodes, within) = Background.of(signals), signals.within()
    owner, pip = background.owner, background.sets["pip"].to_numpy()
    cells = (pip / np.bincount(owner, pip)[owner], (owner, tested.rows_of(background.sets)))
    shares = sparse.csr_array(cells, (len(table), len(tested)))
    confined = (within >= SURE) & ~table["outside_saturated"].to_numpy()[:, None]
    members = dict(zip(nodes, confined.T, strict=True))
    members |= {SHARED: table["verdict"].to_numpy() == SHARED, ANY: np.ones(len(table), bool)}
    covariates, panels = _exposure(run, tested, table["distance"].to_numpy()), []
    for name, chosen in members.items():
        if chosen.any() or name == ANY:
            leads = (chosen @ shares).astype(np.float32)
            expected = expected_leads(leads, covariates).astype(np.float32)
            panels.append(Hits({"cell_type": name}, leads > 0, leads, expected, chosen))
    return Universe(tested.genome, tested.places, panels, signals=(background, shares))


def published_universe(run: RunFolder) -> Universe:
    calls, tested = CalledPairs(run, "published"), RunVariants(read_variants(run), run.autosomes)
    names = [*run.cell_types, ANY, calls.categories[-1]]
    hit, best = np.zeros((len(names), len(tested)), bool), []
    for rows in calls.stream():
        category = rows["category"].to_numpy()
        typed = category < len(run.cell_types)
        # Each type's calls count a second time for the union, which takes bulk's number.
        again = np.flatnonzero(typed)
        rows = pa.concat_tables([rows, rows.take(again)])
        category = np.r_[category + ~typed, np.full(len(again), len(run.cell_types))]
        variant = tested.rows_of(rows)
        hit[category, variant] = True
        columns = {name: rows[name] for name in ("cpg_id", "distance", "evidence")}
        best.append(_leads(pa.table(columns | {"category": category, "variant": variant})))
    leads = _leads(pa.concat_tables(best))
    category, variant = leads["category"].to_numpy(), leads["variant"].to_numpy()
    covariates, panels = _exposure(run, tested, leads["distance"].to_numpy()), []
    for number, name in enumerate(names):
        counts = np.bincount(variant[category == number], minlength=len(tested)).astype(np.int32)
        expected = expected_leads(counts, covariates)
        panels.append(Hits({"cell_type": name}, hit[number], counts, expected))
    return Universe(tested.genome, tested.places, panels)


def _exposure(run: RunFolder, tested: RunVariants, distances: np.ndarray) -> np.ndarray:
    cpgs = read_parquet(run.path / "cpgs.parquet", ["chrom", "cpg_pos", "status"])
    cpgs = cpgs.filter(pc.equal(cpgs["status"], "tested"))
    if not len(cpgs):
        raise InputError(f"{run.path}: the scan tested no pairs, so nothing can be enriched.")
    return exposure_covariates(
        tested.places,
        tested.table["af"].to_numpy(),
        np.sort(tested.genome.places(cpgs["chrom"], cpgs["cpg_pos"].to_numpy())),
        distances,
        run.settings.reach(),
    )


def _leads(calls: pa.Table) -> pa.Table:
    cpg = calls["cpg_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    return calls.take(strongest(calls["category"].to_numpy() * len(calls) + cpg, calls))


def marker_universes(
    folder: Path, positions: Manifest | None, manifest: Manifest | None
) -> Iterator[Universe]:
    """One for each group, and one for the common panels where there are several groups."""
    cpgs = read_parquet(folder / "cpgs.parquet", ["group", "cpg_id", "status", "chrom", "pos"])
    cpgs = cpgs.filter(pc.equal(cpgs["status"], "tested")).combine_chunks()
    markers = read_parquet(folder / "markers.parquet", ["group", "model", "cpg_id", "common"])
    groups = cpgs["group"].unique().to_pylist()
    for group in [*groups, COMMON] if len(groups) > 1 else groups:
        if group in groups:
            own, members = (t.filter(pc.equal(t["group"], group)) for t in (cpgs, markers))
        else:
            code = cpgs["cpg_id"].combine_chunks().dictionary_encode().indices.to_numpy()
            _, first, counts = np.unique(code, return_index=True, return_counts=True)
            own = cpgs.take(first[counts == len(groups)])
            members = markers.filter(markers["common"])
        ids = own["cpg_id"].combine_chunks()
        chrom, pos = own["chrom"].combine_chunks(), own["pos"].fill_null(-1).to_numpy()
        if known := positions or (manifest if (pos < 0).all() else None):
            listed = known.at(ids)
            chrom, pos = listed.chrom, listed.pos
        names = chrom.drop_null().unique().to_pylist()
        genome = Genome(names, count_autosomes(names))
        places = genome.places(chrom, pos)
        places = np.where(places >= 0, places, -CONTIG_SPAN * (1 + np.arange(len(ids))))
        order = np.argsort(places, kind="stable")
        ids, panels = ids.take(order), []
        row = pc.index_in(members["cpg_id"], ids).to_numpy()
        for model in members["model"].unique().to_pylist():
            hit = np.zeros(len(ids), bool)
            hit[row[pc.equal(members["model"], model).to_numpy()]] = True
            panels.append(_markers({"group": group, "model": model}, hit))
        yield Universe(genome, places[order], panels, ids)


def _markers(key: dict[str, str], hit: np.ndarray) -> Hits:
    """Each marker is its own lead, and every tested CpG had the same chance."""
    return Hits(key, hit, hit.astype(np.int32), np.full(len(hit), hit.sum() / max(len(hit), 1)))
