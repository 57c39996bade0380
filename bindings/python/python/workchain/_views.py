"""What the queue shows of stored things."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal

State = Literal["blocked", "enqueued", "running", "succeeded", "failed", "cancelled", "skipped"]


@dataclass(frozen=True)
class JobInfo:
    """A stored job."""

    id: int
    run: int
    kind: str
    label: str
    queue: str
    state: State
    tags: list[str]
    attempts: int
    error: str | None
    """The error of its latest attempt."""
    progress: Any
    created_at: datetime
    due_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None


@dataclass(frozen=True)
class Attempt:
    """Attempts in a row that have not succeeded, and ended in the same way."""

    started_at: datetime
    ended_at: datetime
    end: Literal["failed", "timed-out", "interrupted", "crashed", "cancelled"]
    error: str
    count: int


@dataclass(frozen=True)
class JobDetail(JobInfo):
    """A stored job with its input and its output, as plain JSON values."""

    input: Any
    output: Any
    history: list[Attempt]


@dataclass(frozen=True)
class ScheduleInfo:
    """A saved schedule."""

    name: str
    enabled: bool
    next_slot: datetime | None


def time_of(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def with_times(view: dict[str, Any]) -> dict[str, Any]:
    return {
        name: time_of(value) if value is not None and name.endswith(("_at", "_slot", "_for")) else value
        for name, value in view.items()
    }


def detail_of(view: dict[str, Any]) -> JobDetail:
    history = [Attempt(**with_times(attempt)) for attempt in view.pop("history")]
    return JobDetail(**with_times(view), history=history)
