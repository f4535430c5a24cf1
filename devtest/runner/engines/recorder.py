"""A worker's bookkeeping under any engine: the plan, the log, and when to give way to a fresh process."""

import time
from collections import Counter
from collections.abc import Sequence

from devtest import settings, this_process
from devtest.hardware import registry
from devtest.runner.gpus import leasing
from devtest.runner.output import console
from devtest.runner.planning import plan as planning
from devtest.runner.planning.plan import Entry
from devtest.runner.process.journal import CaseId, Ended, Journal, Result, Started, Status


class Recorder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._is_fresh = True
        self.end: Ended | None = None
        """Set once this process must run no further case."""

    def plan(self, entries: Sequence[Entry], absent: Counter[str]) -> list[Entry]:
        """The cases that are left for this worker, with their GPUs reserved."""
        mine, planned = planning.plan(entries, absent)
        earlier = self._journal.read()
        if not earlier.plan:
            console.log(console.heading(planned, settings.current()))
            self._journal.write(planned)
        if settings.current().list_only:
            console.list_cases([(each.id, each.case.skip_reason()) for each in mine])
            return []
        left = [each for each in mine if each.id not in earlier.results]
        leasing.lease_for_cases(each.case for each in left)
        return left

    def may_run(self, each: Entry) -> bool:
        if not self.end and not self._is_fresh and _needs_own_process(each):
            self.end = Ended(wants_successor=True)
        return not self.end

    def start_fixture(self, blamed: list[CaseId]) -> None:
        self._journal.write(Started(blamed, time.monotonic()))

    def start(self, each: Entry) -> None:
        self._is_fresh = False
        self._journal.write(Started([each.id], time.monotonic()))
        console.log_start(each.id)

    def finish(self, each: Entry, result: Result) -> None:
        if recorded := this_process.take_properties():
            result = result._replace(properties={**(result.properties or {}), **recorded})
        self.record(result)
        if self.end:
            return
        if _needs_own_process(each):
            self.end = Ended(wants_successor=True)
        elif result.status is not Status.PASSED and registry.is_broken_after(each.id.device):
            console.log(f"{each.id} has broken its device: the other cases need a fresh process.")
            self.end = Ended(wants_successor=True, is_crash=True)

    def record(self, result: Result) -> None:
        self._journal.write(result)
        console.log_result(result)
        if result.status.is_bad and settings.current().fail_fast:
            self.end = Ended()


def _needs_own_process(each: Entry) -> bool:
    return each.case.test.marks.isolated and this_process.is_supervised and not each.case.skip_reason()
