"""`devtest report` as a whole process: its start, and 100,000 cases of several kinds."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from devtest.cli.reporting.inputs import build_events
from devtest.runner.output import junit
from devtest.runner.process import journal
from devtest.runner.process.journal import CaseId, Status
from testing.benchmarks.timing import Result, best_times

DTYPES = ["float16", "bfloat16", "float32", "float64", "int32"]
TRACEBACK = '  File "ops_test.py", line 1, in test\n    self.assertEqual(actual, expected)\n' * 10


def usual(index: int) -> Status:
    return (
        Status.FAILED if index % 1000 == 7 else Status.SKIPPED if index % 7 == 3 or index % 500 < 10 else Status.PASSED
    )


def write_logs(folder: Path, cases: int, targets: int, status_of: Callable[[int], Status] = usual) -> Path:
    """Logs and their event file. Each test has ten cases: five dtypes on two devices."""
    lines: list[object] = [{"id": {"started": {}}, "started": {"startTimeMillis": "0"}}]
    for target in range(targets):
        label, xml = f"//ops:op{target}_test", f"ops/op{target}_test/test.xml"
        indices = range(target * cases // targets, (target + 1) * cases // targets)
        results = [_result(f"ops/op{target}_test.py", index, status_of(index)) for index in indices]
        junit.write(folder / xml, label, results, [("target", label)])
        status = "FAILED" if any(each.status.is_bad for each in results) else "PASSED"
        outcome = {"status": status, "testActionOutput": [{"name": "test.xml", "uri": xml}]}
        lines.append({"id": {"testResult": {"label": label}}, "testResult": outcome})
    (folder / build_events.BUNDLE_FILE).write_text("\n".join(map(json.dumps, lines)))
    return folder


def _result(file: str, index: int, status: Status) -> journal.Result:
    test, device, dtype = f"test_op_{index // 10}", ("cpu", "cuda")[index // 5 % 2], DTYPES[index % 5]
    case = CaseId(file, f"TestOps{device.upper()}", f"{test}_{device}_{dtype}", f"TestOps.{test}", device, dtype)
    message = {Status.FAILED: f"AssertionError: off by {index}", Status.SKIPPED: "requires magma"}.get(status, "")
    return journal.Result(case, status, index % 97 / 1000, message, (TRACEBACK + message) * status.is_bad)


def _seconds(*arguments: object, rounds: int = 3) -> float:
    def report() -> None:
        done = subprocess.run([sys.executable, "-m", "devtest", "report", *map(str, arguments)], capture_output=True)
        if done.returncode > 1 or done.stderr:
            raise RuntimeError(done.stderr.decode())

    return best_times(report, rounds=rounds)[0]


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        outputs = ["--html", top / "report.html", "--json", top / "report.json"]
        small = write_logs(top / "small", 10, 1)
        yield Result("--help", _seconds("--help", rounds=10), goal=0.3)
        yield Result("10 cases, terminal", _seconds(small, rounds=10), goal=0.3)
        yield Result("10 cases, page and JSON too", _seconds(small, *outputs, rounds=10), goal=0.3)
        large = write_logs(top / "large", 100_000, 100)
        yield Result("100,000 cases in 100 targets, terminal", _seconds(large), goal=5)
        yield Result("the same, page and JSON too", _seconds(large, *outputs), goal=5)
        yield Result("the same, against another 100,000", _seconds(large, *outputs, "--against", large), goal=5)
        spread = write_logs(top / "spread", 100_000, 5000)
        yield Result("100,000 cases in 5,000 targets, page and JSON too", _seconds(spread, *outputs), goal=5)
        failed = write_logs(top / "failed", 100_000, 1, lambda _: Status.FAILED)
        yield Result("100,000 failures in one file, page and JSON too", _seconds(failed, *outputs), goal=5)
        message = "x" * 50_000_000
        long = top / "long.xml"
        long.write_text(f'<testsuite><testcase name="a"><failure message="{message}"/></testcase></testsuite>')
        yield Result("one message of 50 MB, page and JSON too", _seconds(long, *outputs), goal=5)
