"""A results folder, and the record that each stage leaves in it.

`stages/<name>.json` says what a stage was computed from and which files it wrote. Replacing
a stage removes every stage computed from it, so no result outlives its source.
"""

import os
import shutil
import tempfile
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
from hbiqtl.store.fingerprints import Fingerprint, digest_of, digests, fingerprint, fingerprint_all
from hbiqtl.store.locks import exclusive

FORMAT_VERSION = 1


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


def _is_unchanged(listed: Fingerprint, moves: set[tuple[Path, Path]]) -> bool:
    """A file that a sheet listed is known from the record only, and may have moved with it."""
    places = {Path(listed["path"])} | {
        Path(os.path.normpath(new / os.path.relpath(listed["path"], old)))
        for old, new in moves
        if old != new
    }
    found = {fingerprint(place, [listed])["digest"] for place in places if place.exists()}
    return found == {listed["digest"]}


def _is_same(write: dict[str, Any], settings: Settings) -> bool:
    if write["result_settings"] != settings.result_settings():
        return False
    recorded = dict(write["inputs"])
    listed = recorded.pop("listed", [])
    inputs = fingerprint_all(settings.input_files(), recorded)
    if digests(inputs) != digests(recorded):
        return False
    moves = {
        (Path(old["path"]).parent, Path(new["path"]).parent)
        for name in inputs
        for old, new in zip(recorded[name], inputs[name], strict=True)
    }
    return all(_is_unchanged(one, moves) for one in listed)


def _writes(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The settings and inputs of each write whose rows a stage holds, oldest first."""
    last = {key: record[key] for key in ("settings", "result_settings", "inputs")}
    return [*record.get("extends", []), last]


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

    def record(self, stage: str) -> dict[str, Any] | None:
        """A finished stage's record (`settings`, `inputs`, `notes`, `files`), or None."""
        path = self._record_path(stage)
        return read_record(path) if path.exists() else None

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

    def is_current(self, stage: str, settings: Settings) -> bool:
        """Whether the stage's files are here, from these settings and unchanged inputs."""
        record = self.record(stage)
        if record is None or record["versions"]["hbiqtl"] != __version__:
            return False
        if not all((self.path / name).exists() for name in record["files"]):
            return False
        return any(_is_same(write, settings) for write in _writes(record))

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
        sources = {name: self.require(name)["id"] for name in after}
        files = settings.input_files() | ({"listed": list(listed)} if listed else {})
        self._require_inputs_kept(stage, files)
        inputs = fingerprint_all(files, known or (self.record(stage) or {}).get("inputs"))
        with self._scratch(stage) as scratch:
            draft = Draft(scratch)
            yield draft
            identity = digest_of(
                [__version__, settings.result_settings(), digests(inputs), sources]
            )
            record = provenance() | {
                "id": identity,
                "settings": settings.to_json(),
                "result_settings": settings.result_settings(),
                "inputs": inputs,
                "after": sources,
                "files": sorted(path.name for path in scratch.iterdir()),
                "notes": draft.notes,
            }
            if extends and (earlier := self.record(stage)):
                others = [write for write in _writes(earlier) if not _is_same(write, settings)]
                record["extends"] = others
                repeated = len(others) < len(_writes(earlier))
                record["id"] = earlier["id"] if repeated else digest_of([earlier["id"], identity])
            with self.lock():
                self._publish(stage, record, draft)

    def remove(self, stage: str) -> None:
        """Delete a stage's own files, and all that was computed from them."""
        with self.lock():
            self._remove_dependents(stage)
            self._remove_files(stage)

    @contextmanager
    def _scratch(self, stage: str) -> Iterator[Path]:
        """One job at a time writes a stage, so any earlier scratch folder is a killed job's."""
        prefix = f"{PARTIAL_PREFIX}{stage}."
        with (
            self._exclusive(f".{stage}.lock", f"finish `{stage}` in {self.path}"),
            writing_to(self.path, self.path.absolute() / prefix),
        ):
            for leftover in self.path.glob(prefix + "*"):
                shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(
                prefix=prefix, dir=self.path.absolute(), ignore_cleanup_errors=True
            ) as scratch:
                yield Path(scratch)

    def _exclusive(self, name: str, purpose: str) -> AbstractContextManager[None]:
        self.require_folder()
        (self.path / "stages").mkdir(parents=True, exist_ok=True)
        return exclusive(self.path / "stages" / name, purpose)

    def _require_inputs_kept(self, stage: str, files: dict[str, list[Path]]) -> None:
        replaced = [(self.path / name).resolve() for name in self._claim(stage)["files"]]
        for path in (path for paths in files.values() for path in paths):
            if any(map(path.resolve().is_relative_to, replaced)):
                raise InputError(
                    f"{path}: is an input, but `hbiqtl {stage}` would replace it. Copy it "
                    "elsewhere, or choose another folder."
                )

    def _publish(self, stage: str, record: dict[str, Any], draft: Draft) -> None:
        for source, identity in record["after"].items():
            if (self.record(source) or {}).get("id") != identity:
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
        if earlier["id"] != record["id"] and "extends" not in record:
            self._remove_dependents(stage)
        self._remove_files(stage)
        pending.replace(self._claim_path(stage))
        for name in record["files"]:
            draft.path(name).replace(self.path / name)
        self._claim_path(stage).replace(self._record_path(stage))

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
