"""A value from TOML or from Python, as the type that its setting has."""

import os
import sys
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError
from hbiqtl.settings.base import Spec

WANTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    Path: "a path in quotes",
}


def is_frame(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def typed_value(spec: Spec, value: Any, base: Path = Path()) -> Any:
    """base: the folder that relative paths start from. A data frame for a table stays as it is."""
    if spec.form == "named":
        if not isinstance(value, Mapping) or "" in value:
            raise InputError(f"{spec.name} takes a table or dict of names, each with its value.")
        return {str(name): _item(spec, item, base) for name, item in value.items()}
    if spec.form == "many":
        several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        several = several and not is_frame(value)
        items = [_item(spec, item, base) for item in (value if several else [value])]
        if spec.required and not items:
            raise InputError(f"{spec.name} is an empty list.")
        # A set's order changes from one process to the next, and would look like other settings.
        return tuple(sorted(items) if isinstance(value, Set) else items)
    return _item(spec, value, base)


def _path(text: str, base: Path) -> Path:
    # Path.expanduser raises for an unknown user; this leaves a path that is reported missing.
    path = base / os.path.expanduser(text)  # noqa: PTH111
    # configs/../data is data, unless configs is a link.
    short = Path(os.path.normpath(path))
    try:
        return short if os.path.realpath(short) == os.path.realpath(path) else path
    except UnicodeEncodeError:
        raise InputError(f"{text!a}: this locale cannot spell it. Set LC_ALL=C.UTF-8.") from None


def _item(spec: Spec, item: Any, base: Path) -> Any:
    if is_frame(item):
        if not spec.takes_frames:
            raise InputError(f"{spec.name} is a data frame; it takes {WANTED[spec.item_type]}.")
        return item
    if isinstance(item, os.PathLike):
        item = os.fspath(item)
    elif hasattr(item, "tolist"):  # NumPy's numbers, flags and text.
        item = item.tolist()
    kind, is_number = spec.item_type, type(item) in (int, float)
    if kind is Path and isinstance(item, str) and item and "\0" not in item:
        return Path(item) if Path(item) in spec.details.words else _path(item, base)
    if type(item) is kind:
        return item
    # Some text settings are often numbers: keep = 1e-4, region = 22.
    if is_number and (kind in (float, str) or (kind is int and item.is_integer())):
        with suppress(OverflowError):
            return kind(item)
    shown = {dict: "a table", list: "a list", bool: str(item).lower()}.get(type(item), repr(item))
    raise InputError(f"{spec.name} is {shown}; it takes {WANTED[kind]}.")
