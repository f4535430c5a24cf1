"""Keeps a warm process that has imported the installed packages that the runs use, and nothing of the user's own."""

import os
import time
from collections.abc import Mapping, Sequence

from devtest.request import Request
from devtest.runner.process.watched_run import installed_folders, stat_signature
from devtest.settings import UsageError
from devtest.warm_process import Job, Run, WarmProcess


class _Warm:
    def __init__(self, modules: Sequence[str], variables: Mapping[str, str]) -> None:
        self.modules = list(modules)
        self._started = time.time()
        self.process = WarmProcess(modules, variables)
        # Installing or removing a package changes its folder.
        self._signatures = {each: stat_signature(each) for each in installed_folders()}
        self.can_fork: bool | None = None

    def wait(self) -> bool:
        """Returns whether it has survived its imports."""
        if self.can_fork is None:
            try:
                files, self.can_fork = self.process.wait_until_ready()
            except (EOFError, OSError):
                return False
            self._signatures |= {each: None if self._is_newer(each) else stat_signature(each) for each in files}
        return True

    def _is_newer(self, file: str) -> bool:
        """Whether it may have changed between its import and now."""
        return os.path.exists(file) and self._started <= os.stat(file).st_ctime <= time.time()

    def changed_file(self) -> str | None:
        return next((path for path, was in self._signatures.items() if stat_signature(path) != was), None)


class Preloading:
    def __init__(self) -> None:
        self._variables: Mapping[str, str] = {}
        self._wanted: dict[str, None] = {}
        self._unfit: set[str] = set()
        """Modules among which one starts threads, or dies, as it is imported."""
        self._are_variables_new = False
        self._warm = _Warm([], {})
        self._next: _Warm | None = None

    def start(self, request: Request) -> Run:
        if self._next and self._next.process.is_ready:
            self._take_next()
        if self.changed_file() or not self._warm.process.is_alive:
            self._restart()
        if not self._warm.wait():
            raise UsageError("a process that imports torch and devtest has died: see above.")
        is_retry, self._are_variables_new = self._are_variables_new, False
        if is_retry:
            return self._warm.process.start(Job(request, {}))
        # The files set them again, which shows whether they still do.
        as_given = {name: os.environ.get(name) for name in self._variables}
        return self._warm.process.start(Job(request, as_given, expected_variables=self._variables))

    def learn(self, modules: Sequence[str]) -> None:
        self._wanted |= dict.fromkeys(each for each in modules if each not in self._unfit)

    def forget(self) -> None:
        self._wanted = {}
        self._restart()

    def use_variables(self, variables: Mapping[str, str]) -> None:
        """For the environment variables that the files set before they import packages."""
        self._variables, self._are_variables_new = variables, True
        self._restart()

    def prepare(self) -> None:
        """Starts a process with what the last run has taught. The present one serves until that is ready."""
        if not self._next and len(self._wanted) > len(self._warm.modules):
            self._next = _Warm(list(self._wanted), self._variables)

    def changed_file(self) -> str | None:
        return self._warm.changed_file()

    def _take_next(self) -> None:
        assert self._next
        new, self._next = self._next, None
        if new.wait() and new.can_fork:
            new, self._warm = self._warm, new
        else:
            self._unfit |= set(new.modules).difference(self._warm.modules)
            self._wanted = dict.fromkeys(self._warm.modules)
        new.process.close()

    def _restart(self) -> None:
        self.close()
        self._next, self._warm = None, _Warm([], self._variables)

    def close(self) -> None:
        for each in filter(None, (self._warm, self._next)):
            each.process.close()
