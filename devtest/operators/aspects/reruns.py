"""Many calls on the same data, at sizes that fill the device, so that a race has its chance."""

import functools

from devtest.checker import diagnosis
from devtest.checker.execution.executor import Setup
from devtest.checker.execution.harness import Harness, Trial
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Probe, Session
from devtest.operators.sizes import costs
from devtest.operators.sizes.choices import Sizes, describe
from devtest.operators.tester import Aspect, Tester

# Enough for several blocks on each multiprocessor of a GPU, or for each thread of a CPU.
_ELEMENTS_ON_A_GPU, _ELEMENTS_ON_THE_CPU = 2**22, 2**17
_CALLS_ON_A_GPU, _MOST_CALLS_ON_THE_CPU, _LEAST_CALLS = 100, 64, 8


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    search, typical, is_cpu = tester.sizes, tester.declaration.typical, tester.device.type == "cpu"
    wanted = _ELEMENTS_ON_THE_CPU if is_cpu else _ELEMENTS_ON_A_GPU
    factor = wanted // max(search.elements(typical), 1)
    chosen = [typical]
    for name in tester.declaration.lengths if factor > 1 else ():
        length = max(typical[name], 1) * factor
        if search.is_quick({**typical, name: length}, name) and (grown := search.near(typical, name, length)).ran:
            chosen.append(grown.sizes)
    for sizes in chosen:
        calls = _calls_on_the_cpu(tester, sizes) if is_cpu else _CALLS_ON_A_GPU
        probe = Probe("reruns", functools.partial(_probe, calls))
        tester.attempt(f"many calls at {describe(sizes)}", tester.check_at(sizes, probe))


def _calls_on_the_cpu(tester: Tester, sizes: Sizes) -> int:
    """Fewer, the more each costs."""
    by_elements = 2**20 // max(tester.sizes.elements(sizes), 1)
    by_python = 2**21 // max(costs.python_calls(tester.check_at(sizes)), 1)
    return max(_LEAST_CALLS, min(_MOST_CALLS_ON_THE_CPU, by_elements, by_python))


def _probe(calls: int, session: Session) -> None:
    for number in range(calls):
        session.require(session.first, Setup(), functools.partial(_diagnose, number + 1))


def _diagnose(number: int, harness: Harness, trial: Trial) -> Finding:
    if found := diagnosis.evident(trial):
        return found
    assert trial.mismatch is not None
    cause = "Look for a missing barrier or atomic, or for scratch memory that is not reset."
    return Finding(
        Bug.NONDETERMINISM, f"{trial.mismatch.text}\nThe same call was right {number} time(s) before. {cause}"
    )


ASPECT = Aspect("reruns", _run)
