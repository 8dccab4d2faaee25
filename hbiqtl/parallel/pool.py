"""The workers on this machine: joblib's pool, which stays up from one call to the next."""

import collections
import contextlib
import itertools
import logging
import multiprocessing
import os
import pickle
import queue
import re
import shutil
import signal
import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import resource_tracker, util
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError
from hbiqtl.parallel import worker

_ready = threading.Event()  # A worker of the present pool has answered.


def pool_size() -> int:
    return len(_workers())


def stop_pool() -> None:
    if _workers():
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def _workers() -> list[multiprocessing.process.BaseProcess]:
    return [child for child in multiprocessing.active_children() if "LokyProcess" in child.name]


@contextlib.contextmanager
def local_results(
    work: Callable[[Any], Any], tasks: Sequence[Any], n_workers: int, parent_helps: bool
) -> Iterator[Iterator[Any]]:
    """Start on the tasks now, and yield their results as they come.

    parent_helps: until the workers are up, do tasks here, so that a small job never waits.
    """
    if not _workers():
        _ready.clear()
    feeder = _Feeder(work, tasks, n_workers)
    try:
        feeder.start()
        feeder.launched.wait()
        yield feeder.results(parent_helps)
    finally:
        feeder.cancel()


class _Feeder(threading.Thread):
    """Drives joblib. In the main thread, Ctrl-C would make it kill workers before they tidy up."""

    def __init__(self, work: Callable[[Any], Any], tasks: Sequence[Any], n_workers: int) -> None:
        super().__init__(daemon=True)
        self.work, self.waiting, self.n_workers = work, collections.deque(tasks), n_workers
        self.unanswered = len(tasks)
        self.launched = threading.Event()
        self.replies: queue.SimpleQueue[bytes | Path | Exception] = queue.SimpleQueue()
        self.folder = Path.cwd()
        self.long_replies = Path(tempfile.gettempdir(), f"hbiqtl-{uuid.uuid4().hex}")

    def run(self) -> None:
        try:
            self._feed()
        except Exception as error:
            self.replies.put(error)
        finally:
            self.launched.set()

    def _feed(self) -> None:
        import joblib

        # It restarts a worker that has grown by 300 MB, and waits for tasks before it resizes.
        warnings.filterwarnings("ignore", "A worker stopped while|Trying to resize an executor")
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            parallel = joblib.Parallel(
                self.n_workers,
                return_as="generator_unordered",
                batch_size=1,
                initializer=worker.start,
                initargs=(os.getpid(),),
            )
        # Workers inherit this thread's mask, and so are quiet even while they start. The
        # tracker comes first, because starting it clears the mask.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        if not _ready.is_set():
            # A child of multiprocessing would wait for its idle workers before it exits.
            util.Finalize(None, stop_pool, exitpriority=100)
            first_answer = parallel([joblib.delayed(os.getpid)()])
            self.launched.set()
            list(first_answer)
            _ready.set()
        self.launched.set()
        attempt = joblib.delayed(worker.attempt)
        orders = (pickle.dumps((self.work, task)) for task in self._take())
        for reply in parallel(attempt(order, self.folder, self.long_replies) for order in orders):
            self.replies.put(reply)

    def _take(self, until: threading.Event | None = None) -> Iterator[Any]:
        with contextlib.suppress(IndexError):
            while not (until and until.is_set()):
                yield self.waiting.popleft()

    def results(self, parent_helps: bool) -> Iterator[Any]:
        own = map(self.work, self._take(until=_ready) if parent_helps else ())
        theirs = map(_opened, iter(self.replies.get, None))
        for result in itertools.islice(itertools.chain(own, theirs), self.unanswered):
            self.unanswered -= 1
            yield result

    def cancel(self) -> None:
        self.waiting.clear()
        if self.unanswered:
            try:
                while self.is_alive():
                    for process in _workers():
                        process.terminate()
                    self.join(0.05)
            finally:
                stop_pool()
        shutil.rmtree(self.long_replies, ignore_errors=True)


def _opened(message: bytes | Path | Exception) -> Any:
    from joblib.externals.loky import BrokenProcessPool

    if isinstance(message, BrokenProcessPool):
        raise _death(message)
    if isinstance(message, Exception):
        raise message
    if isinstance(message, Path):
        path, message = message, message.read_bytes()
        path.unlink()
    reply: worker.Reply = pickle.loads(message)
    for record in reply.records:
        if (log := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            log.handle(record)
    if reply.error is not None:
        raise reply.error
    return reply.result


def _death(error: Exception) -> InputError:
    how, cure = "", "Run the same command again"
    if code := re.search(r"\((-?[0-9]+)\)", str(error)):  # joblib has it in words only.
        status = int(code[1])
        how = f" (exit status {status})"
        if status < 0:
            how = f" (signal {-status}, {signal.strsignal(-status)})"
        if status == -signal.SIGKILL:
            cure = f"It may have run out of memory. {cure}, with more memory or fewer --jobs"
    return InputError(f"A worker process died{how}. {cure}; finished chunks are kept.")
