"""Ends a traceback in the user's code, where a debugger should stop, and not in an assertion of devtest's."""

from types import FrameType, TracebackType

from devtest.settings import UsageError

_ASSERTION_LIBRARIES = ("devtest", "unittest", "absl", "contextlib")


def end_at_user(error: BaseException) -> None:
    """Any error but a failed assertion or a refusal keeps all of its frames: it may be a bug of devtest's."""
    if not isinstance(error, AssertionError | UsageError):
        return
    last: TracebackType | None = None
    entry = error.__traceback__
    while entry:
        if not _is_library(entry.tb_frame):
            last = entry
        entry = entry.tb_next
    if last:
        last.tb_next = None


def _is_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _ASSERTION_LIBRARIES
