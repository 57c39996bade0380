"""A temporary queue with a fake clock, which runs a week of schedules and retries in milliseconds."""

from __future__ import annotations

from ._calls import LIBRARY, request
from ._handlers import Handler
from ._options import Length, converted
from ._queue import Queue
from ._worker import Worker

__all__ = ["TestQueue"]


class TestQueue(Queue):
    """A queue whose files are deleted when it is closed. With a PostgreSQL `url`, it is a schema on that server.

    Its clock starts on Monday, 7 January 2030, at midnight UTC, and moves only when it is told to. Every device
    condition holds until it is set. Its jobs start to run at the first `drain` or `advance`.
    """

    __test__ = False

    def __init__(self, url: str | None = None) -> None:
        self._set_up(request(LIBRARY, "open_for_test", url), is_temporary=True)
        self._replaced: list[Queue] = []
        self._worker: Worker | None = None
        self._conditions: dict[str, bool] = {}

    def replace(self, queue: Queue) -> None:
        """Stands in for an application's queue until it is closed: it stores all of that queue's jobs, and runs them."""
        queue._connection.replacement = self._connection
        self._replaced.append(queue)

    def _all_handlers(self) -> dict[str, Handler]:
        return {kind: it for queue in (self, *self._replaced) for kind, it in queue._handlers.items()}

    def drain(self) -> None:
        """Runs jobs until nothing more can happen without the clock moving."""
        self.advance(0)

    def advance(self, length: Length) -> None:
        """Lets time pass, and runs the jobs that become due, each at its own time."""
        if self._worker is None or self._worker._handlers != self._all_handlers():
            if self._worker:
                self._worker.stop()
            self._worker = self.worker().start()
            for condition, met in self._conditions.items():
                self._worker.set_condition(condition, met)
        self._connection.request("test", {"advance": converted(length)}).call()

    def jump(self, length: Length) -> None:
        """Moves the clock in one step, as if the machine had been off. It waits for no handler."""
        self._connection.request("test", {"jump": converted(length)}).call()

    def set_condition(self, condition: str, met: bool) -> None:
        """Says whether a condition holds."""
        self._conditions[condition] = met
        self._connection.request("test", {"set_condition": [condition, met]}).call()

    def close(self) -> None:
        """Deletes it, and lets the queues that it has replaced be themselves again."""
        try:
            super().close()
        finally:
            self._worker = None
            while self._replaced:
                self._replaced.pop()._connection.replacement = None
