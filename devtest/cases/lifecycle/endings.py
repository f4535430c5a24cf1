"""The one rule for how a case may end.

It returned nothing, it left no coroutine unawaited, and nothing that it started (a thread, a process, a future, a task
or a callback) ended in a failure that nobody looked at.
"""

import asyncio
import concurrent.futures
import functools
import inspect
import multiprocessing.process
import os
import reprlib
import signal
import sys
import threading
import time
import traceback
import types
import unittest
import warnings
from collections.abc import Callable
from typing import Any

from devtest.settings import UsageError

__unittest = __tracebackhide__ = True

_GRACE_SECONDS = 1.0
"""How long the end of a case waits for the threads and processes that it did not join."""
_HAVE_OWN_WORKERS = ("asyncio", "concurrent", "multiprocessing", "subprocess", "threading", "torch", "tqdm")
_KILLED_ON_PURPOSE = (-signal.SIGTERM, -signal.SIGKILL)

_Process = multiprocessing.process.BaseProcess


def checking_result(test: Callable[..., Any]) -> Callable[..., Any]:
    """`test`, made to fail if it returns anything."""

    def call(*args: Any, **kwargs: Any) -> None:
        _require_none(test(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> None:
        _require_none(await test(*args, **kwargs))

    return call_async if inspect.iscoroutinefunction(test) else call


def _require_none(result: object) -> None:
    if result is None:
        return
    if isinstance(result, types.CoroutineType):
        result.close()
    if isinstance(result, types.GeneratorType | types.CoroutineType | types.AsyncGeneratorType):
        raise UsageError(f"it returned a {type(result).__name__} that nothing runs: remove yield or async.")
    if isinstance(result, types.FunctionType | unittest.TestCase):
        raise UsageError(
            f"it returned {result!r}, so its body may never have run: does one of its decorators lack its parentheses?"
        )
    raise UsageError(f"it returned {reprlib.repr(result)}, which nothing checks: assert the value, and return nothing.")


class Watch:
    """Notes what a case starts, and the failures that do not reach it."""

    current: "Watch | None" = None

    def __init__(self) -> None:
        _install()
        self.failures: list[str] = []
        self.started: list[threading.Thread | _Process] = []
        self.failed_futures: list[concurrent.futures.Future[Any]] = []
        self.has_read_a_failure = False
        self.pid = os.getpid()
        self._outer = Watch.current, threading.excepthook, sys.unraisablehook
        Watch.current, threading.excepthook, sys.unraisablehook = self, self._thread_died, self._callback_failed

    def end(self, has_failed: bool) -> list[str]:
        """The failures that nobody looked at."""
        try:
            if self.started and not has_failed:
                self._wait()
        finally:
            Watch.current, threading.excepthook, sys.unraisablehook = self._outer
        for future in self.failed_futures:
            self.fail("a future failed, and nothing read its result()", future.exception())
        return self.failures

    def fail(self, summary: str, error: BaseException | None = None) -> None:
        if error is not None:
            first_line = str(error).partition("\n")[0]
            summary += f": {type(error).__name__}: {first_line}\n{''.join(traceback.format_exception(error))}"
        self.failures.append(summary)

    def _wait(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        for each in self.started[:]:
            if isinstance(each, _Process) and each._closed:  # type: ignore[attr-defined]
                continue
            if not each.daemon:
                each.join(max(0, deadline - time.monotonic()))
            if isinstance(each, _Process) and each.exitcode not in (None, 0, *_KILLED_ON_PURPOSE):
                self.fail(f"the process {each.name} ended with status {each.exitcode}, and nothing read its exitcode")

    def _thread_died(self, event: threading.ExceptHookArgs) -> None:
        if os.getpid() != self.pid:
            threading.__excepthook__(event)
        elif event.exc_type is not SystemExit:
            self.fail(f"the thread {getattr(event.thread, 'name', '')} died", event.exc_value)

    def _callback_failed(self, event: Any) -> None:
        if isinstance(event.exc_value, AssertionError) and os.getpid() == self.pid:
            self.fail("an assertion failed where it could not be raised (a callback or __del__)", event.exc_value)
        else:
            self._outer[2](event)


@functools.cache
def _install() -> None:
    """Python has no hook for these. Outside a case the replacements change nothing."""

    def after(owner: object, name: str, note: Callable[..., None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def noting(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            finally:
                if Watch.current:
                    note(Watch.current, *args)

        setattr(owner, name, noting)

    after(threading.Thread, "start", _note_start)
    after(_Process, "start", _note_start)
    after(concurrent.futures.Future, "set_exception", _note_failed_future)
    after(concurrent.futures.Future, "result", _note_read_future)
    after(concurrent.futures.Future, "exception", _note_read_future)
    after(asyncio.BaseEventLoop, "default_exception_handler", _note_lost_task)
    after(warnings, "_warn_unawaited_coroutine", _note_unawaited)
    read_exit_code = vars(_Process)["exitcode"].fget

    def exitcode(process: _Process) -> int | None:
        code: int | None = read_exit_code(process)
        if code is not None and Watch.current and process in Watch.current.started:
            Watch.current.started.remove(process)
        return code

    _Process.exitcode = property(exitcode)  # type: ignore[assignment,method-assign]


def _note_start(watch: Watch, started: Any) -> None:
    starter = sys._getframe(2).f_globals.get("__name__", "")
    if started.ident and starter.partition(".")[0] not in _HAVE_OWN_WORKERS:
        watch.started.append(started)


def _note_failed_future(watch: Watch, future: Any, *_: object) -> None:
    if not watch.has_read_a_failure:
        watch.failed_futures.append(future)


def _note_read_future(watch: Watch, future: Any, *_: object) -> None:
    # A case that has seen one of them fail knows, and `map` or `wait` may have hidden the others.
    if future._exception is not None:
        watch.has_read_a_failure = True
        watch.failed_futures.clear()


def _note_lost_task(watch: Watch, _: object, context: dict[str, Any]) -> None:
    if "never retrieved" in context.get("message", ""):
        watch.fail("a task failed, and nothing awaited it", context.get("exception"))


def _note_unawaited(watch: Watch, coroutine: Any) -> None:
    watch.fail(f"the coroutine {coroutine.__qualname__} was never awaited, so its body never ran")
