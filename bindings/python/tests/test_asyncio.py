"""The queue within an event loop."""

import asyncio
import threading

import pytest

from workchain import NotSucceeded, Queue


def test_handlers_run_side_by_side_on_the_callers_loop_and_on_threads():
    async def main():
        async with Queue.temporary() as queue:
            arrived, barrier = [asyncio.Event() for _ in range(20)], threading.Barrier(20)

            @queue.job("coroutine")
            async def coroutine(ctx, number: int):
                arrived[number].set()
                await asyncio.gather(*(event.wait() for event in arrived))
                return number

            @queue.job("plain")
            def plain(ctx, number: int):
                barrier.wait()
                return number

            calls = [job.enqueue_async(number) for job in (coroutine, plain) for number in range(20)]
            handles = await asyncio.gather(*calls)
            assert await queue.run_until_idle_async(concurrency=40) == 0
            assert [await handle.result_async() for handle in handles] == [*range(20)] * 2

    asyncio.run(main())


def test_a_cancel_or_a_shutdown_cancels_the_handler_and_a_shutdown_uses_no_attempt():
    async def main():
        async with Queue.temporary() as queue:
            events = asyncio.Queue()

            @queue.job("endless")
            async def endless(ctx):
                try:
                    events.put_nowait("started")
                    await asyncio.Event().wait()
                finally:
                    events.put_nowait("ended")

            async with queue.worker():
                cancelled, interrupted = await endless.enqueue_async(), await endless.enqueue_async()
                assert [await events.get() for _ in range(2)] == ["started"] * 2
                await cancelled.cancel_async()
                assert await events.get() == "ended"
                assert [job.state async for job in cancelled.watch()][-1] == "cancelled"
            with pytest.raises(NotSucceeded, match="cancelled"):
                await cancelled.result_async()
            job = await interrupted.info_async()
            assert (job.state, job.attempts, events.get_nowait()) == ("enqueued", 0, "ended")

    asyncio.run(main())
