"""A file's content as blocks of bytes, from any virtual offset.

A virtual offset is htslib's: a block's place in the file << 16 | a place in its content. An
uncompressed file counts as blocks of a fixed size, so that it can be indexed in the same way.
"""

import gzip
import os
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import deflate

from hbiqtl.errors import InputError
from hbiqtl.inputs.files import BGZF_END, first_bytes

BLOCK_SIZE = 0xFF00
_GLANCES = 300
_GZIP_MAGIC, _BGZF_TAG = b"\x1f\x8b", b"\x06\x00BC\x02\x00"
_BGZF_HEAD = _GZIP_MAGIC + b"\x08\x04\x00\x00\x00\x00\x00\xff" + _BGZF_TAG


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the file is cut short or damaged ({cause}). Copy or make it again.")


def no_line_end(path: Path) -> InputError:
    return InputError(
        f"{path}: the last line has no line end, so the file may be cut short. Copy it again or, "
        "if it is whole, add the line end."
    )


@dataclass(frozen=True)
class BlockFile:
    path: Path
    compression: Literal["none", "gzip", "bgzip"]

    @classmethod
    def open(cls, path: Path) -> "BlockFile":
        head = first_bytes(path)
        if not head.startswith(_GZIP_MAGIC):
            return cls(path, "none")
        if not head.endswith(_BGZF_TAG):
            return cls(path, "gzip")
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - len(BGZF_END)))
            if file.read() != BGZF_END:
                raise damaged(path, "it lacks bgzip's end-of-file marker")
        return cls(path, "bgzip")

    def blocks(self, begin: int = 0, end: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Each block's place in the file, and its content between two virtual offsets.

        Plain gzip can only be read from its first block, and its places are approximate.
        """
        with self.path.open("rb") as file:
            file.seek(begin >> 16)
            source = gzip.GzipFile(fileobj=file) if self.compression == "gzip" else file
            skip = begin & 0xFFFF
            while True:
                place = file.tell()
                if end is not None and place << 16 >= end:
                    return
                try:
                    if self.compression == "bgzip":
                        content = _read_bgzf_block(file)
                    else:
                        content = source.read(BLOCK_SIZE) or None
                except (deflate.DeflateError, zlib.error, EOFError, gzip.BadGzipFile) as error:
                    raise damaged(self.path, f"near byte {place:,}: {error}") from None
                if content is None:
                    return
                if end is not None and place == end >> 16:
                    content = content[: end & 0xFFFF]
                yield place, content[skip:] if skip else content
                skip = 0

    def content(self, begin: int = 0, end: int | None = None) -> Iterator[bytes]:
        return (content for _, content in self.blocks(begin, end))

    def first_words(self) -> Iterator[str]:
        """What lines start with at evenly spaced places: a glance at a text file's contigs."""
        if self.compression == "gzip":
            return
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            for place in range(0, size, max(size // _GLANCES, 1 << 12)):
                file.seek(place)
                content = file.read(1 << 16)
                if self.compression == "bgzip":
                    at = content.find(_BGZF_HEAD)
                    content = next(self.content((place + at) << 16), b"") if at >= 0 else b""
                if word := re.search(rb"\n([!-\"$-~]+)[ \t]", content):
                    yield word[1].decode()


def _read_bgzf_block(file: BinaryIO) -> bytes | None:
    head = file.read(len(_BGZF_HEAD) + 2)
    if not head:
        return None
    size = int.from_bytes(head[-2:], "little") + 1
    if head[10:-2] != _BGZF_TAG or size < len(BGZF_END):
        raise gzip.BadGzipFile("no bgzip block starts here")
    block = head + file.read(size - len(head))
    content_size = int.from_bytes(block[-4:], "little")
    if len(block) < size or content_size > 1 << 16:
        raise EOFError("a bgzip block is incomplete")
    if not content_size:
        # libdeflate is not called for empty content, so a zeroed length would pass unseen.
        return zlib.decompress(block, wbits=31)
    return bytes(deflate.gzip_decompress(block, content_size))


def write_bgzf(path: Path, pieces: Iterator[bytes], block_size: int = BLOCK_SIZE) -> BlockFile:
    with path.open("wb") as file:
        for piece in pieces:
            for start in range(0, len(piece), block_size):
                content = piece[start : start + block_size]
                packed = deflate.deflate_compress(content, 1)
                file.write(_BGZF_HEAD + struct.pack("<H", len(packed) + 25) + packed)
                file.write(struct.pack("<II", deflate.crc32(content), len(content)))
        file.write(BGZF_END)
    return BlockFile(path, "bgzip")
