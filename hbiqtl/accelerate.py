"""The one numba decorator, with a compile cache that is safe on a shared file system."""

import atexit
import contextlib
import fcntl
import functools
import hashlib
import inspect
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numba
from llvmlite import binding
from numba.core import event


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use. Division by zero gives inf; NaN checks still work."""
    # A kernel is made of code from its own layer only, such as hbiqtl.models.
    layer = sys.modules[".".join(function.__module__.split(".")[:2])]
    folder = _cache_folder() / _source_digest(Path(inspect.getfile(layer)).parent)
    folder.mkdir(exist_ok=True)
    options: dict[str, Any] = {
        "cache": True,
        "nogil": True,
        "no_cfunc_wrapper": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract"},
    }
    config: Any = numba.config
    previous, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        dispatcher: Any = numba.njit(function, **options)
    finally:
        config.CACHE_DIR = previous
    _SAVING.folders[function] = folder
    return dispatcher


class _SavingLock(event.Listener, threading.local):
    """Holds a file lock from the end of a kernel's compilation until numba has saved it.

    numba saves without a lock, and two first writers can swap each other's entries. Readers
    need none, so hundreds of jobs do not queue for a kernel that is saved.
    """

    folders: ClassVar[dict[Callable[..., Any], Path]] = {}

    def __init__(self) -> None:
        self.turns: list[contextlib.ExitStack] = []

    def on_start(self, happened: event.Event) -> None:
        if happened.kind == "numba:compiler_lock":
            self.turns.append(contextlib.ExitStack())

    def on_end(self, happened: event.Event) -> None:
        if not self.turns:
            return
        if happened.kind == "numba:compiler_lock":
            self.turns.pop().close()
        elif folder := self.folders.get(happened.data["dispatcher"].py_func):
            self.turns[-1].enter_context(_saving_in(folder))


@contextlib.contextmanager
def _saving_in(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)  # The user may have cleared the cache meanwhile.
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    if isinstance(error := sys.exception(), OSError):
        error.filename = str(folder)  # A failed write names no file.


_SAVING = _SavingLock()
event.register("numba:compile", _SAVING)
event.register("numba:compiler_lock", _SAVING)


@functools.cache
def _source_digest(folder: Path) -> str:
    """numba overlooks edits to imported code, and reuses its files' names after other edits."""
    files = [Path(__file__), *sorted(folder.rglob("*.py"))]
    stamps = [numba.__version__, sys.version, *((path, path.stat().st_mtime_ns) for path in files)]
    return _digest(repr(stamps).encode() + b"".join(map(Path.read_bytes, files)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


@functools.cache
def _cache_folder() -> Path:
    cpu = binding.get_host_cpu_name() + binding.get_host_cpu_features().flatten()
    name = "kernels-" + _digest(cpu.encode())
    for parent in _candidate_folders():
        try:
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The cache holds code that we will run, so another user's folder will not do.
            if parent.stat().st_uid == os.getuid():
                (parent / name).mkdir(mode=0o700, exist_ok=True)
                with tempfile.TemporaryFile(dir=parent / name) as probe:
                    probe.write(b"A home folder may be over its quota.")
                    fcntl.flock(probe, fcntl.LOCK_EX)  # Some file systems have no locks.
                return parent / name
        except OSError:
            continue
    scratch = tempfile.mkdtemp(prefix="hbiqtl-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return Path(scratch)


def _candidate_folders() -> Iterator[Path]:
    for variable, below in (
        ("NUMBA_CACHE_DIR", "hbiqtl"),
        ("XDG_CACHE_HOME", "hbiqtl"),
        ("HOME", ".cache/hbiqtl"),
    ):
        if os.environ.get(variable):
            yield Path(os.environ[variable], below)
    yield Path(tempfile.gettempdir(), f"hbiqtl-{os.getuid()}")
