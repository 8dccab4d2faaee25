"""The objects in an .rds or .RData file, from rdata's parser.

rdata's own entry point holds five copies of a matrix. Here it reads from the stream, and long
vectors go to a temporary file, which has no name and which only this process can read.
"""

import io
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from rdata.parser import CharFlags, RObject, RObjectType
from rdata.parser._parser import Parser

from hbiqtl.errors import InputError
from hbiqtl.inputs import files

MAX_HELD_BYTES = 1 << 15
"""Longer vectors of doubles go to the temporary file."""
_LATIN_1 = int(CharFlags.LATIN1)


class Spool:
    def __init__(self, path: Path) -> None:
        self.path, self.file = path, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.raw.close)

    def add(self, data: bytes) -> None:
        try:
            self.file.write(data)
            self.file.flush()
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be unpacked in {tempfile.gettempdir()} ({error.strerror}). "
                "Set TMPDIR to a folder with room for 8 bytes a value."
            ) from None


@dataclass(frozen=True)
class Spooled:
    """A vector of doubles that is read by slices."""

    spool: Spool
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.length)
        data = os.pread(self.spool.file.fileno(), 8 * (stop - start), self.offset + 8 * start)
        return np.frombuffer(data, ">f8").astype(np.float64)

    def __iter__(self) -> Iterator[float]:
        return iter(self[:])


class _StreamParser(Parser):
    def __init__(self, path: Path, stream: BinaryIO) -> None:
        super().__init__()
        self._stream, self._spool = stream, Spool(path)
        self._ahead: int | None = None

    def parse_string(self, length: int) -> bytes:
        if length > files.BLOCK_BYTES:  # A damaged length must not be allocated at once.
            return b"".join(map(self.parse_string, _block_sizes(length)))
        if len(data := self._stream.read(max(length, 0))) != length:
            raise EOFError("it ends inside an object")
        return data

    def parse_int(self) -> int:
        ahead, self._ahead = self._ahead, None
        return int.from_bytes(self.parse_string(4), signed=True) if ahead is None else ahead

    def parse_double_array(self) -> Any:
        if (length := self.parse_int()) == -1:  # Over 2^31 values.
            length = int.from_bytes(self.parse_string(8))
        if 8 * length <= MAX_HELD_BYTES:
            return self._parse_array_values(np.float64, length)
        vector = Spooled(self._spool, self._spool.file.tell(), length)
        for size in _block_sizes(8 * length):
            self._spool.add(self.parse_string(size))
        return vector

    def _parse_array_values(self, dtype: Any, length: int) -> np.ndarray:
        stored = np.dtype(dtype).newbyteorder(">")
        return np.frombuffer(self.parse_string(length * stored.itemsize), stored).astype(dtype)

    def _parse_vector_value(self, *references: Any) -> Any:
        """Text comes as one Arrow array, since an object for each string is slow and large."""
        length = self.parse_int()
        self._ahead = self.parse_int() if length else None
        if self._ahead is not None and self._ahead & 0xFF == RObjectType.CHAR.value:
            return pa.array((self._parse_text() for _ in range(length)), pa.binary())
        return [self.parse_R_object(*references) for _ in range(length)]

    def _parse_text(self) -> bytes | None:
        flags, length = self.parse_int() >> 12, self.parse_int()
        text = None if length == -1 else self.parse_string(length)
        return text.decode("latin-1").encode() if text and flags & _LATIN_1 else text


def _block_sizes(size: int) -> Iterator[int]:
    return (min(files.BLOCK_BYTES, size - done) for done in range(0, size, files.BLOCK_BYTES))


def read_objects(path: Path) -> dict[str, RObject]:
    """By name. The one object of an .rds file has the empty name."""
    with files.unpacked(path) as (_, content):
        stream = io.BufferedReader(content, 1 << 16)  # type: ignore[type-var]
        magic = stream.read(2)
        if is_workspace := magic == b"RD":
            magic = stream.read(5)[3:]
        if magic != b"X\n":
            raise InputError(
                f"{path}: is in R's text format. Save it again without ascii = TRUE, as in "
                'saveRDS(x, "x.rds").'
            )
        root = _StreamParser(path, stream).parse_all().object
        # This also reaches the checksum of a compressed file.
        if stream.read(1):
            raise ValueError("there is more after its last object")
    return named(root) if is_workspace else {"": root}


def named(pairs: RObject | None) -> dict[str, RObject]:
    """An object's attributes, or a workspace's objects."""
    found = {}
    while pairs is not None and pairs.tag is not None:
        symbol = pairs.tag.referenced_object or pairs.tag
        found[symbol.value.value.decode(errors="replace")], pairs = pairs.value
    return found
