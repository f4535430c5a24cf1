import pytest

from devtest.results import CaseId, Result, Status
from devtest.runner.process.journal import Planned, Progress
from devtest.runner.verdict import judge
from devtest.settings import Settings, Target

BAZEL = Target("cpu", ("cpu",))
RUN = CaseId("f.py", "", "//f")
PASSED, SKIPPED = Status.PASSED, Status.SKIPPED


def judged(statuses, *, vouches=True, narrowed=False, stopped="", **fields):
    cases = [CaseId("f.py", "T", f"test_{index}") for index in range(len(statuses))]
    results = {case: Result(case, status) for case, status in zip(cases, statuses, strict=True) if status}
    return judge(
        Progress(Planned(cases, len(cases), narrowed, [], [], vouches), results), Settings(**fields), RUN, stopped
    )


@pytest.mark.parametrize(
    ("statuses", "options", "code", "warns"),
    [
        ([PASSED, SKIPPED, Status.EXPECTED_FAILURE], {}, 0, False),
        ([PASSED, Status.FAILED], {}, 1, False),
        ([PASSED, None], {}, 1, False),
        ([PASSED], {"stopped": "it crashed at exit"}, 1, False),
        ([], {"narrowed": True}, 5, True),
        ([SKIPPED], {}, 5, True),
        ([], {"narrowed": True, "target": BAZEL}, 0, True),
        ([SKIPPED], {"narrowed": True, "target": BAZEL}, 0, True),
        ([SKIPPED], {"target": BAZEL}, 1, False),
        ([SKIPPED], {"target": BAZEL, "shard_count": 2, "vouches": False}, 0, False),
        ([], {"target": BAZEL, "shard_count": 2, "vouches": False}, 0, False),
        ([SKIPPED], {"target": BAZEL, "shard_count": 2}, 1, False),
        ([], {"target": BAZEL, "shard_count": 2, "narrowed": True}, 0, True),
    ],
)
def test_exit_code(statuses, options, code, warns):
    verdict = judged(statuses, **options)
    assert (verdict.exit_code, bool(verdict.warnings)) == (code, warns)
    assert any(result.status.is_bad for result in verdict.results) == (code == 1)


def test_a_worker_that_dies_before_its_plan_is_not_green():
    assert judge(Progress(), Settings(), RUN).exit_code == 1
