"""A stage with its settings: whether its results are current, and the one way to run it."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from hbiqtl.result import Result
from hbiqtl.stages import STAGES, Stage
from hbiqtl.store.folder import Folder
from hbiqtl.store.origins import OlderResultKept
from hbiqtl.store.outputs import OutputFile

log = logging.getLogger(__name__)

SHARED_KEYS = ("run", "calls", "cache", "moved", "jobs", "memory", "scheduler")
"""Settings that mean the same in every stage that has them."""


class Step(NamedTuple):
    command: str
    settings: Any

    @property
    def stage(self) -> Stage:
        return STAGES[self.command]

    @property
    def target(self) -> Path:
        """The file or folder that it writes."""
        return getattr(self.settings, "out", None) or self.settings.run

    @property
    def inputs(self) -> list[Path]:
        return [path for paths in self.settings.input_files().values() for path in paths]

    def is_current(self, any_version: bool = False) -> bool:
        """Whether its results are there, from these settings and unchanged inputs."""
        match self.stage.makes:
            case "nothing":
                return False
            case "scan":
                return self.stage.module.is_current(self.settings)
            case "file":
                return OutputFile(self.settings).is_current(any_version)
            case _:
                return Folder(self.target).is_current(self.command, self.settings, any_version)

    def run(self) -> Result:
        self.settings.require_input_files()
        try:
            return self._run()
        except OlderResultKept as kept:
            return kept.result

    def _run(self) -> Result:
        if self.stage.makes == "results":
            Folder(self.target).require_replaceable(self.command, self.settings)
        self._supply_needs()
        if self.stage.makes != "file":
            return self.stage.module.run(self.settings)
        with OutputFile(self.settings).writing() as settings:
            return self.stage.module.run(settings)

    def _supply_needs(self) -> None:
        for stage in self.stage.needed(self.settings):
            folder = Folder(self.settings.run)
            # Without calls there is nothing to start from, and the stage itself says why.
            if not stage.on_demand or folder.record("call") is None:
                continue
            # Looked at first without the lock, which a folder that is only read cannot give.
            if self._need(stage, folder).is_current(any_version=True):
                continue
            with folder.turn(stage.name):
                step = self._need(stage, folder)
                if not step.is_current(any_version=True):
                    if check_inputs := getattr(self.stage.module, "check_inputs", None):
                        check_inputs(self.settings)
                    log.info("`%s` needs `%s`, which runs first", self.command, stage.name)
                    step.run()

    def _need(self, stage: Stage, folder: Folder) -> "Step":
        """A stage on demand keeps the rules that the user last chose for it."""
        earlier = (folder.record(stage.name) or {}).get("settings", {})
        own = self.settings.to_json()
        chosen = {s.name for s in stage.settings.specs() if s.details.affects_results}
        values = {name: earlier[name] for name in chosen & earlier.keys()}
        values |= {name: own[name] for name in (*SHARED_KEYS, "overwrite") if name in own}
        return Step(stage.name, stage.settings.from_json(values))
