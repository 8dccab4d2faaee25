"""A matrix or data frame that R saved, as a table like any other."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rdata.parser import RObject, RObjectType

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.columnar import Columnar
from hbiqtl.inputs.r_objects import named, read_objects

_ATOMIC = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL, RObjectType.STR)
_TO_TABLE = {
    "MethylSet": "minfi::getBeta({})",
    "RatioSet": "minfi::getBeta({})",
    "RGChannelSet": "minfi::getBeta(minfi::preprocessNoob({}))",
    "SummarizedExperiment": "SummarizedExperiment::assay({})",
    "ExpressionSet": "Biobase::exprs({})",
    "Matrix": "as.matrix({})",
    "list": "{}$NAME",
    "": "as.data.frame({})",
}
"""The R that gets a table from an object, by a part of its class's name."""
_in_use: WeakValueDictionary[Any, "RTable"] = WeakValueDictionary()


class _Column(NamedTuple):
    values: Any
    """Anything whose slices Arrow takes."""
    start: int = 0
    """A matrix's columns lie end to end in one vector."""


class RTable(Columnar):
    def __init__(self, path: Path) -> None:
        name, table = _only_table(path, read_objects(path))
        attributes = named(table.attributes)
        read = _frame if "data.frame" in _classes(table) else _matrix
        n_rows, row_names, names, self._columns = read(path, name or "x", table, attributes)
        if row_names is not None:
            names, self._columns = ["", *names], [_Column(row_names), *self._columns]
        is_factor = [isinstance(column.values, pa.DictionaryArray) for column in self._columns]
        super().__init__(path, names, n_rows, is_factor)

    def batches(self, size: int, columns: Sequence[int], threads: int) -> Iterator[list[pa.Array]]:
        chosen = [self._columns[column] for column in columns]
        for first in range(0, self.n_rows, size):
            stop = min(first + size, self.n_rows)
            # R's NA is a signalling NaN, which must not reach NumPy's arithmetic.
            yield [pa.array(v[at + first : at + stop], from_pandas=True) for v, at in chosen]


def open_r_table(path: Path) -> RTable:
    """R writes the names after the values, so even the head costs the whole file: share it."""
    status = path.stat()
    key = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    try:
        table = _in_use[key] = _in_use.get(key) or RTable(path)
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:  # rdata has no error of its own, and fails in any way.
        raise InputError(
            f"{path}: is corrupt, or holds an R object that cannot be read ({error}). In R, save "
            'the table alone: saveRDS(x, "table.rds")'
        ) from None
    return table


Contents = tuple[int, Any, list[str], list[_Column]]
"""The number of rows, their names if they have any, and the columns' names and values."""


def _matrix(path: Path, name: str, matrix: RObject, attributes: dict[str, RObject]) -> Contents:
    n_rows, n_columns = map(int, attributes["dim"].value)
    rows, columns = attributes["dimnames"].value if "dimnames" in attributes else (None, None)
    if not (names := _words(columns)):
        raise InputError(f"{path}: its matrix has no column names. In R, set colnames({name}).")
    values = _values(matrix)
    if len(values) != n_rows * n_columns or len(names) != n_columns:
        raise ValueError("its matrix does not have the size that it states")
    row_names = None if rows is None or rows.value is None else _values(rows)
    if row_names is not None and len(row_names) != n_rows:
        raise ValueError("its rows and their names differ in number")
    return n_rows, row_names, names, [_Column(values, i * n_rows) for i in range(n_columns)]


def _frame(path: Path, name: str, frame: RObject, attributes: dict[str, RObject]) -> Contents:
    names, row_names = _words(attributes.get("names")), _values(attributes["row.names"])
    n_rows = len(row_names)
    # Rows that are only numbered are stored as NA and their count.
    if n_rows == 2 and np.ma.is_masked(row_names[0]):
        n_rows, row_names = abs(int(row_names[1])), None
    columns = []
    for heading, column in zip(names, frame.value, strict=True):
        if column.info.type not in _ATOMIC or len(column.value) != n_rows:
            raise InputError(
                f"{path}: column {shown(heading)} is a list or a table, not one value a row. In R, "
                f"remove it: {name}[[{shown(heading)}]] <- NULL"
            )
        columns.append(_Column(_values(column)))
    return n_rows, row_names, names, columns


def _values(vector: RObject) -> Any:
    values, classes = vector.value, _classes(vector)
    if isinstance(values, list):  # Text that R had yet to make from numbers.
        return pa.array([one.value for one in values], pa.binary())
    if "factor" in classes:
        levels = _values(named(vector.attributes)["levels"])
        return pa.DictionaryArray.from_arrays(pa.array(values - 1), levels)
    if "integer64" in classes:  # data.table's long IDs, in the bits of doubles.
        return np.ma.masked_equal(values[:].view(np.int64), -(2**63))
    if "Date" in classes:
        days = pc.floor(pa.array(values[:], from_pandas=True))
        return days.cast(pa.int32(), safe=False).cast(pa.date32())
    return values


def _words(vector: RObject | None) -> list[str]:
    if vector is None or vector.info.type != RObjectType.STR:
        return []
    return [(word or b"").decode(errors="replace") for word in _values(vector).to_pylist()]


def _classes(one: RObject) -> list[str]:
    return _words(named(one.attributes).get("class"))


def _is_table(one: RObject) -> bool:
    if one.info.type == RObjectType.VEC:
        return "data.frame" in _classes(one)
    shape = named(one.attributes).get("dim")
    return one.info.type in _ATOMIC and shape is not None and len(shape.value) == 2


def _kind(one: RObject) -> str:
    if one.info.type in _ATOMIC:
        return "matrix" if _is_table(one) else "vector"
    return next(iter(_classes(one)), "list" if one.info.type == RObjectType.VEC else "object")


def _only_table(path: Path, objects: dict[str, RObject]) -> tuple[str, RObject]:
    """A workspace may hold other things too, but nothing else that could be meant."""
    likely = {n: o for n, o in objects.items() if _is_table(o) or o.info.type == RObjectType.S4}
    likely = likely or objects
    if len(likely) != 1:
        seen = examples([f"{name} ({_kind(one)})" for name, one in likely.items()], 10)
        raise InputError(
            f"{path}: should hold one matrix or data frame, but has {seen}. In R, save the one "
            'that you mean: saveRDS(NAME, "table.rds")'
        )
    ((name, one),) = likely.items()
    if not _is_table(one):
        cure = next(code for part, code in _TO_TABLE.items() if part in _kind(one))
        raise InputError(
            f"{path}: holds an R {shown(_kind(one))}, not a matrix or data frame. In R, save its "
            f'table: saveRDS({cure.format(name or "x")}, "table.rds")'
        )
    return name, one
