"""Kills, signals, exits and forks."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from workchain import Queue

on_unix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has neither fork nor these signals")


def ended(process, code=0):
    out, errors = process.communicate(timeout=60)
    assert (process.returncode, "" if code else errors) == (code, ""), errors
    return out


def test_a_kill_within_a_step_loses_nothing(program):
    source = """
        @queue.job("order")
        def order(ctx):
            def ship():
                say("ship")
                if sys.argv[1] == "first":
                    threading.Event().wait()
                return 2
            return ctx.step("charge", lambda: say("charge") or 40) + ctx.step("ship", ship)

        handle = queue.enqueue(order.work().unique("order"))
        with queue.worker():
            say(handle.result())
    """
    first = program(source, "first")
    assert [first.stdout.readline() for _ in range(2)] == ["charge\n", "ship\n"]
    first.kill()
    assert ended(program(source, "second")) == "ship\n42\n"


HANDLERS = """
    @queue.job("stuck")
    def stuck(ctx):
        say("started")
        threading.Event().wait()

    @queue.job("sleeping")
    def sleeping(ctx):
        say("started")
        ctx.sleep(3600)

    @queue.job("waiting")
    async def waiting(ctx):
        say("started")
        await asyncio.Event().wait()

    handle = queue.enqueue_all(job.work() for job in (stuck, sleeping, waiting))[0]

    async def main():
        async with queue, queue.worker(grace=3600):
            await handle.result_async()
"""


@on_unix
@pytest.mark.parametrize(
    ("line", "number", "code"),
    [
        ("queue.run(grace=3600)", signal.SIGINT, -signal.SIGINT),
        ("queue.run(grace=3600)", signal.SIGTERM, 0),
        ("with queue: queue.run_until_idle(grace=3600)", signal.SIGINT, -signal.SIGINT),
        ("queue.worker(grace=3600).start(); handle.result()", signal.SIGINT, -signal.SIGINT),
        ("asyncio.run(main())", signal.SIGINT, -signal.SIGINT),
        ("with queue.worker(grace=3600): handle.result()", signal.SIGTERM, -signal.SIGTERM),
        ("queue.run_until_idle(grace=3600)", signal.SIGTERM, -signal.SIGTERM),
        ("queue.worker(grace=3600).start(); handle.result()", signal.SIGTERM, -signal.SIGTERM),
        ("asyncio.run(main())", signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_a_signal_stops_the_program_whatever_its_handlers_do_and_uses_no_attempt(
    program, tmp_path, line, number, code
):
    # A shell has its background jobs ignore Ctrl-C.
    heed = "    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = program(f"{HANDLERS}{heed}    {line}")
    assert [process.stdout.readline() for _ in range(3)] == ["started\n"] * 3
    process.send_signal(number)
    ended(process, code)
    with Queue(tmp_path / "jobs.db") as queue:
        jobs = [queue.get(job.id) for job in queue.list()]
    assert [(job.state, job.attempts) for job in jobs] == [("enqueued", 0)] * 3
    assert {attempt.end for job in jobs for attempt in job.history} <= {"interrupted"}


@on_unix
def test_a_worker_handles_sigterm_only_while_it_runs_and_only_if_the_program_does_not(program):
    source = """
        import signal
        queue.job("job")(lambda ctx: None)

        def is_default():
            return signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

        with queue.worker():
            queue.run_until_idle()
            say(is_default())
        say(is_default())

        with queue.worker():
            signal.signal(signal.SIGTERM, lambda *_: say("own"))
        with queue.worker():
            signal.raise_signal(signal.SIGTERM)
    """
    assert ended(program(source)) == "False\nTrue\nown\n"


@on_unix
def test_sigterm_ends_a_child_that_a_workers_process_has_just_forked(program):
    source = """
        import multiprocessing, signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        queue.job("job")(lambda ctx: None)

        with queue.worker():
            for _ in range(50):
                child = multiprocessing.get_context("fork").Process(target=os.read, args=(os.pipe()[0], 1))
                child.start()
                child.terminate()
                child.join()
                say(child.exitcode)
    """
    assert ended(program(source)) == f"{-signal.SIGTERM}\n" * 50


@on_unix
def test_ctrl_c_uses_no_attempt_of_a_handler_whose_child_it_ends(program, tmp_path):
    process = program("""
        import signal, subprocess
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @queue.job("convert", max_attempts=1)
        def convert(ctx):
            if subprocess.call(["sh", "-c", "echo started; exec cat"]):
                raise OSError("it has failed")

        convert.enqueue()
        queue.run()
    """)
    assert process.stdout.readline() == "started\n"
    os.killpg(process.pid, signal.SIGINT)
    process.wait(60)
    with Queue(tmp_path / "jobs.db") as queue:
        assert [(job.state, job.attempts) for job in queue.list()] == [("enqueued", 0)]


def test_the_end_of_the_program_uses_no_attempt_of_a_handler_that_needs_an_executor(program, tmp_path):
    source = """
        started = threading.Event()

        @queue.job("busy", max_attempts=1)
        async def busy(ctx):
            while True:
                await asyncio.to_thread(started.set)

        handle = busy.enqueue()
        queue.worker().start()
        started.wait()
        threading.Thread(target=lambda: next(it for it in handle.watch() if it.state != "running")).start()
    """
    ended(program(source))
    with Queue(tmp_path / "jobs.db") as queue:
        assert [(job.state, job.attempts) for job in queue.list()] == [("enqueued", 0)]


def test_200_exits_with_a_live_worker_neither_hang_nor_crash(program, tmp_path):
    source = """
        queue = workchain.Queue(f"{sys.argv[1]}.db", durability="process-crash")
        enough = threading.Semaphore(0)

        @queue.job("plain")
        def plain(ctx):
            enough.release()
            ctx.enqueue(plain.work())

        @queue.job("coroutine")
        async def coroutine(ctx):
            await ctx.step("step", enough.release)
            ctx.enqueue(coroutine.work())

        queue.enqueue_all([plain.work(), coroutine.work()] * 4)
        queue.worker().start()
        for _ in range(int(sys.argv[1]) % 40):
            enough.acquire()
    """
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: ended(program(source, str(number))), range(200))) == [""] * 200
    assert list(tmp_path.glob("*-wal")) == []


@on_unix
def test_children_of_a_busy_parent_use_its_queue(program, tmp_path):
    source = """
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        @queue.job("busy")
        def busy(ctx):
            queue.count()
            ctx.enqueue(busy.work())

        @queue.job("double")
        async def double(ctx, number: int):
            return number * 2

        def in_child(number):
            async def main():
                async with queue.worker():
                    return await (await double.enqueue_async(number)).result_async()
            return asyncio.run(main())

        queue.enqueue_all([busy.work()] * 2)
        with queue.worker(), multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
            say(sum(pool.map(in_child, range(60), chunksize=1)))
    """
    assert ended(program(source)) == "3540\n"
    with Queue(tmp_path / "jobs.db") as queue:
        queue.check()
        assert queue.count(kind="double", state="succeeded") == 60


@on_unix
def test_a_child_keeps_none_of_its_killed_parents_locks(program, tmp_path):
    parent = program("""
        @queue.job("job")
        def job(ctx):
            if os.fork() == 0:
                say("forked")
                os.read(0, 1)
                os._exit(0)
            threading.Event().wait()

        job.enqueue()
        queue.run()
    """)
    assert parent.stdout.readline() == "forked\n"
    parent.kill()
    parent.wait()
    with Queue(tmp_path / "jobs.db") as queue:
        queue.job("job")(lambda ctx: None)
        assert queue.run_until_idle() == 0
    # Only the last to close a file deletes its log.
    assert not (tmp_path / "jobs.db-wal").exists()


def test_the_readme_works_as_printed(tmp_path):
    text = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", text, re.DOTALL)
    assert len(blocks) > 4
    for name, source in blocks:
        (tmp_path / name).write_text(source, encoding="utf-8")
        command = [sys.executable, *(["-m", "pytest", "-q"] if name.startswith("test_") else []), name]
        printed = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout
        if not name.startswith("test_"):
            assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", source), name


def test_the_command_runs_a_modules_jobs_or_says_what_is_wrong(program, tmp_path):
    (tmp_path / "app.py").write_text(
        "import workchain\n"
        "queue = workchain.Queue('jobs.db')\n"
        "greet = queue.job('greet')(lambda ctx: print('hello'))\n"
    )
    ended(program("import app; app.greet.enqueue(); app.greet.options(requires=['gpu', 'eu']).enqueue()"))

    def worker(*arguments):
        command = [sys.executable, "-m", "workchain", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)

    assert worker("app.py", "--until-idle").stdout == "hello\n"
    assert worker("app", "--until-idle", "--condition", "gpu").stdout == ""
    assert worker("app", "--until-idle", "--condition", "gpu", "--condition", "eu").stdout == "hello\n"
    for arguments, words in [
        (["ap"], "no module ap"),
        (["app:q"], "no Queue"),
        (["app", "-j0"], "concurrency"),
    ]:
        refused = worker(*arguments)
        assert (refused.returncode, words in refused.stderr) == (2, True), refused.stderr


@on_unix
def test_a_child_of_multiprocessing_that_ends_with_a_live_worker_uses_no_attempt(program, tmp_path):
    process = program("""
        import multiprocessing
        started = threading.Event()

        @queue.job("stuck")
        def stuck(ctx):
            started.set()
            threading.Event().wait()

        def work():
            stuck.enqueue()
            queue.worker().start()
            started.wait()

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
    """)
    ended(process)
    with Queue(tmp_path / "jobs.db") as queue:
        assert [(job.state, job.attempts) for job in queue.list()] == [("enqueued", 0)]
