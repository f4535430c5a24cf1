import json
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

from devtest.hardware import slots

GPUS = ["a", "b", "c", "d"]


class Waited(Exception): ...


@pytest.fixture(autouse=True)
def no_earlier_lease(monkeypatch):
    monkeypatch.setattr(slots, "_latest", None)


@pytest.fixture
def lease(tmp_path):
    def give_up():
        raise Waited

    return lambda gpus=GPUS, count=1, exclusive=False: slots.acquire(gpus, count, 2, exclusive, give_up, tmp_path)


def test_holders_spread_first_and_are_bounded(lease):
    held = [lease() for _ in range(8)]
    assert [each.gpus[0] for each in held] == GPUS * 2
    with pytest.raises(Waited):
        lease()
    held[2].release()
    assert lease().gpus == ("c",)


def test_a_holder_can_be_alone_for_a_while_and_then_shares_again(lease):
    own = lease(["a"])
    with slots.alone("a", 0, pytest.fail) as is_alone:
        assert is_alone
        with pytest.raises(Waited):
            lease(["a"])
    lease(["a"]).release()
    with pytest.raises(Waited):
        lease(["a"], exclusive=True)
    own.release()
    lease(["a"], exclusive=True)
    with slots.alone("a", 0, pytest.fail) as is_alone:
        assert is_alone


def test_with_slots_off_no_one_is_alone():
    with slots.alone("a", 0, pytest.fail) as is_alone:
        assert not is_alone


def test_an_exclusive_holder_is_alone(lease):
    lease(["a"])
    assert lease(["a", "b"], exclusive=True).gpus == ("b",)
    for request in ({"gpus": ["b"]}, {"gpus": ["a"], "exclusive": True}):
        with pytest.raises(Waited):
            lease(**request)


def test_several_gpus_come_all_at_once_or_not_at_all(lease):
    lease(["a"], exclusive=True)
    with pytest.raises(Waited):
        lease(count=4)
    assert lease(count=3, exclusive=True).gpus == ("b", "c", "d")


def test_other_users_can_open_the_locks(lease, tmp_path):
    was = os.umask(0o077)
    lease()
    os.umask(was)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o444}


HOLDER = """
import json, os, pathlib, sys, time
from devtest.hardware import slots
folder, gpus, count, exclusive, dies = json.loads(sys.argv[1])
sys.stdin.read()
lease = slots.acquire(gpus, count, 2, exclusive, lambda: None, pathlib.Path(folder))
start = time.monotonic()
time.sleep(0.05)
print(json.dumps([lease.gpus, start, time.monotonic()]), flush=True)
if dies:
    os.kill(os.getpid(), 9)
"""


def test_64_processes_share_4_gpus_while_some_are_killed(tmp_path):
    requests = [(GPUS[index % 3 :], 1 + (index % 4 == 0), index % 5 == 0, index % 7 == 0) for index in range(64)]
    environ = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-S", "-c", HOLDER, json.dumps([str(tmp_path), *request])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environ,
        )
        for request in requests
    ]
    for process in processes:
        process.stdin.close()
    # The last ones are still waiting, some of them with a turn in hand.
    for process in processes[-6:]:
        process.kill()
    holds = []
    for process, (gpus, count, exclusive, dies) in zip(processes[:-6], requests, strict=False):
        assert process.wait(timeout=120) == (-signal.SIGKILL if dies else 0)
        taken, start, end = json.load(process.stdout)
        assert len(set(taken)) == count and set(taken) <= set(gpus)
        holds += [(gpu, start, end, exclusive) for gpu in taken]
    for gpu, moment, _, _ in holds:
        sharing = [exclusive for other, start, end, exclusive in holds if other == gpu and start <= moment <= end]
        assert len(sharing) <= (1 if any(sharing) else 2)
    assert Counter(gpu for gpu, *_ in holds).keys() == set(GPUS)
