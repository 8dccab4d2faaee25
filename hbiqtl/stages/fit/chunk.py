"""A worker's task: scan one chunk."""

import functools
from collections import Counter

import numpy as np
import pyarrow as pa

from hbiqtl.models.scan.screen import N_BINS, bin_edges
from hbiqtl.priors.lookup import priors_of
from hbiqtl.scan.batch import scan_batch
from hbiqtl.scan.locus import Locus, load
from hbiqtl.scan.pairs import Options, neg_log10
from hbiqtl.scan.run import OpenRun
from hbiqtl.store import schemas
from hbiqtl.store.chunks import Writers
from hbiqtl.store.tables import RowWriter

SCREENED_PAIRS = 1_000_000
FITTED_BYTES = 128 * 2**20

_priors_of = functools.lru_cache(maxsize=1)(priors_of)


def table_schemas(cell_types: list[str], has_priors: bool) -> dict[str, pa.Schema]:
    return {
        "pairs": schemas.pairs(cell_types),
        "evidence": schemas.evidence(cell_types, has_priors),
        "variants": schemas.VARIANTS,
        "cpg_stats": schemas.cpg_stats(cell_types),
        "qc/histograms": schemas.HISTOGRAM,
        "qc/dropped_variants": schemas.DROPPED_VARIANTS,
    }


def scan_chunk(run: OpenRun, chunk: int, writers: Writers) -> Counter[str]:
    dataset, priors, n_types = run.dataset, _priors_of(run), len(run.folder.cell_types)
    cpgs, counts = run.chunk_cpgs(chunk), Counter[str]()
    histograms: dict[int, np.ndarray] = {}
    seen = _reach_before(run, chunk, cpgs.contig)
    for locus in load(dataset, cpgs):
        counts.update(_write_new_variants(locus, seen, writers))
        locus_priors = priors.for_locus(locus) if priors else None
        if locus_priors:
            counts.update(locus_priors.counts(seen))
        seen = int(locus.cpgs.pos[-1]) + dataset.window
        histogram = histograms.setdefault(locus.design.residual_df, np.zeros((2, N_BINS), int))
        for batch in locus.batches(_batch_pairs(run.options, n_types)):
            scanned = scan_batch(batch, run.options, locus_priors)
            scanned.evidence["pair"] += writers["pairs"].rows
            scanned.evidence["cpg"] += writers["cpg_stats"].rows
            for name in ("pairs", "evidence", "cpg_stats"):
                writers[name].add(getattr(scanned, name))
            histogram += scanned.histogram
            counts.update(scanned.counts)
    _write_histograms(histograms, n_types, writers["qc/histograms"])
    return counts


def _batch_pairs(options: Options, n_types: int) -> int:
    if not options.keeps_published and options.keep_p < 0.05:
        return SCREENED_PAIRS
    return FITTED_BYTES // (8 * (n_types * n_types + 6 * n_types + 20))


def _reach_before(run: OpenRun, chunk: int, contig: str) -> int:
    """The last position that an earlier CpG's window holds."""
    planned, row = run.dataset.planned, run.folder.chunks[chunk].start
    if row == 0 or planned["contig"][row - 1].as_py() != contig:
        return -1
    return planned["pos"][row - 1].as_py() + run.dataset.window


def _write_new_variants(locus: Locus, seen: int, writers: Writers) -> dict[str, int]:
    """Windows overlap, so a variant is listed and counted with the first that holds it."""
    new, chrom = np.flatnonzero(locus.variants.pos > seen), locus.chrom
    writers["variants"].add(locus.variants.columns(new, chrom))
    counts = {"variants": len(new)}
    for reason, at in sorted(locus.dropped.items()):
        if len(pos := at[at > seen]):
            counts[f"variants_dropped.{reason}"] = len(pos)
            writers["qc/dropped_variants"].add({"chrom": chrom, "pos": pos, "reason": reason})
    return counts


def _write_histograms(histograms: dict[int, np.ndarray], n_types: int, writer: RowWriter) -> None:
    for residual_df, (joint, bulk) in histograms.items():
        for test, terms, counts in (("joint", n_types, joint), ("bulk", 1, bulk)):
            used = np.flatnonzero(counts)
            edges = neg_log10(bin_edges(terms, residual_df)[1][used])
            writer.add({"test": test, "neg_log10_p": edges, "count": counts[used]})
