"""Each signal against each trait, and the node of the lineage that a trait favours.

It reads the run folder alone, and neither the raw data nor the cache.
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from hbiqtl.models.downstream.matching import locus_weights
from hbiqtl.models.downstream.signal_coloc import SignalWindows, overlap
from hbiqtl.scan.background import Background
from hbiqtl.scan.mapping import Work
from hbiqtl.scan.run import OpenRun, mapped_variants
from hbiqtl.scan.signals import Signals
from hbiqtl.settings.downstream import Coloc
from hbiqtl.stages.coloc.columns import counts_of, probabilities
from hbiqtl.stages.coloc.traits import Gwas
from hbiqtl.store.cache import Cache
from hbiqtl.store.chunks import ChunkedTables, Writers
from hbiqtl.store.downstream import COLOC, COLOC_ENRICHMENT
from hbiqtl.store.folder import Draft
from hbiqtl.store.run import RunFolder
from hbiqtl.store.signals import GROUP_ROWS, LD_SCALE
from hbiqtl.store.tables import columns_of, read_rows, row_groups, table_of

SOURCE, UNIT = "finemap", "signals"
CHUNK_SIGNALS = GROUP_ROWS
MIN_LOCI = 5
"""A trait with fewer takes no part in the cell-type enrichment."""
_NAMING = ["cpg_id", "gene", "signal", "variant_id", "chrom", "pos", "verdict", "confined_to"]


class SignalJob(NamedTuple):
    path: Path
    cache: Cache
    flank: int
    traits: list[Gwas]
    rows: np.ndarray
    entries: np.ndarray
    """Where each chunk begins, and the last ends, among the signals and among their variants."""


def work(run: OpenRun, settings: Coloc, traits: Callable[[ChunkedTables], list[Gwas]]) -> Work:
    signals = Signals(run.folder)
    count = len(signals.table(["signal"]))
    rows = np.r_[0:count:CHUNK_SIGNALS, count]

    def prepare(tables: ChunkedTables) -> SignalJob:
        groups = row_groups(signals.path("signal_variants"), ["row"])
        entries = np.sum([np.searchsorted(one["row"].to_numpy(), rows) for one in groups], axis=0)
        return SignalJob(run.path, tables.cache, settings.flank, traits(tables), rows, entries)

    return Work("Coloc", colocalize, prepare, {"coloc": COLOC}, np.diff(rows).tolist())


def colocalize(job: SignalJob, chunk: int, writers: Writers) -> Counter[str]:
    stored, counts = Signals(RunFolder(job.path)), Counter[str]()
    rows, entries = job.rows[chunk : chunk + 2], job.entries[chunk : chunk + 2]
    signals = read_rows(stored.path("signals"), rows[0], rows[1], [*_NAMING, "n"])
    ld = read_rows(stored.path("signal_ld"), *rows)
    likely = read_rows(stored.path("signal_variants"), *entries)
    (tested,) = mapped_variants(stored.run, job.cache).to_batches()

    first, widths = ld["first"].to_numpy(), pc.binary_length(ld["r"]).to_numpy()
    near, owner = slice(first.min(), (first + widths).max()), likely["row"].to_numpy() - rows[0]
    windows = SignalWindows(
        np.array(tested["pos"][near]),
        ld["lead"].to_numpy() - near.start,
        np.array(signals["n"]),
        first - near.start,
        np.r_[0, np.cumsum(widths)],
        np.frombuffer(b"".join(ld["r"].to_pylist()), np.int8) / np.float32(LD_SCALE),
        np.searchsorted(owner, np.arange(len(ld) + 1)),
        likely["variant"].to_numpy() - near.start,
        *(likely[name].to_numpy().astype(float) for name in ("pip", "log_bf")),
    )
    for number, gwas in enumerate(job.traits):
        found = overlap(windows, *gwas.evidence(near), job.flank)
        turned = (found.variant != windows.variant) & (found.proxy_r[owner] < 0)
        beta = np.where(turned, -1, 1) * likely["beta_bulk"].to_numpy()
        joint, variant = found.first + found.second, found.variant + near.start
        columns = probabilities(found.sums, joint, windows.starts, variant, beta, gwas, tested) | {
            "status": np.where(found.sums.candidate < 0, "not_covered", "tested"),
            "pip_covered": found.covered.clip(max=1),
            "proxy_r": found.proxy_r,
            "other_trait_signal": found.other_signal,
        }
        writers["coloc"].add(columns_of(signals) | columns)
        counts.update(counts_of(number, found.sums, columns, signals["verdict"]))
    return counts


def enrichment(run: OpenRun, _: Coloc, draft: Draft) -> pa.Table:
    """Over all the traits, whichever command added them. Each has a row for every signal."""
    signals, traits = Signals(run.folder), draft.notes["traits"]
    background, (nodes, within) = Background.of(signals), signals.within()
    known = np.isfinite(within).all(axis=1) & bool(nodes)
    matched = background.matched(sparse.csr_array(within[known]), known)
    groups = row_groups(draft.path("coloc.parquet"), ["colocalized"])
    flags = np.concatenate([one["colocalized"].to_numpy() for one in groups])
    locus, weights = background.locus[known], {}
    for trait, colocalized in zip(traits, flags.reshape(len(traits), len(known)), strict=True):
        trait["loci"] = len(np.unique(background.locus[colocalized]))
        chosen = np.flatnonzero(colocalized[known])
        if len(np.unique(locus[chosen])) >= MIN_LOCI:
            weights[trait["name"]] = chosen, locus_weights(locus[chosen])

    parts = [COLOC_ENRICHMENT.empty_table()]
    for name, (chosen, own) in weights.items():
        weight, threshold = np.bincount(chosen, own, len(locus)), 0.05 / len(weights) / len(nodes)
        test, support = matched.compare(weight), matched.support(weight)
        significant = test.p_more < threshold
        best = np.where(significant, support, -np.inf).argmax()
        columns = {
            "trait": name,
            "cell_type": nodes,
            "loci": round(own.sum()),
            "loci_within": test.observed,
            "loci_expected": test.expected,
            "score": test.fold(),
            "p": test.p_more,
            "threshold": threshold,
            "support": support,
            "significant": significant,
            "best": significant & (np.arange(len(nodes)) == best),
        }
        parts.append(table_of(COLOC_ENRICHMENT, columns))
    return pa.concat_tables(parts)
