"""Opening a file, compressed or not."""

import bz2
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import pyarrow as pa

from hbiqtl.errors import InputError

BLOCK_BYTES = 1 << 22
MAX_LINE = 1 << 27
BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}


def first_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is a folder or a pipe; give a regular file.")
    try:
        with path.open("rb") as raw:
            return raw.read(16)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None


def text_blocks(path: Path, size: int) -> Iterator[str]:
    """Whole lines with LF ends, about `size` characters at a time."""
    with _opened(path) as (_, text):
        while block := text.read(size):
            rest = text.readline(MAX_LINE)
            if len(rest) == MAX_LINE:
                raise InputError(f"{path}: has a line of over 128 MB, so it is not a table.")
            if "\0" in (block := block + rest):
                raise InputError(f"{path}: has NUL bytes, so it is damaged or not UTF-8 text.")
            yield block


def lines(path: Path) -> Iterator[str]:
    """Each line, with its line end."""
    for block in text_blocks(path, 1 << 16):
        yield from io.StringIO(block)


def estimated_lines(path: Path) -> int:
    """Exact for a small file; otherwise scaled up from its first megabytes."""
    size = path.stat().st_size
    with _opened(path) as (raw, text):
        count = 0
        while raw.tell() < BLOCK_BYTES // 2 or count < 50 or raw.tell() == size:
            if not (some := text.readlines(1 << 18)):
                return count
            count += len(some)
        return round(count * size / raw.tell())


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, TextIO]]:
    try:
        with unpacked(path) as (raw, content), io.TextIOWrapper(content, "utf-8-sig") as text:
            yield raw, text
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it again as UTF-8.") from None


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """The file, and its content."""
    magic = first_bytes(path)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: is a workbook or zip archive; save the table as CSV or TSV.")
    opener = next((o for m, o in _DECOMPRESSORS.items() if magic.startswith(m)), None)
    try:
        with path.open("rb") as raw:
            if magic[:4] == BGZF_END[:4] and magic[12:14] == b"BC":
                _require_bgzf_end(raw)
            with opener(raw) if opener else raw as content:
                yield raw, content
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path}: is cut short or corrupt ({error}). Copy it again.") from None


def _require_bgzf_end(raw: BinaryIO) -> None:
    # Cut between two blocks, bgzip's output is still valid gzip.
    raw.seek(max(raw.seek(0, os.SEEK_END) - len(BGZF_END), 0))
    if raw.read() != BGZF_END:
        raise EOFError("bgzip's end marker is absent")
    raw.seek(0)
