"""Running independent tasks: in this process, in workers, or on a Dask cluster."""

import contextlib
import logging
import multiprocessing
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeVar

from threadpoolctl import threadpool_limits

from hbiqtl.parallel.pool import local_results, pool_size, stop_pool
from hbiqtl.parallel.progress import with_progress
from hbiqtl.parallel.resources import core_count, room_for_workers, workers_within_memory
from hbiqtl.settings.common import Resources

log = logging.getLogger(__name__)

Task = TypeVar("Task")
Output = TypeVar("Output")


def worker_count(resources: Resources, worker_bytes: int = 0) -> int:
    return workers_within_memory(resources, core_count(resources), worker_bytes)


def run_tasks(
    work: Callable[[Task], Output],
    tasks: Sequence[Task],
    resources: Resources,
    label: str,
    worker_bytes: int = 0,
) -> Generator[Output, None, None]:
    """Yield `work(task)` for each task, in the order that they finish, showing progress.

    `work` is a module-level function that is safe to repeat; tasks are small and carry paths.
    worker_bytes: what one task needs at most, which may lower the number of workers.
    """
    if not tasks:
        return
    if resources.scheduler is None:
        running = _on_this_machine(work, tasks, resources, worker_bytes, len(tasks), label)
    else:
        from hbiqtl.parallel.cluster import remote_results

        running = remote_results(work, tasks, resources.scheduler)
    with threadpool_limits(1), running as results:
        yield from with_progress(results, len(tasks), label)


@contextlib.contextmanager
def in_background(
    work: Callable[[Task], Output],
    tasks: Sequence[Task],
    resources: Resources,
    worker_bytes: int = 0,
) -> Iterator[Iterator[Output]]:
    """Start the workers on `tasks` now, and yield their results, in the order that they finish.

    All the workers start, to be ready for later calls. With one worker, or with a scheduler,
    the tasks run here when their results are asked for. Leaving early cancels the rest.
    """
    wanted = 1 if resources.scheduler or not tasks else core_count(resources)
    with (
        threadpool_limits(1),
        _on_this_machine(work, tasks, resources, worker_bytes, wanted) as results,
    ):
        yield results


def start_workers(resources: Resources) -> None:
    """Have the workers load their libraries now, for tasks that are likely to come."""
    if resources.scheduler is None:
        wanted = min(core_count(resources), room_for_workers(resources, 0))
        with _on_this_machine(id, [], resources, 0, wanted):
            pass


def _on_this_machine(
    work: Callable[[Task], Output],
    tasks: Sequence[Task],
    resources: Resources,
    worker_bytes: int,
    wanted: int,
    label: str = "",
) -> contextlib.AbstractContextManager[Iterator[Output]]:
    cores, room = core_count(resources), room_for_workers(resources, worker_bytes)
    workers = workers_within_memory(resources, min(cores, wanted), worker_bytes)
    if workers == 1 or multiprocessing.current_process().daemon:  # A daemon may have no child.
        if pool_size() >= room:
            stop_pool()
        return contextlib.nullcontext(map(work, tasks))
    if label:
        log.info("%s: started on %d workers", label, workers)
    # Workers that are up stay up for later calls, if there is room for them.
    workers = max(workers, min(pool_size(), cores, room))
    parent_helps = resources.jobs is None and room > workers
    return local_results(work, tasks, workers, parent_helps)
