"""Runs the cases of a cc_device_test's program, recording each step."""

import dataclasses
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence

from devtest import settings
from devtest.results import CaseId, Result, Status
from devtest.runner.engines.gtest import listing
from devtest.runner.engines.gtest.program import Program, started
from devtest.runner.engines.recorder import Recorder
from devtest.runner.planning.entries import Entry
from devtest.runner.process import children
from devtest.runner.process.journal import Ended
from devtest.settings import UsageError

# googletest's flags for what the runner decides.
_INSTEAD = {
    "fail_fast": "--test_fail_fast",
    "flagfile": "the flags themselves",
    "list_tests": "--test_list",
    "output": "--xml_output_file",
    "random_seed": "--test_random_seed",
    "repeat": "--test_repeat",
    "shuffle": "--test_randomize_ordering_seed=random",
}


def run(path: str, arguments: Sequence[str], parse_flags: Callable[[Sequence[str]], None], recorder: Recorder) -> None:
    """`parse_flags` gets the arguments that are not googletest's."""
    flags = [word for word in arguments if word.startswith(("--gtest_", "--gmock_"))]
    parse_flags([word for word in arguments if word not in flags])
    flags = _take_over(flags)
    if settings.current().post_mortem:
        raise UsageError(f"--pdb_post_mortem is for Python tests: use gdb --args {path} --gtest_break_on_failure.")
    for batch in recorder.batches(_find_cases(path, flags), Counter()):
        if not (wanted := [each for each in batch if not recorder.settle(each)]):
            continue
        # In a file, since a command line has no room for thousands of names.
        with tempfile.NamedTemporaryFile("w") as file:
            print("--gtest_filter=" + ":".join(re.sub(r"[-:*]", "?", str(each.id)) for each in wanted), file=file)
            if order_seed := settings.current().order_seed:
                print("--gtest_shuffle", f"--gtest_random_seed={order_seed % 99999 + 1}", sep="\n", file=file)
            file.flush()
            with started(path, [*flags, f"--gtest_flagfile={file.name}"]) as program:
                _Run(program, wanted, recorder).follow()


def _take_over(flags: Sequence[str]) -> list[str]:
    """Makes googletest's filter the runner's, and returns the flags that the program gets."""
    current, rest, last_filter = settings.current(), [], ""
    for flag in flags:
        name, _, value = flag.removeprefix("--gtest_").partition("=")
        if name in _INSTEAD:
            raise UsageError(f"--gtest_{name} does not work under devtest's runner: use {_INSTEAD[name]}.")
        if name == "filter":
            last_filter = value
        else:
            rest.append(flag)
    if target := current.target:
        of_rule = dict(target.selection)
        words = settings.read({}, {"test_filter": of_rule.pop("test_filter", "")}).filters
        if filters := listing.filters_from(words, of_rule.pop("gtest_filter", "")):
            of_rule["test_filter"] = " ".join(filters)
        target = dataclasses.replace(target, selection=tuple(of_rule.items()))
    filters = listing.filters_from(current.filters, last_filter)
    settings.use(dataclasses.replace(current, filters=filters, target=target))
    return rest


def _find_cases(path: str, flags: Sequence[str]) -> list[Entry]:
    if not (target := settings.current().target):
        raise UsageError(f"{path} is run by its cc_device_test target, or on its own as a googletest program.")
    with started(path, [*flags, "--gtest_list_tests"]) as program:
        events = list(program.events())
        if status := program.wait_status():
            raise UsageError(f"{path} could not list its cases: {children.describe_exit(status)} (see above).")
    tests = [listing.Listed(*fields) for kind, *fields in events if kind == "test"]
    marks = [listing.Mark(*fields) for kind, *fields in events if kind == "mark"]
    return listing.entries(tests, marks, target.device, "--gtest_also_run_disabled_tests" in flags)


class _Run:
    """One start of the program."""

    def __init__(self, program: Program, wanted: Sequence[Entry], recorder: Recorder) -> None:
        self._program, self._recorder = program, recorder
        self._left = {(each.id.group, each.id.name): each for each in wanted}
        self._file, self._suite = wanted[0].id.file, ""
        self._running: Entry | None = None
        self._started_at = 0.0
        self._failures: list[tuple[str, str]] = []
        self._skip: str | None = None
        self._properties: dict[str, object] = {}
        self._has_failed = self._is_broken = False

    def follow(self) -> None:
        self._recorder.start_fixture([each.id for each in self._left.values()])
        for event in self._program.events():
            self._hear(event)
            if self._recorder.end:
                return
        status = self._program.wait_status()
        # googletest exits with 1 after a failure, and runs no case after an Environment fails or skips.
        is_usual = status == (1 << 8 if self._has_failed or self._failures else 0)
        is_early = self._running or (self._left and not self._failures and self._skip is None)
        if is_usual and not is_early:
            self._blame_fixture()
        else:
            self._crashed(children.describe_exit(status))

    def _hear(self, event: list[str]) -> None:
        match event:
            case ["refusal", message]:
                raise UsageError(f"{message}. To run the other tests, add --test_tag_filters=-gpu.")
            case ["suite", suite]:
                self._blame_fixture()
                self._suite, self._skip = suite, None
                self._recorder.start_fixture([each.id for each in self._of_suite()])
            case ["start", suite, name]:
                self._start(self._left.pop((suite, name), None))
            case ["failure", place, message]:
                self._failures.append((place, message.strip()))
            case ["skip", _, message]:
                self._skip = message.strip()
            case ["property", name, value]:
                self._properties[name] = value
            case ["broken"]:
                self._is_broken = True
            case ["end"]:
                self._finish()

    def _of_suite(self) -> list[Entry]:
        return [each for each in self._left.values() if each.id.group == self._suite]

    def _start(self, each: Entry | None) -> None:
        self._blame_fixture()
        self._running, self._started_at = each, time.perf_counter()
        if each:
            self._program.reply = settings.seed_for(str(each.id))
            self._recorder.start(each)

    def _result(self, case: CaseId, bad: Status) -> Result:
        """From the events since the last result."""
        failures, self._failures = self._failures, []
        properties, self._properties = self._properties, {}
        seconds = time.perf_counter() - self._started_at if self._running else 0
        self._has_failed |= bool(failures)
        if failures:
            message = " ".join(failures[0][1].removeprefix("Failed\n").split())[:200]
            details = "\n".join(f"{place}: {text}" if place else text for place, text in failures)
            return Result(case, bad, seconds, message, details, properties)
        if self._skip is not None:
            return Result(case, Status.SKIPPED, seconds, self._skip or "skipped by googletest", "", properties)
        return Result(case, Status.PASSED, seconds, properties=properties)

    def _finish(self) -> None:
        if self._running:
            self._recorder.record(self._result(self._running.id, Status.FAILED))
        self._running = self._skip = None
        # What follows is TearDownTestSuite, unless a case starts.
        self._recorder.start_fixture([self._fixture()])
        if self._is_broken:
            self._give_way()

    def _fixture(self) -> CaseId:
        return CaseId(self._file, self._suite, "set-up or tear-down")

    def _blame_fixture(self) -> None:
        if self._failures:
            self._recorder.record(self._result(self._fixture(), Status.ERROR))

    def _crashed(self, how: str) -> None:
        failures = [("", how), *self._failures]
        for case in [each.id for each in ([self._running] if self._running else self._of_suite())] or [self._fixture()]:
            self._failures = failures
            self._recorder.record(self._result(case, Status.ERROR))
        self._give_way()

    def _give_way(self) -> None:
        self._recorder.end = self._recorder.end or Ended(wants_successor=True, is_crash=True)
