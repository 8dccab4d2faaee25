"""The table of stages. The command line, `hbiqtl run`, the Makefile and the API follow from it.

A stage is a module here whose `run(settings)` returns a `Result`. It is imported only to be run,
so that `--help` and `import hbiqtl` are instant. If it has `check_inputs(settings)`, that is
called before another stage is run for it.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

from hbiqtl.settings.base import Settings
from hbiqtl.settings.downstream import (
    FINEMAP_TABLES,
    Clump,
    Coloc,
    Enrich,
    Export,
    Finemap,
    Replicate,
    Trans,
)
from hbiqtl.settings.markers import EstimateProportions, SelectModels
from hbiqtl.settings.pipeline import Run
from hbiqtl.settings.priors import Priors
from hbiqtl.settings.report import SIGNAL_FIGURES, Plot, Report, Show
from hbiqtl.settings.scan import Call, Check, Fit, Prepare
from hbiqtl.settings.simulate import Simulate


@dataclass(frozen=True)
class Stage:
    name: str
    settings: type[Settings]
    makes: Literal["scan", "results", "rows", "file", "nothing"]
    """`results` are files in a folder, with a record. `rows` are results that each run adds to."""
    needs: tuple[str | Callable[[Any], str], ...] = ()
    """What it reads in a run folder: stages by name, or functions that choose by the settings."""
    on_demand: bool = False
    """It is run for any stage that needs it. The others must be run by the user."""

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.name.replace('-', '_')}")

    def needed(self, settings: Settings) -> list["Stage"]:
        return [STAGES[need if isinstance(need, str) else need(settings)] for need in self.needs]


def _exported(settings: Export) -> str:
    return "finemap" if settings.table in FINEMAP_TABLES else "fit"


def _plotted(settings: Plot) -> str:
    """A run of format 1 is drawn as its release drew it, unless the user has fine-mapped it."""
    from hbiqtl.store.folder import Folder

    is_new = (Folder(settings.run).record("call") or {}).get("format_version") != 1
    of_signals = settings.figure in (*SIGNAL_FIGURES, "sharing") and settings.calls == "calibrated"
    return "finemap" if of_signals and is_new else "call"


def _signals_or(published: str) -> Callable[[Any], str]:
    return lambda settings: "finemap" if settings.calls == "calibrated" else published


# In the order of a study. The Makefile reads its targets from these lines.
_TABLE = [
    Stage("simulate", Simulate, "results"),
    Stage("select-models", SelectModels, "results"),
    Stage("proportions", EstimateProportions, "file"),
    Stage("priors", Priors, "results"),
    Stage("check", Check, "nothing"),
    Stage("prepare", Prepare, "nothing"),
    Stage("fit", Fit, "scan"),
    Stage("call", Call, "results", needs=("fit",)),
    Stage("finemap", Finemap, "results", needs=("call",), on_demand=True),
    Stage("trans", Trans, "results", needs=("call",)),
    Stage("clump", Clump, "results", needs=("call",), on_demand=True),
    Stage("coloc", Coloc, "rows", needs=("call", _signals_or("clump"))),
    Stage("enrich", Enrich, "rows", needs=("call", _signals_or("call"))),
    Stage("replicate", Replicate, "rows", needs=("call", _signals_or("call"))),
    Stage("show", Show, "nothing", needs=("finemap",)),
    Stage("export", Export, "file", needs=(_exported,)),
    Stage("plot", Plot, "file", needs=("call", _plotted)),
    Stage("report", Report, "results", needs=("call",)),
]
STAGES = {stage.name: stage for stage in _TABLE}
COMMANDS: dict[str, type[Settings]] = {s.name: s.settings for s in _TABLE} | {"run": Run}
