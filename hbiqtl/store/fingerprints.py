"""Telling whether a file is still the one that a result came from."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import xxhash

from hbiqtl.errors import InputError
from hbiqtl.store.atomic import read_json


class Fingerprint(TypedDict):
    path: str
    stat: list[int]
    digest: str


@dataclass(frozen=True)
class Moves:
    """Where recorded paths may have gone."""

    given: dict[str, Path] = field(default_factory=dict)
    """As --moved says."""
    folders: Iterable[tuple[Path, Path]] = ()
    """Where a run or a sheet's folder was, and where it is."""

    def places(self, path: Path) -> list[Path]:
        """As the user says; or else in place, or moved along with a folder."""
        for old, new in self.given.items():
            if path.is_relative_to(Path(old).absolute()):
                return [new / path.relative_to(Path(old).absolute())]
        along = (os.path.normpath(now / os.path.relpath(path, was)) for was, now in self.folders)
        return list(dict.fromkeys([path, *map(Path, along)]))


def fingerprint(path: Path, known: Iterable[Fingerprint] = ()) -> Fingerprint:
    """Hash the whole file, unless it has not been touched since one of `known` was taken.

    A folder of ours (priors, another run) counts by what its stages were computed from.
    """
    path = path.absolute()
    if path.is_dir():
        records = sorted([*path.glob("[!.]*.json"), *path.glob("stages/[!.]*.json")])
        digest = digest_of([_identity(read_json(r)) for r in records if r.name != "report.json"])
        return {"path": str(path), "stat": [], "digest": digest}
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: inputs are read more than once, so give a file, not a pipe.")
    status = path.stat()
    stat = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    for earlier in known:
        if earlier["path"] == str(path) and earlier["stat"] == stat:
            return earlier
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    return {"path": str(path), "stat": stat, "digest": digest}


def _identity(record: Any) -> Any:
    """The rest of a record holds paths and resources, which do not change the results."""
    return record.get("id", record) if isinstance(record, dict) else record


def fingerprint_all(
    files: dict[str, list[Path]], known: dict[str, list[Fingerprint]] | None = None
) -> dict[str, list[Fingerprint]]:
    earlier = [one for group in (known or {}).values() for one in group]
    return {name: [fingerprint(path, earlier) for path in paths] for name, paths in files.items()}


def digests(fingerprints: dict[str, list[Fingerprint]]) -> dict[str, list[str]]:
    return {name: [one["digest"] for one in group] for name, group in fingerprints.items()}


def digest_of(value: Any) -> str:
    """A short name for anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())
