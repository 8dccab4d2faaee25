"""Tables that are written a chunk at a time, by any number of jobs."""

import contextlib
import shutil
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError
from hbiqtl.store.atomic import PARTIAL_PREFIX, read_json, write_json, writing_to
from hbiqtl.store.cache import Cache
from hbiqtl.store.folder import Draft, Folder
from hbiqtl.store.tables import RowWriter, columns_of, read_arrow

Schemas = dict[str, pa.Schema]
Writers = dict[str, RowWriter]


class Join(NamedTuple):
    """A table whose chunks, end to end, are a file of the results."""

    table: str
    group_rows: int = RowWriter.ROW_GROUP
    number: str = ""
    counted: str = ""
    """The column `number` counts this table's rows, from 0 in each chunk."""


def chunk_path(folder: Path, table: str, chunk: int) -> Path:
    return folder / table / f"part-{chunk:06d}.parquet"


@dataclass(frozen=True)
class ChunkedTables:
    """A chunk is done when its receipt says so, and the files that it lists are in place."""

    folder: Folder
    """Whose lock is held while a chunk is put in place."""
    record: Path
    """It lies beside the tables, and has their `id` for as long as they are wanted."""
    id: str
    n_chunks: int
    sources: tuple[tuple[str, str], ...] = ()
    """The stages that the chunks are computed from, each with its `id`."""
    suffix: str = ".arrow"
    """Chunks that only wait to be joined are spared Parquet's encoding and decoding."""

    @property
    def cache(self) -> Cache:
        """For what all the jobs need until the last chunk is done."""
        return Cache(self.record.parent / "prepared")

    @contextlib.contextmanager
    def writing(
        self, chunk: int, schemas: Schemas, job: str
    ) -> Iterator[tuple[Writers, Counter[str]]]:
        """Yield a writer for each table, and a counter for the receipt.

        Two jobs may write the same chunk, as when Dask repeats a task. The first to end counts.
        """
        self.require_unreplaced()
        partial = f"{PARTIAL_PREFIX}{job}{uuid.uuid4().hex}{self.suffix}"
        paths = {name: self.record.parent / name / partial for name in schemas}
        counts: Counter[str] = Counter()
        try:
            with writing_to(self.folder.path, next(iter(paths.values()))):
                with contextlib.ExitStack() as stack:
                    writers = {}
                    for name, path in paths.items():
                        path.parent.mkdir(parents=True, exist_ok=True)
                        writers[name] = stack.enter_context(RowWriter(path, schemas[name]))
                    yield writers, counts
                with self.folder.lock():
                    self._publish(chunk, paths, counts)
        except Exception:
            # Files that were replaced under the reader can fail it in any way.
            self.require_unreplaced()
            raise
        finally:
            for path in paths.values():
                path.unlink(missing_ok=True)

    def tidy(self, tables: Iterable[str], job: str) -> None:
        """Remove what a job's workers were writing when they were stopped."""
        for table in tables:
            for path in (self.record.parent / table).glob(f"{PARTIAL_PREFIX}{job}*"):
                path.unlink(missing_ok=True)

    def require_unreplaced(self) -> None:
        if not self.record.exists() or read_json(self.record)["id"] != self.id:
            raise InputError(f"{self.folder.path}: another job has replaced these results.")
        for stage, identity in self.sources:
            if not self.folder.holds(stage, identity):
                raise InputError(
                    f"{self.folder.path}: `{stage}` changed meanwhile. Run this again."
                )

    def discard(self) -> None:
        """For tables in a folder of their own."""
        self.record.unlink(missing_ok=True)
        shutil.rmtree(self.record.parent, ignore_errors=True)

    def path(self, table: str, chunk: int) -> Path:
        return chunk_path(self.record.parent, table, chunk).with_suffix(self.suffix)

    def counts(self, chunk: int) -> dict[str, Any] | None:
        """The counts of a chunk that is done, else None."""
        try:
            receipt = read_json(self._receipt(chunk))
            sizes = {name: self.path(name, chunk).stat().st_size for name in receipt["sizes"]}
        except (FileNotFoundError, InputError):
            return None
        whole = receipt["id"] == self.id and receipt["sizes"] == sizes
        return receipt["counts"] if whole else None

    def missing(self) -> list[int]:
        return [chunk for chunk in range(self.n_chunks) if self.counts(chunk) is None]

    def owed(self) -> int:
        """One listing mostly settles it, which spares a shared disk when many shards ask."""
        receipts = {path.name for path in self.record.parent.glob("chunks/*.json")}
        absent = sum(self._receipt(chunk).name not in receipts for chunk in range(self.n_chunks))
        return absent or len(self.missing())

    def totals(self) -> dict[str, Any]:
        """All chunks' counts added up. One named `group.item` goes into a dict for its group."""
        totals: Counter[str] = Counter()
        for chunk in range(self.n_chunks):
            totals.update(self.counts(chunk))
        grouped: dict[str, Any] = {}
        for name, number in sorted(totals.items()):
            group, dot, item = name.partition(".")
            (grouped.setdefault(group, {}) if dot else grouped)[item if dot else name] = number
        return grouped

    def rows(self, table: str, chunks: Sequence[int] | None = None) -> Iterator[pa.Table]:
        """Of each of these chunks, or of all."""
        for chunk in range(self.n_chunks) if chunks is None else chunks:
            yield read_arrow(self.path(table, chunk))

    def join(
        self, joins: Sequence[Join], schemas: Schemas, draft: Draft, chunks: Iterable[int]
    ) -> None:
        """Write tables' chunks end to end, as files of the draft. chunks: all, in order."""
        before = Counter[str]()
        with contextlib.ExitStack() as stack:
            writers = {
                name: stack.enter_context(
                    RowWriter(draft.path(f"{name}.parquet"), schemas[name], group_rows)
                )
                for name, group_rows, *_ in joins
            }
            for chunk in chunks:
                tables = {name: read_arrow(self.path(name, chunk)) for name in writers}
                for one in joins:
                    columns = columns_of(tables[one.table])
                    if one.number:
                        columns[one.number] = pc.add(columns[one.number], before[one.counted])
                    writers[one.table].add(columns)
                before.update({name: len(rows) for name, rows in tables.items()})

    def _publish(self, chunk: int, paths: dict[str, Path], counts: Counter[str]) -> None:
        self.require_unreplaced()
        if self.counts(chunk) is not None:
            return
        sizes = {name: path.stat().st_size for name, path in paths.items()}
        for name, path in paths.items():
            path.replace(self.path(name, chunk))
        numbers = {name: int(number) for name, number in counts.items()}
        write_json(self._receipt(chunk), {"id": self.id, "sizes": sizes, "counts": numbers})

    def _receipt(self, chunk: int) -> Path:
        return self.record.parent / "chunks" / f"part-{chunk:06d}.json"
