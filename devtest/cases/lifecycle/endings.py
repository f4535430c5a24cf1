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
import re
import reprlib
import signal
import sys
import threading
import time
import traceback
import types
import unittest
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from devtest.settings import UsageError

__unittest = __tracebackhide__ = True

_GRACE_SECONDS = 1.0
"""How long the end of a case waits for the threads and processes that it did not join."""
_HAVE_OWN_WORKERS = re.compile(r"(asyncio|concurrent|multiprocessing|threading|tqdm|torch(?!\.multiprocessing))\b")
_KILLED_ON_PURPOSE = (-signal.SIGTERM, -signal.SIGKILL)

_Process = multiprocessing.process.BaseProcess


def checking_result(test: Callable[..., Any], is_helper: bool = False) -> Callable[..., Any]:
    """`test`, made to fail if it returns anything. A helper with a test's name may return all but a bool."""

    def call(*args: Any, **kwargs: Any) -> None:
        result = test(*args, **kwargs)
        if not is_helper or isinstance(result, bool):
            _require_none(result)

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


class Offshoots:
    """What a case has started, and the failures there that have not reached it."""

    current: "Offshoots | None" = None

    def __init__(self) -> None:
        _install()
        self.failures: list[str] = []
        self.threads: list[threading.Thread] = []
        self.processes: dict[_Process, Any] = {}
        """Each with the object that knows its status, even after `close()`."""
        self.futures: weakref.WeakSet[Any] | None = None
        self.failed_futures: list[BaseException] = []
        self._pid = os.getpid()
        self._outer = Offshoots.current, threading.excepthook, sys.unraisablehook
        Offshoots.current, threading.excepthook, sys.unraisablehook = self, self._thread_died, self._callback_failed

    def end(self, has_failed: bool) -> list[str]:
        """The failures that nobody looked at."""
        try:
            if (self.threads or self.processes) and not has_failed:
                self._wait()
        finally:
            Offshoots.current, threading.excepthook, sys.unraisablehook = self._outer
        for error in self.failed_futures:
            self.fail("a future failed, and nothing read its result()", error)
        return self.failures

    def fail(self, summary: str, error: BaseException | None = None) -> None:
        if error is not None:
            first_line = str(error).partition("\n")[0]
            summary += f": {type(error).__name__}: {first_line}\n{''.join(traceback.format_exception(error))}"
        self.failures.append(summary)

    def _wait(self) -> None:
        """Not through their own `join`, which a subclass may have changed."""
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self.threads[:]:
            if not thread.daemon:
                threading.Thread.join(thread, max(0, deadline - time.monotonic()))
        for process, child in list(self.processes.items()):
            code = child.wait(0 if process.daemon else max(0, deadline - time.monotonic()))
            if code not in (None, 0, *_KILLED_ON_PURPOSE):
                self.fail(f"the process {process.name} ended with status {code}, and nothing read its exitcode")

    def _thread_died(self, event: threading.ExceptHookArgs) -> None:
        if os.getpid() != self._pid:
            threading.__excepthook__(event)
        elif event.exc_type is not SystemExit:
            self.fail(f"the thread {getattr(event.thread, 'name', '')} died", event.exc_value)

    def _callback_failed(self, event: Any) -> None:
        if isinstance(event.exc_value, AssertionError) and os.getpid() == self._pid:
            self.fail("an assertion failed where it could not be raised (a callback or __del__)", event.exc_value)
        else:
            self._outer[2](event)

    def saw_a_future_fail(self) -> None:
        """The case knows, and `map` or `wait` may have hidden the others that it had started by then."""
        self.futures = None
        self.failed_futures.clear()


def _after(owner: object, name: str, note: Callable[..., None]) -> None:
    """Python has no hook for these. Outside a case the replacements change nothing."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def noting(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            if Offshoots.current:
                note(Offshoots.current, *args)

    setattr(owner, name, noting)


@functools.cache
def _install() -> None:
    _after(threading.Thread, "start", _note_start)
    _after(_Process, "start", _note_start)
    _after(concurrent.futures.Future, "__init__", _note_future)
    _after(concurrent.futures.Future, "set_exception", _note_failed_future)
    _after(concurrent.futures.Future, "result", _note_read_future)
    _after(concurrent.futures.Future, "exception", _note_read_future)
    _after(asyncio.BaseEventLoop, "default_exception_handler", _note_lost_task)
    _after(warnings, "_warn_unawaited_coroutine", _note_unawaited)
    read_exit_code = vars(_Process)["exitcode"].fget

    def exitcode(process: _Process) -> int | None:
        code: int | None = read_exit_code(process)
        if code and Offshoots.current and process in Offshoots.current.processes:
            Offshoots.current.processes.clear()  # As with futures: the others may have failed because of this one.
        return code

    _Process.exitcode = property(exitcode)  # type: ignore[assignment,method-assign]


@functools.cache
def _install_for_pools() -> None:
    """The results of a `multiprocessing.Pool` are futures of its own kind."""
    result = sys.modules["multiprocessing.pool"].ApplyResult

    def note_set(offshoots: Offshoots, future: Any, _: int, outcome: tuple[bool, Any]) -> None:
        if not outcome[0] and not future._error_callback:
            _note_failed_future(offshoots, future, outcome[1])

    def note_read(offshoots: Offshoots, future: Any, *_: object) -> None:
        if future.ready() and not future._success:
            offshoots.saw_a_future_fail()

    _after(result, "__init__", _note_future)
    for kind in (result, *result.__subclasses__()):
        _after(kind, "_set", note_set)
    _after(result, "get", note_read)
    _after(result, "successful", note_read)


def _calling_module() -> str:
    """Of the method that `_after` has wrapped."""
    return str(sys._getframe(3).f_globals.get("__name__"))


def _note_start(offshoots: Offshoots, started: Any) -> None:
    if (module := _calling_module()).startswith("multiprocessing.pool"):
        _install_for_pools()
    if not started.ident or _HAVE_OWN_WORKERS.match(module):
        return
    if isinstance(started, _Process):
        offshoots.processes[started] = vars(started)["_popen"]
    else:
        offshoots.threads.append(started)


def _note_future(offshoots: Offshoots, future: object, *_: object) -> None:
    # One that a test makes by hand is a stub.
    if _calling_module().startswith(("concurrent.", "multiprocessing.")):
        offshoots.futures = offshoots.futures or weakref.WeakSet()
        offshoots.futures.add(future)


def _note_failed_future(offshoots: Offshoots, future: object, error: BaseException | None = None) -> None:
    if error and offshoots.futures and future in offshoots.futures:
        offshoots.failed_futures.append(error)


def _note_read_future(offshoots: Offshoots, future: Any, *_: object) -> None:
    if future._exception is not None:
        offshoots.saw_a_future_fail()


def _note_lost_task(offshoots: Offshoots, _: object, context: dict[str, Any]) -> None:
    if "never retrieved" in context.get("message", ""):
        offshoots.fail("a task failed, and nothing awaited it", context.get("exception"))


def _note_unawaited(offshoots: Offshoots, coroutine: Any) -> None:
    offshoots.fail(f"the coroutine {coroutine.__qualname__} was never awaited, so its body never ran")
