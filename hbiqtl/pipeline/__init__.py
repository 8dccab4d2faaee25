"""`hbiqtl run`: every step that a TOML file describes."""

import dataclasses
import importlib
import logging
from pathlib import Path

from hbiqtl.errors import InputError
from hbiqtl.pipeline.config import FROM_FIT, Step, read_steps, within
from hbiqtl.pipeline.currency import is_current, stamping, wrote_target
from hbiqtl.result import text_table
from hbiqtl.settings.commands import module_name
from hbiqtl.settings.common import OnCalls
from hbiqtl.settings.pipeline import Run
from hbiqtl.store.folder import Folder

log = logging.getLogger(__name__)

PASSED_ON = ("jobs", "memory", "scheduler", "shard", "overwrite")


def run(settings: Run) -> str:
    """Each step's summary is printed as it ends, so that a later failure does not lose it."""
    described = [_with_options(step, settings) for step in read_steps(settings.config)]
    steps = _chosen(described, settings)
    for step in steps:
        with within(settings.config, step.command):
            _require_inputs(step, described[: described.index(step)])
    _require_same_scan(steps, described)
    if settings.dry_run:
        return _plan(steps)
    skipped = 0
    for step in steps:
        with within(settings.config, step.command):
            step.settings.require_input_files()
            if is_current(step):
                log.info("[%s] is current: %s", step.command, step.target)
                skipped += 1
            else:
                log.info("[%s] starts", step.command)
                print(f"[{step.command}]\n{_perform(step)}\n", flush=True)
    return f"Steps run: {len(steps) - skipped}. Already current: {skipped}."


def _with_options(step: Step, settings: Run) -> Step:
    names = [name for name in PASSED_ON if getattr(settings, name) and hasattr(step.settings, name)]
    options = {name: getattr(settings, name) for name in names}
    return Step(step.command, dataclasses.replace(step.settings, **options))


def _chosen(described: list[Step], settings: Run) -> list[Step]:
    for command in sorted(settings.named() - {settings.first} - {s.command for s in described}):
        table = "fit" if command in FROM_FIT else command
        raise InputError(f"{settings.config}: has no [{table}] table. Add one; it may be empty.")
    return [step for step in described if step.command in settings.commands()]


def _require_inputs(step: Step, earlier: list[Step]) -> None:
    """Whatever a step reads must be there now, or be written by an earlier step."""
    made = [one.target.resolve() for one in earlier if hasattr(one.settings, "out")]
    for name, paths in step.settings.input_files().items():
        for path in paths:
            if not path.exists() and not any(map(path.resolve().is_relative_to, made)):
                raise InputError(f"{path}: no such file ({name}).")
    folder: Path | None = getattr(step.settings, "run", None)
    if folder is None:
        return
    if not folder.exists() and folder.resolve() not in made:
        raise InputError(f"{folder}: no such folder (run), and no earlier step writes it.")
    before = {
        one.command
        for one in earlier
        if one.command in ("fit", "call") and one.target.resolve() == folder.resolve()
    }
    if (
        isinstance(step.settings, OnCalls)
        and before == {"fit"}
        and not Folder(folder).record("call")
    ):
        raise InputError("needs the results of call. Add a [call] table; it may be empty.")


def _require_same_scan(steps: list[Step], described: list[Step]) -> None:
    """Without fit among the steps, nothing else would see that the scan is not the file's."""
    fit = next((step for step in described if step.command == "fit"), None)
    if fit is None or fit in steps:
        return
    on_run = any(getattr(step.settings, "run", None) == fit.target for step in steps)
    prepares = any(step.command == "prepare" for step in steps) and not fit.settings.overwrite
    inputs = [path for paths in fit.settings.input_files().values() for path in paths]
    if (on_run or prepares) and all(path.exists() for path in inputs):
        importlib.import_module(module_name("fit")).require_same_scan(fit.settings)


def _plan(steps: list[Step]) -> str:
    rows = []
    changing: list[Path] = []
    for step in steps:
        read = [path for paths in step.settings.input_files().values() for path in paths]
        read += [step.settings.run] if hasattr(step.settings, "run") else []
        waits = any(not p.exists() or any(map(p.resolve().is_relative_to, changing)) for p in read)
        current = not waits and is_current(step)
        if not current and step.command not in FROM_FIT:
            changing.append(step.target.resolve())
        rows.append([step.command, "current" if current else "to do"])
    return text_table(["Step", "State"], rows)


def _perform(step: Step) -> str:
    settings = step.settings
    if hasattr(settings, "overwrite") and wrote_target(step):
        settings = dataclasses.replace(settings, overwrite=True)
    with stamping(step):
        return importlib.import_module(module_name(step.command)).run(settings)
