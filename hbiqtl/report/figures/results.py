"""What run folders and marker folders have in common."""

from functools import cached_property
from typing import Any

import pandas as pd

from hbiqtl.models.lineage import Lineage
from hbiqtl.report.figures import style
from hbiqtl.report.figures.reading import frame
from hbiqtl.store.folder import Folder


class Results:
    """Cell types follow the lineage's order, and keep their colours, in every figure."""

    def __init__(self, folder: Folder, lineage: Lineage, later_stages: tuple[str, ...]) -> None:
        self.folder, self.lineage, self.later_stages = folder, lineage, later_stages
        self.cell_types = list(lineage.leaves)
        self.colours = style.palette(self.cell_types)
        self.labels = style.short_names(self.cell_types)
        self._tables: dict[str, pd.DataFrame] = {}

    @cached_property
    def records(self) -> dict[str, dict[str, Any]]:
        """Those of the later stages that have been run."""
        return {name: found for name in self.later_stages if (found := self.folder.record(name))}

    def table(self, stage: str, name: str) -> pd.DataFrame:
        """One of a stage's smaller tables."""
        record, file = self.folder.record(stage), f"{name}.parquet"
        if record is None or file not in record["files"]:
            raise style.NothingToDrawError(f"`hbiqtl {stage}` has not written {file} here.")
        if name not in self._tables:
            self._tables[name] = frame(self.folder.path / file)
        return self._tables[name]

    def has(self, stage: str, name: str) -> bool:
        return f"{name}.parquet" in (self.folder.record(stage) or {}).get("files", [])
