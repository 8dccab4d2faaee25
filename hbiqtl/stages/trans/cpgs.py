"""The CpGs of a trans scan, made ready once for all its chunks."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.cpgs import Cpgs, named, unnamed
from hbiqtl.dataset.dataset import Dataset
from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.probe_mask import read_probe_mask
from hbiqtl.inputs.tables import read_ids
from hbiqtl.models.kernels.products import Rounded, rounded_rows
from hbiqtl.models.scale import to_m_scale, to_mixing_scale
from hbiqtl.models.scan.bulk import bulk_only
from hbiqtl.models.scan.design import Design
from hbiqtl.models.scan.dosages import make_dosages
from hbiqtl.models.scan.responses import TESTED, Responses, make_responses
from hbiqtl.models.trans.composition import score_terms
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.scan.locus import batch_size
from hbiqtl.scan.plan import WORKER_BASE_BYTES
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Trans
from hbiqtl.store.tables import read_arrow, read_parquet, write_arrow

log = logging.getLogger(__name__)

PART_VALUES = 2**21


class Adjusted(NamedTuple):
    """A batch of CpGs, less the effects of their cis leads."""

    mixing: np.ndarray
    mean_beta: np.ndarray
    responses: Responses

    @classmethod
    def of(cls, dataset: Dataset, m_scale: np.ndarray) -> "Adjusted":
        m_scale = m_scale.astype(np.float64)
        mixing, mean_beta = to_mixing_scale(m_scale, "as-is" if dataset.scale == "as-is" else "m")
        return cls(mixing, mean_beta, make_responses(trans_design(dataset), m_scale, mixing))


@functools.lru_cache(maxsize=1)
def trans_design(dataset: Dataset) -> Design:
    return dataset.design.with_covariates(ancestry(dataset))[0]


def ancestry(dataset: Dataset) -> np.ndarray:
    """Local covariates belong to no one pair here, so their means over the genome stand in."""
    if dataset.record["local_covariates"]:
        return np.asarray(dataset.local_covariates.mean(axis=0))
    return np.empty((len(dataset.samples), 0))


def batches(design: Design, count: int) -> Iterator[slice]:
    size = batch_size(design)
    return (slice(start, start + size) for start in range(0, count, size))


def choose_cpgs(run: OpenRun, settings: Trans) -> pa.Table:
    """The study's usable CpGs with their cis leads, and whether each is `chosen` for this scan."""
    dataset, names = run.dataset, ["cpg_id", "chrom", "contig", "pos", "row"]
    planned, skipped = dataset.planned, dataset.skipped
    calls = read_parquet(run.path / "cpgs.parquet", ["variant_id", "distance", "significant"])
    calls = calls[: len(planned)]
    cpgs = planned.select(names).append_column("distance", calls["distance"])
    cpgs = cpgs.append_column("lead", pc.if_else(calls["significant"], calls["variant_id"], None))
    missing = skipped["n_missing"].to_numpy() / len(dataset.samples)
    usable = np.isin(skipped["status"].to_numpy(), ["contig_absent", "no_local_covariates"])
    usable &= missing <= run.folder.settings.max_missing_methylation
    usable &= ~skipped["constant"].to_numpy()
    cpgs = pa.concat_tables([cpgs, skipped.select(names).filter(usable)], promote_options="default")

    chosen, wanted = np.ones(len(cpgs), bool), settings.cpg_ids()
    wanted += read_ids(settings.cpg_list) if settings.cpg_list else []
    if wanted or settings.cpg_list:
        chosen = named(cpgs, wanted)
        if absent := unnamed(cpgs.filter(chosen), wanted):
            log.warning("The run has no usable CpG named %s", examples(absent))
    if settings.exclude_probes:
        chosen = chosen & ~named(cpgs, read_probe_mask(settings.exclude_probes))
    if not chosen.any():
        raise InputError(f"{settings.cpg_list or settings.run}: no CpG is left to test.")
    return cpgs.append_column("chosen", pa.array(chosen))


@dataclass(frozen=True)
class StoredCpgs:
    """An entry of the cache, in parts that a task reads one at a time."""

    folder: Path

    @staticmethod
    def write(folder: Path, run: OpenRun, cpgs: pa.Table, settings: Trans) -> None:
        write_arrow(folder / "all.arrow", cpgs)
        size = max(PART_VALUES // len(run.dataset.samples), 1)
        work, starts = functools.partial(_write_part, run, folder, size), range(0, len(cpgs), size)
        scores = dict(run_tasks(work, starts, settings, "CpGs", WORKER_BASE_BYTES))
        np.save(folder / "scores.npy", sum(scores[start] for start in sorted(scores)))

    @property
    def scores(self) -> np.ndarray:
        """Of composition. They come from every CpG, whichever are chosen."""
        return np.load(self.folder / "scores.npy")

    def parts(self) -> Iterator[tuple[pa.Table, Rounded, np.ndarray]]:
        """Some CpGs, with their bulk tests' bases and their adjusted M-values."""
        for path in sorted(self.folder.glob("part-*.arrow")):
            arrays = (np.load(path.with_suffix(f".{name}.npy")) for name in Rounded._fields)
            values = np.load(path.with_suffix(".m.npy"), mmap_mode="r")
            yield read_arrow(path), Rounded(*arrays), values


def _write_part(run: OpenRun, folder: Path, size: int, start: int) -> tuple[int, np.ndarray]:
    """Returns its part of the composition scores."""
    cpgs, design = read_arrow(folder / "all.arrow")[start : start + size], trans_design(run.dataset)
    values = _without_cis(run, cpgs)
    rows, kept = np.empty_like(values), cpgs["chosen"].to_numpy()
    scores = np.zeros((design.n_types, design.n_samples))
    for own in batches(design, len(cpgs)):
        mixing, _, responses = Adjusted.of(run.dataset, values[own])
        weights, residuals = score_terms(design, mixing, responses)
        scores += weights.T @ residuals
        rows[own] = responses.screen_rows[:, -1]
        kept[own] &= responses.status == TESTED
    if kept.any():
        path = folder / f"part-{start:010d}.arrow"
        write_arrow(path, cpgs.filter(kept))
        for name, array in (rounded_rows(rows[kept])._asdict() | {"m": values[kept]}).items():
            np.save(path.with_suffix(f".{name}.npy"), array)
    return start, scores


def _without_cis(run: OpenRun, cpgs: pa.Table) -> np.ndarray:
    """M-values, as they would be if everyone had the mean dosage at the CpG's lead."""
    dataset, design = run.dataset, trans_design(run.dataset)
    # Only the bulk effect is wanted, so one cell type will do.
    tissue = design._replace(proportions=np.ones((1, design.n_samples)), related=design.related[:0])
    values = to_m_scale(dataset.methylation.values(cpgs["row"].to_numpy()), dataset.scale)
    rows = np.flatnonzero(cpgs["lead"].is_valid())
    for own in Cpgs.by_contig(cpgs.take(rows)):
        here, rows = rows[: len(own)], rows[len(own) :]
        leads = cpgs.take(here)
        variants, lead = run.read(own.contig, own.pos + leads["distance"].to_numpy(), leads["lead"])
        dosages = make_dosages(design, variants.dosages)
        for part in batches(design, len(here)):
            y, v = values[here[part]], lead[part]
            beta = bulk_only(tissue, make_responses(tissue, y, y), dosages, np.arange(len(v)), v)[0]
            centred = dosages.values[v] - dosages.mean[v, None]
            values[here[part]] -= np.nan_to_num(beta)[:, None] * centred
    return values.astype(np.float32)
