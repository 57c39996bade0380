"""The library's queue behind a `Queue`. It is opened at its first use in each process."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from typing import NoReturn

from ._calls import Request, request
from ._errors import Closed
from ._native import Object


class Connection:
    def __init__(self, opening: Request, *, is_temporary: bool) -> None:
        self._opening, self._is_temporary = opening, is_temporary
        # The handler of SIGTERM closes the queue, and can run on a thread that holds the lock.
        self._lock, self._is_closed = threading.RLock(), False
        self._queue: Object | None = None
        self.replacement: Connection | None = None
        """A test's queue, which gets all requests in place of this one."""
        _all.add(self)

    def request(self, name: str, argument: object = None, others: Sequence[Object] = ()) -> Request:
        if self.replacement:
            return self.replacement.request(name, argument, others)
        return request(self._queue or self._open(), name, argument, others)

    def _open(self) -> Object:
        with self._lock:
            if self._is_closed:
                raise Closed("the queue has been closed")
            self._queue = self._queue or self._opening.call().object
            return self._queue

    def closing(self) -> Request | None:
        """The request that closes it, if it is open."""
        if self.replacement:
            return None
        with self._lock:
            queue, self._queue, self._is_closed = self._queue, None, True
        return request(queue, "close") if queue else None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Queue, a Job or a Handle cannot be pickled, because it belongs to one process; "
            "import the queue and its jobs in the other process, "
            "and pass a handle's `id`, which `Job.handle` turns into a handle again"
        )

    def _leave_to_parent(self) -> None:
        self._lock = threading.RLock()
        # Another temporary queue would be an empty one, so the library is left to refuse the parent's.
        if not self._is_temporary:
            self._queue = None


_all: weakref.WeakSet[Connection] = weakref.WeakSet()


def connections() -> list[Connection]:
    return list(_all)


def _after_fork() -> None:
    for connection in _all:
        connection._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
