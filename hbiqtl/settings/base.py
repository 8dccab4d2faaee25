"""How a setting is declared and checked."""

import dataclasses
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal

from hbiqtl.errors import InputError

MAX_INTEGER = 10**15
"""Sums of settings and positions then fit in 64 bits."""


@dataclass(frozen=True)
class Details:
    help: str
    minimum: float | None = None
    maximum: float | None = None
    metavar: str | None = None
    positional: bool = False
    reads: bool = False
    """The value names input files, which are checked and fingerprinted."""
    is_table: bool = True
    """Whether those files are tables, for which Python may give data frames."""
    words: tuple[Path, ...] = ()
    """Values that stand for something built in, and are no files."""
    affects_results: bool = True
    needs: str = ""
    """A setting without which it has no use, and then any values of which that must have one."""
    check: Callable[[Any], object] | None = None
    """It raises InputError for a bad value."""


def option_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def setting(default: Any = MISSING, **details: Any) -> Any:
    """Declare a field; see `Details` for the keywords. Without a default it is required.

    The annotation gives the form: bool, int, float, str, Path, a Literal, any of these or None,
    `tuple[X, ...]` for an option that repeats, or `dict[str, X]` for repeated NAME=VALUE.
    """
    metadata = {"details": Details(**details)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Spec:
    """One setting, as the option parser and the TOML reader see it."""

    name: str
    form: Literal["one", "many", "named"]
    item_type: type
    choices: tuple[str, ...]
    default: Any
    details: Details

    @property
    def option(self) -> str:
        return option_of(self.name)

    @property
    def required(self) -> bool:
        return self.default is MISSING

    @property
    def takes_frames(self) -> bool:
        return self.details.reads and self.details.is_table

    def items(self, value: Any) -> list[Any]:
        if self.form == "named":
            return list(value.values())
        if self.form == "many":
            return list(value)
        return [] if value is None or value in self.details.words else [value]


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of every command's settings. It makes its subclasses frozen dataclasses."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for spec in self.specs():
            value = getattr(self, spec.name)
            for item in spec.items(value):
                _check_item(spec, item)
            if spec.details.needs and value != spec.default:
                self._require_company(spec.option, *spec.details.needs.split())

    def _require_company(self, option: str, other: str, *choices: str) -> None:
        if choices and getattr(self, other) not in choices:
            raise InputError(f"{option} belongs to {option_of(other)} {' or '.join(choices)}.")
        if not getattr(self, other):
            raise InputError(f"{option} needs {option_of(other)}.")

    @classmethod
    def specs(cls) -> Iterator[Spec]:
        for field in dataclasses.fields(cls):
            form, item_type = _split_annotation(field.type)
            choices = typing.get_args(item_type) if typing.get_origin(item_type) is Literal else ()
            default = field.default if field.default_factory is MISSING else field.default_factory()
            details = field.metadata["details"]
            yield Spec(field.name, form, str if choices else item_type, choices, default, details)

    @classmethod
    def shown_specs(cls) -> list[Spec]:
        """Required settings first, and last those that leave the results as they are."""
        return sorted(
            cls.specs(),
            key=lambda s: (not s.details.positional, not s.required, not s.details.affects_results),
        )

    @classmethod
    def help(cls) -> tuple[str, str]:
        """The command's description, and its examples."""
        description, _, examples = inspect.cleandoc(cls.__doc__ or "").partition("Example:")
        return description, examples

    def input_files(self) -> dict[str, list[Path]]:
        """The files that each setting reads, by the setting's name."""
        files = {s.name: s.items(getattr(self, s.name)) for s in self.specs() if s.details.reads}
        return {name: paths for name, paths in files.items() if paths}

    def require_input_files(self) -> None:
        for name, paths in self.input_files().items():
            for path in paths:
                if not path.exists():
                    raise InputError(f"{path}: no such file ({option_of(name)}).")

    def result_settings(self, defaults: bool = False) -> dict[str, Any]:
        """What decides the results, as JSON. Input files count by content, so not by path.

        defaults: give each setting's default instead, if it has one.
        """
        values = {}
        for spec in self.specs():
            value = spec.default if defaults and not spec.required else getattr(self, spec.name)
            if not spec.details.affects_results:
                continue
            if not spec.details.reads:
                values[spec.name] = _plain(value)
            elif spec.form == "named":
                values[spec.name] = list(value)
        return values

    def to_json(self) -> dict[str, Any]:
        values = ((spec, getattr(self, spec.name)) for spec in self.specs())
        return {s.name: str(v) if v in s.details.words else _plain(v) for s, v in values}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> typing.Self:
        """Undo `to_json`. Keys of other classes are ignored, and absent ones take defaults."""
        typed: dict[str, Any] = {}
        for spec in cls.specs():
            value = values.get(spec.name)
            if value is None:
                continue
            if spec.form == "named":
                typed[spec.name] = {key: spec.item_type(item) for key, item in value.items()}
            elif spec.form == "many":
                typed[spec.name] = tuple(spec.item_type(item) for item in value)
            else:
                typed[spec.name] = spec.item_type(value)
        return cls(**typed)


def _split_annotation(annotation: Any) -> tuple[Literal["one", "many", "named"], Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple:
        return "many", arguments[0]
    if origin is dict:
        return "named", arguments[1]
    if origin in (types.UnionType, typing.Union):
        return "one", arguments[0]
    return "one", annotation


def _check_item(spec: Spec, item: Any) -> None:
    low, high = spec.details.minimum, spec.details.maximum
    if high is None and spec.item_type is int:
        high = MAX_INTEGER
    if spec.choices and item not in spec.choices:
        raise InputError(f"{spec.option} is {item!r}; choose from {', '.join(spec.choices)}.")
    # Written as negations so that NaN fails.
    if low is not None and not item >= low:
        raise InputError(f"{spec.option} is {item}; it must be at least {low:g}.")
    if high is not None and not item <= high:
        raise InputError(f"{spec.option} is {item}; it must be at most {high:g}.")
    if spec.details.check:
        spec.details.check(item)


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value.absolute())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value
