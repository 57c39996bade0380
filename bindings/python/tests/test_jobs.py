"""Jobs, chains, retries, schedules and conditions."""

import pickle
from datetime import timedelta

import pytest

import workchain
from workchain import Backoff, InvalidInput, NotSucceeded


def test_a_job_has_its_defaults_and_its_handle_gives_the_output(queue):
    @queue.job("resize", tags=["images"], delay=timedelta(minutes=5))
    def resize(ctx, path: str, scale: int = 2) -> int:
        ctx.log(f"attempt {ctx.attempt} of {ctx.id}")
        return len(path) * scale

    later, now = resize.enqueue("cat.jpg"), resize.options(delay=0).enqueue(path="a", scale=3)
    queue.drain()
    assert (now.result(), now.log()) == (3, f"attempt 1 of {now.id}\n")
    assert later.info().due_at == queue.now() + timedelta(minutes=5)
    assert later.why() == queue.why(later.id) != []
    with pytest.raises(TimeoutError):
        later.result(timeout=0)
    queue.advance(timedelta(minutes=5))
    assert resize.handle(later.id).result() == 14
    assert [job.id for job in queue.list(tag="images", after=later.id)] == [now.id]


def test_a_handle_that_is_pickled_or_given_to_a_job_says_to_pass_its_id(queue):
    @queue.job("follow")
    def follow(ctx, other=None):
        pass

    handle = follow.enqueue()
    for local in (handle, follow, queue):
        with pytest.raises(TypeError, match="pass a handle's `id`"):
            pickle.dumps(local)
    with pytest.raises(InvalidInput, match="pass the handle's `id`"):
        follow.enqueue([handle])
    assert queue.count() == 1


def test_a_wrong_call_or_option_is_named_and_stores_nothing(queue):
    @queue.job("resize")
    def resize(ctx, width: int): ...

    for attempt, words in [
        (lambda: resize.enqueue(), "has no 'width'"),
        (lambda: resize.enqueue(widht=1), "no parameter 'widht'"),
        (lambda: resize.enqueue(1, 2), "too many arguments"),
        (lambda: resize.enqueue("wide"), "invalid width: Input should be a valid integer"),
        (lambda: resize.options(retries=3), "unknown field `retries`"),
        (lambda: resize.options(tags="images"), "invalid tags"),
        (lambda: resize.options(delay=-1), "invalid delay: it is negative"),
        (lambda: resize.options(max_attempts=0).enqueue(1), "max_attempts"),
        (lambda: queue.enqueue(resize), r"as `job.work\(...\)` gives"),
        (lambda: queue.job("resize")(resize.function), "already"),
        (lambda: queue.job(resize.function), "name the kind"),
        (lambda: queue.cancel(), "which jobs"),
        (lambda: queue.cancel(tag=None), "which jobs"),
        (lambda: queue.schedule("s", resize.work(1), cron="61 * * * *", zone="UTC"), "61"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            attempt()
    assert queue.count() == 0


def test_outputs_fill_what_a_job_leaves_out_and_a_join_gets_them_all(queue):
    @queue.job("measure")
    def measure(ctx, path: str):
        return {"size": len(path), "unit": "bytes", "unused": True}

    @queue.job("describe")
    def describe(ctx, size, unit):
        return f"{size} {unit}"

    @queue.job("join", parents="parts")
    def join(ctx, parts: list[str]):
        return ", ".join(parts)

    one = measure.work("a").then(describe.work(unit="B"))
    other = measure.work("bc").then(describe.options(merger="overwrite").work(unit="B"))
    joined = queue.enqueue(workchain.combine(one, other).then(join.work()))
    both = workchain.combine(measure.work("a"), measure.work("bc"))
    gathered = queue.enqueue(both.then(describe.options(merger="arrays").work()))
    queue.drain()
    assert joined.result() == "1 B, 2 bytes"
    assert gathered.result() == "[1, 2] ['bytes', 'bytes']"


def test_the_handle_of_a_unique_job_is_for_the_one_that_runs(queue):
    @queue.job("echo", delay=1)
    def echo(ctx, text):
        return text

    kept = [queue.enqueue(echo.work(text).unique("kept")) for text in "ab"]
    merged = [queue.enqueue(echo.work(text).unique("merged", "coalesce")) for text in "cd"]
    queue.advance(1)
    assert [it.was_kept for it in kept] == [False, True]
    assert [it.result() for it in kept + merged] == ["a", "a", "d", "d"]


def test_retries_follow_the_backoff_and_what_the_handler_raises(queue):
    start, times = queue.now(), []
    errors = [
        KeyError("x"),
        workchain.Snooze(timedelta(hours=1)),
        workchain.RetryAfter(5),
        workchain.Fail("no"),
    ]

    @queue.job("flaky", max_attempts=9, backoff=Backoff(10, "fixed", jitter=0))
    def flaky(ctx):
        times.append(((ctx.now() - start).total_seconds(), ctx.attempt))
        if errors:
            raise errors.pop(0)

    handle = flaky.enqueue()
    queue.advance(timedelta(days=1))
    assert times == [(0, 1), (10, 2), (3610, 2), (3615, 3)]
    assert handle.info().history[0].error == "KeyError: 'x'"
    assert "raise errors.pop(0)" in handle.log()
    with pytest.raises(NotSucceeded, match="has failed: no"):
        handle.result()
    assert queue.retry(id=handle.id) == 1
    queue.drain()
    assert handle.result() is None


def test_a_week_of_a_schedule_and_a_condition(queue):
    slots = []

    @queue.job("sync", requires=["network"])
    def sync(ctx):
        slots.append(f"{ctx.scheduled_for:%a %H}")

    queue.schedule("weekdays", sync.work(), cron="0 3 * * mon-fri", zone="Europe/Berlin")
    queue.advance(timedelta(days=7))
    assert slots == ["Mon 02", "Tue 02", "Wed 02", "Thu 02", "Fri 02"]
    queue.set_condition("network", False)
    queue.advance(timedelta(days=1))
    assert "network" in queue.why(queue.list(state="enqueued")[0].id)[0]
    queue.set_condition("network", True)
    queue.drain()
    assert slots[5:] == ["Mon 02"]
    queue.set_schedule_enabled("weekdays", False)
    assert queue.schedules() == [workchain.ScheduleInfo("weekdays", False, None)]
    assert queue.remove_schedule("weekdays")


def test_progress_a_checkpoint_a_timeout_and_a_cancel(queue):
    seen = []

    @queue.job("slow", timeout=60, backoff=Backoff(1, jitter=0))
    def slow(ctx):
        seen.append(ctx.last_checkpoint())
        ctx.progress({"page": ctx.attempt})
        ctx.checkpoint(ctx.attempt)
        ctx.sleep(timedelta(hours=1))

    handle = slow.enqueue()
    queue.advance(90)
    assert (seen, handle.info().history[0].end) == ([None, 1], "timed-out")
    changes = handle.watch()
    assert next(changes).progress == {"page": 2}
    assert handle.cancel()
    assert [job.state for job in changes][-1] == "cancelled"


def test_the_fixture_stands_in_for_an_applications_queue(workchain_queue, tmp_path):
    application = workchain.Queue(tmp_path / "jobs.db")

    @application.job("double")
    def double(ctx, number: int):
        return number * 2

    workchain_queue.replace(application)
    handle = double.enqueue(21)
    workchain_queue.drain()
    assert (handle.result(), list(tmp_path.iterdir())) == (42, [])
    workchain_queue.close()
    with application:
        assert application.count() == 0


def test_a_list_has_every_job_unless_it_is_given_a_limit(queue):
    job = queue.job("nothing")(lambda ctx: None)
    queue.enqueue_all(job.work() for _ in range(150))
    assert (len(queue.list()), len(queue.list(limit=2))) == (150, 2)


def test_parents_and_a_merger_are_refused_together(queue):
    with pytest.raises(InvalidInput, match="only one of them"):
        queue.job("total", parents="sizes", merger="arrays")(lambda ctx, sizes: sizes).work()
