"""Click parameters made from a settings class."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from hbiqtl.settings.base import Settings, Spec


def parameters(settings: type[Settings]) -> Iterator[click.Parameter]:
    for spec in settings.shown_specs():
        if spec.details.positional:
            yield click.Argument([spec.name], type=_item_type(spec), metavar=spec.details.metavar)
        else:
            yield _option(spec)


def _option(spec: Spec) -> click.Option:
    if spec.item_type is bool:
        switch = f"{spec.option}/--no-{spec.option[2:]}" if spec.default else spec.option
        return click.Option([switch], is_flag=True, default=spec.default, help=spec.details.help)
    extras: dict[str, Any] = {"type": _item_type(spec), "metavar": spec.details.metavar}
    if spec.form == "named":
        extras = {
            "metavar": spec.details.metavar or "NAME=PATH",
            "callback": lambda context, option, texts: _split_names(spec, texts),
        }
    elif not spec.required and spec.default not in (None, ()):
        extras |= {"default": spec.default, "show_default": True}
    if spec.form == "one":
        # Click lets the last of a repeated option win, which would drop a file unnoticed.
        extras |= {"callback": _only_one}
        if "default" in extras:
            extras["default"] = (spec.default,)
    return click.Option(
        [spec.option], required=spec.required, multiple=True, help=spec.details.help, **extras
    )


def _only_one(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(values) > 1:
        raise click.BadParameter("it takes one value, but was given more than once.")
    return values[0] if values else None


def _item_type(spec: Spec) -> Any:
    if spec.choices:
        return click.Choice(spec.choices)
    if spec.item_type is Path:
        return click.Path(path_type=Path, readable=False)
    return spec.item_type


def _split_names(spec: Spec, texts: tuple[str, ...]) -> dict[str, Any]:
    named = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise click.BadParameter(f"{text!r} is not {spec.details.metavar or 'NAME=PATH'}.")
        if name in named:
            raise click.BadParameter(f"the name {name!r} is given twice.")
        named[name] = click.types.convert_type(_item_type(spec))(value)
    return named
