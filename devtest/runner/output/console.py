"""The log of a run."""

import sys
from collections import Counter
from collections.abc import Sequence

from devtest import replay
from devtest.runner.process.journal import CaseId, Planned, Result, Status
from devtest.settings import Settings

_LABELS = {
    Status.PASSED: "[       OK ]",
    Status.FAILED: "[  FAILED  ]",
    Status.ERROR: "[  ERROR   ]",
    Status.SKIPPED: "[  SKIPPED ]",
    Status.EXPECTED_FAILURE: "[  XFAIL   ]",
    Status.NOT_RUN: "[  NOT RUN ]",
}
_MOST_LISTED = 50


def log(text: str) -> None:
    # The real streams: a case may have replaced or closed the others.
    try:
        if sys.__stdout__ and sys.__stderr__:
            sys.__stdout__.flush()
            sys.__stderr__.write(text + "\n")
            sys.__stderr__.flush()
    except (ValueError, OSError):
        return


def heading(planned: Planned, current: Settings) -> str:
    devices = ",".join(sorted({case.device for case in planned.cases})) or "none"
    parts = [f"{len(planned.cases)} cases", f"devices: {devices}", f"dtypes: {','.join(current.dtypes) or 'all'}"]
    parts += [f"filter: {' '.join(current.filters)}"] * bool(current.filters)
    parts += [f"slow: {'yes' if current.slow else 'no'}", f"seed: {current.seed}"]
    parts += [f"order seed: {current.order_seed}"] * bool(current.order_seed)
    parts += [f"shard: {current.shard_index + 1} of {current.shard_count}"] * (current.shard_count > 1)
    return "devtest: " + "; ".join(parts)


def list_cases(cases: Sequence[tuple[CaseId, str | None]]) -> None:
    for case, reason in cases:
        print(f"{case}  # skipped: {reason}" if reason else case)


def log_start(case: CaseId) -> None:
    log(f"[ RUN      ] {case}")


def log_result(result: Result) -> None:
    if result.details:
        log(result.details.rstrip())
    log(_line(result))
    if result.status.is_bad and result.case.source:
        log(f"Replay: {replay_command(result.case)}")


def replay_command(case: CaseId) -> str:
    return replay.command(str(case), case.file)


def _line(result: Result) -> str:
    return f"{_LABELS[result.status]} {result.case}" + (f": {result.message}" if result.message else "")


def summary(results: Sequence[Result], seconds: float) -> str:
    counts = Counter(result.status for result in results)
    bad = [result for result in results if result.status.is_bad]
    lines = [_line(result) for result in bad[:_MOST_LISTED]]
    lines += [f"... and {len(bad) - _MOST_LISTED} more"] * (len(bad) > _MOST_LISTED)
    totals = [f"{counts[Status.PASSED]} passed", f"{counts[Status.FAILED] + counts[Status.ERROR]} failed"]
    totals += [
        f"{counts[each]} {each}" for each in (Status.SKIPPED, Status.EXPECTED_FAILURE, Status.NOT_RUN) if counts[each]
    ]
    return "\n".join(["-" * 70, *lines, f"{', '.join(totals)} in {seconds:.2f} s"])
