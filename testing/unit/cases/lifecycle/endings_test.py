import asyncio
import concurrent.futures
import ctypes
import functools
import multiprocessing.pool
import sys
import threading
import time
import unittest

import pytest

import devtest


def wrong():
    raise AssertionError("WRONG")


def joined(kind, target, *args):
    started = kind(target=target, args=args)
    started.start()
    started.join()
    return started


def dropped_future():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(wrong)


def dropped_after_one_was_seen():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert pool.submit(wrong).exception()
        pool.submit(abs, "text")


def dropped_in_a_pool():
    with multiprocessing.pool.ThreadPool(1) as pool:
        pool.apply_async(int, ["text"]).wait()
        pool.close()
        pool.join()


async def dropped_task():
    async def fail():
        wrong()

    asyncio.ensure_future(fail())  # noqa: RUF006
    await asyncio.sleep(0.01)


def outcome(run_plain, body):
    def test_a(self):
        body()

    return run_plain(type("TestEnding", (devtest.TestCase,), {"test_a": test_a}))["test_a"]


UNNOTICED = {
    "died: AssertionError: WRONG": lambda: joined(threading.Thread, wrong),
    "the thread late died": lambda: threading.Thread(None, lambda: (time.sleep(0.05), wrong()), "late").start(),
    "status 3, and nothing read its exitcode": lambda: joined(multiprocessing.Process, sys.exit, 3),
    "nothing read its result()": dropped_future,
    "status 4, and": lambda: joined(multiprocessing.Process, sys.exit, 4).close(),
    "result(): TypeError": dropped_after_one_was_seen,
    "result(): ValueError": dropped_in_a_pool,
    "a task failed": lambda: asyncio.run(dropped_task()),
    "dropped_task was never awaited": dropped_task,
    "a callback or __del__": lambda: ctypes.CFUNCTYPE(None)(wrong)(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("message", UNNOTICED)
def test_a_failure_that_nobody_saw_fails_the_case(run_plain, message):
    found = outcome(run_plain, UNNOTICED[message])
    assert found.startswith("failed") and message in found


def read_exit_code():
    assert joined(multiprocessing.Process, sys.exit, 3).exitcode == 3


def terminated():
    child = multiprocessing.Process(target=time.sleep, args=[60])
    child.start()
    child.terminate()


def seen_through_map():
    with concurrent.futures.ThreadPoolExecutor() as pool, pytest.raises(AssertionError):
        list(pool.map(lambda _: wrong(), range(4)))


def own_join():
    class Reraising(threading.Thread):
        def join(self):
            super().join()
            raise KeyError

    with pytest.raises(KeyError):
        joined(Reraising, abs, 1)


def stub():
    concurrent.futures.Future().set_exception(OSError())


def own_hook():
    threading.excepthook = lambda event: None
    joined(threading.Thread, wrong)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "body",
    [
        read_exit_code,
        terminated,
        seen_through_map,
        own_join,
        stub,
        own_hook,
        lambda: joined(threading.Thread, sys.exit),
    ],
)
def test_one_that_the_case_saw_does_not(run_plain, body):
    assert outcome(run_plain, body) == "passed"


@pytest.mark.filterwarnings("ignore")
def test_a_case_returns_nothing_and_its_body_runs(run_plain):
    def retry(times=3):
        return lambda test: test

    def forgetting(test):
        @functools.wraps(test)
        def wrapper(self):
            test(self)

        return wrapper

    class TestReturns(devtest.TestCase, unittest.IsolatedAsyncioTestCase):
        def test_false(self):
            return False

        async def test_async(self):
            return True

        @retry
        def test_factory(self): ...

        @forgetting
        async def test_wrapped(self): ...

    found = run_plain(TestReturns)
    assert "returned False" in found["test_false"] and "returned True" in found["test_async"]
    assert "lack its parentheses" in found["test_factory"] and "never awaited" in found["test_wrapped"]
