"""Files that appear whole or not at all."""

import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError

PARTIAL_PREFIX = ".partial-"
"""Parquet readers skip names that start with a dot."""
OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_path(path: Path, private: bool = False, replace: bool = True) -> Iterator[Path]:
    """Yield a temporary name, with the same ending, that becomes `path` on success.

    private: the file holds or names individuals, so only its owner may ever read it.
    replace: whether a file that has the name by then may be replaced.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The end of the name is enough, and the whole might be too long with the prefix.
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}-{path.name[-50:]}")
    try:
        with writing_to(path, partial):
            if private:
                partial.touch(mode=0o600)
            yield partial
            if not replace:
                require_absent(path)
            partial.replace(path)
    finally:
        with suppress(OSError):  # Let the error that came first be the one that is shown.
            partial.unlink()


def require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path}: exists. Choose another --out, or give --overwrite.")


@contextmanager
def writing_to(path: Path, partial: Path) -> Iterator[None]:
    """Make errors name `path`: a full disk's name no file, and others a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            error.errno = _lack_of_space(partial)
        if error.filename is None:
            ours = error.errno in OUT_OF_SPACE or str(partial) in str(error)
        else:
            ours = str(error.filename).startswith(str(partial))
        if ours and error.errno:
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise


def _lack_of_space(partial: Path) -> int | None:
    """htslib does not say why a write failed, so try another in the same place."""
    try:
        with (partial / ".trial" if partial.is_dir() else partial).open("ab") as file:
            file.write(bytes(2**20))
    except OSError as error:
        return error.errno if error.errno in OUT_OF_SPACE else None
    return None


def write_json(path: Path, record: Any, private: bool = False) -> None:
    with atomic_path(path, private) as partial:
        partial.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: the record is damaged ({error}). Delete it.") from None
