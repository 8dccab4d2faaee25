"""Work for the pool's tests, in a module that any worker can import."""

import os
import threading
from pathlib import Path

import numpy  # noqa: F401  Loads a BLAS.
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from hbiqtl.errors import InputError
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.settings.common import Resources

OPEN_FILES = []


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


def read_inherited(_):
    return os.getpid(), OPEN_FILES[0].read(3)


def check_inherited_files(path):
    with path.open("rb", buffering=0) as file, path.open("rb") as font:
        os.register_at_fork(after_in_child=font.close)  # As matplotlib does.
        OPEN_FILES.append(file)
        file.read(1)
        results = dict(run_tasks(read_inherited, [0, 1], Resources(jobs=2), "Test"))
        assert list(results.values()) == [b"bcd", b"bcd"]
        assert file.read(1) == b"b"


def check_relative_path(folder, address):
    os.chdir(folder)
    dask = Resources(scheduler=address)
    assert list(run_tasks(Path.read_text, [Path("letters")], dask, "Test")) == ["abc"]
    with pytest.raises(InputError, match=r"beta\.tsv: bad"):
        list(run_tasks(fail, ["input"], dask, "Test"))


def check_squares(jobs, beside_a_thread):
    if beside_a_thread:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    with threadpool_limits(2):
        results = sorted(run_tasks(square, range(30), Resources(jobs=jobs), "Test"))
        assert square(0)[3] == 2, "the caller's own limit comes back"
    assert [result[:2] for result in results] == [(n, n * n) for n in range(30)]
    assert {threads for *_, threads in results} == {1}
    processes = {pid for _, _, pid, _ in results}
    assert len(processes) == jobs and (os.getpid() in processes) == (jobs == 1)
