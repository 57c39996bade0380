"""The queue."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Coroutine, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, overload

from ._calls import LIBRARY, Reply, Request, request
from ._chains import Chain, natives
from ._connection import Connection
from ._context import AsyncContext, Context
from ._errors import InvalidInput
from ._exiting import exit_at_sigterm
from ._handlers import Handler
from ._handles import Handle, Watch, detail, enqueueing, handles
from ._jobs import Job
from ._options import JobOptions, Length, Selection, WorkerOptions, converted
from ._views import JobDetail, JobInfo, ScheduleInfo, time_of, viewed
from ._worker import Worker

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

P = ParamSpec("P")
R = TypeVar("R")


class JobDecorator:
    """The decorator that `Queue.job` returns."""

    def __init__(self, queue: Queue, kind: str, options: JobOptions) -> None:
        self._queue, self._kind, self._options = queue, kind, options

    @overload
    def __call__(
        self, function: Callable[Concatenate[AsyncContext, P], Coroutine[Any, Any, R]]
    ) -> Job[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], R]) -> Job[P, R]: ...
    def __call__(self, function: Callable[..., Any]) -> Job[..., Any]:
        if self._kind in self._queue._handlers:
            raise InvalidInput(f"the queue has a handler for {self._kind!r} already")
        handler = Handler(self._kind, function)
        job: Job[..., Any] = Job(self._queue._connection, handler, self._options)
        self._queue._handlers[self._kind] = handler
        return job


class Queue:
    """A queue in a SQLite file, or at a PostgreSQL URL. Any number of threads and processes can share it.

    Each process opens the queue when it first uses it, and creates it if it is missing. So you can define a
    `Queue` at the top level of a module, even in a program that forks.

    By default, a stored change survives a power cut. With the durability `process-crash`, a power cut can
    lose the latest commits.
    """

    def __init__(
        self,
        path_or_url: str | os.PathLike[str],
        *,
        durability: Literal["power-loss", "process-crash"] = "power-loss",
        busy_timeout: Length | None = None,
    ) -> None:
        address = os.fspath(path_or_url)
        # The program may change its folder before the first use. An address that is not a path is left for
        # the library to report.
        if address and "://" not in address and not address.startswith((":memory:", "file:")):
            address = os.path.join(os.getcwd(), os.path.expanduser(address))
        options = {"durability": durability, "busy_timeout": converted(busy_timeout)}
        self._set_up(request(LIBRARY, "open", {"address": address, "options": options}), is_temporary=False)

    @staticmethod
    def temporary() -> Queue:
        """Creates a queue whose files are deleted when it is closed."""
        queue = Queue.__new__(Queue)
        queue._set_up(request(LIBRARY, "open", {"address": None, "options": {}}), is_temporary=True)
        return queue

    def _set_up(self, opening: Request, *, is_temporary: bool) -> None:
        self._connection = Connection(opening, is_temporary=is_temporary)
        self._handlers: dict[str, Handler] = {}

    def job(self, kind: str, /, **defaults: Unpack[JobOptions]) -> JobDecorator:
        """Returns a decorator that makes a function the handler for a kind of job.

        The kind is stored with each job, and tells a worker which handler to call.
        """
        if not isinstance(kind, str):
            raise InvalidInput('name the kind of job, as in `@queue.job("resize")`')
        return JobDecorator(self, kind, defaults)

    def enqueue(self, chain: Chain[R]) -> Handle[R]:
        """Stores all the jobs of a chain in one commit, and returns the handle of its last job."""
        return self.enqueue_all([chain])[0]

    async def enqueue_async(self, chain: Chain[R]) -> Handle[R]:
        """The async version of `enqueue`."""
        return (await self.enqueue_all_async([chain]))[0]

    def enqueue_all(self, chains: Iterable[Chain[R]]) -> builtins.list[Handle[R]]:
        """Stores many chains in one commit, each as a separate run."""
        chains = list(chains)
        return handles(self._connection, chains, enqueueing(self._connection, chains).call())

    async def enqueue_all_async(self, chains: Iterable[Chain[R]]) -> builtins.list[Handle[R]]:
        """The async version of `enqueue_all`."""
        chains = list(chains)
        return handles(self._connection, chains, await enqueueing(self._connection, chains).start())

    def worker(self, **options: Unpack[WorkerOptions]) -> Worker:
        """Creates a worker for the kinds of job declared so far. Use it with `with` or `async with`."""
        return Worker(self._connection, self._all_handlers(), options)

    def _all_handlers(self) -> dict[str, Handler]:
        return self._handlers

    def run_until_idle(self, **options: Unpack[WorkerOptions]) -> int:
        """Runs jobs until none can start now, and returns how many jobs are still unfinished."""
        with self.worker(**options) as worker:
            return int(worker._request("leave_when_idle").call().value)

    async def run_until_idle_async(self, **options: Unpack[WorkerOptions]) -> int:
        """The async version of `run_until_idle`."""
        async with self.worker(**options) as worker:
            return int((await worker._request("leave_when_idle").start()).value)

    def run(self, **options: Unpack[WorkerOptions]) -> None:
        """Runs jobs until the queue is closed.

        Ctrl-C makes it raise `KeyboardInterrupt`, and SIGTERM makes it raise `SystemExit`.
        """
        with exit_at_sigterm(), self.worker(**options) as worker:
            worker._request("stopped").call()

    def get(self, id: int) -> JobDetail:
        """Returns a stored job of any kind. Raises `NotFound` if no job has this id."""
        return detail(self._connection.request("get", id).call(), id)

    async def get_async(self, id: int) -> JobDetail:
        """The async version of `get`."""
        return detail(await self._connection.request("get", id).start(), id)

    def list(
        self,
        *,
        limit: int | None = None,
        after: int | None = None,
        newest_first: bool = False,
        **selection: Unpack[Selection],
    ) -> builtins.list[JobInfo]:
        """Returns the matching jobs, oldest first by default.

        To read them a page at a time, give `limit`, and pass the id of a page's last job as `after`.
        """
        return _infos(self._listing(limit, after, newest_first, selection).call())

    async def list_async(
        self,
        *,
        limit: int | None = None,
        after: int | None = None,
        newest_first: bool = False,
        **selection: Unpack[Selection],
    ) -> builtins.list[JobInfo]:
        """The async version of `list`."""
        return _infos(await self._listing(limit, after, newest_first, selection).start())

    def _listing(
        self, limit: int | None, after: int | None, newest_first: bool, selection: Selection
    ) -> Request:
        listing = {"selection": selection, "after": after, "limit": limit, "newest_first": newest_first}
        return self._connection.request("list", listing)

    def count(self, **selection: Unpack[Selection]) -> int:
        """Returns the number of matching jobs."""
        return int(self._connection.request("count", selection).call().value)

    def watch(self, **selection: Unpack[Selection]) -> Watch:
        """Returns an iterator over the changes of the matching jobs, whichever process makes them."""
        return Watch(self._connection, selection)

    def why(self, id: int) -> builtins.list[str]:
        """Returns the reasons why a job is waiting."""
        return list(self._connection.request("why", id).call().value)

    def cancel(self, **selection: Unpack[Selection]) -> int:
        """Cancels the matching jobs and their dependents, and returns how many jobs it cancelled."""
        return self._change("cancel", selection)

    def retry(self, **selection: Unpack[Selection]) -> int:
        """Gives new attempts to the matching jobs that failed or were cancelled.

        Returns how many jobs will run again, including their dependents.
        """
        return self._change("retry", selection)

    def run_now(self, **selection: Unpack[Selection]) -> int:
        """Ends the delays and backoffs of the matching jobs, and returns their number."""
        return self._change("run_now", selection)

    def _change(self, name: str, selection: Selection) -> int:
        if not selection or None in selection.values():
            raise InvalidInput(
                f"`{name}` needs to know which jobs, as by `id` or `tag`, and none can be `None`"
            )
        return int(self._connection.request(name, selection).call().value)

    def signal(self, to: int | str, name: str, payload: object = None, *, key: str | None = None) -> bool:
        """Sends a signal to the job with this id or unique name.

        The signal is kept until the job waits for it. Returns `False` if the job has finished, or has already
        received a signal with the same `key`.
        """
        return bool(self._signalling(to, name, payload, key).call().value)

    async def signal_async(
        self, to: int | str, name: str, payload: object = None, *, key: str | None = None
    ) -> bool:
        """The async version of `signal`."""
        return bool((await self._signalling(to, name, payload, key).start()).value)

    def _signalling(self, to: int | str, name: str, payload: object, key: str | None) -> Request:
        return self._connection.request("signal", {"to": to, "name": name, "payload": payload, "key": key})

    def schedule(
        self,
        name: str,
        chain: Chain[Any],
        *,
        every: Length | None = None,
        cron: str | None = None,
        zone: str | None = None,
        missed: Literal["latest", "none"] | int | None = None,
        overlap: Literal["skip", "wait", "replace", "parallel"] | None = None,
    ) -> None:
        """Saves a schedule that runs `chain` again and again. Saving the same schedule again changes nothing.

        Give either an interval as `every` or a cron expression as `cron`. `zone` is a time zone such as
        `Europe/Berlin`. For `cron`, the default is this machine's zone.

        `missed` says which of the scheduled times that passed while no worker was running still get a run:
        the `latest`, `none`, or up to a number of them. `overlap` says what happens at a scheduled time if
        the previous run has not finished.
        """
        options = {
            "name": name,
            "every": every,
            "cron": cron,
            "zone": zone,
            "missed": missed,
            "overlap": overlap,
        }
        self._connection.request("schedule", converted(options), natives(chain)).call()

    def schedules(self) -> builtins.list[ScheduleInfo]:
        """Returns every schedule, ordered by name."""
        return [viewed(ScheduleInfo, it) for it in self._connection.request("schedules").call().value]

    def set_schedule_enabled(self, name: str, enabled: bool) -> None:
        """Enables or disables a schedule.

        A disabled schedule starts no runs, and the times that pass meanwhile do not count as missed.
        """
        self._connection.request("enable_schedule", {"name": name, "enabled": enabled}).call()

    def remove_schedule(self, name: str) -> bool:
        """Removes a schedule, and returns whether it existed."""
        return bool(self._connection.request("remove_schedule", name).call().value)

    def now(self) -> datetime:
        """Returns the time on the queue's clock."""
        return time_of(self._connection.request("now").call().value)

    def check(self) -> None:
        """Reads the whole queue, and raises `Error` if it is damaged."""
        self._connection.request("check").call()

    def close(self) -> None:
        """Stops the queue's workers, and closes the queue. This also happens when the program exits."""
        if closing := self._connection.closing():
            closing.call()

    async def close_async(self) -> None:
        """The async version of `close`."""
        if closing := self._connection.closing():
            await closing.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # After Ctrl-C, this would wait for a handler that does not stop. The end of the program closes it instead.
        if not isinstance(error, KeyboardInterrupt | SystemExit):
            self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, Exception):
            await self.close_async()


def _infos(reply: Reply) -> list[JobInfo]:
    return [viewed(JobInfo, view) for view in reply.value]
