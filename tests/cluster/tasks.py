"""Work for the pool's tests, in a module that any worker can import."""

import logging
import os
import sys
import time
from pathlib import Path

import numpy  # noqa: F401  Loads a BLAS.
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from hbiqtl.errors import InputError, exit_on_sigterm
from hbiqtl.parallel.tasks import in_background, run_tasks
from hbiqtl.settings.common import Resources
from tests.jobs import wait_for


def square(number):
    threads = max(pool["num_threads"] for pool in threadpool_info())
    return number, number**2, os.getpid(), threads


def fail(task):
    if task == "input":
        raise InputError("beta.tsv: bad.")
    if task == "system":
        raise OSError(28, "No space left on device", "run")
    if task == "exit":
        os._exit(3)
    return task


def say(text):
    logging.getLogger("hbiqtl.test").info("%s", text)
    return text * 100_000


def meet(task):
    """Returns only once `count` processes are in it."""
    folder, count = task
    (folder / str(os.getpid())).touch()
    wait_for(lambda: len(list(folder.iterdir())) >= count)
    return os.getpid()


def write_slowly(path):
    try:
        path.touch()
        time.sleep(100)
    finally:
        path.unlink()


def fail_and_tidy(task):
    """The second fails while the first is still tidying up after its own failure."""
    path, is_first = task
    if not is_first:
        wait_for(path.exists)
        raise InputError("beta.tsv: bad.")
    try:
        raise OSError(28, "No space left on device")
    finally:
        path.touch()
        time.sleep(1)
        path.unlink()


def stoppable(folder):
    exit_on_sigterm()
    try:
        paths = [folder / name for name in "abcdef"]
        with in_background(write_slowly, paths, Resources(jobs=2)) as results:
            print("started", flush=True)
            list(results)
    except KeyboardInterrupt:
        sys.exit(130)


def check_relative_path(folder, address):
    os.chdir(folder)
    dask = Resources(scheduler=address)
    assert list(run_tasks(Path.read_text, [Path("letters")], dask, "Test")) == ["abc"]
    with pytest.raises(InputError, match=r"beta\.tsv: bad"):
        list(run_tasks(fail, ["input"], dask, "Test"))


def check_squares(jobs):
    os.environ["OPENBLAS_NUM_THREADS"] = "2"
    with threadpool_limits(2):
        results = sorted(run_tasks(square, range(30), Resources(jobs=jobs), "Test"))
        assert square(0)[3] == 2, "the caller's own limit comes back"
    assert [result[:2] for result in results] == [(n, n * n) for n in range(30)]
    assert {threads for *_, threads in results} == {1}
    assert (os.getpid() in {pid for _, _, pid, _ in results}) == (jobs == 1)
