"""Stages that gather named results: traits, annotations, gene-set files, second studies.

The stage's notes have an entry for each: its `kind`, `name`, own settings and `inputs`, and then
what the stage found. A new name joins the earlier ones.
"""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.settings.common import OnRun
from hbiqtl.store.fingerprints import fingerprint
from hbiqtl.store.folder import Draft, Folder
from hbiqtl.store.origins import setting_changes
from hbiqtl.store.tables import RowWriter, row_groups

log = logging.getLogger(__name__)

Entry = dict[str, Any]

NOTES_KEY = {"coloc": "traits", "enrich": "files", "replicate": "studies"}


def entries_of(stage: str, record: dict[str, Any] | None) -> list[Entry]:
    return record["notes"][NOTES_KEY[stage]] if record and stage in NOTES_KEY else []


class Additions:
    """What a command's entries do to those that a stage already has.

    Making one refuses any loss that `--overwrite` does not allow.
    """

    def __init__(
        self,
        folder: Folder,
        stage: str,
        settings: OnRun,
        new: Sequence[Entry],
        shared: Sequence[str] = ("calls",),
        summarising: Sequence[str] = (),
    ) -> None:
        """new: with paths for `inputs`.

        shared: settings that all entries have alike. summarising: those that change no entry.
        """
        self.folder, self.stage, self._settings = folder, stage, settings
        self._shared, self._summarising = shared, summarising
        known = [one for own in entries_of(stage, folder.record(stage)) for one in own["inputs"]]
        self._new = {
            _key(entry): entry | {"inputs": [fingerprint(path, known) for path in entry["inputs"]]}
            for entry in new
        }
        self._compare()

    def _compare(self) -> None:
        folder, stage, settings = self.folder, self.stage, self._settings
        record = folder.record(stage)
        self.earlier = entries_of(stage, record)
        self.kept = [entry for entry in self.earlier if _key(entry) not in self._new]
        before, now = record["result_settings"] if record else {}, settings.result_settings()
        changes = setting_changes(before, {name: now[name] for name in self._summarising})
        for entry in self.earlier:
            if found := _entry_changes(entry, self._new.get(_key(entry), entry)):
                changes.append(f"for the {_label(entry)}, {' and '.join(found)}")
        cure = "Give --overwrite to replace that alone, or use another name."
        spoiling = setting_changes(before, {name: now[name] for name in self._shared})
        if record and before["calls"] == now["calls"] == "calibrated" and _lacks_signals(record):
            spoiling.append("they were not made from signals")
        if record and self.kept:
            absent = (name for name in record["files"] if not (folder.path / name).exists())
            spoiling += [f"{name} is gone" for name in absent]
        self.dropped = self.kept if spoiling else []
        if spoiling:
            changes, self.kept = spoiling, []
            cure = "That concerns all of its results, so --overwrite replaces them all"
            cure += f" and deletes those of {_names(self.dropped)}." if self.dropped else "."
        if changes and not settings.overwrite:
            raise InputError(
                f"{folder.path}: holds other results of `{stage}`: {'; '.join(changes)}. {cure}"
            )
        self.extends = not changes

    def record(self, draft: Draft, found: Sequence[Entry] = ()) -> list[Entry]:
        """Note the kept entries and the new ones. found: what the stage adds to each new one."""
        self._compare()  # Another job may have added its own meanwhile.
        if self.dropped:
            log.warning("--overwrite deletes the results of %s.", _names(self.dropped))
        now = {_key(entry): entry for entry in self.kept} | self._new
        now |= {key: now[key] | more for key, more in zip(self._new, found, strict=False)}
        order = dict.fromkeys([*map(_key, self.earlier), *now])
        draft.notes[NOTES_KEY[self.stage]] = [now[key] for key in order if key in now]
        return draft.notes[NOTES_KEY[self.stage]]

    def write(self, draft: Draft, file: str, schema: pa.Schema, new: Iterable[pa.Table]) -> None:
        """After `record`: a table whose first column names the entry, each one's rows together.

        The new rows may come in any order, and more of them than memory holds.
        """
        key, entries = schema.names[0], draft.notes[NOTES_KEY[self.stage]]
        spills = {one["name"]: draft.path(f".rows-{i}") for i, one in enumerate(entries)}
        for rows in itertools.chain(self._kept_rows(file, key), new):
            for batch in rows.select(schema.names).cast(schema).to_batches():
                runs = pc.run_end_encode(batch[key])
                bounds = itertools.pairwise([0, *runs.run_ends.to_pylist()])
                for name, (start, stop) in zip(runs.values.to_pylist(), bounds, strict=True):
                    with spills[name].open("ab") as spill:
                        spill.write(batch[start:stop].serialize())
        with RowWriter(draft.path(file), schema) as writer:
            for path in filter(Path.exists, spills.values()):
                with pa.OSFile(str(path)) as source:
                    for message in pa.ipc.MessageReader.open_stream(source):
                        writer.add(pa.ipc.read_record_batch(message, schema))
                path.unlink()

    def _kept_rows(self, file: str, key: str) -> Iterator[pa.Table]:
        names = pa.array([entry["name"] for entry in self.kept], pa.string())
        for rows in row_groups(self.folder.path / file) if self.kept else ():
            yield rows.filter(pc.is_in(rows[key], names))


def _lacks_signals(record: dict[str, Any]) -> bool:
    """Format 1 began from clumps or pairs, even with calibrated calls."""
    return not record["after"].keys().isdisjoint({"call", "clump"})


def _key(entry: Entry) -> tuple[str, str]:
    return entry["kind"], entry["name"]


def _label(entry: Entry) -> str:
    return f"{entry['kind'].replace('_', '-')} {shown(entry['name'])}"


def _names(entries: list[Entry]) -> str:
    return examples([entry["name"] for entry in entries], 10)


def _entry_changes(before: Entry, now: Entry) -> list[str]:
    digests = [[one["digest"] for one in entry["inputs"]] for entry in (before, now)]
    own = {name: value for name, value in now.items() if name != "inputs"}
    return ["the input differs"] * (digests[0] != digests[1]) + setting_changes(before, own)
