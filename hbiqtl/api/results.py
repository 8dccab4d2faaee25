"""A folder of results, opened for reading."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from hbiqtl.errors import InputError, as_input_errors, examples, shown, suggestion
from hbiqtl.scan.completion import require_complete
from hbiqtl.scan.search import Finder
from hbiqtl.settings.report import Search
from hbiqtl.settings.values import typed_value
from hbiqtl.store import markers
from hbiqtl.store.run import TABLES, RunFolder
from hbiqtl.store.tables import read_parquet, row_groups


class ResultFolder:
    """A run folder or a marker folder."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._folder = RunFolder(self.path)
        if self._folder.holds_markers():
            self.cell_types: list[str] = self._folder.require(markers.STAGE)["notes"]["cell_types"]
        else:
            require_complete(self._folder)
            self.cell_types = self._folder.cell_types

    @property
    def tables(self) -> list[str]:
        """The names that `table` takes."""
        return sorted(self._files())

    def table(self, name: str, columns: str | Sequence[str] | None = None) -> pd.DataFrame:
        """A table by its name, such as "meqtls": all of it, or only some columns."""
        with as_input_errors():
            files = self._files().get(name.removesuffix(".parquet"))
            if files is None:
                hint = suggestion(name, self.tables) or f" It has {examples(self.tables, 30)}."
                raise InputError(f"{self.path}: has no table {shown(name)}.{hint}")
            wanted = [columns] if isinstance(columns, str) else columns
            present = next(row_groups(files[0])).column_names
            for column in sorted(set(wanted or ()) - set(present)):
                hint = suggestion(column, present)
                raise InputError(f"The table {shown(name)} has no column {shown(column)}.{hint}")
            return pa.concat_tables(read_parquet(path, wanted) for path in files).to_pandas()

    def signals(
        self,
        *,
        gene: str | Iterable[str] | None = None,
        cpg: str | Iterable[str] | None = None,
        variant: str | Iterable[str] | None = None,
        region: str | None = None,
    ) -> pd.DataFrame:
        """The rows of the table "signals" that `hbiqtl show` finds. The rest is not read."""
        given = {"gene": gene, "cpg": cpg, "variant": variant, "region": region}
        values = {
            spec.name: typed_value(spec, given[spec.name])
            for spec in Search.specs()
            if given[spec.name] is not None
        }
        with as_input_errors():
            found = Finder(self._folder, Search(**values)).signals()
        # An empty list matches nothing, though an option that is absent lets all through.
        return (found[:0] if () in values.values() else found).to_pandas()

    def __repr__(self) -> str:
        return (
            f"Results in {self.path}\nCell types: {', '.join(self.cell_types)}\n"
            f"Tables: {', '.join(self.tables)}"
        )

    def _files(self) -> dict[str, list[Path]]:
        single = [*self.path.glob("[!.]*.parquet"), *self.path.glob("qc/[!.]*.parquet")]
        files = {path.relative_to(self.path).with_suffix("").as_posix(): [path] for path in single}
        files |= {name: sorted((self.path / name).glob("[!.]*.parquet")) for name in TABLES}
        return {name: paths for name, paths in files.items() if paths}
