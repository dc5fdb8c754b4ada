"""Runs commands and helper tasks in this process, so that a smoke run imports each library once."""

import contextlib
import io
import os
import runpy
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.execution.pool import EngineTask


def run_python(arguments: Sequence[str], directory: str, environment: Mapping[str, str]) -> str:
    """Interpret `arguments` as `python` would, and return the standard output."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2))
    argv = arguments[1:] if arguments[0] in ("-m", "-c") else arguments
    sigterm_handler = signal.getsignal(signal.SIGTERM)  # the command line replaces it
    with (
        contextlib.chdir(directory),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(sys, "argv", list(argv)),
    ):
        try:
            match arguments:
                case ["-m", module, *_]:
                    runpy.run_module(module, run_name="__main__")
                case ["-c", code, *_]:
                    exec(code, {})
                case [script, *_]:
                    runpy.run_path(script, run_name="__main__")
        except SystemExit as error:
            if error.code:
                stderr.seek(0)
                raise RuntimeError(stderr.read()) from None
        finally:
            signal.signal(signal.SIGTERM, sigterm_handler)
    stdout.seek(0)
    return stdout.read()


def inline_helper_tasks() -> None:
    """Make `LocalPool.run_all` run the tasks that need no engine here. Trials stay in workers."""
    run_in_workers = LocalPool.run_tasks

    def run_all(pool: LocalPool, tasks: Mapping[str, Any]) -> dict[str, Any]:
        engine_tasks = {name: task for name, task in tasks.items() if isinstance(task, EngineTask)}
        values = {name: task(None) for name, task in tasks.items() if name not in engine_tasks}
        return values | run_in_workers(pool, engine_tasks)

    LocalPool.run_tasks = run_all
