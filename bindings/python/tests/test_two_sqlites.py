"""The module `sqlite3` on the queue's file, in the same process."""

import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from workchain import Queue, Unavailable


def test_each_waits_for_the_others_transaction(tmp_path):
    with Queue(tmp_path / "jobs.db", busy_timeout=0.2) as queue:
        job = queue.job("job")(lambda ctx: None)
        job.enqueue()
        with closing(sqlite3.connect(tmp_path / "jobs.db")) as own:
            own.execute("begin immediate")
            with pytest.raises(Unavailable):
                job.enqueue()
        job.enqueue()
        assert queue.count() == 2


def test_closing_either_leaves_the_others_locks(program, tmp_path):
    path = tmp_path / "jobs.db"
    looking = """
        import sqlite3
        other = sqlite3.connect("jobs.db", timeout=0)
        try:
            other.execute("begin immediate")
        except sqlite3.OperationalError as error:
            say(error)
        other.close()
    """
    with Queue(path) as queue:
        queue.count()
        with closing(sqlite3.connect(path)) as own:
            own.execute("create table notes (text)")
        path.read_bytes()
        # Another process deletes the log if it finds that it is the last to have the file open.
        assert program(looking).communicate() == ("", "")
        assert (tmp_path / "jobs.db-wal").exists()
        own = sqlite3.connect(path)
        own.execute("begin immediate")
    with closing(own):
        assert program(looking).communicate() == ("database is locked\n", "")


def test_both_write_under_load_beside_a_second_process(program, tmp_path):
    path, count = tmp_path / "jobs.db", 500
    with Queue(path, durability="process-crash", busy_timeout=60) as queue:
        job = queue.job("job")(lambda ctx, text: text)
        queue.count()
        with closing(sqlite3.connect(path)) as own:
            own.execute("create table notes (text)")

        def write_notes():
            for _ in range(count):
                with closing(sqlite3.connect(path, timeout=60)) as own, own:
                    own.execute("insert into notes values (?)", ["x" * 3000])

        other = program(f"""
            queue = workchain.Queue("jobs.db", busy_timeout=60)
            job = queue.job("job")(lambda ctx, text: text)
            for _ in range({count}):
                job.enqueue("y" * 3000)
        """)
        with queue.worker(), ThreadPoolExecutor() as pool:
            notes = [pool.submit(write_notes) for _ in range(2)]
            for _ in range(count):
                job.enqueue("z" * 3000).result()
            assert [it.result() for it in notes] == [None, None]
            assert other.communicate() == ("", "")
        queue.run_until_idle()
        queue.check()
        assert queue.count(state="succeeded") == 2 * count
    with closing(sqlite3.connect(path)) as own:
        assert own.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert own.execute("select count(*) from notes").fetchone() == (2 * count,)


@pytest.mark.skipif(sys.platform == "win32", reason="it counts descriptors")
def test_no_descriptor_is_kept_once_nobody_has_the_file_open(tmp_path):
    def open_and_close(name):
        with Queue(tmp_path / name) as queue, closing(sqlite3.connect(tmp_path / name)) as own:
            queue.count()
            own.execute("pragma schema_version")
            queue.close()
        return len(os.listdir("/dev/fd"))

    counts = [open_and_close(f"{number}.db") for number in range(30)]
    assert counts[-1] < counts[0] + 20
