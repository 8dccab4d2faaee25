"""What needs the chunks together: each CpG's leads, and one hotspot to a locus."""

from collections import Counter
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.models.scan.association import find_leads
from hbiqtl.store.chunks import ChunkedTables
from hbiqtl.store.folder import Draft
from hbiqtl.store.tables import RowWriter, column_of, columns_of, write_parquet

LOCUS = 1_000_000
SHOWN_HOTSPOTS = 5
_READ = ["cpg_id", "pos", "neg_log10_p", "significant", "composition_suspect"]


def write_tables(
    tables: ChunkedTables, contigs: list[str], schema: pa.Schema, draft: Draft
) -> dict[str, Any]:
    """A contig at a time. contigs: each chunk's. Returns the notes."""
    counts, found = Counter(leads=0, suspect_leads=0), []
    with RowWriter(draft.path("trans.parquet"), schema) as writer:
        for _, own in groupby(range(tables.n_chunks), contigs.__getitem__):
            chunks = list(own)
            pairs = pa.concat_tables(rows.select(_READ) for rows in tables.rows("trans", chunks))
            is_lead, start = _leads(pairs), 0
            for rows in tables.rows("trans", chunks):
                writer.add(columns_of(rows) | {"is_lead": is_lead[start : start + len(rows)]})
                start += len(rows)
            leads = is_lead & pairs["significant"].to_numpy()
            suspect = pairs["composition_suspect"].to_numpy()[leads]
            counts.update(leads=len(suspect), suspect_leads=int(suspect.sum()))
            found.append(_one_to_a_locus(pa.concat_tables(tables.rows("hotspots", chunks))))
    hotspots = pa.concat_tables(found).sort_by([("n_cpgs", "descending")])
    write_parquet(draft.path("trans_hotspots.parquet"), hotspots)
    top = hotspots[:SHOWN_HOTSPOTS].to_pylist()
    shown = [
        (one["variant_id"], one["n_cpgs"], one["called_in"] or "none", _verdict(one)) for one in top
    ]
    return {**counts, "hotspots": len(hotspots), "top_hotspots": shown}


def _leads(pairs: pa.Table) -> np.ndarray:
    """A CpG has a lead in each run of its variants that no gap wider than LOCUS divides."""
    cpg = column_of(pairs, "cpg_id").dictionary_encode().indices.to_numpy()
    pos, log_p = pairs["pos"].to_numpy(), -pairs["neg_log10_p"].to_numpy()
    order, is_lead = np.lexsort((pos, cpg)), np.zeros(len(pairs), bool)
    starts = (np.diff(cpg[order], prepend=-1) != 0) | (np.diff(pos[order], prepend=0) > LOCUS)
    is_lead[order[find_leads(np.cumsum(starts), log_p[order], pos[order])]] = True
    return is_lead


def _one_to_a_locus(hotspots: pa.Table) -> pa.Table:
    """The variant with most CpGs, then the next of those over LOCUS away, and so on."""
    hotspots = hotspots.sort_by([("n_cpgs", "descending"), ("mean_neg_log10_p", "descending")])
    pos = hotspots["pos"].to_numpy()
    free, taken = np.ones(len(pos), bool), np.zeros(len(pos), bool)
    while free.any():
        taken[best := free.argmax()] = True
        free &= np.abs(pos - pos[best]) > LOCUS
    return hotspots.filter(taken)


def _verdict(hotspot: dict[str, Any]) -> str:
    if hotspot["composition_suspect"]:
        return "composition suspect"
    return f"confined to {hotspot['confined_to']}" if hotspot["confined_to"] else hotspot["verdict"]
