"""What runs inside a local worker."""

import atexit
import gc
import importlib
import logging
import os
import pickle
import queue
import select
import signal
import sys
import threading
import time
import traceback
import uuid
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any, NamedTuple

from hbiqtl.errors import InputError, leave_if_stopped

SECONDS_TO_TIDY_UP = 5
# joblib's workers share one pipe, and it hangs if one is killed halfway through a message. The
# system never splits a message this short; a longer reply goes through a file.
MAX_REPLY_BYTES = select.PIPE_BUF // 2

_busy, _stopped = threading.Event(), threading.Event()
_records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()


class Reply(NamedTuple):
    result: Any
    error: Exception | None
    records: list[logging.LogRecord]


def start(parent: int) -> None:
    """SIGINT stays blocked, as the worker was born: Ctrl-C is the parent's to handle."""
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    sys.unraisablehook = leave_if_stopped
    signal.signal(signal.SIGTERM, _stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    os.environ.setdefault("PYTHONFAULTHANDLER", "")  # The parent reports a crash, once.
    atexit.register(os._exit, 0)  # Taking the libraries apart would keep the parent waiting.
    log = logging.getLogger("hbiqtl")
    log.addHandler(QueueHandler(_records))
    log.setLevel(logging.INFO)
    _load_libraries()


def _load_libraries() -> None:
    """Most of a first task's delay, which can pass while the parent is still reading."""
    gc.disable()
    try:
        for name in ("pandas", "pyarrow.parquet", "hbiqtl.accelerate"):
            importlib.import_module(name)
    except (ImportError, MemoryError, OSError):
        pass  # The first task meets the same error, and can report it.
    gc.freeze()
    gc.set_threshold(50_000)  # Loading kernels makes many objects and no garbage.
    gc.enable()


def attempt(order: bytes, folder: Path, replies: Path) -> bytes | Path:
    """Do a task in the caller's working folder. An error is returned, and raised by the parent."""
    result: Any = None
    error: Exception | None = None
    try:
        try:
            _busy.set()
            if _stopped.is_set():
                raise SystemExit
            os.chdir(folder)
            work, task = pickle.loads(order)
            result = work(task)
        finally:
            _busy.clear()
    except SystemExit:
        error = InputError("A worker process was stopped (SIGTERM). Run the same command again.")
    except Exception as failure:
        error = failure
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
    reply = pickle.dumps(Reply(result, error, [_records.get() for _ in range(_records.qsize())]))
    if len(reply) <= MAX_REPLY_BYTES or error is not None:  # The error may be a full disk.
        return reply
    replies.mkdir(mode=0o700, exist_ok=True)
    path = replies / uuid.uuid4().hex
    try:
        path.write_bytes(reply)
    except OSError as failure:
        raise OSError(failure.errno, failure.strerror, str(replies.parent)) from None
    return path


def _stop(number: int, frame: Any) -> None:
    """Unwind the task, so that its partial files go. To exit would get the others killed."""
    signal.signal(number, signal.SIG_IGN)
    _stopped.set()
    if not _busy.is_set():
        return
    if sys.exception() is None:
        raise SystemExit
    # It is tidying up after an error of its own, and must finish. The parent will signal again.
    signal.signal(number, _stop)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        if _stopped.wait(0.1):
            time.sleep(SECONDS_TO_TIDY_UP)
            break
    os._exit(1)
