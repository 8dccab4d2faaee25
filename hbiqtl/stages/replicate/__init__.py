"""`hbiqtl replicate`: how many signals, or published pairs, a second study bears out."""

import functools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.models.downstream.replication import agreement
from hbiqtl.result import Result, text_table
from hbiqtl.scan.calls import findings
from hbiqtl.scan.chunk_rows import find_row_groups
from hbiqtl.scan.mapping import Work, map_stage
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Replicate, study_name
from hbiqtl.stages.replicate.chunk import MATCHES, SCHEMAS, ReplicateJob, replicate_chunk
from hbiqtl.stages.replicate.sources import open_source
from hbiqtl.store.additions import Additions, Entry
from hbiqtl.store.chunks import ChunkedTables
from hbiqtl.store.folder import Draft
from hbiqtl.store.tables import read_parquet, table_of

log = logging.getLogger(__name__)

_RATES = {
    "significant": "p < 0.05",
    "same_sign": "Same sign",
    "replicated": "Replicated",
    "expected": "Expected",
}


def run(settings: Replicate) -> Result:
    run = OpenRun.of(settings.run, settings)
    calls, entry = findings(run.folder, settings.calls), _entry(settings)
    of_signals, (of_rates, of_pairs) = settings.calls == "calibrated", SCHEMAS[settings.calls]
    if settings.units and (settings.against.is_dir() or not of_signals):
        raise InputError("--units is for a table's expected rate, with calibrated calls. Drop it.")
    for name in settings.type_map.keys() - set(calls.categories):
        names = examples(calls.categories, 21)
        raise InputError(f"--type-map names {shown(name)}; this run has {names}.")
    added = Additions(run.folder, "replicate", settings, [entry])

    @functools.cache
    def prepare(tables: ChunkedTables) -> ReplicateJob:
        source = open_source(run, settings, calls, tables.cache)
        counts = ", ".join(f"{n:,} {why}" for why, n in source.notes["rows"].items() if n)
        log.info("%s: %s", settings.against, counts.replace("_", " "))
        if source.notes["doubtful_strand"]:
            log.warning(
                "%s: is not all on our strand, so A/T and C/G are not used.", settings.against
            )
        return ReplicateJob(
            run, find_row_groups(run, calls.tables), settings, entry["name"], source
        )

    def finish(tables: ChunkedTables, draft: Draft) -> None:
        source, repeated = prepare(tables).source, tables.totals()["repeated"]
        if repeated > 0.2 * source.notes["rows"].get("matched", 0):
            tables.discard()
            raise InputError(
                f"{settings.against}: gives {repeated:,} pairs more than once, with different "
                "effects. If a column tells its cell types apart, give --column cell_type=COLUMN."
            )
        found = {"repeated_pairs": repeated, "known_units": bool(source.other or settings.units)}
        added.record(draft, [source.notes | found])
        added.write(draft, "replication_pairs.parquet", of_pairs, tables.rows("pairs"))
        ours = (calls.categories[number] for number in source.categories)
        types = {n: settings.type_map.get(n, n) if source.notes["typed"] else None for n in ours}
        rates = list(_rates(tables.rows("pairs"), entry["name"], types, settings.proxies))
        columns = {name: [row[name] for row in rates] for name in of_rates.names}
        added.write(draft, "replication.parquet", of_rates, [table_of(of_rates, columns)])

    def summary(notes: dict[str, Any]) -> str:
        return _summary(run, notes["studies"]) + calls.caveat

    schemas, after = {"pairs": of_pairs}, ["finemap" if of_signals else "call"]
    work = Work("Replicate", replicate_chunk, prepare, schemas, run.costs, run.worker_bytes)
    return map_stage(
        work, run.folder, "replicate", settings, after, finish, summary, extends=added.extends
    )


def _entry(settings: Replicate) -> Entry:
    own = settings.result_settings()
    name = own.pop("study") or study_name(settings.against)
    del own["calls"]
    return {"kind": "study", "name": name, "inputs": [settings.against]} | own


def _rates(
    parts: Iterable[pa.Table], study: str, types: dict[str, str | None], proxies: bool
) -> Iterator[dict[str, Any]]:
    numbers = ["beta", "replication_beta", "replication_p"]
    values: dict[str, list[np.ndarray]] = {name: [] for name in types}
    discovered = {name: np.zeros(2, np.int64) for name in types}
    for rows in parts:
        category = pc.index_in(rows["cell_type"], pa.array(types)).to_numpy()
        match = pc.index_in(rows["match"], pa.array(MATCHES)).to_numpy()
        lead = rows["is_lead"].to_numpy()
        chance = rows["expected"] if "expected" in rows.column_names else np.full(len(rows), np.nan)
        matrix = np.array([*(rows[name].to_numpy() for name in numbers), chance, match, lead])
        for number, name in enumerate(types):
            values[name].append(matrix[:, (category == number) & (match > 0)])
            discovered[name] += (category == number).sum(), lead[category == number].sum()
    for name, their_type in types.items():
        *estimates, chance, match, lead = np.concatenate(values.pop(name), axis=1)
        for leads_only, pairs in enumerate(("all", "leads")):
            for matching in ("direct", "with_proxies") if proxies else ("direct",):
                chosen = (lead >= leads_only) & ((match == 1) | (matching == "with_proxies"))
                known = chance[chosen & ~np.isnan(chance)]
                yield {
                    "study": study,
                    "expected": known.mean() if len(known) else np.nan,
                    "cell_type": name,
                    "their_type": their_type,
                    "pairs": pairs,
                    "matching": matching,
                    "discovered": discovered[name][leads_only],
                } | agreement(*(column[chosen] for column in estimates))._asdict()


def _summary(run: OpenRun, studies: list[Entry]) -> str:
    stored, blocks = read_parquet(run.path / "replication.parquet"), []
    rates = {name: title for name, title in _RATES.items() if name in stored.column_names}
    header = ["Cell type", "Matching", "Signals" if "expected" in rates else "Pairs", "Matched"]
    for study in studies:
        rows = [
            [
                row["cell_type"],
                row["matching"].replace("_", " "),
                row["discovered"],
                row["matched"],
                *("-" if row[rate] is None else f"{row[rate]:.1%}" for rate in rates),
            ]
            for row in stored.to_pylist()
            if row["study"] == study["name"] and row["pairs"] == "all"
        ]
        table = text_table([*header, *rates.values()], rows)
        if "expected" in rates and not study["known_units"]:
            table += "\nFor the expected rate, say what the table's effects are in with --units."
        lacking = ", ".join(study["types_absent"])
        absent = f"\nNot in this study (see --type-map): {lacking}" if lacking else ""
        blocks.append(f"In {study['name']}:\n{table}{absent}")
    return "\n\n".join(blocks)
