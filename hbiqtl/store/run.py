"""A run folder: the scan's record, its parts, and which chunks are done."""

import contextlib
import functools
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError
from hbiqtl.store.atomic import PARTIAL_PREFIX, read_json, write_json, writing_to
from hbiqtl.store.fingerprints import Fingerprint, digests
from hbiqtl.store.folder import Folder, read_record

TABLES = ("pairs", "evidence", "variants", "cpg_stats", "qc/histograms")
UNTESTED = "cpg_stats/untested.parquet"
SAMPLE_SCORES = "qc/samples.parquet"


class RunFolder(Folder):
    """`scan` is run.json. A chunk is done when its receipt says so and its parts are in place."""

    @functools.cached_property
    def scan(self) -> dict[str, Any]:
        scan = self.stored_scan()
        if scan is None:
            raise InputError(f"{self.path}: no run.json here, so this is not a folder from `fit`.")
        return scan

    @property
    def cell_types(self) -> list[str]:
        return self.scan["cell_types"]

    @property
    def n_chunks(self) -> int:
        return len(self.scan["chunk_costs"])

    def stored_scan(self) -> dict[str, Any] | None:
        path = self.path / "run.json"
        return read_record(path) if path.is_file() else None

    def part(self, table: str, chunk: int) -> Path:
        return self.path / table / f"part-{chunk:06d}.parquet"

    def parts(self, table: str) -> list[Path]:
        """In the order of the genome."""
        return [self.part(table, chunk) for chunk in range(self.n_chunks)]

    def require_room(self) -> None:
        """Refuse to begin a scan among files of the user's that have our names."""
        self.require_folder()
        if self.stored_scan() is not None:
            return
        for name in (*TABLES, "qc", "chunks"):
            path = self.path / name
            taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
            # Another shard may have begun the scan since we looked.
            if taken and self.stored_scan() is None:
                raise InputError(f"{path}: exists, but is not from `fit`. Choose another --out.")

    def require_compatible(self, settings: dict[str, Any], inputs: dict[str, Any]) -> None:
        """Refuse, by name, settings and inputs that differ from those of a scan already here."""
        stored = self.stored_scan()
        if stored is None:
            return
        changes = [
            f"--{name.replace('_', '-')} was {_shown(before)} and is now {_shown(now)}"
            for name, now in settings.items()
            if (before := stored["result_settings"].get(name)) != now
        ]
        before, now = digests(stored["inputs"]), digests(inputs)
        for name in sorted(before.keys() | now.keys()):
            if before.get(name) != now.get(name):
                what = _input_change(stored["inputs"].get(name, []), inputs.get(name, []))
                changes.append(f"--{name.replace('_', '-')} {what}")
        if changes:
            raise self._other_scan("; ".join(changes))

    def start(self, scan: dict[str, Any], overwrite: bool, restart: bool) -> None:
        """Join the scan that is here, or begin one. Call it under `lock`.

        overwrite: replace a different scan. restart: replace even the same one, if it finished.
        """
        self.require_room()
        stored = self.stored_scan()
        if stored is None:
            self.remove("fit")  # The user may have deleted a scan, but not what came of it.
        elif stored["id"] == scan["id"] and not (restart and self.record("fit")):
            scan = stored | scan
        elif overwrite:
            self._clear()
        else:
            self.require_compatible(scan["result_settings"], scan["inputs"])
            raise self._other_scan(f"hbiqtl {stored['versions']['hbiqtl']} planned it otherwise")
        if scan != stored:
            write_json(self.path / "run.json", scan)
        self.scan = scan

    @contextlib.contextmanager
    def writing_chunk(self, chunk: int) -> Iterator[tuple[dict[str, Path], dict[str, Any]]]:
        """Yield where to write each table's part, and a dict for the chunk's counts.

        Two jobs may write the same chunk, as when Dask repeats a task. The first to end counts.
        """
        partial = f"{PARTIAL_PREFIX}{uuid.uuid4().hex}.parquet"
        paths = {name: self.path / name / partial for name in TABLES}
        counts: dict[str, Any] = {}
        try:
            with writing_to(self.path, paths["pairs"]):
                for path in paths.values():
                    path.parent.mkdir(parents=True, exist_ok=True)
                yield paths, counts
                with self.lock():
                    self._publish_chunk(chunk, paths, counts)
        finally:
            for path in paths.values():
                path.unlink(missing_ok=True)

    def require_unreplaced(self) -> None:
        if (self.stored_scan() or {}).get("id") != self.scan["id"]:
            raise InputError(f"{self.path}: another job has replaced this scan.")

    def chunk_counts(self, chunk: int) -> dict[str, Any] | None:
        """The counts of a chunk that is done, else None."""
        try:
            receipt = read_json(self._receipt(chunk))
            sizes = {name: self.part(name, chunk).stat().st_size for name in TABLES}
        except (FileNotFoundError, InputError):
            return None
        whole = receipt["id"] == self.scan["id"] and receipt["sizes"] == sizes
        return receipt["counts"] if whole else None

    def chunks_owed(self) -> int:
        """One listing mostly settles it, which spares a shared disk when many shards ask."""
        receipts = {path.name for path in self.path.glob("chunks/*.json")}
        absent = sum(self._receipt(chunk).name not in receipts for chunk in range(self.n_chunks))
        return absent or len(self.missing_chunks())

    def missing_chunks(self) -> list[int]:
        return [chunk for chunk in range(self.n_chunks) if self.chunk_counts(chunk) is None]

    def finish(self, results: dict[str, Any]) -> None:
        """Add the whole scan's counts to run.json, and sweep up after killed jobs."""
        self.scan = self.scan | results
        write_json(self.path / "run.json", self.scan)
        self._delete(f"{PARTIAL_PREFIX}*")
        for path in self.path.glob(f"{PARTIAL_PREFIX}*-run.json"):
            path.unlink(missing_ok=True)

    def _publish_chunk(self, chunk: int, paths: dict[str, Path], counts: dict[str, Any]) -> None:
        self.require_unreplaced()
        if self.chunk_counts(chunk) is not None:
            return
        sizes = {name: path.stat().st_size for name, path in paths.items()}
        for name, path in paths.items():
            path.replace(self.part(name, chunk))
        write_json(self._receipt(chunk), {"id": self.scan["id"], "sizes": sizes, "counts": counts})

    def _receipt(self, chunk: int) -> Path:
        return self.path / "chunks" / f"part-{chunk:06d}.json"

    def _other_scan(self, reason: str) -> InputError:
        return InputError(
            f"{self.path} holds another scan: {reason}. Choose another --out, or replace that "
            "scan with --overwrite."
        )

    def _clear(self) -> None:
        """Later stages go first, so that a kill leaves nothing that outlives its scan."""
        self.remove("fit")
        part = "part-" + "[0-9]" * 6
        self._delete(f"{part}.json", f"{part}.parquet", f"{PARTIAL_PREFIX}*")
        for name in (UNTESTED, SAMPLE_SCORES):
            (self.path / name).unlink(missing_ok=True)

    def _delete(self, *patterns: str) -> None:
        for pattern in patterns:
            for name in ("chunks", "qc", *TABLES):
                for path in (self.path / name).glob(pattern):
                    path.unlink(missing_ok=True)


def _input_change(before: list[Fingerprint], now: list[Fingerprint]) -> str:
    if not before or not now:
        return "was not given" if now else "is not given now"
    known = {one["digest"] for one in before}
    new = [one["path"] for one in now if one["digest"] not in known]
    return f"({new[0]}) differs" if new else "lists fewer files, or in another order"


def _shown(value: Any) -> str:
    return "not given" if value in (None, [], {}) else str(value)


def relocate(path: Path, moves: dict[str, Path], old_run: Path, run: Path) -> Path:
    """Where a recorded path is now: as the user says, in place, or moved along with the run."""
    for old, new in moves.items():
        if path.is_relative_to(Path(old).absolute()):
            return new / path.relative_to(Path(old).absolute())
    along = Path(os.path.normpath(run.resolve() / os.path.relpath(path, old_run)))
    return along if not path.exists() and along.exists() else path
