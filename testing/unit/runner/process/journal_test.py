import os

from devtest.results import CaseId, Result, Status
from devtest.runner.process.journal import Journal, Planned, Started

RUN = CaseId("f.py", "", "//f")


def test_the_journal_survives_an_event_that_was_cut_short():
    journal = Journal()
    journal.write(Result(RUN, Status.PASSED))
    journal.write(Started([RUN], 0))
    os.ftruncate(journal.descriptor, os.fstat(journal.descriptor).st_size - 3)
    assert journal.read().running is None
    journal.drop_unfinished_event()
    journal.write(Started([RUN], 1))
    assert (list(journal.read().results), journal.read().running.at) == ([RUN], 1)


def test_each_result_keeps_its_case_across_workers():
    a, b, c = (CaseId("f.py", "T", name) for name in "abc")
    supervisor = Journal()
    first = Journal(supervisor.descriptor)
    first.write(Planned([a, b, c], 3, False, [], []))
    first.write(Result(a, Status.PASSED))
    first.write(Started([b], 0))
    (blamed,) = supervisor.read().running.blamed
    supervisor.write(Result(blamed, Status.ERROR))
    successor = Journal(supervisor.descriptor)
    assert list(successor.read().results) == [a, b]
    successor.write(Result(c, Status.SKIPPED))
    successor.write(Result(RUN, Status.FAILED))
    found = {case: result.status for case, result in supervisor.read().results.items()}
    assert found == {a: Status.PASSED, b: Status.ERROR, c: Status.SKIPPED, RUN: Status.FAILED}


def test_it_needs_no_memfd_create_which_condas_pythons_lack(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    journal = Journal()
    journal.write(Result(RUN, Status.PASSED))
    assert list(journal.read().results) == [RUN] and not os.get_inheritable(journal.descriptor)
