"""A results folder, and the record that each stage leaves in it.

`stages/<name>.json` says what a stage was computed from and which files it wrote. Replacing
a stage removes every stage computed from it, so no result outlives its source.
"""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hbiqtl import __version__
from hbiqtl.errors import InputError
from hbiqtl.settings.base import Settings
from hbiqtl.store.atomic import PARTIAL_PREFIX, read_json, write_json, writing_to
from hbiqtl.store.fingerprints import Fingerprint
from hbiqtl.store.locks import exclusive
from hbiqtl.store.migration import upgrade_record
from hbiqtl.store.origins import (
    OlderResultKept,
    differences,
    extension,
    former_ids,
    is_of_this_version,
    is_same,
    origin_of,
    writes_of,
)

FORMAT_VERSION = 2
VIEW = "report"
"""It shows the other stages and holds nothing of its own, so it may always be replaced."""


def provenance() -> dict[str, Any]:
    libraries = ("numpy", "scipy", "numba", "pandas", "pyarrow", "pysam", "cyvcf2")
    return {
        "format_version": FORMAT_VERSION,
        "versions": {"hbiqtl": __version__} | {name: version(name) for name in libraries},
    }


def read_record(path: Path) -> dict[str, Any]:
    record = read_json(path)
    if not _is_ours(record):
        raise InputError(f"{path}: this is not a record that hbiqtl wrote.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path}: format version {record['format_version']} is newer than this hbiqtl "
            f"reads ({FORMAT_VERSION}). Upgrade hbiqtl."
        )
    return record


def _is_ours(record: Any) -> bool:
    return isinstance(record, dict) and isinstance(record.get("format_version"), int)


@dataclass
class Draft:
    """A stage's files while they are being written."""

    scratch: Path
    notes: dict[str, Any] = field(default_factory=dict)
    """Counts and decisions for the record; anything that JSON can hold."""
    private: bool = False
    """The notes name individuals, so only the owner may read the record."""

    def path(self, name: str) -> Path:
        return self.scratch / name


@dataclass(frozen=True)
class Folder:
    path: Path
    _first_seen: dict[str, str] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Each stage's `id` when this job began to read it, which may be long before it writes."""

    def record(self, stage: str) -> dict[str, Any] | None:
        """A finished stage's record (`settings`, `inputs`, `notes`, `files`), or None."""
        path = self._record_path(stage)
        if not path.exists():
            return None
        record = upgrade_record(stage, read_record(path))
        self._first_seen.setdefault(stage, record["id"])
        return record

    def require(self, stage: str) -> dict[str, Any]:
        record = self.record(stage)
        if record is None:
            raise InputError(f"{self.path}: no results of `hbiqtl {stage}` here. Run that first.")
        return record

    def identities(self) -> dict[str, str]:
        """Each finished stage's `id`, which stands for all that it was computed from."""
        records = {path.stem: read_json(path) for path in self.path.glob("stages/[!.]*.json")}
        return {stage: record["id"] for stage, record in records.items() if _is_ours(record)}

    def lock(self) -> AbstractContextManager[None]:
        """Held for the moment that it takes to put results in place or remove them."""
        return self._exclusive(".lock", f"update {self.path}")

    def require_folder(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, but the results need a folder.")

    def turn(self, stage: str) -> AbstractContextManager[None]:
        """Held by the one job that is writing a stage."""
        return self._exclusive(f".{stage}.lock", f"finish `{stage}` in {self.path}")

    def sources(self) -> dict[str, str]:
        """The `id` of each stage that a report, a plot or an export might show."""
        return {stage: one for stage, one in self.identities().items() if stage != VIEW}

    def holds(self, stage: str, identity: str) -> bool:
        return identity in self.history(stage)

    def history(self, stage: str, any_version: bool = False) -> list[str]:
        """Each `id` under which a stage held nothing that it lacks now, oldest first."""
        record = self.record(stage)
        if record is None:
            return []
        former = record.get("formerly", []) if any_version else []
        return [*former, *(write["id"] for write in writes_of(record))]

    def dependents(self, stage: str) -> list[str]:
        """The results that would go with a stage's, apart from the report."""
        found = {other for other in self.sources() if stage in self._claim(other)["after"]}
        return sorted(found.union(*map(self.dependents, found)))

    def cost_of_replacing(self, stage: str) -> str:
        """Words to follow "--overwrite" in a message; none if no later result would go."""
        later = ", ".join(f"`{name}`" for name in self.dependents(stage))
        return f", which deletes the results of {later} too" if later else ""

    def is_current(self, stage: str, settings: Settings, any_version: bool = False) -> bool:
        """Whether the stage's files are here, from these settings and unchanged inputs."""
        record = self.record(stage)
        if record is None or not all((self.path / name).exists() for name in record["files"]):
            return False
        if stage == VIEW and record["after"] != self.sources():
            return False
        writes = [one for one in writes_of(record) if any_version or is_of_this_version(one)]
        return any(is_same(write, settings) for write in writes)

    def require_replaceable(
        self, stage: str, settings: Settings, inputs: dict[str, list[Fingerprint]] | None = None
    ) -> None:
        """The one rule: nothing that a user computed is deleted without --overwrite.

        inputs: all of them, if they are known; see `differences`.
        """
        record = self.record(stage)
        if record is None or stage == VIEW or getattr(settings, "overwrite", False):
            return
        changes, cost = differences(record, settings, inputs), self.cost_of_replacing(stage)
        if not changes and record.get("extends"):
            changes = ["they include rows from earlier commands"]
        if changes:
            raise InputError(
                f"{self.path} holds other results of `{stage}`: {'; '.join(changes)}. Use "
                f"another folder, or replace them with --overwrite{cost}."
            )
        if cost and not is_of_this_version(record):
            raise OlderResultKept(self.path, record, cost)

    @contextmanager
    def stage(
        self,
        stage: str,
        settings: Settings,
        after: Sequence[str] = (),
        listed: Sequence[Path] = (),
        known: dict[str, list[Fingerprint]] | None = None,
        extends: bool = False,
    ) -> Iterator[Draft]:
        """Write a stage's files, which replace its earlier ones only if the block succeeds.

        after: the stages in this folder that it reads. listed: inputs that no setting names.
        known: fingerprints already taken, which save reading those inputs again.
        extends: the new files hold all that the earlier ones did, so nothing is lost. Read the
        earlier ones inside the block, where no other job can be adding to them.
        """
        for name in after:
            self.require(name)
        sources = {name: self._first_seen[name] for name in after}
        self._require_inputs_kept(stage, [*settings.input_files().values(), listed])
        origin = origin_of(
            settings, sources, listed, known or (self.record(stage) or {}).get("inputs")
        )
        with self._scratch(stage) as scratch:
            if not extends:
                self.require_replaceable(stage, settings, origin["inputs"])
            draft = Draft(scratch)
            yield draft
            files = sorted(path.name for path in scratch.iterdir())
            record: dict[str, Any] = provenance() | origin | {"files": files, "notes": draft.notes}
            with self.lock():
                earlier = self.record(stage)
                if extends and earlier:
                    record |= extension(earlier, record, settings)
                else:
                    self.require_replaceable(stage, settings, origin["inputs"])
                    record["formerly"] = former_ids(earlier, record, settings)
                self._publish(stage, record, draft)
            self._first_seen[stage] = record["id"]

    def remove(self, stage: str) -> None:
        """Delete a stage's own files, and all that was computed from them."""
        with self.lock():
            self._remove_dependents(stage)
            self._remove_files(stage)

    @contextmanager
    def _scratch(self, stage: str) -> Iterator[Path]:
        """One job at a time writes a stage, so any earlier scratch folder is a killed job's."""
        prefix = f"{PARTIAL_PREFIX}{stage}."
        with self.turn(stage):
            for leftover in self.path.glob(prefix + "*"):
                shutil.rmtree(leftover, ignore_errors=True)
            scratch = self.path.absolute() / f"{prefix}{uuid.uuid4().hex[:12]}"
            try:
                with writing_to(self.path, scratch):
                    scratch.mkdir(mode=0o700)
                    yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _exclusive(self, name: str, purpose: str) -> AbstractContextManager[None]:
        self.require_folder()
        (self.path / "stages").mkdir(parents=True, exist_ok=True)
        return exclusive(self.path / "stages" / name, purpose)

    def _require_inputs_kept(self, stage: str, files: list[Sequence[Path]]) -> None:
        replaced = [(self.path / name).resolve() for name in self._claim(stage)["files"]]
        for path in (path for paths in files for path in paths):
            if any(map(path.resolve().is_relative_to, replaced)):
                raise InputError(
                    f"{path}: is an input, but `hbiqtl {stage}` would replace it. Copy it "
                    "elsewhere, or choose another folder."
                )

    def _publish(self, stage: str, record: dict[str, Any], draft: Draft) -> None:
        for source, identity in record["after"].items():
            if not self.holds(source, identity):
                raise InputError(f"{self.path}: `{source}` changed while `{stage}` ran. Rerun it.")
        earlier = self._claim(stage)
        for name in record["files"]:
            if name not in earlier["files"] and os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path / name}: exists, and `hbiqtl {stage}` did not write it. "
                    "Move it, or choose another folder."
                )
        # The record is written before anything is removed, as a full disk would refuse it.
        pending = draft.path(".record")
        write_json(pending, record, draft.private)
        if self._is_repeat(stage, record, draft):
            # A job that is reading the earlier files never finds one missing.
            for name in record["files"]:
                draft.path(name).replace(self.path / name)
            pending.replace(self._record_path(stage))
            return
        if earlier["id"] != record["id"] and "extends" not in record:
            self._remove_dependents(stage)
        self._remove_files(stage)
        pending.replace(self._claim_path(stage))
        for name in record["files"]:
            draft.path(name).replace(self.path / name)
        self._claim_path(stage).replace(self._record_path(stage))

    def _is_repeat(self, stage: str, record: dict[str, Any], draft: Draft) -> bool:
        earlier = self.record(stage) or {}
        same = all(earlier.get(key) == record[key] for key in ("id", "files"))
        return same and all(draft.path(name).is_file() for name in record["files"])

    def _remove_dependents(self, stage: str) -> None:
        unfinished = (path.stem[1:] for path in self.path.glob("stages/.*.claim"))
        for other in sorted({*self.identities(), *unfinished}):
            if stage in self._claim(other)["after"]:
                self.remove(other)

    def _remove_files(self, stage: str) -> None:
        names = self._claim(stage)["files"]
        if self._record_path(stage).exists():
            self._record_path(stage).replace(self._claim_path(stage))
        for path in [path for path in self.path.iterdir() if path.name in names]:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        self._claim_path(stage).unlink(missing_ok=True)

    def _claim(self, stage: str) -> dict[str, Any]:
        """The stage's record, finished or not.

        While files are moved in or out, the record has another name. A job that is killed then
        leaves no finished stage, and yet its files are known to be ours.
        """
        for path in (self._record_path(stage), self._claim_path(stage)):
            with suppress(FileNotFoundError, NotADirectoryError):
                return read_record(path)
        return {"id": None, "after": {}, "files": []}

    def _record_path(self, stage: str) -> Path:
        return self.path / "stages" / f"{stage}.json"

    def _claim_path(self, stage: str) -> Path:
        return self.path / "stages" / f".{stage}.claim"
