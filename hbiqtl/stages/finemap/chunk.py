"""A worker's task: fine-map one chunk's significant CpGs."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.inputs.probes import are_probes, footprints
from hbiqtl.models.signals.bayes_factors import Prior
from hbiqtl.models.signals.conditional import SignalEstimates, estimate, estimate_given
from hbiqtl.models.signals.normal_equations import unknown_grams
from hbiqtl.models.signals.search import Signal, find_signals
from hbiqtl.models.signals.single_effects import SignalPriors, SingleEffects
from hbiqtl.models.signals.window import LocusColumns, Window, lead_correlations
from hbiqtl.priors.lookup import priors_of
from hbiqtl.scan.effects import EffectModel, Evidence
from hbiqtl.scan.locus import Batch, Locus, load
from hbiqtl.scan.pairs import neg_log10
from hbiqtl.scan.run import OpenRun
from hbiqtl.store.chunks import Writers
from hbiqtl.store.genes import annotations_of
from hbiqtl.store.schemas import per_type
from hbiqtl.store.signals import LD_SCALE, MIN_PIP
from hbiqtl.store.tables import by_type, column_of, columns_of, matrix_of, read_arrow, read_parquet

BATCH_PAIRS, BATCH_CPGS = 500_000, 200
"""Until its batch is written, each signal holds a few numbers for every variant of its window."""


@dataclass(frozen=True)
class FinemapJob:
    run: OpenRun
    cpgs: Path
    """Some columns of cpgs.parquet, in a file that a worker can map."""
    model: EffectModel
    pair_level: float
    max_signals: int


class Found(NamedTuple):
    """A batch's signals, by CpG and the strongest first."""

    cpg: np.ndarray
    windows: list[Window]
    signals: list[Signal]
    estimates: SignalEstimates


def finemap_chunk(job: FinemapJob, chunk: int, writers: Writers) -> None:
    run, (start, stop, *_) = job.run, job.run.folder.chunks[chunk]
    called, prior = read_arrow(job.cpgs)[start:stop], Prior(*job.model.prior())
    rows = np.flatnonzero(called["significant"].to_numpy())
    if not len(rows) or not len(prior.weights):
        return
    stats = read_parquet(run.folder.part("cpg_stats", chunk))
    cpgs = pa.table(columns_of(stats) | columns_of(called)).take(rows)
    probes = annotations_of(run.folder, cpgs["cpg_id"], [chunk])
    in_reference = {"in_reference": run.folder.in_reference(cpgs["cpg_id"])}
    cpgs = pa.table(columns_of(probes) | columns_of(cpgs) | in_reference)
    priors = SignalPriors.of(prior, run.dataset.design)
    donors = priors_of(run) if job.model.platform else None
    for locus in load(run.dataset, next(run.cpgs(start + rows))):
        own, cpgs = cpgs[: len(locus.cpgs)], cpgs[len(locus.cpgs) :]
        every = np.arange(len(locus.variants))
        in_run = run.variants.rows_of(pa.table(locus.variants.columns(every, locus.chrom)))
        locus_donors = donors and donors.for_locus(locus)
        columns, grams = LocusColumns.of(locus.dosages), unknown_grams(locus.design, locus.dosages)
        for batch in locus.batches(BATCH_PAIRS, BATCH_CPGS):
            found = _find(job, batch, own[batch.span], columns, grams, priors)
            if found is None:
                continue
            lead, sorted_cells = np.array([signal.lead for signal in found.signals]), None
            if locus_donors:
                pairs = locus_donors.for_pairs(batch, found.cpg, lead)
                sorted_cells = np.stack([pairs.sorted_beta, pairs.sorted_se], axis=1)
            _write_variants(batch, found, in_run, writers)
            _write_ld(found, columns, in_run, writers)
            _write_signals(job.model, batch, own[batch.span], found, lead, sorted_cells, writers)


def _find(
    job: FinemapJob,
    batch: Batch,
    cpgs: pa.Table,
    columns: LocusColumns,
    grams: np.ndarray,
    priors: SignalPriors,
) -> Found | None:
    locus, responses = batch.locus, batch.responses
    lead_pos = batch.cpgs.pos + cpgs["distance"].to_numpy()
    leads = job.run.find(locus.variants, lead_pos, cpgs["variant_id"].combine_chunks())
    log_levels = np.log(max(job.pair_level, 1e-300) / cpgs["n_tests"].to_numpy())
    model = locus.design, responses, locus.dosages
    alone, parts = [], []
    bounds = zip(batch.first.tolist(), batch.stop.tolist(), strict=True)
    windows = [Window(locus.design, locus.dosages, columns, *own) for own in bounds]
    for j, window in enumerate(windows):
        effects = SingleEffects(window, responses, j, grams, priors)
        distance = locus.variants.pos[window.first : window.stop] - batch.cpgs.pos[j]
        own = batch.mixing[j], distance, int(leads[j]), float(log_levels[j])
        signals = find_signals(effects, *own, job.max_signals)
        if len(signals) == 1:
            alone.append((j, signals[0]))
            continue
        for signal in signals:
            others = [other.lead for other in signals if other is not signal]
            estimates = estimate_given(
                window, batch.m_scale[j], batch.mixing[j], signal.lead, others
            )
            parts.append(([(j, signal)], estimates))
    # Most signals are their CpG's only one, and so share the scan's design.
    if alone:
        pairs = np.array([(j, signal.lead) for j, signal in alone]).T.copy()
        parts.append((alone, estimate(*model, *pairs)))
    if not parts:
        return None
    owners = [owner for own, _ in parts for owner in own]
    cpg = np.array([j for j, _ in owners])
    joined = SignalEstimates(*map(np.concatenate, zip(*(one for _, one in parts), strict=True)))
    order = np.lexsort((joined.log_p_any, cpg))
    estimates = SignalEstimates(*(field[order] for field in joined))
    cpg, signals = cpg[order], [owners[i][1] for i in order]
    return Found(cpg, [windows[j] for j in cpg], signals, estimates)


def _write_signals(
    model: EffectModel,
    batch: Batch,
    cpgs: pa.Table,
    found: Found,
    lead: np.ndarray,
    sorted_cells: np.ndarray | None,
    writers: Writers,
) -> None:
    locus, (cpg, _, signals, estimates) = batch.locus, found
    number = np.arange(len(cpg)) - np.searchsorted(cpg, cpg) + 1
    owners = cpgs.take(cpg).append_column("signal", pa.array(number))
    owners = owners.append_column("cpg_chrom", owners["chrom"])
    levels = matrix_of(owners, per_type("level", model.cell_types))
    sd, mean_beta = locus.dosages.sd[lead], batch.mean_beta[cpg]
    effects = model.attribute(
        Evidence(estimates.b, estimates.v, sd, mean_beta, levels, sorted_cells)
    )
    pips = [s.effect.pip[s.members - batch.first[j]] for j, s in zip(cpg, signals, strict=True)]
    sizes, squares = list(map(len, pips)), (batch.responses.residuals[cpg, 1] ** 2).sum(axis=1)
    own = {
        "distance": batch.distance(cpg, lead),
        "pip": np.array([pip[0] for pip in pips]),
        "credible_size": sizes,
        "p_any": np.exp(estimates.log_p_any),
        "neg_log10_p": neg_log10(estimates.log_p_any),
        "variance_explained": np.maximum(estimates.explained / squares, 0),
        "under_probe": _under_probe(locus, owners, signals),
        "beta_bulk": estimates.beta_bulk,
        "se_bulk": estimates.se_bulk,
        "purity": [signal.purity for signal in signals],
        "log_bf": [signal.effect.log_mean_bf for signal in signals],
        "n": batch.responses.n[cpg],
    }
    own |= locus.variants.columns(lead, locus.chrom)
    writers["signals"].add(columns_of(owners) | effects.columns | own)
    writers["signal_nodes"].add(columns_of(owners) | by_type("within", model.nodes, effects.within))
    sets = owners.select(["cpg_id", "cpg_chrom", "cpg_pos", "signal"])
    sets = sets.take(np.repeat(np.arange(len(cpg)), sizes))
    members = locus.variants.columns(np.concatenate([one.members for one in signals]), locus.chrom)
    writers["credible_sets"].add(columns_of(sets) | members | {"pip": np.concatenate(pips)})


def _under_probe(locus: Locus, cpgs: pa.Table, signals: list[Signal]) -> pa.Array:
    """Whether each credible set has a variant under its CpG's probe; null where there is none."""
    variants, pos = locus.variants, cpgs["cpg_pos"].to_numpy()
    known = (cpgs[name].fill_null(0).to_numpy() for name in ("probe_side", "probe_design"))
    first, last = (pos + offset for offset in footprints(*known))
    ends = variants.pos + pc.binary_length(variants.ref).to_numpy() - 1
    under = [
        ((variants.pos[signal.members] <= high) & (ends[signal.members] >= low)).any()
        for signal, low, high in zip(signals, first, last, strict=True)
    ]
    is_probe = are_probes(column_of(cpgs, "cpg_id")) & (locus.dataset.scale != "as-is")
    return pa.array(np.array(under), mask=~is_probe)


def _write_variants(batch: Batch, found: Found, in_run: np.ndarray, writers: Writers) -> None:
    """in_run: the locus's variants as rows of the run's; -1 where its list lacks one."""
    effects = [signal.effect for signal in found.signals]
    kept = [(effect.pip >= MIN_PIP).nonzero()[0] for effect in effects]
    row = np.repeat(np.arange(len(kept)), list(map(len, kept)))
    variant = in_run[np.concatenate(kept) + batch.first[found.cpg[row]]]
    columns = {"row": writers["signals"].rows + row, "variant": variant}
    for name in ("pip", "log_bf", "beta_bulk"):
        own = (getattr(effect, name)[rows] for effect, rows in zip(effects, kept, strict=True))
        columns[name] = np.concatenate(list(own))
    writers["signal_variants"].add({name: x[variant >= 0] for name, x in columns.items()})


def _write_ld(found: Found, columns: LocusColumns, in_run: np.ndarray, writers: Writers) -> None:
    leads, firsts, rows = [signal.lead for signal in found.signals], [], []
    each = lead_correlations(found.windows, columns, leads, LD_SCALE)
    is_whole = in_run[0] >= 0 and (np.diff(in_run) == 1).all()
    for window, steps in zip(found.windows, each, strict=True):
        variants = in_run[window.first : window.stop]
        first, steps = (variants[0], steps) if is_whole else _spread(variants, steps)
        firsts.append(first)
        rows.append(steps.tobytes())
    writers["signal_ld"].add({"lead": in_run[leads], "first": firsts, "r": rows})


def _spread(variants: np.ndarray, values: np.ndarray) -> tuple[int, np.ndarray]:
    """A value for each of the run's variants, from the first of these to the last."""
    listed = variants >= 0
    first = variants[listed].min()
    spread = np.zeros(variants.max() - first + 1, values.dtype)
    spread[variants[listed] - first] = values[listed]
    return first, spread
