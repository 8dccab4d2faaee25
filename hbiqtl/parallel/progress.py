"""Progress: a bar on a terminal, and a few plain lines in a batch job's log."""

import datetime
import logging
import sys
import time
from collections.abc import Iterator
from typing import TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")

MIN_SECONDS_APART, MAX_SECONDS_APART = 10, 600


def with_progress(items: Iterator[Item], total: int, label: str) -> Iterator[Item]:
    drawn = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    return (_with_bar if drawn else _with_lines)(items, total, label)


def _with_bar(items: Iterator[Item], total: int, label: str) -> Iterator[Item]:
    from rich import console, progress  # Slow to import, and batch jobs have no use for it.

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console.Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=3600,
    ) as bar:
        task = bar.add_task(label, total=total)
        for item in items:
            bar.advance(task)
            yield item


def _with_lines(items: Iterator[Item], total: int, label: str) -> Iterator[Item]:
    start = first = last_time = time.monotonic()
    last_done = 0
    for done, item in enumerate(items, 1):
        now = time.monotonic()
        wait = MIN_SECONDS_APART if done - last_done >= total / 10 else MAX_SECONDS_APART
        if done == total:
            log.info("%s: %d of %d done in %s", label, done, total, _clock(now - start))
        elif done == 1:
            # The first item includes start-up and compiling, so it says little of the pace.
            first = last_time = now
        elif now - last_time >= wait:
            left = _clock((now - first) / (done - 1) * (total - done))
            log.info("%s: %d of %d done, about %s left", label, done, total, left)
            last_time, last_done = now, done
        yield item


def _clock(seconds: float) -> datetime.timedelta:
    return datetime.timedelta(seconds=round(seconds))
