"""How a command ends early: with one message and no traceback, or on a signal."""

import difflib
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class InputError(Exception):
    """Something the user can mend. The message says what, where and how."""


@contextmanager
def as_input_errors() -> Iterator[None]:
    """A file that cannot be read or written is the user's to mend too."""
    try:
        yield
    except BrokenPipeError:
        raise  # Click exits quietly, as `| head` expects.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise InputError(f"{place}{error.strerror or error}") from error


def shown(text: str) -> str:
    """A user's text, quoted and short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def examples(names: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(shown, names[:limit])) + more if names else "none"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to end a message with, or nothing if no choice is near."""
    near = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def exit_on_sigterm() -> None:
    """Make SIGTERM unwind as Ctrl-C does, so that workers stop and partial files go."""

    def unwind(number: int, frame: Any) -> None:
        signal.signal(number, signal.SIG_IGN)  # A second one would cut the tidying short.
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, unwind)
    sys.unraisablehook = leave_if_stopped


def leave_if_stopped(unraisable: Any) -> None:
    """Python drops an exception raised in a callback from C, and the job would carry on."""
    if unraisable.exc_type is SystemExit:
        os._exit(128 + signal.SIGTERM)
    if unraisable.exc_type is KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    sys.__unraisablehook__(unraisable)
