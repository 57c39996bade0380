"""The type checker reads this, to show that inputs and outputs keep their types. Nothing runs it."""

from typing_extensions import assert_type

import workchain

queue = workchain.Queue("jobs.db")


@queue.job("measure", max_attempts=3)
def measure(ctx: workchain.Context, path: str) -> int:
    return ctx.step("measure", lambda: len(path))


@queue.job("describe")
async def describe(ctx: workchain.AsyncContext, path: str) -> str:
    return f"{assert_type(await ctx.call('measure', measure.work(path)), int)} bytes"


assert_type(measure.enqueue(path="a").result(), int)
assert_type(queue.enqueue(measure.work("a").then(describe.work())).result(), str)
assert_type(describe.options(priority=1).enqueue("a"), workchain.Handle[str])
measure.enqueue(path=1)  # type: ignore[arg-type]
measure.options(retries=1)  # type: ignore[call-arg]
