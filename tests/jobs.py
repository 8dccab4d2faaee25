"""Real processes for tests that kill them, forked from a server that has loaded the kernels."""

import atexit
import contextlib
import importlib
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["tests.warm"])


class Job:
    """`target(*arguments)` in a process group of its own, with its output in a file."""

    def __init__(self, log, target, *arguments):
        self.log = log
        self.process = _SERVER.Process(target=_enter, args=(log, target, arguments))
        self.process.start()
        self.pid = self.process.pid
        wait_for(log.exists)

    def wait(self):
        """The exit status."""
        self.process.join(120)
        assert self.process.exitcode is not None, self.output()
        return self.process.exitcode

    def output(self):
        return self.log.read_text()

    def members(self):
        """The living processes of its group, itself included."""
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            try:
                state, _, group = (path / "stat").read_text().rpartition(")")[2].split()[:3]
            except (OSError, ValueError):  # It has just ended.
                continue
            if int(group) == self.pid and state != "Z":
                found.append(int(path.name))
        return found

    def workers(self):
        lines = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in self.members()}
        return [pid for pid, line in lines.items() if "LokyProcess" in line]

    def kill(self):
        if self.members():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        wait_for(lambda: not self.members())
        for semaphore in Path("/dev/shm").glob(f"sem.loky-{self.pid}-*"):
            semaphore.unlink(missing_ok=True)


@contextlib.contextmanager
def launcher(folder):
    """Yield a function that starts a job. None outlives the block."""
    started = []

    def start(target, *arguments):
        target = target if ":" in target else f"tests.jobs:{target}"
        started.append(Job(folder / f"job-{len(started)}.log", target, *arguments))
        return started[-1]

    try:
        yield start
    finally:
        for job in started:
            job.kill()


def _enter(log, target, arguments):
    os.setsid()
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    module, name = target.split(":")
    try:
        getattr(importlib.import_module(module), name)(*arguments)
    finally:
        atexit._run_exitfuncs()  # As a program would; multiprocessing skips them.


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def command(*arguments):
    from hbiqtl.cli import main

    sys.argv = ["hbiqtl", *map(str, arguments)]
    main()


def command_on_small_disk(largest_file, *arguments):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    command(*arguments)


def impatient_command(*arguments):
    os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "0.2s"
    command(*arguments)


def dask_scheduler(address_file, allowed_failures):
    import asyncio

    import distributed

    async def serve():
        async with distributed.Scheduler(
            host="127.0.0.1",
            port=0,
            dashboard=False,
            dashboard_address="127.0.0.1:0",
            allowed_failures=allowed_failures,
        ) as scheduler:
            address_file.with_suffix(".partial").write_text(scheduler.address)
            address_file.with_suffix(".partial").rename(address_file)
            await scheduler.finished()

    asyncio.run(serve())


def dask_worker(address, threads, without=()):
    import asyncio

    import distributed

    sys.modules.update(dict.fromkeys(without))
    os.chdir("/")  # As on another node, relative paths mean nothing here.

    async def serve():
        async with distributed.Worker(
            address, host="127.0.0.1", nthreads=threads, dashboard_address="127.0.0.1:0"
        ) as worker:
            await worker.finished()

    asyncio.run(serve())
