"""A worker's task: look one chunk's signals or pairs up, directly or through proxies."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.places import between, ranges
from hbiqtl.inputs.alleles import strand_ambiguous
from hbiqtl.models.downstream.clump import unit_dosages
from hbiqtl.models.downstream.replication import chance_to_replicate, outcomes, proxy_candidates
from hbiqtl.scan.calls import findings, strongest
from hbiqtl.scan.chunk_rows import ChunkRows, RowGroups
from hbiqtl.scan.run import OpenRun, cpg_places
from hbiqtl.settings.downstream import Replicate
from hbiqtl.stages.replicate.prediction import in_their_units, predicted
from hbiqtl.stages.replicate.sources import Listing, Source
from hbiqtl.store.chunks import Writers
from hbiqtl.store.downstream import (
    REPLICATION,
    REPLICATION_PAIRS,
    SIGNAL_REPLICATION,
    SIGNAL_REPLICATION_PAIRS,
)
from hbiqtl.store.tables import columns_of, table_of

MATCHES = ("none", "direct", "proxy")
SCHEMAS = {
    "calibrated": (SIGNAL_REPLICATION, SIGNAL_REPLICATION_PAIRS),
    "published": (REPLICATION, REPLICATION_PAIRS),
}
_PAIRS_AT_ONCE = 20_000


class ReplicateJob(NamedTuple):
    run: OpenRun
    groups: RowGroups
    settings: Replicate
    study: str
    source: Source


def replicate_chunk(shared: ReplicateJob, chunk: int, writers: Writers) -> dict[str, int]:
    """It counts the pairs that the second study gave twice."""
    run, groups, settings, study, source = shared
    own, tested = ChunkRows(run, groups, chunk), run.variants
    discovery = findings(run.folder, settings.calls)
    calls = discovery.of(own)
    if not len(calls):
        return {"repeated": 0}
    listing = source.listing(own, np.unique(own.rows_of(calls)))
    calls = calls.filter(pc.is_in(calls["category"], pa.array(source.categories, pa.int64())))
    if not len(calls):
        return {"repeated": listing.repeated}
    cpg, category = own.rows_of(calls), calls["category"].to_numpy()
    group = cpg * len(discovery.categories) + category
    variant = tested.rows_of(calls)

    direct = listing.has(cpg, category, variant)
    used, r = np.where(direct, variant, -1), np.ones(len(calls))
    if settings.proxies and not direct.all():
        lacking = np.flatnonzero(~direct)
        places = cpg_places(tested.genome, calls)[lacking]
        pairs = cpg[lacking], category[lacking], variant[lacking]
        used[lacking], r[lacking] = _proxies(own, listing, *pairs, places, settings.proxy_r2)
    beta, p = np.full((2, len(calls)), np.nan)
    found = used >= 0
    beta[found], p[found] = listing.estimates(cpg[found], category[found], used[found])
    beta *= np.sign(r)

    found = ~np.isnan(p)
    proxy, is_lead = found & ~direct, np.zeros(len(calls), bool)
    is_lead[strongest(group, calls)] = True
    used, columns = np.where(found, used, variant), columns_of(calls)
    if settings.calls == "calibrated":
        ours, sd = predicted(own, cpg, category, used)
        unit = in_their_units(own, cpg, "m" if source.other else settings.units)
        columns["beta"] = np.where(proxy, np.sign(r), 1) * ours
        columns["expected"] = chance_to_replicate(unit * ours, unit * sd, beta, p)
    looked_up = tested.table.take(used)
    significant, same_sign = outcomes(np.asarray(columns["beta"]), beta, p)
    columns |= {
        "study": study,
        "cell_type": pa.array(discovery.categories).take(category),
        "is_lead": is_lead,
        "match": pa.array(MATCHES).take(found.astype(np.int8) + proxy),
        "proxy_id": pc.if_else(proxy, looked_up["variant_id"], None),
        "proxy_r": np.where(proxy, r, np.nan),
        "replication_beta": np.where(found, beta, np.nan),
        "replication_p": p,
        "strand_ambiguous": strand_ambiguous(looked_up["ref"], looked_up["alt"]),
        "replicated": pa.array(significant & same_sign, mask=~found),
    }
    rows = table_of(SCHEMAS[settings.calls][1], columns)
    writers["pairs"].add(rows.take(np.lexsort((variant, group))))
    return {"repeated": listing.repeated}


def _proxies(
    own: ChunkRows,
    listing: Listing,
    cpg: np.ndarray,
    category: np.ndarray,
    variant: np.ndarray,
    cpg_place: np.ndarray,
    min_r2: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's proxy among the variants of its CpG's window (-1 for none), and their r."""
    tested, window = own.run.variants, own.run.dataset.window
    first, stop = between(tested.places, cpg_place - window, cpg_place + window)
    lowest, size = first.min(), stop.max() - first.min() + 1
    depth = np.bincount(first - lowest, minlength=size) - np.bincount(stop - lowest, minlength=size)
    in_windows = np.flatnonzero(np.cumsum(depth)) + lowest
    rows = np.union1d(variant, in_windows[listing.has_variants(in_windows)])
    needed = tested.table.take(rows)
    genotypes, _ = own.run.read(own.contig, needed["pos"].to_numpy(), needed["variant_id"])

    wanted, of_pair = np.unique(variant, return_inverse=True)
    low, high = np.full(len(wanted), len(tested)), np.zeros(len(wanted), np.int64)
    np.minimum.at(low, of_pair, first)
    np.maximum.at(high, of_pair, stop)
    wanted, low, high = (np.searchsorted(rows, each) for each in (wanted, low, high))
    units = unit_dosages(genotypes.dosages)
    target, candidate, r = proxy_candidates(units, genotypes.pos, wanted, low, high, min_r2)
    target, candidate = rows[target], rows[candidate]

    chosen, chosen_r = np.full(len(cpg), -1), np.ones(len(cpg))
    begin, end = between(target, variant, variant)
    for start in range(0, len(cpg), _PAIRS_AT_ONCE):
        pair, option = ranges(begin[start:][:_PAIRS_AT_ONCE], end[start:][:_PAIRS_AT_ONCE])
        pair, proxy = pair + start, candidate[option]
        usable = (proxy >= first[pair]) & (proxy < stop[pair])
        usable &= listing.has(cpg[pair], category[pair], proxy)
        pair, option = pair[usable], option[usable]
        best = np.diff(pair, prepend=-1) > 0
        chosen[pair[best]], chosen_r[pair[best]] = candidate[option[best]], r[option[best]]
    return chosen, chosen_r
