"""Jobs that are yet to be enqueued, and chains of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar, cast

from ._calls import LIBRARY, request
from ._errors import InvalidInput
from ._native import Object

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

Existing = Literal["keep", "replace", "append", "append-or-replace", "coalesce"]


class Chain(Generic[R_co]):
    """Jobs that are linked in order and enqueued together.

    Each method returns a new chain, and leaves this one unchanged. The result of a chain is the output of its
    last job.
    """

    def __init__(self, native: Object, kind: str, read: Callable[[object], R_co]) -> None:
        self._native, self._kind, self._read = native, kind, read

    def then(self, work: Work[R], *beside: Work[R]) -> Chain[R]:
        """Adds a stage of jobs that run in parallel, once the jobs at the end of the chain have succeeded."""
        last = (work, *beside)[-1]
        chain = request(self._native, "then", None, natives(work, *beside)).call().object
        return Chain(chain, last._kind, last._read)

    def unique(self, name: str, existing: Existing = "keep") -> Chain[R_co]:
        """Gives the chain's run a unique name, which prevents duplicates.

        `existing` says what happens if an unfinished run already has that name. With `keep`, the new chain is
        not stored.
        """
        return self._changed("unique", {"name": name, "existing": existing})

    def label(self, label: str) -> Chain[R_co]:
        """Sets the name under which lists and the dashboard show the chain's run."""
        return self._changed("label", label)

    def fail_fast(self) -> Chain[R_co]:
        """Makes the first failure cancel the other jobs of the run."""
        return self._changed("fail_fast", None)

    def _changed(self, name: str, argument: object) -> Chain[R_co]:
        return Chain(request(self._native, name, argument).call().object, self._kind, self._read)


class Work(Chain[R_co]):
    """One job with its input, which is not stored yet.

    `Job.work` creates one. It is also a chain of just that job.
    """


def combine(*chains: Chain[R]) -> Chain[R]:
    """Combines several chains into one, in which they run in parallel.

    A job that you then add with `then` runs after all of them. If there are none, it runs at once.
    """
    combined = request(LIBRARY, "combine", None, natives(*chains)).call().object
    if not chains:
        return Chain(combined, "", lambda output: cast(R, output))
    return Chain(combined, chains[-1]._kind, chains[-1]._read)


def natives(*chains: Chain[Any]) -> list[Object]:
    for chain in chains:
        if not isinstance(chain, Chain):
            raise InvalidInput(
                f"a chain or a job with its input is needed, as `job.work(...)` gives, and not {chain!r}"
            )
    return [chain._native for chain in chains]
