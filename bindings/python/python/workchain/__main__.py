"""The command `workchain-worker`, which runs the jobs that a module declares."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import sys

from . import Error, Queue, WorkerOptions


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="workchain-worker",
        description="Runs the jobs that a module declares, until Ctrl-C or SIGTERM.",
        epilog="Example: workchain-worker app.jobs --concurrency 8",
    )
    parser.add_argument(
        "module", metavar="MODULE[:NAME]", help="the module, and the queue's variable if it has several"
    )
    parser.add_argument("--concurrency", "-j", type=int, metavar="N", help="the most jobs that run at once")
    parser.add_argument(
        "--queue", action="append", metavar="NAME", help="run only the jobs of these named queues"
    )
    parser.add_argument(
        "--condition",
        action="append",
        metavar="NAME",
        help="a condition that this worker meets, such as gpu; those of the device, such as network, are detected",
    )
    parser.add_argument("--until-idle", action="store_true", help="exit when no job can start now")
    return parser


def _queue_in(target: str, parser: argparse.ArgumentParser) -> Queue:
    module_name, _, name = target.partition(":")
    module_name = module_name.removesuffix(".py").replace(os.sep, ".").lstrip(".")
    sys.path.insert(0, os.getcwd())
    try:
        members = vars(importlib.import_module(module_name))
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        parser.error(f"there is no module {module_name} here")
    queues = {it: key for key, it in members.items() if isinstance(it, Queue) and name in ("", key)}
    if not queues:
        parser.error(f"{module_name} has no Queue" + (f" called {name}" if name else ""))
    if len(queues) > 1:
        parser.error(f"say which queue, as {module_name}:NAME; there are: {', '.join(queues.values())}")
    [queue] = queues
    if not queue._handlers:
        parser.error(
            f"the queue has no jobs once {module_name} is imported; name the module that declares them"
        )
    return queue


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    queue, options = _queue_in(arguments.module, parser), WorkerOptions()
    if arguments.concurrency is not None:
        options["concurrency"] = arguments.concurrency
    if arguments.queue:
        options["queues"] = arguments.queue
    if arguments.condition:
        options["conditions"] = arguments.condition
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    try:
        if arguments.until_idle:
            queue.run_until_idle(**options)
        else:
            queue.run(**options)
    except KeyboardInterrupt:
        return 130
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
