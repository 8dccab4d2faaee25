"""The kernel cache, seen from fresh interpreters."""

import os
import subprocess
import sys

import pytest

CALLER = """
from callee import SHIFT, double
from hbiqtl.accelerate import kernel

@kernel
def caller(x):
    return double(x) + SHIFT
"""
CALLEE = """
from constants import SHIFT
from hbiqtl.accelerate import kernel

@kernel
def double(x):
    return 2 * x
"""
CALL = (
    "import sys; from caller import caller; numbers = map(eval, sys.argv[1:]);"
    "print(*map(caller, numbers), sum(caller.stats.cache_misses.values()))"
)


@pytest.fixture
def call(tmp_path):
    """Start a process that prints the kernel's results, and how many times it compiled."""
    for name, text in (("caller", CALLER), ("callee", CALLEE), ("constants", "SHIFT = 1")):
        (tmp_path / f"{name}.py").write_text(text)
    # A file in a folder's place stops even root from writing there.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    env = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "XDG"))}
    env |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}

    def start(*numbers):
        command = [sys.executable, "-c", CALL, *numbers]
        return subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)

    return start


def printed(process):
    return process.communicate()[0].split()


def test_jobs_with_no_home_and_a_read_only_install_compile_at_once(call, tmp_path):
    jobs = [call("3"), call("0.25"), call("3")]
    results = [printed(job) for job in jobs]
    assert [result[0] for result in results] == ["7", "1.5", "7"]
    assert printed(call("0.25", "3")) == ["1.5", "7", "0"]
    (cache,) = (tmp_path / "tmp").iterdir()
    assert cache.stat().st_mode & 0o777 == 0o700


def test_edits_to_imported_kernels_and_constants_are_noticed(call, tmp_path):
    assert printed(call("3"))[0] == "7"
    (tmp_path / "callee.py").write_text(CALLEE.replace("2 * x", "3 * x"))
    assert printed(call("3"))[0] == "10"
    (tmp_path / "constants.py").write_text("SHIFT = 2")
    assert printed(call("3"))[0] == "11"
