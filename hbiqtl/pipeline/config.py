"""Reading a study's TOML file into checked steps."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError, suggestion
from hbiqtl.pipeline.step import SHARED_KEYS, Step
from hbiqtl.settings.base import Settings, Spec
from hbiqtl.settings.values import typed_value
from hbiqtl.stages import COMMANDS, STAGES

FROM_FIT = ("check", "prepare")
"""These take their settings from [fit]."""
TABLES = [name for name, stage in STAGES.items() if stage.makes != "nothing"]
STEPS = [name for name in STAGES if name in (*TABLES, *FROM_FIT)]
# What a step takes from another table if it names nothing itself: (key, table, key, file in it).
HANDED_ON = {
    "proportions": [
        ("reference", "select-models", "out", "reference.tsv"),
        ("methylation", "fit", "methylation", ""),
    ],
    "fit": [("proportions", "proportions", "out", ""), ("priors", "priors", "out", "")],
}
MAX_BYTES = 2**20


def read_steps(path: Path) -> list[Step]:
    """In the order that they run. Every key is checked, but no input is opened."""
    shared, tables = _read_tables(path)
    steps: list[Step] = []
    for command in TABLES:
        for values in tables.get(command, []):
            with within(path, command):
                step = Step(command, _settings(command, _given(command, shared, tables) | values))
                _require_own_target(step, steps)
            if command == "fit":
                steps += [Step(name, _settings(name, vars(step.settings))) for name in FROM_FIT]
            steps.append(step)
    if not steps:
        raise InputError(f"{path}: describes no step. Add a table such as [fit].")
    return steps


@contextmanager
def within(path: Path, table: str | None) -> Iterator[None]:
    """Say in an error where in the file it arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}{f' [{table}]' if table else ''}: {error}") from None


def _read_tables(path: Path) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is too large to be a study's TOML file.")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not TOML in UTF-8: {error}.") from None
    shared_specs = {n: s for c in TABLES for n, s in _specs(c).items() if n in SHARED_KEYS}
    shared, tables = {}, {}
    for key, value in document.items():
        command = key.replace("_", "-")
        with within(path, None):
            if key in SHARED_KEYS:
                shared[key] = typed_value(shared_specs[key], value, path.parent)
                continue
            entries = _entries(command, value)
            if command in tables or (command == "fit" and len(entries) > 1):
                raise InputError(f"[{command}] is given twice.")
        with within(path, command):
            tables[command] = [_typed(command, entry, path.parent) for entry in entries]
    return shared, tables


def _entries(command: str, value: Any) -> list[dict[str, Any]]:
    """A table, or the several of [[export]]."""
    entries = value if isinstance(value, list) and value else [value]
    if not all(isinstance(entry, dict) for entry in entries):
        key = command.replace("-", "_")
        hint = _belongs(key) or suggestion(key, SHARED_KEYS)
        raise InputError(
            f"the key {key!r} is above the first table, where only {', '.join(SHARED_KEYS)} "
            f"may stand.{hint}"
        )
    if command in FROM_FIT:
        raise InputError(f"remove [{command}]; `--only {command}` takes its settings from [fit].")
    if command not in TABLES:
        hint = suggestion(command, TABLES) or f" The tables are {', '.join(TABLES)}."
        raise InputError(f"there is no table [{command}].{hint}")
    return entries


def _typed(command: str, entry: dict[str, Any], base: Path) -> dict[str, Any]:
    specs, values = _specs(command), {}
    for key, value in entry.items():
        name = key.replace("-", "_")
        if name not in specs:
            hint = suggestion(name, specs) or _belongs(name)
            raise InputError(f"there is no key {key!r}.{hint} See `hbiqtl {command} --help`.")
        if name == "shard":
            raise InputError(f"give the shard on the command line: --only {command} --shard I/N.")
        if name in values:
            raise InputError(f"{name} is given twice.")
        values[name] = typed_value(specs[name], value, base)
    return values


def _belongs(key: str) -> str:
    owners = [f"[{command}]" for command in TABLES if key in _specs(command)]
    return f" It belongs in {' or '.join(owners)}." if owners else ""


def _given(
    command: str, shared: dict[str, Any], tables: dict[str, list[dict[str, Any]]]
) -> dict[str, Any]:
    """What the rest of the file gives a step."""
    fit = tables.get("fit", [{}])[0]
    values = dict(shared)
    if "run" in shared and fit.get("out", shared["run"]) != shared["run"]:
        raise InputError("`run` and the `out` of [fit] name different folders; give one of them.")
    if run := fit.get("out", shared.get("run")):
        values["out" if command == "fit" else "run"] = run
    for key, table, their_key, below in HANDED_ON.get(command, []):
        sources = tables.get(table, [])
        if len(sources) == 1 and their_key in sources[0]:
            values[key] = sources[0][their_key] / below
        elif len(sources) > 1 and not all(key in own for own in tables[command]):
            raise InputError(f"there are several [{table}], so choose one with the key {key}.")
    return values


def _settings(command: str, values: dict[str, Any]) -> Settings:
    specs = _specs(command)
    absent = [name for name, spec in specs.items() if spec.required and name not in values]
    if absent:
        raise InputError(f"needs the key{'s' * (len(absent) > 1)} {', '.join(absent)}.")
    return COMMANDS[command](**{name: values[name] for name in specs.keys() & values.keys()})


def _require_own_target(step: Step, earlier: list[Step]) -> None:
    """Two steps that replaced each other's results would never both be current."""
    for other in (one for one in earlier if one.command not in FROM_FIT):
        rivals = (other.command == step.command and step.stage.makes != "rows") or all(
            hasattr(one.settings, "out") for one in (step, other)
        )
        if rivals and other.target.resolve() == step.target.resolve():
            raise InputError(f"{step.target} is also written by an earlier [{other.command}].")


def _specs(command: str) -> dict[str, Spec]:
    return {spec.name: spec for spec in COMMANDS[command].specs()}
