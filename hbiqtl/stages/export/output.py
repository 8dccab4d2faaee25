"""The bytes of an export's file.

Compressed files are BGZF, which every gzip reader takes and tabix can index. Its blocks are made
here because htslib's writer does not say why a write failed.
"""

import struct
import zlib
from pathlib import Path

_BLOCK_START = bytes.fromhex("1f8b08040000000000ff060042430200")
_BLOCK_BYTES = 65_280


def encoded(text: bytes, out: Path) -> bytes:
    """As the file `out` holds it. Such parts can be put end to end, before `ending`."""
    if not _is_compressed(out):
        return text
    return b"".join(_block(text[i : i + _BLOCK_BYTES]) for i in range(0, len(text), _BLOCK_BYTES))


def ending(out: Path) -> bytes:
    return _block(b"") if _is_compressed(out) else b""


def _is_compressed(out: Path) -> bool:
    return out.suffix in (".gz", ".bgz")


def _block(text: bytes) -> bytes:
    # Digits compress little better at the slower levels. gzip's own header is 10 bytes long.
    member = zlib.compress(text, 1, wbits=31)[10:]
    return _BLOCK_START + struct.pack("<H", len(_BLOCK_START) + len(member) + 1) + member
