"""Scanning one batch of CpGs: screen all pairs, test the promising ones, fit those kept."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from hbiqtl.genome.places import window_bounds
from hbiqtl.models.scale import type_levels
from hbiqtl.models.scan.association import find_leads
from hbiqtl.models.scan.emiwls import HbiPrior
from hbiqtl.models.scan.multiple_testing import published_threshold, published_z
from hbiqtl.models.scan.responses import STATUSES
from hbiqtl.models.scan.screen import histogram_of, screen
from hbiqtl.scan.locus import Batch
from hbiqtl.scan.pairs import Options, Pairs, neg_log10
from hbiqtl.store.schemas import KEPT_LEVEL, covariance_columns
from hbiqtl.store.tables import by_type

PROBE_REACH = 10
"""A variant this many bp from a CpG can disturb its array probe."""


class PairPriors(NamedTuple):
    """Arrays are (pairs, the bulk's types), per ALT allele of the bulk cohort."""

    prior: HbiPrior
    sorted_beta: np.ndarray
    sorted_se: np.ndarray
    """On the scale of the bulk's evidence; NaN where there is no estimate."""


class LocusPriors(Protocol):
    strong: tuple[np.ndarray, np.ndarray]
    """The pairs with a strong prior, sorted by CpG."""

    def for_pairs(self, batch: Batch, cpg: np.ndarray, variant: np.ndarray) -> PairPriors: ...


@dataclass(frozen=True)
class Scanned:
    pairs: dict[str, Any]
    evidence: dict[str, Any]
    """Its `pair` and `cpg` count from this batch's first."""
    cpg_stats: dict[str, Any]
    histogram: np.ndarray
    counts: dict[str, int]


def scan_batch(batch: Batch, options: Options, priors: LocusPriors | None) -> Scanned:
    locus = batch.locus
    n_tests = np.maximum(locus.n_tests[batch.span], 1)
    keep_cut = np.log(np.maximum(KEPT_LEVEL / n_tests, options.keep_p))
    cpg, variant, histogram = screen(
        locus.design,
        batch.responses,
        locus.dosages,
        locus.rounded,
        batch.first,
        batch.stop,
        keep_cut,
    )
    wanted = [batch.tested(*priors.strong)] if priors else []
    if options.keeps_published:
        wanted.append(_passing_hbi(batch, options, priors))
    pairs = Pairs.test(batch, cpg, variant)
    histogram += histogram_of(locus.design, pairs.tests)
    cpg, variant, keep = _with_wanted(batch, cpg, variant, wanted)
    if len(cpg) > len(pairs.tests):
        pairs = Pairs.test(batch, cpg, variant)

    leads = find_leads(cpg, pairs.tests.log_p_least, batch.distance(cpg, variant))
    is_lead = np.zeros(len(cpg), bool)
    is_lead[leads] = True
    cpg_stats = _cpg_stats(pairs, leads)
    keep |= is_lead | (pairs.tests.log_p_any <= keep_cut[cpg])
    if not keep.all():
        pairs, is_lead = pairs.take(keep), is_lead[keep]

    # Past 1 / n_tests, no level of `call` could select a pair.
    cpg, variant = pairs.tests.cpg, pairs.tests.variant
    callable_ = pairs.tests.log_p_any <= np.minimum(keep_cut, -np.log(n_tests))[cpg]
    fit = pairs.least_squares(callable_)
    pair_priors = priors.for_pairs(batch, cpg, variant) if priors else None
    hbi, bulk = pairs.hbi(fit, options, pair_priors.prior if pair_priors else None), pairs.bulk(fit)

    cell_types = locus.dataset.cell_types
    rows, columns = np.tril_indices(len(cell_types))
    covariances = np.ascontiguousarray(fit.covariance[:, rows, columns].T)
    evidence = {
        "pair": np.flatnonzero(callable_),
        "cpg": cpg[callable_],
        "is_lead": is_lead[callable_],
        "dosage_sd": locus.dosages.sd[variant[callable_]],
        **by_type("ls_beta", cell_types, fit.beta),
        **dict(zip(covariance_columns(len(cell_types)), covariances, strict=True)),
    }
    counts = {
        "pairs": int(histogram[0].sum()),
        "kept": len(pairs.tests),
        "with_evidence": len(fit.beta),
        "singular": int(fit.singular.sum()),
        "unconverged": int((~hbi.converged).sum()),
    }
    if pair_priors:
        evidence |= by_type("sorted_beta", cell_types, pair_priors.sorted_beta[callable_])
        evidence |= by_type("sorted_se", cell_types, pair_priors.sorted_se[callable_])
        counts["kept_with_prior"] = int(pair_priors.prior.mean.any(axis=1).sum())
    return Scanned(pairs.columns(bulk, hbi), evidence, cpg_stats, histogram, counts)


def _passing_hbi(
    batch: Batch, options: Options, priors: LocusPriors | None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit HBI to every pair, and give those that could pass its published threshold."""
    cpg, variant = batch.all_pairs()
    pairs = Pairs.untested(batch, cpg, variant)
    prior = priors.for_pairs(batch, cpg, variant).prior if priors else None
    hbi = pairs.hbi(pairs.least_squares(np.zeros(len(cpg), bool)), options, prior)
    # That threshold awaits the count of all pairs, but one window's is always looser.
    threshold = published_threshold(batch.stop - batch.first, batch.locus.design.n_types)
    passing = (np.abs(hbi.beta.T) > published_z(threshold)[cpg] * hbi.se.T).any(axis=0)
    return cpg[passing], variant[passing]


def _with_wanted(
    batch: Batch, cpg: np.ndarray, variant: np.ndarray, wanted: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add pairs that are kept whatever their p-value, and mark them."""
    width = max(len(batch.locus.variants), 1)
    extra = [(j * width + v)[batch.responses.status[j] == 0] for j, v in wanted]
    if not sum(map(len, extra)):
        return cpg, variant, np.zeros(len(cpg), bool)
    keys = np.sort(np.concatenate([cpg * width + variant, *extra]), kind="stable")
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    marked = np.zeros(len(keys), bool)
    marked[np.searchsorted(keys, np.concatenate(extra))] = True
    return keys // width, keys % width, marked


def _cpg_stats(pairs: Pairs, leads: np.ndarray) -> dict[str, Any]:
    batch, tests = pairs.batch, pairs.tests
    locus, count = batch.locus, len(batch.cpgs)
    lead = tests.take(leads)
    absent = np.ones(count, bool)
    absent[lead.cpg] = False

    def spread(values: np.ndarray) -> pa.Array:
        full = np.zeros(count, values.dtype)
        full[lead.cpg] = values
        return pa.array(full, mask=absent)

    status = np.where(absent & (batch.responses.status == 0), len(STATUSES), batch.responses.status)
    least_bulk = np.minimum.reduceat(tests.log_p_bulk, np.searchsorted(tests.cpg, lead.cpg))
    levels = type_levels(locus.design.proportions, batch.mixing, batch.mean_beta)
    near_first, near_stop = window_bounds(
        locus.variants.pos, batch.cpgs.pos, min(PROBE_REACH, locus.dataset.window)
    )
    return {
        "cpg_id": batch.cpgs.ids,
        "chrom": locus.chrom,
        "cpg_pos": batch.cpgs.pos,
        "status": pa.array([*STATUSES, "no_variants"]).take(status),
        "n_variants": np.where(absent, 0, batch.stop - batch.first),
        "n_tests": np.where(absent, 0, locus.n_tests[batch.span]),
        "variant_id": locus.variants.ids.take(spread(lead.variant)),
        "distance": spread(batch.distance(lead.cpg, lead.variant)),
        "p_any": spread(np.exp(lead.log_p_any)),
        "neg_log10_p": spread(neg_log10(lead.log_p_any)),
        "neg_log10_p_bulk": spread(neg_log10(least_bulk)),
        "mean_beta": batch.mean_beta,
        "variant_at_cpg": near_stop > near_first,
        **by_type("level", locus.dataset.cell_types, levels),
    }
