"""Binary copies of individuals' data, kept apart from the results."""

import logging
import platform
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hbiqtl import __version__
from hbiqtl.errors import InputError
from hbiqtl.store.atomic import PARTIAL_PREFIX, read_json, write_json, writing_to
from hbiqtl.store.fingerprints import Fingerprint, digest_of, fingerprint
from hbiqtl.store.locks import exclusive

log = logging.getLogger(__name__)

LISTING = ".listing.json"


@dataclass(frozen=True)
class Cache:
    """Readable by its owner only, safe to delete, and safe to build from several jobs at once."""

    path: Path

    @classmethod
    def beside(cls, folder: Path) -> "Cache":
        folder = folder.resolve()
        return cls(folder.with_name(folder.name + ".cache"))

    def place(self, name: str, key: Any) -> Path:
        """The key (JSON) must hold all that the content depends on, such as inputs' digests."""
        return self.path / f"{name}-{digest_of([__version__, key])}"

    def entry(self, name: str, key: Any, build: Callable[[Path], object]) -> Path:
        """The folder for `key`, which `build(folder)` fills unless it is there and whole."""
        folder = self.place(name, key)
        if is_whole(folder):
            return folder
        self.create(self.path)
        with exclusive(self.path / f".{folder.name}.lock", f"prepare the {name}"):
            if not is_whole(folder):
                if folder.exists():
                    log.info("%s is damaged, and is built again", folder)
                    shutil.rmtree(folder)
                _build_once(folder, build)
        return folder

    def fingerprint(self, path: Path) -> Fingerprint:
        """Fingerprint a file, reading it only once for all the jobs that share this cache."""
        self.create(self.path)
        memo = self.path / f".fingerprint-{digest_of(str(path.absolute()))}.json"
        with exclusive(memo.with_suffix(".lock"), f"read {path}"):
            known = _read(memo)
            current = fingerprint(path, [known] if known else [])
            if current != known:
                write_json(memo, current)
        return current

    def claim(self, run: Path, entries: Collection[str]) -> None:
        """Record the entries that a run uses, and evict those that no run uses any more."""
        own = self.path / f".claim-{digest_of(str(run.resolve()))}.json"
        with exclusive(self.path / ".claims.lock", "tidy the cache"):
            used, released = set(entries), set[str]()
            for path in self.path.glob(".claim-*.json"):
                claim = _read(path)
                if claim and path != own and Path(claim["run"]).exists():
                    used.update(claim["entries"])
                else:
                    released.update(claim["entries"] if claim else ())
                    path.unlink()
            write_json(own, {"run": str(run.resolve()), "entries": sorted(entries)})
            for folder in self.path.iterdir():
                if folder.name in released - used:
                    shutil.rmtree(folder, ignore_errors=True)

    def create(self, folder: Path) -> None:
        """Make the cache itself, or a folder in it that is filled a file at a time."""
        try:
            for path in (self.path, folder):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / ".writable").touch()
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot write the cache here ({error.strerror}). Choose another "
                "place with --cache."
            ) from None


def is_whole(folder: Path) -> bool:
    """Whether an entry has every file that it lists. Only a file that was touched is hashed."""
    listing = _read(folder / LISTING)
    if listing is None or not all((folder / name).is_file() for name in listing):
        return False
    now = _listing(folder, listing)
    if any(now[name]["digest"] != one["digest"] for name, one in listing.items()):
        return False
    if now != listing:
        write_json(folder / LISTING, now)
    return True


def _listing(folder: Path, known: dict[str, Any]) -> dict[str, Any]:
    """Each file's fingerprint without its path, so that the cache can be moved."""
    listing = {}
    for name in known:
        path = (folder / name).absolute()
        earlier = [known[name] | {"path": str(path)}] if known[name] else []
        listing[name] = fingerprint(path, earlier) | {"path": name}
    return listing


def _read(path: Path) -> Any:
    try:
        return read_json(path)
    except (FileNotFoundError, NotADirectoryError, InputError):
        return None


def _build_once(folder: Path, build: Callable[[Path], object]) -> None:
    # Some file systems lock within a node only. Then each node builds, and the first one wins.
    prefix = f"{PARTIAL_PREFIX}{folder.name}-"
    partial = folder.with_name(prefix + platform.node())
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with writing_to(folder.parent, partial):
            partial.mkdir(mode=0o700)
            build(partial)
            names = [
                str(path.relative_to(partial)) for path in partial.rglob("*") if path.is_file()
            ]
            write_json(partial / LISTING, _listing(partial, dict.fromkeys(names)))
            partial.rename(folder)
    except OSError:
        if not folder.exists():
            raise
    finally:
        for leftover in folder.parent.glob(prefix + "*") if folder.exists() else [partial]:
            shutil.rmtree(leftover, ignore_errors=True)
