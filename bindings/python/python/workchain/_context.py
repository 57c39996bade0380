"""The context that a handler receives as its first argument."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ._calls import Reply, Request, request
from ._chains import Chain, Work, natives
from ._errors import Fail, InvalidInput, Parked
from ._native import Object
from ._options import Length, converted
from ._values import check, decode, encode, encode_plain, hint_of, printable
from ._views import time_of, with_times

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_current_step: ContextVar[tuple[Object, Object] | None] = ContextVar("workchain_step", default=None)
"""The attempt and the step whose code is running."""


class _BaseContext:
    def __init__(self, attempt: Object, kind: str) -> None:
        self._attempt = attempt
        self.kind = kind

    @cached_property
    def _view(self) -> dict[str, Any]:
        return with_times(request(self._attempt, "describe").call().value)

    @property
    def id(self) -> int:
        """The job's id."""
        return int(self._view["id"])

    @property
    def run(self) -> int:
        """The id of the job's run, which is the group of jobs that were enqueued together with it."""
        return int(self._view["run"])

    @property
    def tags(self) -> list[str]:
        """The job's tags, sorted."""
        return list(self._view["tags"])

    @property
    def attempt(self) -> int:
        """The number of this attempt, counted from 1. Interruptions and snoozes do not increase it."""
        return int(self._view["attempt"])

    @property
    def is_last_attempt(self) -> bool:
        """Whether the job fails for good if this attempt fails."""
        return bool(self._view["is_last_attempt"])

    @property
    def idempotency_key(self) -> str:
        """A text that is the same in every attempt of this job, and that no other job has in any queue.

        Send it with a request, so that the other system can recognise a repeat.
        """
        return str(self._view["idempotency_key"])

    @property
    def scheduled_for(self) -> datetime | None:
        """The time that the job was scheduled for, if a schedule started it."""
        slot: datetime | None = self._view["scheduled_for"]
        return slot

    def now(self) -> datetime:
        """Returns the time on the queue's clock. In a test, that is the fake clock."""
        return time_of(request(self._attempt, "now").call().value)

    def progress(self, value: object) -> None:
        """Reports how far the job has got, for others to display. It is cheap enough to call in a loop."""
        request(self._attempt, "progress", value).call()

    def log(self, line: object) -> None:
        """Adds a line to the job's log."""
        request(self._attempt, "log", printable(str(line))).call()

    def last_checkpoint(self) -> Any:
        """Returns the latest checkpoint of this or an earlier attempt, as plain JSON values, or `None`."""
        return request(self._attempt, "last_checkpoint").call().value

    def check_stopped(self) -> None:
        """Raises `Stopped` if the handler has been told to stop."""
        request(self._attempt, "check_stopped").call()

    def enqueue(self, chain: Chain[Any]) -> None:
        """Enqueues a chain in the same commit as this job's success.

        Inside a step, the chain is stored in the same commit as that step's result.
        """
        self._request("enqueue", None, natives(chain)).call()

    def _request(self, name: str, argument: object, others: Sequence[Object] = ()) -> Request:
        attempt, step = _current_step.get() or (None, None)
        if step is None or attempt is not self._attempt:
            return request(self._attempt, name, argument, others)
        return request(step, "within", {name: argument}, [self._attempt, *others])

    def _waiting_for(self, signal: str, step: str | None, timeout: Length | None) -> Request:
        return self._request("wait_for", {"signal": signal, "step": step, "timeout": converted(timeout)})


def _hint_of(code: Callable[[], object], returns: object) -> Any:
    return returns or (code if isinstance(code, type) else hint_of(code, "return"))


def _recording(step: Object, name: str, value: object, hint: Any) -> Request:
    """Refuses a result that a replay could not read, and fails the job, since a retry would not help."""
    try:
        text = encode_plain(value) if hint is Any else encode(value)
        check(value, hint, "result")
    except InvalidInput as error:
        raise Fail(f"the result of the step {name!r} cannot be used: {error}") from None
    return Request(step, f'{{"succeed":{text}}}', [])


def _payload(reply: Reply, signal: str, returns: object) -> Any:
    for payload in reply.value:
        return decode(payload, returns or Any, "payload")
    raise TimeoutError(f"the signal {signal!r} has not come in time")


def _outputs(works: Sequence[Work[T]], reply: Reply) -> list[T]:
    return [work._read(output) for work, output in zip(works, reply.value, strict=True)]


class Context(_BaseContext):
    """The first argument of a handler that is not `async`.

    A step is a named part of a handler whose result is recorded. When the handler runs again, each recorded
    step returns its result without running its code.

    A step that has to wait raises `Parked`, which ends the handler. When the wait is over, the handler runs
    again from its first line.
    """

    def checkpoint(self, value: object) -> None:
        """Saves a value that the next attempt can read with `last_checkpoint`, however this attempt ends."""
        request(self._attempt, "checkpoint", value).call()

    def sleep(self, length: Length) -> None:
        """Waits on the queue's clock, and raises `Stopped` if the handler is told to stop.

        This is not a step, so the handler keeps its thread. For a wait that survives a restart, use
        `sleep_for`.
        """
        request(self._attempt, "sleep", converted(length)).call()

    def step(self, name: str, code: Callable[[], T], *, returns: type[T] | None = None) -> T:
        """Runs `code` as a step, and records its result.

        If the step is already recorded, this returns the stored result instead. If the result is not plain
        JSON, give its type as `returns` or as the return annotation of `code`.
        """
        hint, reply = _hint_of(code, returns), self._request("step", name).call()
        if step := reply.made:
            token = _current_step.set((self._attempt, step))
            try:
                recording = _recording(step, name, code(), hint)
            except BaseException:
                request(step, "fail").call()
                raise
            finally:
                _current_step.reset(token)
            reply = recording.call()
        result: T = decode(reply.value, hint, "result")
        return result

    def sleep_for(self, name: str, length: Length) -> None:
        """Waits, as a step, until this much time has passed since the job first reached the step."""
        self._request("sleep_for", [name, converted(length)]).call()

    def sleep_until(self, name: str, time: datetime) -> None:
        """Waits, as a step, until this time."""
        self._request("sleep_until", [name, converted(time)]).call()

    @overload
    def wait_for(self, signal: str, *, step: str | None = ..., timeout: Length | None = ...) -> Any: ...
    @overload
    def wait_for(
        self, signal: str, *, step: str | None = ..., timeout: Length | None = ..., returns: type[T]
    ) -> T: ...
    def wait_for(
        self, signal: str, *, step: str | None = None, timeout: Length | None = None, returns: object = None
    ) -> Any:
        """Waits, as a step, for the next signal of this name, and returns its payload.

        Raises `TimeoutError` if no signal arrives within `timeout`.
        """
        return _payload(self._waiting_for(signal, step, timeout).call(), signal, returns)

    def call(self, name: str, work: Work[T]) -> T:
        """Enqueues a child job as a step, waits for it, and returns its output.

        The child job is enqueued only once. Raises `NotSucceeded` if it does not succeed.
        """
        return self.call_all(name, [work])[0]

    def call_all(self, name: str, works: Iterable[Work[T]]) -> list[T]:
        """Works like `call`, for several child jobs that run in parallel."""
        works = list(works)
        return _outputs(works, self._request("call", name, natives(*works)).call())


class AsyncContext(_BaseContext):
    """The first argument of an `async` handler.

    It has the same methods as `Context`, and you await those that wait. Steps can run concurrently, as with
    `asyncio.gather`. When the handler is told to stop, its asyncio task is cancelled.
    """

    def __init__(self, attempt: Object, kind: str) -> None:
        import asyncio

        super().__init__(attempt, kind)
        self._running_steps: set[asyncio.Future[None]] = set()
        self._unawaited: list[str] = []
        self._task = asyncio.current_task()
        self._parked: Parked | None = None

    async def checkpoint(self, value: object) -> None:
        """Saves a value that the next attempt can read with `last_checkpoint`, however this attempt ends."""
        await request(self._attempt, "checkpoint", value).start()

    async def sleep(self, length: Length) -> None:
        """Waits on the queue's clock, so that a test can skip the wait.

        This is not a step. For a wait that survives a restart, use `sleep_for`.
        """
        await request(self._attempt, "sleep", converted(length)).start()

    @overload
    async def step(
        self, name: str, code: Callable[[], Awaitable[T]], *, returns: type[T] | None = ...
    ) -> T: ...
    @overload
    async def step(self, name: str, code: Callable[[], T], *, returns: type[T] | None = ...) -> T: ...
    async def step(self, name: str, code: Callable[[], object], *, returns: object = None) -> Any:
        """Runs `code` as a step, and records its result.

        If the step is already recorded, this returns the stored result instead. If `code` returns an
        awaitable, the step awaits it.
        """
        hint, reply = _hint_of(code, returns), await self._unless_parked(self._request("step", name))
        if step := reply.made:
            reply = await self._as_running_step(self._run_and_record(step, name, code, hint))
        return decode(reply.value, hint, "result")

    async def sleep_for(self, name: str, length: Length) -> None:
        """Waits, as a step, until this much time has passed since the job first reached the step."""
        await self._unless_parked(self._request("sleep_for", [name, converted(length)]))

    async def sleep_until(self, name: str, time: datetime) -> None:
        """Waits, as a step, until this time."""
        await self._unless_parked(self._request("sleep_until", [name, converted(time)]))

    @overload
    async def wait_for(self, signal: str, *, step: str | None = ..., timeout: Length | None = ...) -> Any: ...
    @overload
    async def wait_for(
        self, signal: str, *, step: str | None = ..., timeout: Length | None = ..., returns: type[T]
    ) -> T: ...
    async def wait_for(
        self, signal: str, *, step: str | None = None, timeout: Length | None = None, returns: object = None
    ) -> Any:
        """Waits, as a step, for the next signal of this name, and returns its payload.

        Raises `TimeoutError` if no signal arrives within `timeout`.
        """
        return _payload(await self._unless_parked(self._waiting_for(signal, step, timeout)), signal, returns)

    async def call(self, name: str, work: Work[T]) -> T:
        """Enqueues a child job as a step, waits for it, and returns its output.

        The child job is enqueued only once. Raises `NotSucceeded` if it does not succeed.
        """
        return (await self.call_all(name, [work]))[0]

    async def call_all(self, name: str, works: Iterable[Work[T]]) -> list[T]:
        """Works like `call`, for several child jobs that run in parallel."""
        works = list(works)
        return _outputs(works, await self._unless_parked(self._request("call", name, natives(*works))))

    async def _run_and_record(self, step: Object, name: str, code: Callable[[], object], hint: Any) -> Reply:
        token = _current_step.set((self._attempt, step))
        try:
            value = code()
            value = await value if inspect.isawaitable(value) else value
            recording = _recording(step, name, value, hint)
        except BaseException:
            request(step, "fail").call()
            raise
        finally:
            _current_step.reset(token)
        return await recording.start()

    async def _as_running_step(self, reply: Awaitable[Reply]) -> Reply:
        """Awaits a step's reply. Until it has come, the job waits before it parks or fails."""
        import asyncio

        self._running_steps.add(running := asyncio.get_running_loop().create_future())
        try:
            return await reply
        finally:
            self._running_steps.remove(running)
            running.set_result(None)

    async def _unless_parked(self, step: Request) -> Reply:
        """Makes the request. `Parked` ends the attempt, so any other running steps are recorded first."""
        import asyncio

        try:
            return await self._as_running_step(step.start())
        except Parked as parked:
            self._parked = parked
            while self._running_steps and not _current_step.get():
                await asyncio.wait(self._running_steps)
            # To a handler that waits for the first of several tasks, this one would seem to have finished.
            if self._task and self._task is not asyncio.current_task():
                self._task.cancel()
            raise


def _noting_unawaited(method: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[object]]:
    """Tracks calls that lack `await`. Such a step would be left out, and the job would still succeed."""

    @wraps(method)
    def call(self: AsyncContext, *args: object, **kwargs: object) -> Awaitable[object]:
        async def awaited() -> object:
            self._unawaited.remove(method.__name__)
            return await method(self, *args, **kwargs)

        self._unawaited.append(method.__name__)
        return awaited()

    return call


for _name, _method in list(vars(AsyncContext).items()):
    if inspect.iscoroutinefunction(_method) and not _name.startswith("_"):
        setattr(AsyncContext, _name, _noting_unawaited(_method))
