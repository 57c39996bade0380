"""The errors that the queue raises, and those by which a handler says what is to happen next."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from ._native import NativeError, Object


class FromLibrary(BaseException):
    """An exception that keeps the library's own error, whose meaning holds if a handler passes it on."""

    _native: Object | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {key: it for key, it in vars(self).items() if key != "_native"}


class Error(FromLibrary, Exception):
    """Any error of the queue. Those with no class of their own differ in `kind`, such as `DiskFull`."""

    kind = "Other"


class InvalidInput(Error, ValueError):
    """A request or a value is wrong in itself, so repeating the call cannot help."""

    kind = "InvalidInput"


class NotFound(Error, LookupError):
    """The job, the run or the name does not exist."""


class Conflict(Error):
    """The request does not fit what is stored now."""


class NotSucceeded(Error):
    """The job whose result was asked for has failed, or was cancelled or skipped."""


class QueueFull(Error):
    """A named queue has reached the bound on its backlog."""


class Unavailable(Error):
    """The database is locked or out of reach. The same call may succeed later."""


class Closed(Error):
    """The queue has been closed, deleted or moved."""

    kind = "Closed"


class Stopped(FromLibrary):
    """The handler has been told to stop. It passes through `except Exception`."""


class Parked(FromLibrary):
    """The job has to wait in a step, and its handler runs again later. It passes through `except Exception`."""


class Fail(Exception):
    """A handler raises this to fail its job for good, whatever attempts it has left."""


class RetryAfter(Exception):
    """A handler raises this for a failed attempt with this wait in place of the backoff."""

    def __init__(self, wait: timedelta | float, reason: str = "it is to be tried again") -> None:
        super().__init__(reason)
        self.wait = wait


class Snooze(Exception):
    """A handler raises this to run again after a wait. It uses no attempt."""

    def __init__(self, wait: timedelta | float) -> None:
        super().__init__(wait)
        self.wait = wait


_BY_KIND: dict[str, type[FromLibrary]] = {
    it.__name__: it
    for it in (
        InvalidInput,
        NotFound,
        Conflict,
        NotSucceeded,
        QueueFull,
        Unavailable,
        Closed,
        Stopped,
        Parked,
    )
}


def converted(native: NativeError) -> FromLibrary:
    kind, message, own = native.args
    error = _BY_KIND.get(kind, Error)(message)
    error._native = own
    if isinstance(error, Error):
        error.kind = kind
    return error
