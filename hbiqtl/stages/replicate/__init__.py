"""`hbiqtl replicate`: how many significant pairs a second study bears out."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.models.downstream.replication import agreement
from hbiqtl.result import text_table
from hbiqtl.scan.calls import Calls
from hbiqtl.scan.finished import FinishedRun, shares
from hbiqtl.settings.downstream import Replicate
from hbiqtl.stages.replicate.chunk import MATCHES, replicate_chunk
from hbiqtl.stages.replicate.sources import open_source
from hbiqtl.store.downstream import REPLICATION, REPLICATION_PAIRS
from hbiqtl.store.tables import RowWriter, read_arrow, row_groups, table_of, write_parquet

log = logging.getLogger(__name__)

_RATES = {
    "significant": "p < 0.05",
    "same_sign": "Same sign",
    "replicated": "Replicated",
}


def run(settings: Replicate) -> str:
    visit = FinishedRun.of(settings.run, settings)
    calls = Calls(visit.folder, settings.calls)
    names = calls.categories
    for name in settings.type_map.keys() - set(names):
        raise InputError(f"--type-map names {shown(name)}; this run has {examples(names, 21)}.")
    theirs = [settings.type_map.get(name, name) for name in names]
    with (
        visit.folder.stage("replicate", settings, after=["call"]) as draft,
        tempfile.TemporaryDirectory(dir=draft.scratch.absolute()) as scratch,
    ):
        source = open_source(visit, settings, theirs, _called(visit, calls), Path(scratch))
        lacking = [name for number, name in enumerate(names) if number not in source.categories]
        for name in settings.type_map.keys() & set(lacking):
            raise InputError(
                f"{settings.against}: has no cell type {shown(settings.type_map[name])}."
            )
        parts = shares(visit, calls.tables)
        tasks = [(part, settings, source, Path(scratch, f"{part.chunk}.pairs")) for part in parts]
        repeated = sum(visit.work(replicate_chunk, tasks, settings, "Replicate"))
        if repeated > 0.2 * source.notes["rows"].get("matched", 0):
            raise InputError(
                f"{settings.against}: gives {repeated:,} pairs more than once, with different "
                "effects. If a column tells its cell types apart, give --column cell_type=COLUMN."
            )
        pairs = draft.path("replication_pairs.parquet")
        with RowWriter(pairs, REPLICATION_PAIRS) as writer:
            for *_, part in tasks:
                writer.add(read_arrow(part))
                part.unlink()
        types = {names[n]: theirs[n] if source.notes["typed"] else None for n in source.categories}
        rates = list(_rates(pairs, types, settings.proxies))
        columns = {name: [row[name] for row in rates] for name in REPLICATION.names}
        write_parquet(draft.path("replication.parquet"), table_of(REPLICATION, columns))
        draft.notes = source.notes | {"repeated_pairs": repeated, "types_absent": lacking}
    counts = ", ".join(f"{n:,} {why}" for why, n in source.notes["rows"].items() if n)
    log.info("%s: %s", settings.against, counts.replace("_", " "))
    if source.notes["doubtful_strand"]:
        log.warning("%s: is not all on our strand, so A/T and C/G are not used.", settings.against)
    return _summary(rates, lacking)


def _called(visit: FinishedRun, calls: Calls) -> np.ndarray:
    """The rows of the study's `planned` that have a call."""
    paths = (visit.path / f"{table}.parquet" for table in calls.tables)
    ids = [rows["cpg_id"].unique() for path in paths for rows in row_groups(path, ["cpg_id"])]
    return np.flatnonzero(pc.is_in(visit.dataset.planned["cpg_id"], pa.concat_arrays(ids)))


def _rates(path: Path, types: dict[str, str | None], proxies: bool) -> Iterator[dict[str, Any]]:
    numbers = ["beta", "replication_beta", "replication_p"]
    values: dict[str, list[np.ndarray]] = {name: [] for name in types}
    discovered = {name: np.zeros(2, np.int64) for name in types}
    for rows in row_groups(path, ["cell_type", "match", "is_lead", *numbers]):
        category = pc.index_in(rows["cell_type"], pa.array(types)).to_numpy()
        match, lead = (
            pc.index_in(rows["match"], pa.array(MATCHES)).to_numpy(),
            rows["is_lead"].to_numpy(),
        )
        matrix = np.array([*(rows[name].to_numpy() for name in numbers), match, lead])
        for number, name in enumerate(types):
            values[name].append(matrix[:, (category == number) & (match > 0)])
            discovered[name] += (category == number).sum(), lead[category == number].sum()
    for name, their_type in types.items():
        *estimates, match, lead = np.concatenate(values.pop(name), axis=1)
        for leads_only, pairs in enumerate(("all", "leads")):
            for matching in ("direct", "with_proxies") if proxies else ("direct",):
                chosen = (lead >= leads_only) & ((match == 1) | (matching == "with_proxies"))
                yield {
                    "cell_type": name,
                    "their_type": their_type,
                    "pairs": pairs,
                    "matching": matching,
                    "discovered": discovered[name][leads_only],
                } | agreement(*(column[chosen] for column in estimates))._asdict()


def _summary(rates: list[dict[str, Any]], lacking: list[str]) -> str:
    rows = [
        [
            row["cell_type"],
            row["matching"].replace("_", " "),
            row["discovered"],
            row["matched"],
            *("-" if np.isnan(row[rate]) else f"{row[rate]:.1%}" for rate in _RATES),
        ]
        for row in rates
        if row["pairs"] == "all"
    ]
    table = text_table(["Cell type", "Matching", "Pairs", "Matched", *_RATES.values()], rows)
    absent = f"\nNot in the second study (see --type-map): {', '.join(lacking)}" if lacking else ""
    return table + absent
