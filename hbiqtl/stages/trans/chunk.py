"""A worker's task: a run of variants against every CpG."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.places import window_bounds
from hbiqtl.inputs.genotypes import Variants
from hbiqtl.models.attribution import CALL_LFSR
from hbiqtl.models.scale import type_levels
from hbiqtl.models.scan.association import associate
from hbiqtl.models.scan.bulk import bulk_effects
from hbiqtl.models.scan.design import make_design
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.least_squares import least_squares
from hbiqtl.models.trans import composition
from hbiqtl.models.trans.hotspots import MIN_CPGS, Pools
from hbiqtl.models.trans.tags import make_tags, screen_tags
from hbiqtl.scan.effects import EffectModel, Evidence
from hbiqtl.scan.pairs import neg_log10
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Trans
from hbiqtl.stages.trans.cpgs import Adjusted, StoredCpgs, ancestry, batches, trans_design
from hbiqtl.stages.trans.variants import TransPlan, read_chunk
from hbiqtl.store.chunks import Writers


@dataclass(frozen=True)
class TransJob:
    run: OpenRun
    settings: Trans
    plan: Path
    cpgs: Path
    model: EffectModel
    threshold: float

    @property
    def keep_p(self) -> float:
        """Lists of a few variants or CpGs make pairs significant that would not else be kept."""
        return max(self.settings.keep, self.threshold)


def scan_chunk(job: TransJob, chunk: int, writers: Writers) -> Counter[str]:
    plan, counts = TransPlan(job.plan), Counter(pairs=0, kept=0, significant=0)
    variants, dosages = read_chunk(job.run, plan.variants[slice(*plan.bounds[chunk : chunk + 2])])
    if not len(variants):
        return counts
    design, stored = trans_design(job.run.dataset), StoredCpgs(job.cpgs)
    tags = make_tags(design, dosages, job.keep_p, job.settings.tag_r2)
    pools = Pools(*dosages.values.shape)
    for cpgs, rows, values in stored.parts():
        first, stop = window_bounds(variants.pos, cpgs["pos"].to_numpy(), job.settings.min_distance)
        stop = np.where(pc.equal(cpgs["contig"], plan.contigs[chunk]).to_numpy(), stop, first)
        counts["pairs"] += len(cpgs) * len(variants) - (stop - first).sum()
        cpg, variant = np.divmod(
            np.sort(screen_tags(rows, len(cpgs), tags, dosages)), len(variants)
        )
        far = (variant < first[cpg]) | (variant >= stop[cpg])
        for own, pairs in _by_batch(job, cpg[far], variant[far]):
            adjusted = Adjusted.of(job.run.dataset, values[own])
            if columns := _test(job, cpgs.take(own), adjusted, variants, dosages, pools, *pairs):
                writers["trans"].add(columns)
                counts.update(kept=len(columns["pos"]), significant=columns["significant"].sum())
    hot = np.flatnonzero(pools.cpgs >= MIN_CPGS)
    for part in batches(design, len(hot)):
        writers["hotspots"].add(_hotspots(job, variants, dosages, pools, hot[part]))
    return counts


def _by_batch(
    job: TransJob, cpg: np.ndarray, variant: np.ndarray
) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """A few of the CpGs that have pairs, and their pairs, with the CpGs counted from 0."""
    distinct, number = np.unique(cpg, return_inverse=True)
    for own in batches(trans_design(job.run.dataset), len(distinct)):
        pairs = slice(*np.searchsorted(number, [own.start, own.stop]))
        yield distinct[own], (number[pairs] - own.start, variant[pairs])


def _test(
    job: TransJob,
    cpgs: pa.Table,
    adjusted: Adjusted,
    variants: Variants,
    dosages: Dosages,
    pools: Pools,
    cpg: np.ndarray,
    variant: np.ndarray,
) -> dict[str, Any] | None:
    """The columns of those pairs that are kept, if any is. The significant ones join `pools`."""
    dataset, (mixing, mean_beta, responses) = job.run.dataset, adjusted
    design = trans_design(dataset)
    tests = associate(design, responses, dosages, cpg, variant)
    tests = tests.take(tests.log_p_bulk <= np.log(job.keep_p))
    if not len(tests):
        return None
    cpg, variant, p = tests.cpg, tests.variant, np.exp(tests.log_p_bulk)
    fit = least_squares(design, responses, dosages, cpg, variant, np.ones(len(cpg), bool))
    beta, se = bulk_effects(design, responses, dosages, tests, fit)
    levels = type_levels(design.proportions, mixing, mean_beta)[cpg]
    evidence = Evidence(fit.beta, fit.covariance, dosages.sd[variant], mean_beta[cpg], levels)
    signs = _composition(job, adjusted, dosages, cpg, variant)
    strength = neg_log10(tests.log_p_bulk)
    pooled = (cpg, variant, beta, strength, signs["composition_suspect"])
    significant = p <= job.threshold
    pools.add(responses.residuals[:, 1], *(values[significant] for values in pooled))
    cpgs = cpgs.take(cpg)
    chrom = pa.array([dataset.contigs.get(key) for key in cpgs["contig"].to_pylist()], pa.string())
    return {
        "cpg_id": cpgs["cpg_id"],
        "cpg_chrom": pc.coalesce(chrom, cpgs["chrom"]),
        "cpg_pos": cpgs["pos"],
        **variants.columns(variant, job.run.dataset.contigs[variants.contig]),
        "n": responses.n[cpg],
        "p_bulk": p,
        "neg_log10_p": strength,
        "beta_bulk": beta,
        "se_bulk": se,
        "significant": significant,
        "is_lead": None,
        **signs,
        **job.model.attribute(evidence).columns,
    }


def _hotspots(
    job: TransJob, variants: Variants, dosages: Dosages, pools: Pools, variant: np.ndarray
) -> dict[str, Any]:
    fit, cpgs = pools.fit(trans_design(job.run.dataset), dosages, variant), pools.cpgs[variant]
    # An average of CpGs with either sign has no level of methylation.
    unknown = np.full(fit.beta.shape, np.nan)
    evidence = Evidence(fit.beta, fit.covariance, dosages.sd[variant], unknown[:, 0], unknown)
    effects, types = job.model.attribute(evidence).columns, job.model.cell_types
    called = np.stack([effects[f"lfsr_{name}"] < CALL_LFSR for name in types], axis=1)
    return {
        **variants.columns(variant, job.run.dataset.contigs[variants.contig]),
        "n_cpgs": cpgs,
        "mean_neg_log10_p": pools.neg_log10_p[variant] / cpgs,
        "composition_suspect": 2 * pools.suspects[variant] >= cpgs,
        "called_in": ["+".join(compress(types, row)) or None for row in called],
        **effects,
    }


def _composition(
    job: TransJob, adjusted: Adjusted, dosages: Dosages, cpg: np.ndarray, variant: np.ndarray
) -> dict[str, np.ndarray]:
    dataset = job.run.dataset
    design, covariates = trans_design(dataset), np.hstack([dataset.covariates, ancestry(dataset)])
    terms = composition.score_terms(design, adjusted.mixing, adjusted.responses)
    share = composition.composition_share(StoredCpgs(job.cpgs).scores, terms, dosages, cpg, variant)
    without = make_design(np.ones((design.n_samples, 1))).with_covariates(covariates)[0]
    distinct, place = np.unique(variant, return_inverse=True)
    p = composition.proportions_p(design, without, Dosages(*(a[distinct] for a in dosages)))[place]
    suspect = (share >= composition.SUSPECT_SHARE) | (p <= composition.SUSPECT_P)
    return {"composition_share": share, "p_proportions": p, "composition_suspect": suspect}
