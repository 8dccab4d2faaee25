"""Refusals that the formats share."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import deflate
import pysam

from hbiqtl.errors import InputError

_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    deflate.DeflateError,
    pysam.SamtoolsError,
)


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the file is cut short or damaged ({cause}). Copy or make it again.")


def no_line_end(path: Path) -> InputError:
    return InputError(
        f"{path}: the last line has no line end, so the file may be cut short. Copy it again or, "
        "if it is whole, add the line end."
    )


@contextmanager
def reading(path: Path, where: str = "") -> Iterator[None]:
    """Turn a library's failure to read the file into our error."""
    try:
        yield
    except Exception as error:
        # cyvcf2 raises nothing more specific than Exception itself.
        if isinstance(error, _READ_ERRORS) or type(error) is Exception:
            raise damaged(path, f"{where}{error}") from None
        raise


def require_distinct(path: Path, samples: Sequence[str]) -> None:
    for sample, count in Counter(samples).most_common(1):
        if count > 1:
            raise InputError(f"{path}: sample {sample!r} appears {count} times. Keep one of them.")
