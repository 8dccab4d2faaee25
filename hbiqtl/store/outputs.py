"""A single file that the user names: where it may be written, and what it came from."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError
from hbiqtl.store.additions import entries_of
from hbiqtl.store.atomic import require_absent, write_json
from hbiqtl.store.fingerprints import fingerprint
from hbiqtl.store.folder import Folder, provenance, read_record
from hbiqtl.store.origins import OlderResultKept, differences, is_of_this_version, origin_of
from hbiqtl.store.run import TABLES, RunFolder


class OutputFile:
    """The `out` of a command. Its record is a hidden file beside it."""

    def __init__(self, settings: Any) -> None:
        self.settings, self.path = settings, settings.out
        self._folder = Folder(settings.run) if hasattr(settings, "run") else None
        self._sources = self._folder.sources() if self._folder else {}
        # A name can be 255 bytes long at most.
        self._record_path = self.path.parent / f".{self.path.name[-200:]}.hbiqtl.json"
        self._record = read_record(self._record_path) if self._record_path.exists() else {}

    def is_current(self, any_version: bool = False) -> bool:
        if not self._is_as_written() or self._differences():
            return False
        shows_all = self._record.get("after", self._sources) == self._sources
        return shows_all and (any_version or is_of_this_version(self._record))

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """Yield the settings to write with: a repeat may replace the file, as nothing is lost."""
        settings, is_ours = self.settings, self._is_as_written()
        if self._record and not settings.overwrite:
            changes = self._differences()
            if is_ours and changes:
                raise InputError(
                    f"{self.path} holds another result: {'; '.join(changes)}. Choose another "
                    "--out, or replace it with --overwrite."
                )
            # A scan may have come from it, in a folder that is not known here.
            if is_ours and self._folder is None and not is_of_this_version(self._record):
                raise OlderResultKept(self.path, self._record)
            if not changes and (is_ours or not self.path.exists()):
                settings = dataclasses.replace(settings, overwrite=True)
        origin = origin_of(self.settings, self._sources, known=self._record.get("inputs"))
        yield settings
        for stage in self._changed(self._sources):
            self.path.unlink()
            raise InputError(f"{self.path}: `{stage}` changed while it was written. Rerun it.")
        write_json(self._record_path, provenance() | origin | {"output": fingerprint(self.path)})

    def _is_as_written(self) -> bool:
        if not self._record or not self.path.is_file():
            return False
        written = self._record["output"]
        return fingerprint(self.path, [written])["digest"] == written["digest"]

    def _differences(self) -> list[str]:
        record = self._record
        if "after" not in record:  # hbiqtl 0.1.0 kept only the `id`.
            version = record["versions"]["hbiqtl"]
            sources = {stage: self._history(stage, True)[0] for stage in self._sources}
            same = origin_of(self.settings, sources, (), record["inputs"], version)["id"]
            return [] if same == record["id"] else [f"hbiqtl {version} made it otherwise"]
        changed = self._changed(record["after"], any_version=True)
        return differences(record, self.settings) + [f"`{s}` has changed since" for s in changed]

    def _changed(self, sources: dict[str, str], any_version: bool = False) -> list[str]:
        return [s for s, one in sources.items() if one not in self._history(s, any_version)]

    def _history(self, stage: str, any_version: bool) -> list[str]:
        return self._folder.history(stage, any_version) if self._folder else []


def require_free(
    path: Path,
    folder: RunFolder | None,
    moved: Mapping[str, Path],
    overwrite: bool,
    read: Iterable[Path] = (),
) -> None:
    """Refuse a name that is taken, and whatever `overwrite` says, one that results depend on.

    read: inputs of this command that the folder has no record of.
    """
    # The new file is renamed into place, which would replace the link or the device itself.
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise InputError(f"{path}: is a folder, a link or a device. Choose another --out.")
    for kept in (*read, *(_depended_on(folder, dict(moved)) if folder else ())):
        same = path.exists() and kept.exists() and kept.samefile(path)
        if same or path.resolve().is_relative_to(kept.resolve()):
            raise InputError(f"{path}: is among the inputs or the results. Choose another --out.")
    if not overwrite:
        require_absent(path)


def _depended_on(folder: RunFolder, moved: dict[str, Path]) -> Iterator[Path]:
    """Files, and folders that count with all that they hold."""
    yield from _stored(folder)
    scan = folder.stored_scan()
    moves = folder.moves(moved)
    groups = list(scan["inputs"].values()) if scan else []
    for stage in folder.identities():
        record = folder.require(stage)
        groups += [
            *record["inputs"].values(),
            *(one["inputs"] for one in entries_of(stage, record)),
        ]
    for one in (Path(one["path"]) for group in groups for one in group):
        for path in (one, *moves.places(one)):
            yield from _stored(RunFolder(path)) if path.is_dir() else [path]


def _stored(folder: RunFolder) -> list[Path]:
    """What hbiqtl keeps in a folder. The rest of it is the user's."""
    names = ["run.json", "chunks", "qc", *TABLES] if folder.stored_scan() else []
    names += [name for stage in folder.identities() for name in folder.require(stage)["files"]]
    return [folder.path / name for name in ("stages", *names)]
