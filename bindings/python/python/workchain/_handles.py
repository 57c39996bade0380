"""Following jobs that are stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ._calls import Reply, Request, request
from ._chains import Chain, natives
from ._connection import Connection
from ._errors import NotFound
from ._options import Length, Selection, converted
from ._views import JobDetail, JobInfo, detail_of, viewed

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Watch:
    """An iterator that yields a job each time its state or progress changes.

    Use it with `for` or `async for`. A watch of one job or one run ends when that has finished. Any other
    watch never ends.
    """

    def __init__(self, connection: Connection, selection: Selection) -> None:
        self._next = request(connection.request("watch", selection).call().object, "next")

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> JobInfo:
        if view := self._next.call().value:
            return viewed(JobInfo, view)
        raise StopIteration

    def __aiter__(self) -> Watch:
        return self

    async def __anext__(self) -> JobInfo:
        if view := (await self._next.start()).value:
            return viewed(JobInfo, view)
        raise StopAsyncIteration


class Handle(Generic[R_co]):
    """Refers to one stored job, so that you can wait for its result, follow it or cancel it.

    A handle cannot be pickled or stored as a job's value. To get it again later or in another process, keep
    its `id` and pass that to `Job.handle`.
    """

    _workchain_refusal = (
        "it has a Handle; pass the handle's `id`, which `Job.handle` turns into a handle again"
    )

    def __init__(
        self, connection: Connection, id: int, run: int, was_kept: bool, read: Callable[[object], R_co]
    ) -> None:
        self._connection, self._read = connection, read
        self.id = id
        self.run = run
        self.was_kept = was_kept
        """Whether nothing was stored, because an unfinished run has the same unique name.

        If so, the handle refers to that run's job.
        """

    def result(self, timeout: Length | None = None) -> R_co:
        """Waits until the job has finished, in whichever process it runs, and returns its output.

        Raises `NotSucceeded` with the job's error if it did not succeed, and `TimeoutError` if `timeout`
        passes first.
        """
        return self._read(self._connection.request("result", self.id).call(converted(timeout)).value)

    async def result_async(self) -> R_co:
        """The async version of `result`."""
        return self._read((await self._connection.request("result", self.id).start()).value)

    def info(self) -> JobDetail:
        """Returns the job's current state and details."""
        return detail(self._connection.request("get", self.id).call(), self.id)

    async def info_async(self) -> JobDetail:
        """The async version of `info`."""
        return detail(await self._connection.request("get", self.id).start(), self.id)

    def cancel(self) -> bool:
        """Cancels the job and its dependents. Returns `False` if nothing was left to cancel."""
        return bool(self._connection.request("cancel", {"id": self.id}).call().value)

    async def cancel_async(self) -> bool:
        """The async version of `cancel`."""
        return bool((await self._connection.request("cancel", {"id": self.id}).start()).value)

    def watch(self) -> Watch:
        """Yields the job each time its state or progress changes, until it has finished."""
        return Watch(self._connection, {"id": self.id})

    def why(self) -> list[str]:
        """Returns the reasons why the job is waiting."""
        return list(self._connection.request("why", self.id).call().value)

    def log(self) -> str:
        """Returns the log of all the job's attempts, with the traceback of each exception."""
        return str(self._connection.request("log", self.id).call().value)

    def __repr__(self) -> str:
        return f"Handle(id={self.id})"


def detail(reply: Reply, id: int) -> JobDetail:
    if view := reply.value:
        return detail_of(view)
    raise NotFound(f"there is no job {id}; it may have been pruned")


def enqueueing(connection: Connection, chains: Sequence[Chain[Any]]) -> Request:
    others = natives(*chains)
    return connection.request("enqueue", [chain._kind for chain in chains], others)


def handles(connection: Connection, chains: Sequence[Chain[R]], reply: Reply) -> list[Handle[R]]:
    return [
        Handle(connection, id, run, was_kept, chain._read)
        for chain, (id, run, was_kept) in zip(chains, reply.value, strict=True)
    ]
