"""What both kinds of page need: the templates, embedded figures, and numbers as text."""

import base64
import functools
import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from hbiqtl import __version__
from hbiqtl.report.figures.catalog import figures_of
from hbiqtl.report.figures.downstream import category_labels, enrichment_tests
from hbiqtl.report.figures.results import Results
from hbiqtl.report.figures.style import NothingToDrawError, render, short
from hbiqtl.result import log_p_text
from hbiqtl.settings.base import option_of
from hbiqtl.settings.report import Report
from hbiqtl.store.additions import entries_of
from hbiqtl.store.fingerprints import Fingerprint
from hbiqtl.store.origins import LISTED

DPI = 150
"""Of clouds of points; all else is drawn as vectors."""
ABSENT = "\N{EN DASH}"


@dataclass(frozen=True)
class Picture:
    source: str = ""
    """A data URI. As an image, an SVG can run no script and shares no IDs with the page."""
    command: str = ""
    reason: str = ""
    """Why there is none."""


def picture(draw: Callable[[], Figure], settings: Report, name: str, *options: str) -> Picture:
    try:
        svg = render(draw, "svg", DPI)
    except NothingToDrawError as reason:
        return Picture(reason=str(reason))
    calls = [] if settings.calls == "calibrated" else ["--calls", settings.calls]
    words = ["hbiqtl", "plot", folder_name(settings), "--figure", name, *options, *calls]
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return Picture(source, shlex.join([*words, "--out", f"{name}.pdf"]))


def folder_name(settings: Report) -> str:
    return settings.run.resolve().name


def fill(template: str, results: Results, settings: Report, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {"n": count, "percent": percent, "number": number, "p": p_value}
    environment.filters |= {"log_p": log_p_value, "sortable": sortable, "plural": plural}
    environment.filters |= {"short": short, "listed": listed}

    def figure(name: str) -> Picture:
        return picture(functools.partial(figures_of(results)[name], results), settings, name)

    environment.globals |= context | {
        "results": results,
        "settings": settings,
        "name": folder_name(settings),
        "version": __version__,
        "figure": figure,
        "labels": category_labels(results),
        "enrichment": {
            kind: enrichment_tests(results, kind)
            for kind in ("annotation", "gene_set")
            if results.has("enrich", f"enrichment_{kind}s")
        },
        "settings_of": lambda stage, record: list(_settings(stage, record)),
    }
    return environment.get_template(template).render()


def _settings(stage: str, record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Options and their values, and the files of what earlier commands added."""
    for name, files in record["inputs"].items():
        yield "listed files" if name == LISTED else option_of(name), _files(files)
    for name, value in record["result_settings"].items():
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        if name not in record["inputs"] and value not in (None, []):
            yield option_of(name), ", ".join(value) if isinstance(value, list) else str(value)
    last = {one["digest"] for files in record["inputs"].values() for one in files}
    for entry in entries_of(stage, record):
        if any(one["digest"] not in last for one in entry["inputs"]):
            yield f"{entry['name']}, added earlier", _files(entry["inputs"])


def _files(files: list[Fingerprint]) -> str:
    """By name and fingerprint, since a path can be private."""
    return ", ".join(f"{Path(one['path']).name} ({one['digest'][:8]})" for one in files)


def _absent_as_dash(show: Callable[..., str]) -> Callable[..., str]:
    def shown(value: Any, *more: Any) -> str:
        return ABSENT if pd.isna(value) else show(value, *more).replace("-", "\N{MINUS SIGN}")

    return shown


@_absent_as_dash
def count(value: float) -> str:
    return f"{value:,.0f}"


@_absent_as_dash
def percent(share: float) -> str:
    return f"{share:.1%}"


@_absent_as_dash
def number(value: float, places: int | None = 2) -> str:
    """With no places, three significant digits."""
    return f"{value:z.3g}" if places is None else f"{value:z.{places}f}"


log_p_value = _absent_as_dash(log_p_text)


def p_value(p: float) -> str:
    return "<1e\N{MINUS SIGN}300" if p < 1e-300 else log_p_value(-math.log10(p))


def sortable(value: Any, digits: int = 10) -> str:
    return "" if pd.isna(value) else f"{value:.{digits}g}"


def plural(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def listed(items: list[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
