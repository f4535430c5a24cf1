"""The folder of results: laid out like bazel-testlogs, with build events at its top."""

import contextlib
import fcntl
import itertools
import os
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from devtest.cli.bundling import manifest
from devtest.cli.bundling.manifest import Target
from devtest.cli.bundling.runtime import build_events
from devtest.cli.bundling.runtime.bazel_protocol import Attempt, Outcome, ScratchFolder
from devtest.cli.reporting.inputs import testlogs
from devtest.cli.reporting.inputs.build_events import BUNDLE_FILE
from devtest.results import CaseId, Result, Status
from devtest.runner.output import junit
from devtest.settings import UsageError

HARDWARE = "bundle-hardware.json"
_OF_A_RUN = ("test.log", "test.xml", "test.warnings", "test.outputs", "test_attempts")
_MOST_LOG_BYTES_IN_XML = 1 << 20


def new_folder(stem: str) -> Path:
    """NAME-testlogs in the current folder, or the first free one of NAME-testlogs-2 and so on."""
    names = itertools.chain([f"{stem}-testlogs"], (f"{stem}-testlogs-{number}" for number in itertools.count(2)))
    return Path(next(name for name in names if not os.path.lexists(name)))


class ResultsFolder:
    def __init__(self, root: Path, targets: Sequence[Target]) -> None:
        """Takes the place of an earlier run in this folder, and touches nothing else there."""
        self.root = root
        if root.exists() and not root.is_dir():
            raise UsageError(f"{root} is a file: give --output a folder.")
        root.mkdir(parents=True, exist_ok=True)
        self._lock = _lock(root)
        earlier = self._files_of_earlier_run()
        runs = [Attempt(target, shard + 1) for target in targets for shard in range(target.shards)]
        for path in [
            root / BUNDLE_FILE,
            root / HARDWARE,
            *(root / attempt.folder / name for attempt in runs for name in _OF_A_RUN),
        ]:
            if not self._holds(path):
                raise UsageError(f"a link takes {path} out of {root}: choose another folder with --output.")
            present = [each for each in [path, *path.rglob("*")] if each.is_symlink() or each.is_file()]
            if foreign := next((each for each in present if each not in earlier), None):
                raise UsageError(f"{foreign} is in the way, and no bundle wrote it: choose another --output.")
        for path in earlier:
            path.unlink(missing_ok=True)
            for folder in path.relative_to(root).parents[:-1]:
                with contextlib.suppress(OSError):
                    (root / folder).rmdir()
        self._events = build_events.EventFile(root, runs)

    def _holds(self, path: Path) -> bool:
        return path.parent.resolve().is_relative_to(self.root.resolve())

    def _files_of_earlier_run(self) -> set[Path]:
        if (named := build_events.files_named(self.root)) is None:
            return set()
        names = [BUNDLE_FILE, HARDWARE, *named]
        return {self.root / name for name in names if manifest.stays_inside(name) and self._holds(self.root / name)}

    def open_log(self, attempt: Attempt) -> Path:
        """Where a test writes while it runs."""
        (self.root / attempt.folder).mkdir(parents=True, exist_ok=True)
        return self.root / attempt.folder / "test.log"

    def record_skip(self, target: Target, reason: str) -> None:
        self._events.add_skip(target.label, reason)

    def record(self, outcome: Outcome, scratch: ScratchFolder | None) -> dict[str, Path]:
        """Returns the files that were kept, by Bazel's names for them."""
        files = self._keep(outcome, scratch) if scratch else {}
        self._events.add_result(outcome, files)
        return files

    def _keep(self, outcome: Outcome, scratch: ScratchFolder) -> dict[str, Path]:
        folder = self.root / outcome.attempt.folder
        files = {"test.log": folder / "test.log", "test.xml": folder / "test.xml"}
        if outcome.reason:
            with files["test.log"].open("a") as log:
                log.write(f"\n-- {outcome.status}: {outcome.reason} --\n")
        if scratch.xml.is_file() and scratch.xml.stat().st_size:
            shutil.copyfile(scratch.xml, files["test.xml"])
        else:
            _write_stand_in_xml(outcome, files["test.log"], files["test.xml"])
        if outcome.is_retried:
            (folder / "test_attempts").mkdir(exist_ok=True)
            stem = f"test_attempts/attempt_{outcome.attempt.number}"
            return {name: path.rename(folder / f"{stem}{path.suffix}") for name, path in files.items()}
        if scratch.warnings.is_file():
            files["test.warnings"] = shutil.copyfile(scratch.warnings, folder / "test.warnings")
        if scratch.outputs.is_dir() and any(scratch.outputs.iterdir()):
            files["test.outputs__outputs.zip"] = _zip(scratch.outputs, folder / "test.outputs/outputs.zip")
        return files


def _lock(folder: Path) -> int:
    """Held until this process ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # A network file system may have no locks for folders.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another bundle is writing to {folder}: choose another --output.") from None
    return descriptor


def _zip(folder: Path, path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.write(file, os.fsencode(file.relative_to(folder)).decode(errors="backslashreplace"))
    return path


def _write_stand_in_xml(outcome: Outcome, log: Path, xml: Path) -> None:
    """As Bazel does for a test that wrote none: one case that stands for the whole run."""
    tail = testlogs.tail(log, _MOST_LOG_BYTES_IN_XML)
    name, status = outcome.attempt.target.folder, Status.PASSED if outcome.status == "PASSED" else Status.ERROR
    junit.write(xml, name, [Result(CaseId("", "", name), status, outcome.seconds, outcome.reason, tail)], [])
