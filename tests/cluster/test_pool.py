import logging
import multiprocessing
import os
import pty
import subprocess
import sys

import pytest

from hbiqtl.errors import InputError
from hbiqtl.parallel import progress, resources
from hbiqtl.parallel.tasks import run_tasks, worker_count
from hbiqtl.settings.common import Resources
from tests.cluster import tasks

GB = 2**30


@pytest.mark.parametrize(("jobs", "beside_a_thread"), [(1, False), (3, False), (2, True)])
def test_each_task_runs_once_on_one_blas_thread(start, jobs, beside_a_thread):
    job = start("tests.cluster.tasks:check_squares", jobs, beside_a_thread)
    assert job.wait() == 0, job.output()


def test_workers_do_not_share_positions_in_inherited_files(start, tmp_path):
    (tmp_path / "letters").write_text("abcdefgh")
    job = start("tests.cluster.tasks:check_inherited_files", tmp_path / "letters")
    assert job.wait() == 0, job.output()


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
    assert not multiprocessing.active_children()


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
