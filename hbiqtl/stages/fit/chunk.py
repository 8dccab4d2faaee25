"""A worker's task: scan one chunk and write its parts."""

import functools
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.dataset.dataset import Dataset, reopen_dataset
from hbiqtl.errors import InputError
from hbiqtl.models.scan.screen import N_BINS, bin_edges
from hbiqtl.priors.lookup import ScanPriors, open_priors
from hbiqtl.scan.locus import Locus, load
from hbiqtl.scan.pairs import neg_log10
from hbiqtl.settings.common import MovedInputs
from hbiqtl.stages.fit.batch import scan_batch
from hbiqtl.store import schemas
from hbiqtl.store.fingerprints import fingerprint
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import RowWriter

SCREENED_PAIRS = 1_000_000
FITTED_BYTES = 128 * 2**20


class Job(NamedTuple):
    run: Path
    cache: Path
    token: str
    """New for each `fit`, so that a worker that outlives one does not reuse its open files."""


def scan_chunk(task: tuple[Job, int]) -> None:
    job, number = task
    run, dataset, priors = _open(job)
    chunk, cell_types = dataset.chunks[number], dataset.cell_types
    (cpgs,) = Cpgs.by_contig(dataset.planned.slice(chunk.start, chunk.stop - chunk.start))
    table_schemas = {
        "pairs": schemas.pairs(cell_types),
        "evidence": schemas.evidence(cell_types, priors is not None),
        "variants": schemas.VARIANTS,
        "cpg_stats": schemas.cpg_stats(cell_types),
        "qc/histograms": schemas.HISTOGRAM,
    }
    with run.writing_chunk(number) as (paths, receipt), ExitStack() as stack:
        writers = {
            name: stack.enter_context(RowWriter(paths[name], schema))
            for name, schema in table_schemas.items()
        }
        counts: Counter[str] = Counter()
        histograms: dict[int, np.ndarray] = {}
        seen = _reach_before(dataset, chunk.start, cpgs.contig)
        for locus in load(dataset, cpgs):
            counts.update(_write_new_variants(locus, seen, writers["variants"]))
            locus_priors = priors.for_locus(locus) if priors else None
            if locus_priors:
                counts.update(locus_priors.counts(seen))
            seen = int(locus.cpgs.pos[-1]) + dataset.settings.window
            histogram = histograms.setdefault(locus.design.residual_df, np.zeros((2, N_BINS), int))
            for batch in locus.batches(_batch_pairs(dataset)):
                scanned = scan_batch(batch, locus_priors.for_batch(batch) if locus_priors else None)
                scanned.evidence["pair"] += writers["pairs"].rows
                scanned.evidence["cpg"] += writers["cpg_stats"].rows
                for name in ("pairs", "evidence", "cpg_stats"):
                    writers[name].add(getattr(scanned, name))
                histogram += scanned.histogram
                counts.update(scanned.counts)
        _write_histograms(histograms, len(cell_types), writers["qc/histograms"])
        _require_unchanged_genotypes(dataset)
        receipt.update(counts)


@functools.lru_cache(maxsize=1)
def _open(job: Job) -> tuple[RunFolder, Dataset, ScanPriors | None]:
    run = RunFolder(job.run)
    dataset = reopen_dataset(run, MovedInputs(cache=job.cache))
    return run, dataset, open_priors(dataset)


def _batch_pairs(dataset: Dataset) -> int:
    if dataset.settings.keep != "published" and dataset.settings.keep_p() < 0.05:
        return SCREENED_PAIRS
    types = len(dataset.cell_types)
    return FITTED_BYTES // (8 * (types * types + 6 * types + 20))


def _reach_before(dataset: Dataset, row: int, contig: str) -> int:
    """The last position that an earlier CpG's window holds."""
    if row == 0 or dataset.planned["contig"][row - 1].as_py() != contig:
        return -1
    return dataset.planned["pos"][row - 1].as_py() + dataset.settings.window


def _write_new_variants(locus: Locus, seen: int, writer: RowWriter) -> dict[str, int]:
    """Windows overlap, so a variant is listed and counted with the first that holds it."""
    variants = locus.variants
    new = slice(int(np.searchsorted(variants.pos, seen, side="right")), None)
    count = len(variants.pos[new])
    writer.add(
        {
            "variant_id": variants.ids[new],
            "chrom": pa.repeat(locus.chrom, count),
            "pos": variants.pos[new],
            "ref": variants.ref[new],
            "alt": variants.alt[new],
            "af": variants.af[new],
        }
    )
    dropped = {
        f"variants_dropped.{why}": int((at > seen).sum()) for why, at in locus.dropped.items()
    }
    return {"variants": count} | {name: number for name, number in dropped.items() if number}


def _write_histograms(histograms: dict[int, np.ndarray], n_types: int, writer: RowWriter) -> None:
    for residual_df, (joint, bulk) in histograms.items():
        for test, terms, counts in (("joint", n_types, joint), ("bulk", 1, bulk)):
            used = np.flatnonzero(counts)
            edges = neg_log10(bin_edges(terms, residual_df)[1][used])
            writer.add(
                {"test": pa.repeat(test, len(used)), "neg_log10_p": edges, "count": counts[used]}
            )


def _require_unchanged_genotypes(dataset: Dataset) -> None:
    for known in dataset.inputs["genotypes"]:
        if fingerprint(Path(known["path"]), [known])["digest"] != known["digest"]:
            raise InputError(f"{known['path']}: the file changed while it was being scanned.")
