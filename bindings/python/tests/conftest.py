import os
import subprocess
import sys
import textwrap

import pytest

from workchain.testing import TestQueue


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def queue(request):
    """A queue with a fake clock, on each store."""
    url = os.environ["WORKCHAIN_TEST_POSTGRES"] if request.param == "postgres" else None
    with TestQueue(url) as queue:
        yield queue


@pytest.fixture
def program(tmp_path):
    """Starts a Python program in the test's folder. It has a `queue` there, and can `say` a line."""
    started = []

    def start(source, *arguments):
        preamble = (
            "import asyncio, os, sys, threading, workchain\n"
            "queue = workchain.Queue('jobs.db')\n"
            "def say(line): os.write(1, f'{line}\\n'.encode())\n"
        )
        command = [sys.executable, "-c", preamble + textwrap.dedent(source), *arguments]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
