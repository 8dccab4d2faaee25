"""Running independent tasks: in this process, in workers, or on a Dask cluster."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from threadpoolctl import threadpool_limits

from hbiqtl.parallel.progress import with_progress
from hbiqtl.parallel.resources import core_count, workers_within_memory
from hbiqtl.parallel.workers import local_results
from hbiqtl.settings.common import Resources

log = logging.getLogger(__name__)

Task = TypeVar("Task")
Result = TypeVar("Result")


def worker_count(resources: Resources, worker_bytes: int = 0) -> int:
    return workers_within_memory(resources, core_count(resources), worker_bytes)


def run_tasks(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    resources: Resources,
    label: str,
    worker_bytes: int = 0,
) -> Iterator[Result]:
    """Yield `work(task)` for each task, in the order that they finish, showing progress.

    `work` is a module-level function that is safe to repeat; tasks are small and carry paths.
    worker_bytes: what one task needs at most, which may lower the number of workers.
    """
    if not tasks:
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        if resources.scheduler is not None:
            from hbiqtl.parallel.cluster import remote_results

            results = stack.enter_context(remote_results(work, tasks, resources.scheduler))
        else:
            wanted = min(core_count(resources), len(tasks))
            workers = workers_within_memory(resources, wanted, worker_bytes)
            if workers == 1:
                results = map(work, tasks)
            else:
                log.info("%s: started on %d workers", label, workers)
                results = stack.enter_context(local_results(work, tasks, workers))
        yield from with_progress(results, len(tasks), label)


@contextlib.contextmanager
def in_background(
    work: Callable[[Task], Result], tasks: Sequence[Task], resources: Resources
) -> Iterator[Iterator[Result]]:
    """Start the workers on `tasks` now, and yield their results, in the order that they finish.

    With one worker, or with a scheduler, the tasks run here when their results are asked for.
    """
    workers = 1 if resources.scheduler or not tasks else core_count(resources)
    with threadpool_limits(1):
        if workers == 1:
            yield map(work, tasks)
        else:
            with local_results(work, tasks, workers) as results:
                yield results
