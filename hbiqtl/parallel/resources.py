"""How many cores and how much memory this job may use."""

import contextlib
import logging
import math
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from hbiqtl.errors import InputError
from hbiqtl.result import size_text
from hbiqtl.settings.common import Resources, parse_size

log = logging.getLogger(__name__)

SHARED_MACHINE_CORES = 4
MIN_WORKER_BYTES = 150 * 2**20  # Python and the libraries.
# What SLURM, PBS Pro, Torque, Grid Engine and LSF call a job's cores.
ALLOTTED_CORES = ("SLURM_CPUS_PER_TASK", "NCPUS", "PBS_NUM_PPN", "NSLOTS", "LSB_DJOB_NUMPROC")
MIN_ADDRESS_BYTES = 2**30
# What the loader, Python, Arrow and the system say when it runs out.
NO_ADDRESS_SPACE = "failed to map segment|start new thread|launch worker thread|allocate memory"
PROCESS = Path("/proc/self")
CGROUPS = Path("/sys/fs/cgroup")


def core_count(resources: Resources) -> int:
    """--jobs, else a batch job's cores, else a few, since this may be a login node."""
    return resources.jobs or min(_allotted_cores() or SHARED_MACHINE_CORES, *_core_limits())


def workers_within_memory(resources: Resources, wanted: int, worker_bytes: int) -> int:
    """Lower `wanted` until the workers fit. A lone worker is this process itself."""
    require_memory(resources, worker_bytes)
    workers = min(wanted, room_for_workers(resources, worker_bytes))
    if workers < wanted:
        budget, source = memory_budget(resources)
        each = max(worker_bytes, MIN_WORKER_BYTES)
        log.info(
            "Using %d of %d workers, as each may need %s and %s is %s",
            *(workers, wanted, size_text(each), source, size_text(budget)),
        )
    return workers


def room_for_workers(resources: Resources, worker_bytes: int) -> int:
    spare = memory_budget(resources)[0] - _own_bytes()
    return max(1, spare // max(worker_bytes, MIN_WORKER_BYTES))


def require_memory(resources: Resources, worker_bytes: int) -> None:
    budget, source = memory_budget(resources)
    if worker_bytes > budget and resources.scheduler is None:
        raise InputError(
            f"One worker may need {size_text(worker_bytes)} of memory, but {source} is "
            f"{size_text(budget)}. Allow at least {math.ceil(worker_bytes / 2**20)}M."
        )


def memory_budget(resources: Resources) -> tuple[int, str]:
    """The bytes for all processes together, and what set that bound."""
    if resources.memory is not None:
        return parse_size(resources.memory), "--memory"
    bounds = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine's memory")]
    per_core = _variable("SLURM_MEM_PER_CPU") * (_allotted_cores() or 1)
    if megabytes := _variable("SLURM_MEM_PER_NODE") or per_core:
        bounds.append((megabytes * 2**20, "the SLURM job's memory"))
    for folder in _cgroup_folders("memory"):
        for limit in _numbers(folder / "memory.max", folder / "memory.limit_in_bytes"):
            bounds.append((limit, "the job's memory limit"))
    return min(bounds)


@contextlib.contextmanager
def within_address_limit() -> Iterator[None]:
    """For a command under `ulimit -v`, where libraries fail in many ways, or just abort."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        yield
        return
    too_little = InputError(
        f"`ulimit -v` gives each process {size_text(limit)} of address space, which is too little. "
        "Libraries reserve far more than they use, so raise it to at least "
        f"{size_text(max(4 * MIN_ADDRESS_BYTES, 2 * limit))}, or run in a batch job."
    )
    if limit < MIN_ADDRESS_BYTES:
        raise too_little
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Its own reserves 1 GB at once.
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or re.search(NO_ADDRESS_SPACE, str(error)):
            raise too_little from None
        raise


def _allotted_cores() -> int:
    """0 outside a batch job."""
    # Without --cpus-per-task, the tasks of one srun share the job's cores on a node.
    on_node = _variable("SLURM_CPUS_ON_NODE") / (_variable("SLURM_STEP_TASKS_PER_NODE") or 1)
    return next(filter(None, map(_variable, ALLOTTED_CORES)), math.ceil(on_node))


def _core_limits() -> Iterator[int]:
    yield len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders("cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match _numbers(*(folder / name for name in names)):
            case [quota, period]:
                yield math.ceil(quota / period)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Our control group and those above it, any of which may hold a limit (v1 or v2)."""
    for line in _text(PROCESS / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, below = CGROUPS / controller if controllers else CGROUPS, Path(group.lstrip("/"))
            yield from (top / folder for folder in (below, *below.parents))


def _own_bytes() -> int:
    """Resident memory, less the mapped files that the system can drop."""
    match _numbers(PROCESS / "statm"):
        case [_, resident, mapped, *_]:
            return (resident - mapped) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _numbers(*paths: Path) -> list[int]:
    """The whole numbers in system files. `max` and -1, which mean no limit, are left out."""
    return [int(word) for path in paths for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


def _variable(name: str) -> int:
    """The number that an environment variable starts with, as in `4(x2)`, or 0."""
    number = re.match(r"[0-9]+", os.environ.get(name, ""))
    return int(number[0]) if number else 0
