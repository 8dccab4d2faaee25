"""The one map over chunks. It resumes from receipts, and shares the chunks among shards."""

import logging
import shutil
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.result import Result
from hbiqtl.scan.plan import WORKER_BASE_BYTES, assign_shards
from hbiqtl.settings.common import Resources, Sharded
from hbiqtl.store.atomic import write_json, writing_to
from hbiqtl.store.cache import Cache
from hbiqtl.store.chunks import ChunkedTables, Join, Schemas, Writers
from hbiqtl.store.folder import Draft, Folder
from hbiqtl.store.origins import origin_of

log = logging.getLogger(__name__)

Function = Callable[[Any, int, Writers], Mapping[str, int] | None]


@dataclass(frozen=True)
class Work:
    label: str
    function: Function
    """Of what `prepare` gave, a chunk's number and its writers. It may return counts."""
    prepare: Callable[[ChunkedTables], Any]
    """It gives what all chunks share: something small, as it travels with every task."""
    schemas: Schemas
    costs: Sequence[float]
    """One for each chunk. Every shard must arrive at the same."""
    worker_bytes: int = WORKER_BASE_BYTES
    joins: Sequence[Join] = ()


def map_chunks(work: Work, tables: ChunkedTables, settings: Sharded) -> None:
    """Write those of this shard's chunks that are not done."""
    for _ in _as_done(work, tables, settings):
        pass


def _as_done(work: Work, tables: ChunkedTables, settings: Sharded) -> Generator[int, None, None]:
    """This shard's chunks in order, each as soon as it is done."""
    shard, n_shards = settings.shard_numbers()
    own = [chunk for chunk, one in enumerate(assign_shards(work.costs, n_shards)) if one == shard]
    done = {chunk for chunk in own if tables.counts(chunk) is not None}
    if done:
        log.info("%s: %d of %d chunks are already done", work.label, len(done), len(own))
    waiting = [chunk for chunk in own if chunk not in done]
    if not work.joins:  # Dearest first, so that no worker is left with a long chunk at the end.
        waiting.sort(key=lambda chunk: -work.costs[chunk])
    shared, job = work.prepare(tables) if waiting else None, uuid.uuid4().hex
    write = partial(_write_chunk, partial(work.function, shared), work.schemas, tables, job)
    try:
        with closing(run_tasks(write, waiting, settings, work.label, work.worker_bytes)) as ended:
            for chunk in own:
                while chunk not in done:
                    done.add(next(ended))
                yield chunk
            done.update(ended)
    except BaseException:
        with suppress(OSError):  # Let the first error be the one that is shown.
            tables.tidy(work.schemas, job)
        raise


def _write_chunk(
    function: Callable[..., Any], schemas: Schemas, tables: ChunkedTables, job: str, chunk: int
) -> int:
    with tables.writing(chunk, schemas, job) as (writers, counts):
        counts.update(function(chunk, writers))
    return chunk


def shard_result(tables: ChunkedTables, settings: Sharded) -> Result | None:
    """What a shard reports while others still owe chunks; None once all are done."""
    tables.require_unreplaced()
    if owed := tables.owed():
        summary = "Shard {}/{} is done. Other shards still owe {:,} chunks."
        notes = {"chunks_owed": owed}
        return Result(summary.format(*settings.shard_numbers(), owed), tables.folder.path, notes)
    return None


def map_stage(
    work: Work,
    folder: Folder,
    stage: str,
    settings: Sharded,
    after: Sequence[str],
    finish: Callable[[ChunkedTables, Draft], None],
    summary: Callable[[dict[str, Any]], str],
    **options: Any,
) -> Result:
    """A stage whose chunks wait in a hidden folder until they are joined.

    The last shard to end joins them, and `finish` adds the other files. summary: of the notes.
    options: for `Folder.stage`.
    """
    sources = {name: folder.require(name)["id"] for name in after}
    origin = origin_of(settings, sources, options.get("listed", ()))
    identity, inputs = origin["id"], origin["inputs"]
    record = folder.path.absolute() / "stages" / f".{stage}.chunks-{identity}" / "work.json"
    tables = ChunkedTables(
        Folder(folder.path.absolute()), record, identity, len(work.costs), tuple(sources.items())
    )

    def is_finished() -> bool:
        return not record.exists() and folder.is_current(stage, settings)

    with folder.lock():
        # A shard never starts the same work anew: its fellows may have finished a moment ago.
        late = settings.shard is not None and is_finished()
        if not late:
            write_json(record, {"id": identity})
    # One core joins the chunks, so a job that has them all does it while its workers go on.
    joins_meanwhile = bool(work.joins) and settings.shard is None
    if not late and not joins_meanwhile:
        with _discarded_if_refused(tables, settings):
            map_chunks(work, tables, settings)
    with folder.turn(stage):
        if not is_finished():
            if not joins_meanwhile and (waiting := shard_result(tables, settings)):
                return waiting
            with folder.stage(stage, settings, after, known=inputs, **options) as draft:
                if joins_meanwhile:
                    chunks = _as_done(work, tables, settings)
                    with _discarded_if_refused(tables, settings), closing(chunks):
                        tables.join(work.joins, work.schemas, draft, chunks)
                elif work.joins:
                    tables.join(work.joins, work.schemas, draft, range(tables.n_chunks))
                finish(tables, draft)
            with folder.lock():
                tables.discard()
                # Where rows are added, the others may be those of a job that is still at work.
                if not options.get("extends"):
                    for leftover in folder.path.glob(f"stages/.{stage}.chunks-*"):
                        shutil.rmtree(leftover, ignore_errors=True)
    notes = folder.require(stage)["notes"]
    return Result(summary(notes), folder.path, notes)


@contextmanager
def map_file(
    work: Work, out: Path, identity: str, cache: Cache, resources: Resources
) -> Iterator[ChunkedTables]:
    """Chunks that wait in a hidden folder beside `out`, until the caller has made that of them."""
    hidden = out.absolute().with_name(f".{out.name[-200:]}.hbiqtl.chunks")
    # The locks are in the cache, since the file may go to a disk that has none.
    folder = Folder(cache.place("file", str(hidden)))
    tables = ChunkedTables(folder, hidden / "work.json", identity, len(work.costs))
    alone = Sharded.from_json(resources.to_json())
    with folder.turn("write"), writing_to(out, hidden), writing_to(out, folder.path):
        try:
            write_json(tables.record, {"id": identity})
            with _discarded_if_refused(tables, alone):
                map_chunks(work, tables, alone)
            yield tables
        except OSError:  # The disk may be full of them.
            tables.discard()
            raise
        tables.discard()


@contextmanager
def _discarded_if_refused(tables: ChunkedTables, settings: Sharded) -> Iterator[None]:
    """What was prepared from a bad input is of no use to the command that mends it."""
    try:
        yield
    except InputError:
        has_none = tables.record.exists() and len(tables.missing()) == tables.n_chunks
        if has_none and not settings.shard:
            tables.discard()
        raise
