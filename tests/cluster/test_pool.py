import logging
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hbiqtl.errors import InputError
from hbiqtl.parallel import progress, resources
from hbiqtl.parallel.pool import pool_size, stop_pool
from hbiqtl.parallel.tasks import in_background, run_tasks, worker_count
from hbiqtl.settings.common import Resources
from tests.cluster import tasks
from tests.jobs import wait_for

GB = 2**30
TWO = Resources(jobs=2)
UNGUARDED_SCRIPT = """
import multiprocessing, os, signal
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.settings.common import Resources
import joblib

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), handlers, signal.pthread_sigmask(signal.SIG_BLOCK, [])

multiprocessing.set_start_method("spawn")
before = state()
print(sorted(run_tasks(abs, [-1, -2, -3], Resources(jobs=2), "Test")), state() == before)
"""


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_task_runs_once_on_one_blas_thread(start, jobs):
    job = start("tests.cluster.tasks:check_squares", jobs)
    assert job.wait() == 0, job.output()


def test_a_script_needs_no_guard_and_is_left_as_it_was(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    ran = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("[1, 2, 3] True\n", "")


def test_tasks_start_at_once_and_later_calls_reuse_their_workers(tmp_path):
    with in_background(tasks.meet, [(tmp_path, 2)] * 2, TWO) as results:
        wait_for(lambda: len(list(tmp_path.iterdir())) == 2)
        workers = set(results)
    assert {pid for _, _, pid, _ in run_tasks(tasks.square, range(9), TWO, "Test")} <= workers


@pytest.mark.parametrize("limits", [Resources(jobs=1), Resources(scheduler="unused")])
def test_without_local_workers_background_tasks_wait_to_be_asked_for(limits):
    done = []
    with in_background(done.append, [1, 2], limits) as results:
        assert not done
        list(results)
    assert done == [1, 2]


def test_relative_paths_follow_the_caller(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path("name").write_text(name)
        assert list(run_tasks(Path.read_text, [Path("name")] * 2, TWO, "Test")) == [name] * 2


def test_long_results_and_log_lines_come_back(caplog, tmp_path, monkeypatch):
    caplog.set_level(logging.INFO, "hbiqtl")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert sorted(run_tasks(tasks.say, "ab", TWO, "Test")) == ["a" * 100_000, "b" * 100_000]
    assert {"a", "b"} <= set(caplog.messages)
    assert not list(tmp_path.iterdir())


def test_memory_shrinks_a_pool_that_is_up(monkeypatch):
    monkeypatch.setattr(resources, "_own_bytes", lambda: 0)
    for memory, workers in (("3G", 3), ("2G", 2), ("1G", 0)):
        limits = Resources(jobs=3, memory=memory)
        assert sorted(run_tasks(abs, [-1, -2, -3], limits, "Test", GB)) == [1, 2, 3]
        assert pool_size() == workers


def test_by_default_a_small_job_does_not_wait_for_workers(monkeypatch):
    monkeypatch.setattr("hbiqtl.parallel.tasks.core_count", lambda _: 2)
    stop_pool()
    results = run_tasks(tasks.square, range(3), Resources(), "Test")
    assert [pid for _, _, pid, _ in results] == [os.getpid()] * 3


@pytest.mark.parametrize(
    ("number", "at_work"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGTERM, 2)]
)
def test_a_stop_is_quiet_and_tidy_even_while_workers_start(start, tmp_path, number, at_work):
    job = start("tests.cluster.tasks:stoppable", tmp_path)
    wait_for(lambda: job.output() and len(list(tmp_path.iterdir())) >= at_work)
    os.killpg(job.pid, number)
    assert job.wait() == 128 + number
    wait_for(lambda: not job.members(), seconds=20)
    assert job.output() == "started\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("task", "kind", "message"),
    [
        ("input", InputError, "beta.tsv: bad."),
        ("system", OSError, "No space left on device: 'run'"),
        ("exit", InputError, "A worker process died (exit status 3)"),
    ],
)
def test_a_workers_failure_arrives_as_itself_and_all_are_reaped(task, kind, message):
    with pytest.raises(kind) as caught:
        list(run_tasks(tasks.fail, ["fine", task, "fine"], Resources(jobs=2), "Test"))
    assert message in str(caught.value) and "Traceback" not in str(caught.value)
    assert pool_size() == 0


def test_a_worker_that_is_stopped_finishes_tidying_up(tmp_path):
    both = [(tmp_path / "partial", is_first) for is_first in (True, False)]
    with pytest.raises((InputError, OSError)):
        list(run_tasks(tasks.fail_and_tidy, both, Resources(jobs=2), "Test"))
    assert not list(tmp_path.iterdir())


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """64 cores and 256 GB, with the variables and control-group files that a test gives."""

    def describe(variables, files=None):
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
        monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2**26, "SC_PAGE_SIZE": 4096}.get)
        monkeypatch.setattr(resources, "PROCESS", tmp_path)
        monkeypatch.setattr(resources, "CGROUPS", tmp_path)
        for name, text in ({"statm": "999999 70000 4464 0"} | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return describe


V1 = {"cgroup": "4:memory:/job/step\n2:cpu,cpuacct:/job\n0::/\n"}
V2 = {"cgroup": "0::/job/step\n", "job/step/cpu.max": "max 100000", "job/step/memory.max": "max"}
JOB = {"SLURM_CPUS_PER_TASK": "16"}


@pytest.mark.parametrize(
    ("variables", "files", "workers"),
    [
        ({}, {}, 4),
        (JOB, V2, 16),
        ({"SLURM_CPUS_PER_TASK": "1", "SLURM_CPUS_ON_NODE": "32"}, {}, 1),
        ({"SLURM_CPUS_PER_TASK": "128"}, {}, 64),
        ({"SLURM_CPUS_ON_NODE": "12"}, {}, 12),
        ({"SLURM_CPUS_ON_NODE": "12", "SLURM_STEP_TASKS_PER_NODE": "6(x2)"}, {}, 2),
        ({"NSLOTS": "9"}, {}, 9),
        ({"NCPUS": "many"}, {}, 4),
        ({}, V2 | {"job/cpu.max": "150000 100000"}, 2),
        (JOB, V1 | {"cpu/job/cpu.cfs_quota_us": "300", "cpu/job/cpu.cfs_period_us": "100"}, 3),
        (JOB, V1 | {"cpu/job/cpu.cfs_quota_us": "-1", "cpu/job/cpu.cfs_period_us": "100"}, 16),
        # From here memory decides. Workers need 1G each, and this process has 256M.
        (JOB | {"SLURM_MEM_PER_NODE": "8192"}, {}, 7),
        (JOB | {"SLURM_MEM_PER_NODE": "0"}, {}, 16),
        (JOB | {"SLURM_MEM_PER_CPU": "400"}, {}, 6),
        (JOB, V2 | {"job/memory.max": str(4 * GB)}, 3),
        (JOB, V1 | {"memory/job/memory.limit_in_bytes": str(GB)}, 1),
    ],
)
def test_the_default_number_of_workers(machine, variables, files, workers):
    machine(variables, files)
    assert worker_count(Resources(), GB) == workers


def test_memory_lowers_the_workers_and_says_so_or_refuses(machine, caplog):
    machine({})
    caplog.set_level(logging.INFO, "hbiqtl")
    assert worker_count(Resources(jobs=100), GB) == 100
    assert worker_count(Resources(jobs=8, memory="4G"), GB) == 3
    assert caplog.messages == [
        "Using 3 of 8 workers, as each may need 1.0 GB and --memory is 4.0 GB"
    ]
    with pytest.raises(InputError, match=r"--memory is 900 MB\. Allow at least 1024M"):
        worker_count(Resources(jobs=1, memory="900M"), GB)


def test_a_long_job_logs_a_line_for_each_tenth(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "hbiqtl")
    clock = iter(range(0, 10_000, 3))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    assert list(progress.with_progress(iter(range(100)), 100, "Scan")) == list(range(100))
    monkeypatch.undo()
    assert len(caplog.messages) == 10
    assert caplog.messages[0] == "Scan: 10 of 100 done, about 0:04:30 left"
    assert caplog.messages[-1] == "Scan: 100 of 100 done in 0:05:00"


def test_a_terminal_gets_a_bar():
    script = (
        "import logging; logging.basicConfig(level='INFO')\n"
        "from hbiqtl.parallel.progress import with_progress\n"
        "list(with_progress(iter('abc'), 3, '[red]Scan'))"
    )
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
    drawn = os.read(screen, 100_000).decode()
    os.close(screen)
    os.close(terminal)
    assert "[red]Scan" in drawn and "3/3" in drawn and "done" not in drawn
