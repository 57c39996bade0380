"""Storing the running jobs as interrupted when the process ends, which would otherwise look like a crash."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ._connection import connections
from ._errors import Error

# How many seconds the end of the process waits for each queue to close.
_CLOSING_WAIT = 2

_stops: set[Callable[[], None]] = set()
"""The function that stops each live worker."""


def register(stop: Callable[[], None]) -> None:
    """Has `stop` called before the program exits, or before SIGTERM ends it."""
    _stops.add(stop)
    _handle_sigterm(_stop_and_die)
    # A child of `multiprocessing` ends without calling the functions of `atexit`.
    if "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process():
        sys.modules["multiprocessing.util"].Finalize(None, _stop_all, exitpriority=0)


def unregister(stop: Callable[[], None]) -> None:
    """Forgets `stop`. After the last one, the main thread gives SIGTERM its default action back."""
    _stops.discard(stop)
    if not _stops:
        _handle_sigterm(signal.SIG_DFL)


@contextmanager
def exit_at_sigterm() -> Iterator[None]:
    """Makes SIGTERM raise `SystemExit` within the block, for code whose normal end is that signal."""
    _handle_sigterm(_exit)
    try:
        yield
    finally:
        _handle_sigterm(_stop_and_die if _stops else signal.SIG_DFL, replacing=_exit)


@atexit.register
def _stop_all() -> None:
    for stop in list(_stops):
        stop()
    for connection in connections():
        if closing := connection.closing():
            with suppress(Error, TimeoutError):
                closing.call(_CLOSING_WAIT)


def _exit(number: int, frame: object) -> None:
    raise SystemExit(0)


def _stop_and_die(number: int, frame: object) -> None:
    """Lets the signal end the process after all, since the program could catch an exception and continue."""
    signal.signal(number, signal.SIG_DFL)
    try:
        _stop_all()
    finally:
        signal.raise_signal(number)
        # The first process of a container is not ended by a signal that has no handler.
        os._exit(128 + number)


def _handle_sigterm(
    handler: Callable[[int, object], None] | signal.Handlers, *, replacing: object = _stop_and_die
) -> None:
    """Does nothing if the program has its own handler, or on a thread where Python cannot set one."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, replacing):
        signal.signal(signal.SIGTERM, handler)


_forking = threading.local()


def _before_fork() -> None:
    # Python drops a signal that reaches a new child's handler too early, as that of `Process.terminate` can.
    # So the signal is held back until the child has the default action.
    if signal.getsignal(signal.SIGTERM) in (_stop_and_die, _exit):
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _after_fork() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    _stops.clear()
    if signal.getsignal(signal.SIGTERM) in (_stop_and_die, _exit):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
