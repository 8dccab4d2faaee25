"""What a result came from, and how that differs from what is asked for now."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hbiqtl import __version__
from hbiqtl.result import Result
from hbiqtl.settings.base import Settings, option_of
from hbiqtl.store.fingerprints import (
    Fingerprint,
    Moves,
    digest_of,
    digests,
    fingerprint,
    fingerprint_all,
)

Origin = dict[str, Any]
"""The part of a record that `origin_of` gives."""
LISTED = "listed"
"""The inputs that no setting names, such as the files of a sheet."""


def origin_of(
    settings: Settings,
    sources: dict[str, str],
    listed: Sequence[Path] = (),
    known: dict[str, list[Fingerprint]] | None = None,
    version: str | None = None,
) -> Origin:
    """sources: the `id` of each stage that is read. known: fingerprints that are taken already."""
    files = settings.input_files() | ({LISTED: list(listed)} if listed else {})
    inputs, chosen = fingerprint_all(files, known), settings.result_settings()
    return {
        "id": digest_of([version or __version__, chosen, digests(inputs), sources]),
        "settings": settings.to_json(),
        "result_settings": chosen,
        "inputs": inputs,
        "after": sources,
    }


def differences(
    origin: Origin, settings: Settings, inputs: dict[str, list[Fingerprint]] | None = None
) -> list[str]:
    """In words, by option. Without `inputs`, only the files that the settings name are compared."""
    # An option that is newer than the result counts as having had its default.
    before = settings.result_settings(defaults=True) | origin["result_settings"]
    found = setting_changes(before, settings.result_settings())
    recorded = dict(origin["inputs"])
    if inputs is None:
        recorded.pop(LISTED, None)
        inputs = fingerprint_all(settings.input_files(), recorded)
    old, new = digests(recorded), digests(inputs)
    return found + [
        ("a listed file" if name == LISTED else option_of(name))
        + f" {_input_change(recorded.get(name, []), inputs.get(name, []))}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]


def setting_changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{option_of(name)} was {_shown(before[name])} and is now {_shown(value)}"
        for name, value in now.items()
        if before.get(name, value) != value
    ]


def is_same(origin: Origin, settings: Settings) -> bool:
    """Listed files are known from the record only, and may have moved with their sheet.

    So both places must agree. Where they do not, the stage runs, and looks at the right one.
    """
    if differences(origin, settings):
        return False
    folders = {
        (Path(old["path"]).parent, new.absolute().parent)
        for name, paths in settings.input_files().items()
        for old, new in zip(origin["inputs"][name], paths, strict=True)
    }
    moves = Moves(folders=[(old, new) for old, new in folders if old != new])
    return all(_is_unchanged(one, moves) for one in origin["inputs"].get(LISTED, []))


def is_of_this_version(record: dict[str, Any]) -> bool:
    return record["versions"]["hbiqtl"] == __version__


def writes_of(record: dict[str, Any]) -> list[Origin]:
    """The origin of each write whose rows a stage holds, oldest first."""
    keys = ("id", "versions", "settings", "result_settings", "inputs")
    return [*record.get("extends", []), {key: record[key] for key in keys}]


def extension(
    earlier: dict[str, Any], record: dict[str, Any], settings: Settings
) -> dict[str, Any]:
    """What a record says of the writes before it. To repeat one of them changes no `id`."""
    writes = writes_of(earlier)
    same = [
        write
        for write in writes
        if is_of_this_version(write) and not differences(write, settings, record["inputs"])
    ]
    identity = earlier["id"] if same else digest_of([earlier["id"], record["id"]])
    return {"id": identity, "extends": writes[:-1] if writes[-1] in same else writes}


def former_ids(
    earlier: dict[str, Any] | None, record: dict[str, Any], settings: Settings
) -> list[str]:
    """The `id` that the same result had under each earlier version of hbiqtl."""
    if earlier is None or differences(earlier, settings, record["inputs"]):
        return []
    ids = [*earlier.get("formerly", []), earlier["id"]]
    return [one for one in ids if one != record["id"]]


class OlderResultKept(Exception):
    """Ends a command well: what it would compute is there, from another version of hbiqtl."""

    def __init__(self, path: Path, record: dict[str, Any], cost: str = "") -> None:
        summary = (
            f"Kept {path} as hbiqtl {record['versions']['hbiqtl']} left it, with the same settings "
            f"and inputs. --overwrite computes it anew{cost}."
        )
        self.result = Result(summary, path, record.get("notes", {}))


def _is_unchanged(listed: Fingerprint, moves: Moves) -> bool:
    places = moves.places(Path(listed["path"]))
    found = {fingerprint(place, [listed])["digest"] for place in places if place.exists()}
    return found == {listed["digest"]}


def _input_change(before: list[Fingerprint], now: list[Fingerprint]) -> str:
    if not before or not now:
        return "was not given" if now else "is not given now"
    known = {one["digest"] for one in before}
    new = [one["path"] for one in now if one["digest"] not in known]
    return f"({new[0]}) differs" if new else "lists fewer files, or in another order"


def _shown(value: Any) -> str:
    return "not given" if value in (None, [], {}) else str(value)
