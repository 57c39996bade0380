"""A worker, whose threads take attempts from the library and run their handlers."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING

from . import _attempts, _exiting
from ._calls import Request, request
from ._connection import Connection
from ._errors import Error, InvalidInput
from ._handlers import Handler
from ._native import Object
from ._options import Length, WorkerOptions, converted

if TYPE_CHECKING:
    import asyncio

    from typing_extensions import Self

# How many seconds Ctrl-C and the end of the program wait for handlers that have been told to stop.
_SHORT_WAIT = 0.5


class Worker:
    """Runs a queue's jobs in the background, from `start` to `stop`, or within `with` or `async with`.

    Plain handlers run on threads. An `async` handler runs on your event loop if you start the worker with
    `async with` or `start_async`, and otherwise on a loop of the worker's own.

    If you start it on the main thread, SIGTERM stops the worker before it ends the process. A program that
    has its own handler for that signal keeps it.
    """

    def __init__(
        self, connection: Connection, handlers: Mapping[str, Handler], options: WorkerOptions
    ) -> None:
        self._connection, self._handlers, self._options = connection, dict(handlers), options
        self._native: Object | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._own_loop_end: asyncio.Future[None] | None = None
        self._lock, self._idle_threads = threading.Lock(), 0
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> Self:
        """Starts the worker, and returns it."""
        native = self._starting().call().object
        if any(handler.is_async for handler in self._handlers.values()):
            self._start_own_loop()
        return self._begin(native)

    async def start_async(self) -> Self:
        """Starts the worker, and runs its `async` handlers on the caller's event loop."""
        import asyncio

        self._loop = asyncio.get_running_loop()
        return self._begin((await self._starting().start()).object)

    def stop(self, wait: Length = 0) -> None:
        """Stops starting jobs, lets the running handlers continue for `wait`, and then tells them to stop.

        Returns when the handlers have ended. A job that is interrupted in this way runs again later, and the
        interruption does not count as a failed attempt.
        """
        self._request("shut_down", converted(wait)).call()
        _exiting.unregister(self._stop_before_exit)

    async def stop_async(self, wait: Length = 0) -> None:
        """The async version of `stop`."""
        await self._request("shut_down", converted(wait)).start()
        _exiting.unregister(self._stop_before_exit)

    def set_condition(self, condition: str, met: bool) -> None:
        """Sets whether this worker meets a condition.

        A running job is told to stop if a condition that it requires is no longer met.
        """
        self._request("set_condition", [condition, met]).call()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._interrupt()
        else:
            self.stop()

    async def __aenter__(self) -> Self:
        return await self.start_async()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        import asyncio

        if not isinstance(error, asyncio.CancelledError | KeyboardInterrupt | SystemExit):
            return await self.stop_async()
        with suppress(Error, asyncio.TimeoutError):
            await asyncio.wait_for(self.stop_async(), _SHORT_WAIT)

    def _starting(self) -> Request:
        if self._native:
            raise InvalidInput("the worker has been started already")
        return self._connection.request(
            "start_worker", {**converted(self._options), "kinds": list(self._handlers)}
        )

    def _request(self, name: str, argument: object = None) -> Request:
        if not self._native:
            raise InvalidInput("the worker has not been started")
        return request(self._native, name, argument)

    def _start_own_loop(self) -> None:
        import asyncio

        async def serve() -> None:
            self._loop = asyncio.get_running_loop()
            self._own_loop_end = self._loop.create_future()
            started.set()
            await asyncio.wait([self._own_loop_end])

        started = threading.Event()
        threading.Thread(target=lambda: asyncio.run(serve()), name="workchain-loop", daemon=True).start()
        started.wait()

    def _begin(self, native: Object) -> Self:
        self._native = native
        _exiting.register(self._stop_before_exit)
        self._add_thread()
        return self

    def _add_thread(self) -> None:
        self._idle_threads += 1
        try:
            threading.Thread(target=self._serve, name="workchain-worker", daemon=True).start()
        except RuntimeError:
            # The program is exiting, or can have no more threads. The existing threads continue.
            self._idle_threads -= 1

    def _serve(self) -> None:
        next_attempt = self._request("next")
        # The error with which a worker has stopped by itself is raised by `stop`.
        with suppress(Error):
            while attempt := (reply := next_attempt.call()).made:
                if (handler := self._handlers[reply.value]).is_async:
                    self._send_to_loop(handler, attempt)
                else:
                    self._run_here(handler, attempt)
        _exiting.unregister(self._stop_before_exit)
        if self._loop and self._own_loop_end:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._own_loop_end.cancel)

    def _run_here(self, handler: Handler, attempt: Object) -> None:
        # The library bounds the number of attempts, and so that of the threads.
        with self._lock:
            self._idle_threads -= 1
            if not self._idle_threads:
                self._add_thread()
        _attempts.run(handler, attempt)
        with self._lock:
            self._idle_threads += 1

    def _send_to_loop(self, handler: Handler, attempt: Object) -> None:
        assert self._loop
        loop = self._loop

        def begin() -> None:
            self._tasks.add(task := loop.create_task(_attempts.run_async(handler, attempt)))
            task.add_done_callback(self._tasks.discard)

        try:
            loop.call_soon_threadsafe(begin)
        except RuntimeError:
            # The loop has been closed with the worker still running, so its jobs are left to others.
            self._abandon()

    def _interrupt(self) -> None:
        """Stops the worker, and waits only a moment. A handler that continues keeps its job until exit."""
        with suppress(Error, TimeoutError):
            self._request("shut_down", 0).call(_SHORT_WAIT)

    def _abandon(self) -> None:
        with suppress(Error, TimeoutError):
            self._request("abandon").call(_SHORT_WAIT)

    def _stop_before_exit(self) -> None:
        self._interrupt()
        self._abandon()
