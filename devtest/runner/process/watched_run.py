"""What a run tells `devtest watch`: the files that it reads, and what a warm process could import for the next."""

import atexit
import contextlib
import functools
import importlib.util
import os
import signal
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from devtest import this_process
from devtest.warm_process import Job

_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/", "/lib/", "/lib64/")
_SECONDS_TO_COMPILE = 2
_SET_BY_RUNNERS = ("PYTEST_", "DEVTEST_", "TORCHINDUCTOR_CACHE_DIR")


class Opened(NamedTuple):
    path: str
    is_written: bool
    signature: object
    """From just before it was opened."""


class Imported(NamedTuple):
    modules: list[str]
    """The installed ones."""


class SetsVariables(NamedTuple):
    """The files set these as they load, which packages that were imported without them would not notice."""

    environ: Mapping[str, str]


def installed_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return tuple(dict.fromkeys(os.path.join(each, "") for each in folders))


def stat_signature(path: str) -> object:
    """Unlike what Python's bytecode cache compares, it also changes with an edit of the same size within a second."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def signature_of(path: str) -> object:
    """Of a folder, the modules in it. None if the path is gone."""
    if not os.path.isdir(path):
        return stat_signature(path)
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        return sorted(each.name for each in entries if each.name.endswith((".py", ".so")))
    return None


def _source_of(bytecode: str) -> str:
    """Of Python's or of pytest's."""
    folder, name = os.path.split(bytecode)
    try:
        return importlib.util.source_from_cache(f"{folder}/{name.partition('.')[0]}.{sys.implementation.cache_tag}.pyc")
    except ValueError:
        return bytecode


def _remove_if_doubtful(bytecode: str, source: str) -> None:
    """Python would trust it after an edit of the same size within a second."""
    with contextlib.suppress(OSError):
        if bytecode != source and os.stat(source).st_ctime > os.stat(bytecode).st_mtime - _SECONDS_TO_COMPILE:
            os.unlink(bytecode)


def report_files(client: Connection) -> Callable[[object], None]:
    """From now on, tells of each file that is opened. Returns the function that takes one more."""
    ignored = (*installed_folders(), *_SYSTEM)
    told: set[tuple[str, bool]] = set()

    def opened(path: object, is_written: bool = False) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        file = os.path.abspath(os.fsdecode(path))
        is_users = not file.startswith(ignored)
        if file.endswith(".pyc") and not is_written:
            bytecode, file = file, _source_of(file)
            if is_users:
                _remove_if_doubtful(bytecode, file)
        if (is_users or file.endswith((".py", ".so"))) and (file, is_written) not in told and "__pycache__" not in file:
            told.add((file, is_written))
            _tell(client, Opened(file, is_written, signature_of(file)))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            opened(arguments[0], bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif event == "import":
            opened(arguments[1])
        elif event in ("ctypes.dlopen", "os.listdir"):  # An import lists the folders where a module may appear.
            opened(arguments[0])
        elif event == "os.rename":
            opened(arguments[1], is_written=True)

    sys.addaudithook(audit)
    return opened


def report_to(client: Connection, job: Job) -> Callable[[], None]:
    """Starts to report a whole run. Returns what the worker must call once it has imported the files."""
    before, warm_modules, is_learning = dict(os.environ), set(sys.modules), False
    opened = report_files(client)
    this_process.tell_watcher = functools.partial(_tell, client)

    def stop_learning() -> None:
        nonlocal is_learning
        if is_learning:
            is_learning = False
            _tell(client, Imported(_installed_modules(warm_modules)))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv" and not os.fsdecode(arguments[0]).startswith(_SET_BY_RUNNERS):
            stop_learning()  # What a case imports from here on may depend on the variable.

    def on_imported() -> None:
        nonlocal is_learning
        is_learning = True
        changed = {name: value for name, value in os.environ.items() if before.get(name) != value}
        changed = {name: value for name, value in changed.items() if not name.startswith(_SET_BY_RUNNERS)}
        if job.expected_variables is not None and changed != job.expected_variables:
            stop_learning()
            _tell(client, SetsVariables(changed))
            signal.pause()
        # Libraries that an extension links are opened by no Python call.
        lines = Path("/proc/self/maps").read_text().splitlines()
        for library in {line[line.find("/") :] for line in lines if line.endswith(".so")}:
            opened(library)
        atexit.register(stop_learning)

    sys.addaudithook(audit)
    return on_imported


def _tell(client: Connection, message: object) -> None:
    with contextlib.suppress(OSError):
        client.send(message)


def _installed_modules(known: set[str]) -> list[str]:
    """In the order of their import. pytest must import its plugins itself, to rewrite their assertions."""
    folders = installed_folders()
    new = [module for name, module in list(sys.modules.items()) if name not in known]
    specs = [getattr(module, "__dict__", {}).get("__spec__") for module in new]
    usable = [spec for spec in specs if spec and "Rewriting" not in type(spec.loader).__name__]
    return [spec.name for spec in usable if str(spec.origin).startswith(folders) or spec.name.startswith("devtest.")]
