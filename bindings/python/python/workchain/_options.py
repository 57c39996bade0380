"""The options of jobs, workers and searches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from ._views import State

Length = timedelta | float
"""A length of time. A number is seconds."""


@dataclass(frozen=True)
class Backoff:
    """The wait before a retry, and how it grows with each failed attempt."""

    wait: Length
    growth: Literal["exponential", "linear", "fixed"] = "exponential"
    cap: Length | None = None
    jitter: float | None = None
    """The share of each wait by which it can differ, at random."""


class JobOptions(TypedDict, total=False):
    """What `Queue.job` and `Job.options` take."""

    max_attempts: int
    backoff: Backoff
    timeout: Length
    """After this long, an attempt is told to stop."""
    deadline: Length
    """The longest from its first start to its end."""
    at_most_once: bool
    """It fails, and does not run again, after a crash or a shutdown."""
    delay: Length
    run_at: datetime
    expires_after: Length
    priority: int
    """Higher starts first."""
    queue: str
    key: str
    """Of all jobs with this key, one runs at a time."""
    requires: Sequence[str]
    """Conditions such as `network` and `charging`, or names of your own."""
    keep_awake: bool
    label: str
    tags: Sequence[str]
    after: Sequence[int]
    """The ids of stored jobs that it depends on."""
    when: Literal["all-succeeded", "all-finished", "any-failed"]
    may_fail: bool
    parents: str
    """The parameter that gets the list of its parents' outputs."""
    merger: Literal["overwrite", "arrays", "none"]


class WorkerOptions(TypedDict, total=False):
    """What `Queue.worker` takes."""

    concurrency: int
    queues: Sequence[str]
    conditions: Sequence[str]
    """The conditions that it meets."""
    grace: Length
    """How long `stop` waits for a handler that has been told to stop."""


class Selection(TypedDict, total=False):
    """The jobs for which all of this holds."""

    id: int
    run: int
    kind: str
    queue: str
    tag: str
    unique_name: str
    state: State


def converted(option: object) -> Any:
    """An option as the library takes it."""
    if isinstance(option, timedelta):
        return option.total_seconds()
    if isinstance(option, datetime):
        return option.timestamp()
    if isinstance(option, Backoff):
        return converted(asdict(option))
    if isinstance(option, Mapping):
        return {name: converted(value) for name, value in option.items()}
    return option
