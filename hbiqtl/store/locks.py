"""Locks between jobs, which the system releases when a job is killed."""

import errno
import fcntl
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import psutil

from hbiqtl.errors import InputError

log = logging.getLogger(__name__)

SECONDS_TO_WAIT_SILENTLY = 2
# The mount options with which Lustre and NFS grant a lock without asking the other nodes.
LOCAL_LOCKS = {"localflock", "nolock", "local_lock=flock", "local_lock=all"}

_held: set[tuple[int, Path]] = set()


@contextmanager
def exclusive(path: Path, purpose: str) -> Iterator[None]:
    """Say so when the wait is long. A thread may take a lock that it already holds."""
    holder = threading.get_ident(), path.resolve()
    if holder in _held:
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            _lock(file, purpose)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise InputError(
                f"{path.parent}: this file system gives no locks (flock: {error.strerror}), which "
                "keep jobs from spoiling each other's files. Put --out and --cache on another, "
                "or ask for it to be mounted with flock."
            ) from None
        try:
            _held.add(holder)
            yield
        finally:
            _held.discard(holder)


def _lock(file: TextIO, purpose: str) -> None:
    patience = time.monotonic() + SECONDS_TO_WAIT_SILENTLY
    while time.monotonic() < patience:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
    log.info("Waiting for another job to %s", purpose)
    fcntl.flock(file, fcntl.LOCK_EX)


def require_locks_between_nodes(folder: Path) -> None:
    """Without them, a shard that overwrites could delete the chunks of one that already has."""
    mounts = {Path(mount.mountpoint): mount.opts for mount in psutil.disk_partitions(all=True)}
    place = folder.resolve()
    options = next((mounts[above] for above in (place, *place.parents) if above in mounts), "")
    if local := LOCAL_LOCKS.intersection(options.split(",")):
        raise InputError(
            f"{folder}: locks hold within one node only here (mounted with {min(local)}), so "
            "--overwrite is unsafe with --shard. Delete the old run, and leave --overwrite out."
        )
