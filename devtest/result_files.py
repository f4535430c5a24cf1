"""The one way to write a result file: refused before the work starts if it would destroy something, and atomic."""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from devtest.settings import UsageError

_HEAD_BYTES = 2**16
_MOST_LINKS = 40  # Linux's own limit


class Kind(NamedTuple):
    """A format. Only a file of the same kind, or an empty one, is ever replaced."""

    name: str
    """As it reads in "FILE exists and is not ..."."""
    start: bytes
    """A regular expression that matches the start of such a file, even of one that is cut off."""
    executable: bool = False


JUNIT_XML = Kind("JUnit XML", rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.*?\?>|<!--.*?-->)*<testsuites?\b")


class ResultFile:
    """A destination that has been checked. Make it before the work starts, and write it afterwards.

    A link is followed and stays a link. A file keeps its mode. Missing folders are made. `-`, /dev/stdout, a pipe and a
    device are written to as they are.

    Args:
        path: Where to write, as the user typed it.
        kind: What will be written.
        option: The flag or variable that named the path, for messages.
        inputs: Files that this run reads. None of them is replaced, under any name.

    Raises:
        UsageError: The path is an input, a file of another kind, or cannot be written.
    """

    def __init__(
        self, path: str | os.PathLike[str], kind: Kind, option: str, inputs: Iterable[str | os.PathLike[str]] = ()
    ) -> None:
        self._typed, self._kind, self._option = os.fspath(path), kind, option
        given = os.path.expanduser(self._typed)
        self.path = Path(os.path.realpath(given))
        """Absolute, with links followed."""
        self._old: os.stat_result | None = None
        with self._explaining_errors():
            self._descriptor = 1 if given == "-" else _descriptor_of(given)
            if self._descriptor is None:
                self._check(given, inputs)
            else:
                os.write(self._descriptor, b"")

    @property
    def is_stream(self) -> bool:
        """Whether it is a pipe, a device or an open descriptor, where nothing is replaced."""
        return self._descriptor is not None or (self._old is not None and not stat.S_ISREG(self._old.st_mode))

    @property
    def is_stdout(self) -> bool:
        return self._descriptor == 1

    def remove_old(self) -> None:
        """Removes an earlier run's file, so that it cannot be taken for the result of a run that gets killed."""
        if self._old and not self.is_stream:
            with self._explaining_errors():
                try:
                    self.path.unlink(missing_ok=True)
                except OSError:
                    os.truncate(self.path, 0)

    def write(self, content: str | bytes) -> None:
        """Writes the whole file. Text is stored as UTF-8."""
        with self.open() as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A file to write to. It takes the place of the old one when the block ends, unless the block raises."""
        with self._explaining_errors():
            if self._descriptor is not None:
                sys.stdout.flush()
                sys.stderr.flush()
                with open(self._descriptor, "wb", closefd=False) as file:
                    yield file
            elif self.is_stream or (self._old and not _can_create_in(self.path.parent)):
                with open(self.path, "wb") as file:
                    yield file
            else:
                yield from self._replace()

    def _replace(self) -> Iterator[BinaryIO]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = _partial_in(self.path.parent)
        mode = stat.S_IMODE(self._old.st_mode) if self._old else 0o777 if self._kind.executable else 0o666
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if self._old:
                    # Not every user may give a file away, and not every file system has modes.
                    with contextlib.suppress(OSError):
                        os.chmod(partial, mode | stat.S_IXUSR if self._kind.executable else mode)
                        os.chown(partial, self._old.st_uid, self._old.st_gid)
                yield file
            try:
                partial.replace(self.path)
            except OSError as error:
                # A file that is mounted on its own, as into a container, can only be overwritten.
                if error.errno != errno.EBUSY:
                    raise
                self.path.write_bytes(partial.read_bytes())
        finally:
            partial.unlink(missing_ok=True)

    def _check(self, given: str, inputs: Iterable[str | os.PathLike[str]]) -> None:
        if given.endswith("/") or self.path.is_dir():
            raise self.refusal("it is a folder", "Name a file")
        try:
            self._old = old = os.stat(given)
        except FileNotFoundError:
            _try_creating_in(next(folder for folder in self.path.parents if folder.exists()))
            return
        if not os.access(given, os.W_OK):
            raise self.refusal("it is read-only", "Name another file")
        if self.is_stream:
            return
        if any(os.path.exists(each) and os.path.samestat(os.stat(each), old) for each in inputs):
            raise self.refusal("it is also an input", f"Give {self._option} a file of its own")
        with open(given, "rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and not re.match(self._kind.start, head, re.DOTALL):
            raise self.refusal(
                f"it exists and is not {self._kind.name}",
                f"{self._option} names the file to write: name another, or delete this one first",
            )

    def refusal(self, cause: str, fix: str) -> UsageError:
        """The error for a reason not to write this file."""
        return UsageError(f"{self._option} cannot write {self._typed}: {cause}. {fix}.")

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            fix = "Make room, or name a file elsewhere" if is_full else "Name a file in a folder that you can write to"
            raise self.refusal(error.strerror or str(error), fix) from error


def _descriptor_of(path: str) -> int | None:
    """The open descriptor that a path such as /dev/stdout stands for. The file behind it is not ours to replace."""
    own = os.path.realpath("/dev/fd")
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == own:
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def _partial_in(folder: Path) -> Path:
    return folder / f".devtest-{os.urandom(6).hex()}.partial"


def _try_creating_in(folder: Path) -> None:
    """Permissions do not tell: root has them all, also in /proc."""
    trial = _partial_in(folder)
    trial.touch(exist_ok=False)
    trial.unlink()


def _can_create_in(folder: Path) -> bool:
    return not folder.exists() or os.access(folder, os.W_OK)
