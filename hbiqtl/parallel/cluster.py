"""Running tasks on a Dask cluster."""

import contextlib
import copyreg
import io
import logging
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from hbiqtl import __version__
from hbiqtl.errors import InputError

try:
    import distributed
    from distributed.comm import CommClosedError
except ImportError:
    raise InputError("--scheduler needs Dask: install hbiqtl with the extra [dask].") from None

log = logging.getLogger(__name__)

# A process keeps its study's files open between tasks, so its threads must take turns.
_TURN = threading.Lock()


@contextlib.contextmanager
def remote_results(
    work: Callable[[Any], Any], tasks: Sequence[Any], address: str
) -> Iterator[Iterator[Any]]:
    """Yield the results as they come. Dask repeats the tasks of a worker that dies."""

    def attempt(version: str, order: bytes) -> Any:
        # Nested, so that it travels whole. Then the scheduler needs no hbiqtl, and a worker
        # that lacks it says so instead of dying.
        from hbiqtl.parallel.cluster import do_task

        return do_task(version, order)

    with _connect(address) as client:
        futures = (
            client.submit(attempt, __version__, _order(work, task), pure=False) for task in tasks
        )
        try:
            yield (done.result() for done in distributed.as_completed(futures, loop=client.loop))
        except ModuleNotFoundError as error:
            raise InputError(
                f"{address}: a Dask worker cannot import {error.name}. Start the workers from "
                "the environment that hbiqtl is installed in."
            ) from None
        except distributed.KilledWorker:
            raise InputError(
                f"{address}: Dask's workers keep dying on one task, perhaps for lack of memory. "
                "Give them more and run the same command again."
            ) from None
        except (CancelledError, CommClosedError):
            # Closed while it tries to reconnect, the client would log a traceback.
            logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
            raise InputError(
                f"{address}: the Dask scheduler has gone. Run the same command again."
            ) from None


def _is_not_a_lost_connection(record: logging.LogRecord) -> bool:
    """A result that was on its way when the scheduler went would add a traceback to our error."""
    return not (record.exc_info and isinstance(record.exc_info[1], CommClosedError))


def _connect(address: str) -> "distributed.Client":
    logging.getLogger("tornado.application").addFilter(_is_not_a_lost_connection)
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error}).") from None
    threads = list(client.nthreads().values())
    log.info("Dask workers: %d%s", len(threads), "" if threads else "; waiting for one")
    if any(count > 1 for count in threads):
        log.warning("A Dask worker uses one core. Start one for each core, with --nthreads 1.")
    return client


def _order(work: Callable[[Any], Any], task: Any) -> bytes:
    """Every path in it is made absolute, as a worker has a working folder of its own."""
    packed = io.BytesIO()
    pickler = pickle.Pickler(packed)
    pickler.dispatch_table = copyreg.dispatch_table | {
        type(Path()): lambda path: (Path, (str(path.absolute()),))
    }
    pickler.dump((work, task))
    return packed.getvalue()


def do_task(version: str, order: bytes) -> Any:
    """Do one task, in a Dask worker."""
    if version != __version__:
        raise InputError(f"A Dask worker has hbiqtl {__version__}, but this is {version}.")
    work, task = pickle.loads(order)
    with _TURN, threadpool_limits(1):
        return work(task)
