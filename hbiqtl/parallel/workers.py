"""Worker processes on this machine, which start at once and never outlive their parent.

Each has a pipe of its own. The standard pools share one, and hang if a worker is killed while
it writes there; nor do they say how a worker died, or stop the others.
"""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from hbiqtl.errors import InputError, exit_on_sigterm

SECONDS_TO_TIDY_UP = 5


class _OpenFile(NamedTuple):
    link: Path
    inode: int
    offset: int


@contextlib.contextmanager
def local_results(
    work: Callable[[Any], Any], tasks: Sequence[Any], n_workers: int
) -> Iterator[Iterator[Any]]:
    """Start the workers and yield their results as they come. They are reaped on leaving."""
    # A fork inherits the imports and loaded kernels, which take a second. It is unsafe on
    # macOS, and where another thread may hold a lock. Arrow and OpenBLAS guard their own.
    forks = sys.platform == "linux" and threading.active_count() == 1
    context: Any = multiprocessing.get_context("fork" if forks else "spawn")
    files = _open_files() if forks else []
    workers: dict[Connection, BaseProcess] = {}
    try:
        for _ in range(n_workers):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(work, theirs, files), daemon=True)
            with theirs:
                process.start()
                workers[ours] = process
        yield _results(workers, tasks)
    finally:
        for process in workers.values():
            process.terminate()
        for pipe, process in workers.items():
            process.join(SECONDS_TO_TIDY_UP)
            process.kill()
            process.join()
            pipe.close()


def _results(workers: dict[Connection, BaseProcess], tasks: Sequence[Any]) -> Iterator[Any]:
    waiting, busy = list(reversed(tasks)), set()

    def feed(pipe: Connection) -> None:
        if waiting:
            busy.add(pipe)
            # A death shows when the reply is read.
            with contextlib.suppress(ConnectionError):
                pipe.send(waiting.pop())

    def replies() -> Iterator[Any]:
        while busy:
            ready: Any = wait(list(busy))[0]
            busy.remove(ready)
            try:
                result, error = ready.recv()
            except (EOFError, OSError):
                raise _death(workers[ready]) from None
            if error is not None:
                raise error
            feed(ready)
            yield result

    # Work starts now, not when the first result is asked for.
    for pipe in workers:
        feed(pipe)
    return replies()


def _death(process: BaseProcess) -> InputError:
    process.join()
    code = process.exitcode or 0
    how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
    cure = "Run the same command again"
    if code == -signal.SIGKILL:
        cure = f"It may have run out of memory. {cure}, with more memory or fewer --jobs"
    return InputError(f"A worker process died ({how}). {cure}; `fit` keeps its finished chunks.")


def _serve(work: Callable[[Any], Any], pipe: Connection, files: list[_OpenFile]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    exit_on_sigterm()
    gc.freeze()  # Collecting the parent's objects would copy the pages that hold them.
    _reopen(files)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    threadpool_limits(1)
    # For a BLAS that a task is the first to load.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_attempt(work, pipe.recv()))


def _attempt(work: Callable[[Any], Any], task: Any) -> tuple[Any, Exception | None]:
    try:
        return work(task), None
    except Exception as error:  # The parent raises it again.
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return None, error


def _die_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)


def _open_files() -> list[_OpenFile]:
    """Those that are open for reading only."""
    return [
        _OpenFile(link, link.stat().st_ino, os.lseek(int(link.name), 0, os.SEEK_CUR))
        for link in Path("/proc/self/fd").glob("*")
        if link.is_file() and link.lstat().st_mode & 0o600 == 0o400 and os.access(link, os.R_OK)
    ]


def _reopen(files: list[_OpenFile]) -> None:
    """Forks share their files' positions, so an inherited reader would read the wrong bytes."""
    for link, inode, offset in files:
        # Some libraries, such as matplotlib, close their own files in a fork.
        if link.exists() and link.stat().st_ino == inode:
            own = os.open(link, os.O_RDONLY)
            os.lseek(own, offset, os.SEEK_SET)
            os.dup2(own, int(link.name))
            os.close(own)
