"""What a cluster may withhold: locks, address space, and some of sbatch's options."""

import errno
import os
import resource
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hbiqtl.errors import InputError
from hbiqtl.parallel.resources import within_address_limit
from hbiqtl.store.locks import exclusive, require_locks_between_nodes
from tests.support import refusal

SLURM = Path(__file__).parents[2] / "scripts" / "slurm"


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(InputError) as caught, exclusive(tmp_path / ".lock", "work"):
        pass
    assert str(caught.value).startswith(f"{tmp_path}: this file system gives no locks")


@pytest.mark.parametrize("option", ["localflock", "local_lock=all"])
def test_shards_may_not_overwrite_where_locks_stay_on_a_node(cohort, tmp_path, monkeypatch, option):
    options = {"/": "rw", tmp_path: f"rw,{option}", tmp_path / "nfs": "rw,local_lock=none"}
    mounts = [SimpleNamespace(mountpoint=str(place), opts=text) for place, text in options.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    require_locks_between_nodes(tmp_path / "nfs" / "run")
    message = refusal(*cohort.fit(tmp_path / "run", "--shard", "1/2", "--overwrite", "--jobs", 1))
    assert f"mounted with {option}" in message and not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_too_little_address_space_is_one_line(tmp_path):
    command = [sys.executable, "-m", "hbiqtl", "simulate", "--out", tmp_path / "data"]
    limited = ["sh", "-c", 'ulimit -v 100000 && exec "$@"', "sh", *command]
    ran = subprocess.run(limited, capture_output=True, text=True)
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 1 and "`ulimit -v` gives each process 98 MB" in line


def test_address_space_that_runs_out_later_is_blamed_for_that_alone(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**32, 2**32))
    monkeypatch.setattr(os, "environ", {})
    for error in (MemoryError(), RuntimeError("can't start new thread")):
        with pytest.raises(InputError, match=r"at least 8\.0 GB"), within_address_limit():
            raise error
    with pytest.raises(KeyError), within_address_limit():
        raise KeyError


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ([], ["--mem=16G"]),
        (["--mem-per-cpu=2G"], ["--mem-per-cpu=2G"]),
        (["--mem", "3G"], ["--mem"]),
    ],
)
def test_sbatch_gets_one_request_for_memory(tmp_path, given, sent):
    (tmp_path / "sbatch").write_text('#!/bin/sh\necho "$@" >>calls\necho 1\n')
    (tmp_path / "hbiqtl").write_text("#!/bin/sh\n")
    for name in ("sbatch", "hbiqtl"):
        (tmp_path / name).chmod(0o700)
    env = {"PATH": f"{tmp_path}:{os.defpath}"}
    submit = [SLURM / "submit.sh", "study.toml", "2", *given]
    subprocess.run(submit, cwd=tmp_path, env=env, check=True, capture_output=True)
    calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
    assert [[word for word in call if word.startswith("--mem")] for call in calls] == [sent] * 3
    assert "#SBATCH --mem" not in (SLURM / "job.sh").read_text()
