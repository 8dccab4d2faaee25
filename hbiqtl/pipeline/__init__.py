"""Running a command: one stage, or every step that a TOML file describes."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path

from hbiqtl.errors import InputError, as_input_errors, suggestion
from hbiqtl.pipeline.config import FROM_FIT, STEPS, read_steps, within
from hbiqtl.pipeline.step import Step
from hbiqtl.result import Result, text_table
from hbiqtl.settings.base import Settings
from hbiqtl.settings.common import Sharded
from hbiqtl.settings.pipeline import Run
from hbiqtl.stages import COMMANDS
from hbiqtl.store.folder import Folder

log = logging.getLogger(__name__)

PASSED_ON = ("jobs", "memory", "scheduler", "shard", "overwrite")
_print = functools.partial(print, flush=True)


def execute(command: str, settings: Settings, show: Callable[[str], None] | None = None) -> Result:
    """What the command line and the Python API both call."""
    with as_input_errors():
        return run(settings, show) if isinstance(settings, Run) else Step(command, settings).run()


def run(settings: Run, show: Callable[[str], None] | None = _print) -> Result:
    """show: takes each step's summary as it ends, so that a later failure does not lose it."""
    commands = _commands(settings)
    settings.require_input_files()
    described = [_with_options(step, settings) for step in read_steps(settings.config)]
    steps = _chosen(described, commands, settings)
    for step in steps:
        with within(settings.config, step.command):
            _require_inputs(step, described[: described.index(step)])
    _require_same_scan(steps, described)
    if settings.dry_run:
        return _plan(steps, described)
    summaries: list[str] = []
    notes: dict[str, list[str]] = {"run": [], "current": []}
    for step in steps:
        with within(settings.config, step.command):
            step.settings.require_input_files()
            if _is_current(step, described):
                notes["current"].append(step.command)
            else:
                log.info("[%s] starts", step.command)
                (show or summaries.append)(f"[{step.command}]\n{step.run()}\n")
                notes["run"].append(step.command)
    total = f"Steps run: {len(notes['run'])}. Already current: {len(notes['current'])}."
    return Result("\n".join([*summaries, total]), notes=notes)


def _commands(settings: Run) -> list[str]:
    """The steps that may run, in order, if the file describes them."""
    for name in sorted(settings.named() - set(STEPS)):
        hint = suggestion(name, STEPS) or f" The steps are {', '.join(STEPS)}."
        raise InputError(f"There is no step {name!r}.{hint}")
    sharded = [name for name in STEPS if issubclass(COMMANDS[name], Sharded)]
    if settings.shard is not None and set(settings.only) not in [{name} for name in sharded]:
        raise InputError(f"--shard needs --only {' or '.join(sharded)}, and no other step.")
    if settings.only:
        return [name for name in STEPS if name in settings.only]
    first, last = settings.first or STEPS[0], settings.last or STEPS[-1]
    between = STEPS[STEPS.index(first) : STEPS.index(last) + 1]
    if not between:
        raise InputError(f"--first {first} comes after --last {last}.")
    return [name for name in between if name not in FROM_FIT or name in settings.named()]


def _with_options(step: Step, settings: Run) -> Step:
    names = [name for name in PASSED_ON if getattr(settings, name) and hasattr(step.settings, name)]
    options = {name: getattr(settings, name) for name in names}
    return Step(step.command, dataclasses.replace(step.settings, **options))


def _chosen(described: list[Step], commands: list[str], settings: Run) -> list[Step]:
    for command in sorted(settings.named() - {settings.first} - {s.command for s in described}):
        table = "fit" if command in FROM_FIT else command
        raise InputError(f"{settings.config}: has no [{table}] table. Add one; it may be empty.")
    return [step for step in described if step.command in commands]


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
    before = {one.command for one in earlier if _is_within(one, folder)}
    for stage in step.stage.needed(step.settings) if "fit" in before else ():
        if not (stage.on_demand or stage.name in before or Folder(folder).record(stage.name)):
            raise InputError(
                f"needs the results of {stage.name}. Add a [{stage.name}] table; it may be empty."
            )


def _is_within(step: Step, folder: Path) -> bool:
    return step.command not in FROM_FIT and step.target.resolve() == folder.resolve()


def _require_same_scan(steps: list[Step], described: list[Step]) -> None:
    """Without fit among the steps, nothing else would see that the scan is not the file's."""
    fit = next((step for step in described if step.command == "fit"), None)
    if fit is None or fit in steps:
        return
    on_run = any(getattr(step.settings, "run", None) == fit.target for step in steps)
    prepares = any(step.command == "prepare" for step in steps) and not fit.settings.overwrite
    if (on_run or prepares) and all(path.exists() for path in fit.inputs):
        fit.stage.module.require_same_scan(fit.settings)


def _is_current(step: Step, described: list[Step]) -> bool:
    """An older hbiqtl's results will do once a step has read them, as new ones would undo that."""
    if step.is_current():
        log.info("[%s] is current: %s", step.command, step.target)
        return True
    is_read = step.command not in FROM_FIT and any(
        path.resolve().is_relative_to(step.target.resolve())
        for other in described
        if other.command not in FROM_FIT and other.target.exists()
        for path in other.inputs
    )
    if is_read and not step.settings.overwrite and step.is_current(any_version=True):
        log.info("[%s] is kept from an older hbiqtl; --overwrite computes it anew", step.command)
        return True
    return False


def _plan(steps: list[Step], described: list[Step]) -> Result:
    rows = []
    changing: list[Path] = []
    for step in steps:
        read = step.inputs + ([step.settings.run] if hasattr(step.settings, "run") else [])
        waits = any(not p.exists() or any(map(p.resolve().is_relative_to, changing)) for p in read)
        current = not waits and _is_current(step, described)
        if not current and step.command not in FROM_FIT:
            changing.append(step.target.resolve())
        rows.append([step.command, "current" if current else "to do"])
    return Result(text_table(["Step", "State"], rows), notes={"plan": rows})
