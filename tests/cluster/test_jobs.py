"""Shards, kills and Dask, with real processes. Each must end in the tables of one process."""

import os
import random
import re
import shutil
import signal
import socket
import time

import pandas as pd
import pytest

from hbiqtl.store.run import RunFolder
from tests.jobs import wait_for
from tests.support import hbiqtl, refusal


def done(run):
    return len(list(run.glob("chunks/part-*.json")))


def test_seven_shards_that_start_together(cohort, start, tmp_path):
    run = tmp_path / "run"
    fits = [cohort.fit(run, "--shard", f"{shard}/7", "--jobs", 1) for shard in range(1, 8)]
    jobs = [start("command", *fit) for fit in fits]
    assert [job.wait() for job in jobs] == [0] * 7, [job.output() for job in jobs]
    assert sum("Reading" in job.output() for job in jobs) == 1
    cohort.assert_same_tables(run)


def test_the_same_command_three_times_at_once(cohort, start, tmp_path):
    jobs = [start("command", *cohort.fit(tmp_path / "run", "--jobs", 1)) for _ in range(3)]
    assert [job.wait() for job in jobs] == [0] * 3, [job.output() for job in jobs]
    cohort.assert_same_tables(tmp_path / "run")


def test_shards_that_all_overwrite_replace_a_scan_once(cohort, start, tmp_path):
    run = tmp_path / "run"
    hbiqtl(*cohort.fit(run, "--window", 1000, "--jobs", 1))
    fits = [cohort.fit(run, "--shard", f"{i}/3", "--jobs", 1, "--overwrite") for i in (1, 2, 3)]
    jobs = [start("command", *fit) for fit in fits]
    assert [job.wait() for job in jobs] == [0] * 3, [job.output() for job in jobs]
    cohort.assert_same_tables(run)


def test_twenty_kills_lose_and_repeat_no_pair(cohort, start, tmp_path):
    run, chance = tmp_path / "run", random.Random(6)
    n_chunks = RunFolder(cohort.whole).n_chunks
    kills, progress = 0, set()
    while kills < 20 or len(progress) < 5:
        assert kills < 100, "the kills all land at the same few moments"
        # A moment is so many chunks on, and a little more, so a slow machine meets the same ones.
        goal = done(run) + chance.choice([0, 1, 1, 2, 3])
        job = start("command", *cohort.fit(run, "--jobs", chance.choice([1, 1, 1, 2])))
        wait_for(
            lambda job=job, goal=goal: done(run) >= min(goal, n_chunks) or job.process.exitcode
        )
        time.sleep(0.04 * chance.random() ** 3)
        job.kill()
        assert job.wait() in (0, -signal.SIGKILL), job.output()
        kills += job.wait() != 0
        progress.add(done(run))
        if not RunFolder(run).record("fit"):
            assert re.search("incomplete|no run.json", refusal("call", run))
        if done(run) == n_chunks:
            # With no chunk left to wait for, every later kill would land before the totals.
            hbiqtl(*cohort.fit(run, "--jobs", 1))
            cohort.assert_same_tables(run, with_calls=False)
            shutil.rmtree(run)
            shutil.rmtree(tmp_path / "run.cache")
    hbiqtl(*cohort.fit(run, "--jobs", 1))
    assert not pd.read_parquet(run / "pairs").duplicated(["cpg_id", "variant_id"]).any()
    cohort.assert_same_tables(run)


STOPS = {
    "SIGTERM to the parent": (lambda job: os.kill(job.pid, signal.SIGTERM), 143),
    "SIGTERM to all": (lambda job: os.killpg(job.pid, signal.SIGTERM), 143),
    "Ctrl-C": (lambda job: os.killpg(job.pid, signal.SIGINT), 130),
    "SIGKILL to the parent": (lambda job: os.kill(job.pid, signal.SIGKILL), -9),
    "SIGKILL to a worker": (lambda job: os.kill(job.workers()[0], signal.SIGKILL), 1),
}


@pytest.mark.parametrize("how", STOPS)
def test_a_stopped_scan_leaves_no_worker_and_resumes(cohort, start, tmp_path, how):
    run, (stop, status) = tmp_path / "run", STOPS[how]
    job = start("command", *cohort.fit(run, "--jobs", 2))
    wait_for(lambda: done(run) >= 1)
    # While the lock is ours the workers cannot finish, however slow this process is.
    with RunFolder(run).lock():
        assert len(job.workers()) == 2
        stop(job)
        assert job.wait() == status, job.output()
        wait_for(lambda: not job.members(), seconds=20)
    assert not re.search("Traceback|Warning", job.output())
    if how == "SIGKILL to a worker":
        assert re.search(r"Error: A worker process died \(signal 9.*out of memory", job.output())
    if how != "SIGKILL to the parent":
        assert not list(run.rglob(".partial*"))
    kept = {path: path.stat().st_mtime_ns for path in run.glob("chunks/part-*.json")}
    hbiqtl(*cohort.fit(run, "--jobs", 1))
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    cohort.assert_same_tables(run, with_calls=False)


def test_a_full_disk_is_one_error_and_the_scan_resumes(cohort, start, tmp_path):
    run = tmp_path / "run"
    largest = max(path.stat().st_size for path in cohort.whole.glob("*/part-*.parquet"))

    def fail(place, *arguments):
        job = start("command_on_small_disk", largest - 1, *arguments)
        assert job.wait() == 1
        assert job.output().splitlines()[-1] == f"Error: {place}: File too large"
        assert "Traceback" not in job.output()
        assert not list(tmp_path.rglob(".partial*"))

    fail(tmp_path / "run.cache", *cohort.fit(run, "--jobs", 2))
    hbiqtl("prepare", *cohort.fit(run)[1:])
    fail(run, *cohort.fit(run, "--jobs", 2))
    hbiqtl(*cohort.fit(run, "--jobs", 1))
    hbiqtl("call", run)
    fail(run, "call", run, "--fdr", 0.04, "--overwrite")
    assert RunFolder(run).require("call")["settings"]["fdr"] == 0.05
    cohort.assert_same_tables(run)


@pytest.fixture
def scheduler(start, tmp_path):
    pytest.importorskip("distributed")

    def launch(allowed_failures=3):
        file = tmp_path / "scheduler.txt"
        job = start("dask_scheduler", file, allowed_failures)
        wait_for(file.exists)
        return job, file.read_text()

    return launch


def scan_on_one_dask_worker(cohort, start, run, address):
    worker = start("dask_worker", address, 1)
    wait_for(lambda: "Registered to" in worker.output())
    job = start("command", *cohort.fit(os.path.relpath(run), "--scheduler", address))
    wait_for(lambda: done(run) >= 2 or job.process.exitcode)
    return worker, job


def test_dask_survives_the_death_of_a_worker(cohort, start, scheduler, tmp_path):
    run, (_, address) = tmp_path / "run", scheduler()
    worker, job = scan_on_one_dask_worker(cohort, start, run, address)
    with RunFolder(run).lock():
        wait_for(lambda: list(run.glob("pairs/.partial*")))
        worker.kill()
    time.sleep(0.5)
    assert job.process.is_alive() and RunFolder(run).scanned.missing()
    for threads in (1, 2):
        start("dask_worker", address, threads)
    assert job.wait() == 0, job.output()
    cohort.assert_same_tables(run)

    (tmp_path / "letters").write_text("abc")
    job = start("tests.cluster.tasks:check_relative_path", tmp_path, address)
    assert job.wait() == 0, job.output()


def test_a_task_that_dask_gives_up_is_one_error(cohort, start, scheduler, tmp_path):
    run, (_, address) = tmp_path / "run", scheduler(allowed_failures=0)
    worker, job = scan_on_one_dask_worker(cohort, start, run, address)
    with RunFolder(run).lock():
        wait_for(lambda: list(run.glob("pairs/.partial*")))
        worker.kill()
    assert job.wait() == 1
    assert "workers keep dying" in job.output().splitlines()[-1]
    assert "Traceback" not in job.output()


def test_an_unfit_worker_or_a_lost_scheduler_is_one_error(cohort, start, scheduler, tmp_path):
    run, (server, address) = tmp_path / "run", scheduler()
    unfit = start("dask_worker", address, 1, ["hbiqtl.parallel.cluster"])
    job = start("command", *cohort.fit(run, "--scheduler", address))
    assert job.wait() == 1
    assert "a Dask worker cannot import hbiqtl" in job.output().splitlines()[-1]
    unfit.kill()
    _, job = scan_on_one_dask_worker(cohort, start, run, address)
    with RunFolder(run).lock():
        server.kill()
        assert job.wait() == 1
    assert "the Dask scheduler has gone" in job.output().splitlines()[-1]
    assert "Traceback" not in job.output()


def test_an_absent_scheduler_is_one_error(cohort, start, tmp_path):
    pytest.importorskip("distributed")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        job = start("impatient_command", *cohort.fit(tmp_path / "run", "--scheduler", address))
        assert job.wait() == 1
    assert f"{address}: no Dask scheduler answers" in job.output().splitlines()[-1]
    assert "Traceback" not in job.output()
