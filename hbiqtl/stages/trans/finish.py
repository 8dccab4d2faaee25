"""What needs the chunks together: each CpG's leads, and the hotspots."""

from collections import Counter
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hbiqtl.models.scan.association import find_leads
from hbiqtl.stages.trans.variants import Plan
from hbiqtl.store.chunks import ChunkedTables
from hbiqtl.store.folder import Draft
from hbiqtl.store.tables import RowWriter, columns_of, read_parquet, row_groups, write_parquet
from hbiqtl.store.trans import HOTSPOTS

LOCUS = 1_000_000
MIN_HOTSPOT_CPGS = 10
SHOWN_HOTSPOTS = 5
_READ = ["cpg_id", "variant_id", "chrom", "pos", "neg_log10_p", "significant"]
_READ += ["composition_suspect", "verdict", "confined_to"]


def write_tables(
    tables: ChunkedTables, plan: Plan, schema: pa.Schema, draft: Draft
) -> dict[str, Any]:
    """A contig at a time. Returns the notes."""
    counts, hotspots = Counter(leads=0, suspect_leads=0), []
    with RowWriter(draft.path("trans.parquet"), schema) as writer:
        for _, chunks in groupby(range(tables.n_chunks), plan.contigs.__getitem__):
            paths = [tables.path("trans", chunk) for chunk in chunks]
            pairs = pa.concat_tables(read_parquet(path, _READ) for path in paths)
            frame = pairs.to_pandas(strings_to_categorical=True)
            is_lead, start = _leads(frame), 0
            for rows in (rows for path in paths for rows in row_groups(path)):
                writer.add(columns_of(rows) | {"is_lead": is_lead[start : start + len(rows)]})
                start += len(rows)
            suspect = frame["composition_suspect"][is_lead & frame["significant"]]
            counts.update(leads=len(suspect), suspect_leads=int(suspect.sum()))
            hotspots += _hotspots(frame[frame["significant"]])
    hotspots.sort(key=lambda one: -one["n_cpgs"])
    write_parquet(draft.path("trans_hotspots.parquet"), pa.Table.from_pylist(hotspots, HOTSPOTS))
    top = [(one["variant_id"], one["n_cpgs"], _words(one)) for one in hotspots[:SHOWN_HOTSPOTS]]
    return {**counts, "hotspots": len(hotspots), "top_hotspots": top}


def _leads(pairs: pd.DataFrame) -> np.ndarray:
    """A CpG has a lead in each run of its variants that no gap wider than LOCUS divides."""
    cpg, pos = pairs["cpg_id"].cat.codes.to_numpy(), pairs["pos"].to_numpy()
    order, is_lead = np.lexsort((pos, cpg)), np.zeros(len(pairs), bool)
    starts = (np.diff(cpg[order], prepend=-1) != 0) | (np.diff(pos[order], prepend=0) > LOCUS)
    log_p = -pairs["neg_log10_p"].to_numpy()[order]
    is_lead[order[find_leads(np.cumsum(starts), log_p, pos[order])]] = True
    return is_lead


def _hotspots(pairs: pd.DataFrame) -> list[dict[str, Any]]:
    """The variant with most CpGs, then the next of those over LOCUS away, and so on."""
    by_variant = pairs.groupby(["pos", "variant_id"], observed=True)
    sizes = by_variant["neg_log10_p"].agg(["size", "sum"]).query(f"size >= {MIN_HOTSPOT_CPGS}")
    hotspots: list[dict[str, Any]] = []
    for pos, name in sizes.sort_values(["size", "sum"], ascending=False, kind="stable").index:
        if all(abs(pos - other["pos"]) > LOCUS for other in hotspots):
            own = by_variant.get_group((pos, name))
            resolved = own[own["verdict"] != "unresolved"]["confined_to"].astype(object)
            types = Counter(resolved.fillna("all")).most_common(1) or [(None, 0)]
            hotspots.append(
                {"variant_id": name, "chrom": own["chrom"].iloc[0], "pos": pos}
                | {"n_cpgs": len(own), "n_resolved": len(resolved)}
                | {"cell_types": types[0][0], "n_agreeing": types[0][1]}
                | {"composition_suspect": bool(own["composition_suspect"].mean() >= 0.5)}
            )
    return hotspots


def _words(hotspot: dict[str, Any]) -> str:
    if hotspot["composition_suspect"]:
        return "composition suspect"
    if hotspot["cell_types"] is None:
        return "unresolved"
    return f"{hotspot['cell_types']} at {hotspot['n_agreeing']:,}"
