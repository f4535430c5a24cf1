"""Shares a machine's GPUs between test processes, by file locks that the kernel frees when their holder dies.

Each GPU has a `use` lock (shared by its holders, or held alone), numbered slot locks, and a `turn` lock. A process
takes the turn of every GPU that it may use, in name order, and keeps them until it has all that it needs. While it
does, no one else takes a slot on those GPUs: so it cannot starve, and no two wait for each other.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from devtest.settings import UsageError

# The one folder that every Bazel sandbox and every user can write to.
FOLDER = Path("/dev/shm")
_POLL_SECONDS = 0.05


@dataclass(eq=False)
class Lease:
    gpus: tuple[str, ...]
    exclusive: bool
    _locks: tuple[int, ...]

    def release(self) -> None:
        for lock in self._locks:
            # Closing would not free it while a forked child has it open too.
            fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)
        self._locks = ()


# This process's latest lease, with its number of slots and its folder.
_latest: tuple[Lease, int, Path] | None = None


def acquire(
    gpus: Sequence[str], count: int, slots: int, exclusive: bool, on_wait: Callable[[], object], folder: Path = FOLDER
) -> Lease:
    """Waits for a slot on each of `count` of these GPUs, the least busy first; if `exclusive`, for them alone."""
    global _latest
    lease = _wait_for_lease(gpus, count, slots, exclusive, on_wait, folder)
    _latest = lease, slots, folder
    return lease


@contextlib.contextmanager
def alone(gpu: str, slots: int, on_wait: Callable[[], object]) -> Iterator[bool]:
    """Has a GPU to itself for a while, and yields whether that was possible.

    A slot that this process holds is given up meanwhile, so that two who do this at once do not wait for each other.
    """
    own, slots, folder = _latest if _latest and _latest[0]._locks else (None, slots, FOLDER)
    if not slots or (own and own.exclusive and gpu in own.gpus):
        yield bool(slots)
        return
    if own:
        own.release()
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(_wait_for_lease([gpu], 1, slots, True, on_wait, folder).release)
            yield True
    finally:
        if own:
            own._locks = _wait_for_lease(own.gpus, len(own.gpus), slots, own.exclusive, on_wait, folder)._locks


def _wait_for_lease(
    gpus: Sequence[str], count: int, slots: int, exclusive: bool, on_wait: Callable[[], object], folder: Path
) -> Lease:
    names = sorted(set(gpus))
    if not 0 < count <= len(names):
        raise ValueError(f"cannot lease {count} of {len(names)} GPUs")
    patience = time.monotonic() + 4 * _POLL_SECONDS

    def wait() -> None:
        nonlocal patience
        if time.monotonic() > patience:
            patience = float("inf")
            on_wait()
        time.sleep(_POLL_SECONDS)

    with contextlib.ExitStack() as turns:
        for gpu in names:
            while (turn := _try_lock(folder, gpu, "turn", fcntl.LOCK_EX)) is None:
                wait()
            turns.callback(os.close, turn)
        while True:
            offers = [offer for gpu in gpus if (offer := _offer(folder, gpu, slots, exclusive))]
            offers.sort(key=lambda offer: offer[0])
            taken = [lease for _, lease in offers[:count]] if len(offers) >= count else []
            for _, lease in offers[len(taken) :]:
                lease.release()
            if taken:
                locks = tuple(lock for each in taken for lock in each._locks)
                return Lease(tuple(each.gpus[0] for each in taken), exclusive, locks)
            wait()


def _offer(folder: Path, gpu: str, slots: int, exclusive: bool) -> tuple[int, Lease] | None:
    """How busy a GPU is and a lease of it, if it has room."""
    use = _try_lock(folder, gpu, "use", fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
    if use is None:
        return None
    tried = [_try_lock(folder, gpu, f"slot{number}", fcntl.LOCK_EX) for number in range(slots)]
    free = [lock for lock in tried if lock is not None]
    for lock in free[1:] if free else [use]:
        os.close(lock)
    return (slots - len(free), Lease((gpu,), exclusive, (use, free[0]))) if free else None


def _try_lock(folder: Path, gpu: str, role: str, mode: int) -> int | None:
    lock = _open(folder / f"devtest-{gpu}.{role}")
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _open(path: Path) -> int:
    """For reading, which is all that flock needs, and which works on another user's file in a sticky folder."""
    try:
        if not os.path.lexists(path):
            umask = os.umask(0)
            try:
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o444))
            finally:
                os.umask(umask)
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise UsageError(
            f"cannot use the GPU lock {path}: {error.strerror}. DEVTEST_GPU_SLOTS=0 runs with none."
        ) from None
