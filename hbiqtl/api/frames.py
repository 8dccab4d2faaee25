"""Data frames as inputs. Each is saved as a Parquet file, and from then on is like any other.

The copies lie beside the results, in OUT.inputs. The results folder may be shared, and the cache
may be deleted, so neither would do.
"""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs.fields import first_repeat
from hbiqtl.store.atomic import atomic_path

_GROUP_CELLS = 1 << 24


class SavedFrames:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.new: set[Path] = set()

    def save(self, name: str, given: pd.DataFrame) -> Path:
        """The content names the file, so the same frame is the same input in any later call."""
        frame = _plain(name, given)
        path = self.folder / _digest(frame) / f"{name}.parquet"
        if not path.exists():
            for folder in (self.folder, path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.new.add(path)
            with atomic_path(path, private=True) as partial:
                _write(name, frame, partial)
        return path


@contextmanager
def kept_beside(results: Path) -> Iterator[SavedFrames]:
    """Copies that a failed call made, or that only replaced results needed, are deleted."""
    results = results.resolve()
    saved = SavedFrames(results.with_name(results.name + ".inputs"))
    released = _recorded(results, saved.folder)
    try:
        yield saved
    except InputError:
        released |= saved.new
        raise
    finally:
        for path in released - _recorded(results, saved.folder):
            path.unlink(missing_ok=True)
            with suppress(OSError):  # They are not empty.
                path.parent.rmdir()
                saved.folder.rmdir()


@contextmanager
def for_one_call() -> Iterator[SavedFrames]:
    with tempfile.TemporaryDirectory() as folder:
        yield SavedFrames(Path(folder))


def _recorded(results: Path, folder: Path) -> set[Path]:
    records = [*results.glob("run.json"), *results.glob("stages/*.json")]
    text = "".join(path.read_text(encoding="utf-8", errors="replace") for path in records)
    return {p for p in folder.glob("*/*.parquet") if f"{p.parent.name}/{p.name}" in text}


def _plain(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """With the index as its first columns, unless that only counts the rows."""
    if frame.columns.nlevels > 1:
        raise InputError(f"{name}: the data frame has several levels of column names. Keep one.")
    frame = frame.rename(columns=str)
    if repeated := first_repeat(frame.columns):
        raise InputError(f"{name}: the data frame has two columns named {shown(repeated)}.")
    index, frame = frame.index, frame.set_axis(pd.RangeIndex(len(frame)))
    if index.name is not None or not index.equals(frame.index):
        labels = [
            f"__index_level_{i}__" if label is None or str(label) in frame else str(label)
            for i, label in enumerate(index.names)
        ]
        levels = {label: index.get_level_values(i) for i, label in enumerate(labels)}
        frame = pd.concat([pd.DataFrame(levels), frame], axis=1)
    for column, kind in frame.dtypes.items():
        # Parquet takes no mixture of numbers and words, and only words stay categories in it.
        if isinstance(kind, pd.CategoricalDtype):
            frame[column] = frame[column].astype("string").astype("category")
        elif pd.api.types.is_string_dtype(kind):
            frame[column] = frame[column].astype("string")
    return frame


def _digest(frame: pd.DataFrame) -> str:
    """Parquet's bytes would change with the version of pyarrow."""
    digest = xxhash.xxh3_128(json.dumps([[n, str(k)] for n, k in frame.dtypes.items()]).encode())
    for _, column in frame.items():
        digest.update(pd.util.hash_pandas_object(column, index=False).to_numpy().tobytes())
    return digest.hexdigest()


def _write(name: str, frame: pd.DataFrame, path: Path) -> None:
    size = _GROUP_CELLS // max(frame.shape[1], 1) + 1
    try:
        schema = pa.Schema.from_pandas(frame, preserve_index=False).remove_metadata()
        with pq.ParquetWriter(
            path, schema, use_dictionary=False, compression="none", write_page_checksum=True
        ) as writer:
            for start in range(0, len(frame), size):
                rows = frame.iloc[start : start + size]
                writer.write_table(pa.Table.from_pandas(rows, schema, False, nthreads=1))
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"{name}: the data frame is not of numbers and text ({error}).") from None
