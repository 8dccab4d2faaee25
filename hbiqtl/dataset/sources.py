"""The user's files behind a dataset. They are opened only to build what the cache lacks."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hbiqtl.errors import InputError
from hbiqtl.settings.base import Settings
from hbiqtl.store.cache import Cache
from hbiqtl.store.fingerprints import Fingerprint, Moves

SomeSettings = TypeVar("SomeSettings", bound=Settings)


@dataclass(frozen=True)
class Sources:
    cache: Cache
    inputs: dict[str, list[Fingerprint]]
    """By setting, as they were when the scan began."""
    moves: Moves = field(default_factory=Moves)

    def digests(self, *names: str) -> list[list[str]]:
        return [[one["digest"] for one in self.inputs.get(name, [])] for name in names]

    def current(self, settings: SomeSettings, *names: str) -> SomeSettings:
        """The settings with these inputs where they now lie. None may have changed."""
        paths: dict[str, Any] = {}
        for name in filter(self.inputs.get, names):
            found = {Path(one["path"]): self.find(one) for one in self.inputs[name]}
            value = getattr(settings, name)
            repeats = isinstance(value, tuple)
            now = [found[path.absolute()] for path in (value if repeats else [value])]
            paths[name] = tuple(now) if repeats else now[0]
        return dataclasses.replace(settings, **paths)

    def find(self, recorded: Fingerprint) -> Path:
        places = self.moves.places(Path(recorded["path"]))
        present = [path for path in places if path.exists()]
        for path in present:
            if self.cache.fingerprint(path)["digest"] == recorded["digest"]:
                return path
        if present:
            raise InputError(
                f"{present[0]}: this input has changed since it was first read. Restore it, or "
                "run the command that read it again, with --overwrite."
            )
        raise InputError(
            f"{places[0]}: this input is not there. Say where it went with --moved OLD=NEW."
        )
