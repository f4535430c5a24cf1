"""Runs tests side by side, within the machine's processors and GPU slots."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from devtest.cli.bundling import manifest
from devtest.cli.bundling.manifest import Target
from devtest.cli.bundling.runtime import selection
from devtest.cli.bundling.runtime.bazel_protocol import Attempt, Outcome
from devtest.cli.bundling.runtime.process import Process
from devtest.hardware import requirement
from devtest.hardware.profile import Profile

_POLL_SECONDS = 0.02
_INTERRUPT_GRACE_SECONDS = 2
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class MachineShare(NamedTuple):
    """How much of the machine a test takes, each from 0 to 1."""

    jobs: Fraction
    gpus: Fraction = Fraction(0)


def share_of(target: Target, jobs: int, gpu_slots: int, machine: Profile | None) -> MachineShare:
    """Counting GPU slots here keeps a test from spending its timeout on the wait for one."""
    counts = [tag.removeprefix("resources:")[4:] for tag in target.tags if tag.startswith(("cpu:", "resources:cpu:"))]
    wanted = max([1, *(int(count) for count in counts if count.isdecimal())])
    share = MachineShare(Fraction(jobs if _is_exclusive(target) else min(wanted, jobs), jobs))
    described, present = target.device_target, int(machine.facts["gpus"] or 0) if machine else 0
    if not (described and machine and present and gpu_slots):
        return share
    needs = [requirement.parse(text, machine.terms()) for text in described.needs]
    is_whole = described.exclusive or requirement.needs_whole_gpus(needs)
    gpus = min(selection.gpus_needed(described.device, described.needs, machine), present)
    return share._replace(gpus=Fraction(gpus, present * (1 if is_whole else gpu_slots)))


def _is_exclusive(target: Target) -> bool:
    return not {"exclusive", "exclusive-if-local"}.isdisjoint(target.tags)


def _total(shares: Sequence[MachineShare]) -> MachineShare:
    return MachineShare(Fraction(sum(each.jobs for each in shares)), Fraction(sum(each.gpus for each in shares)))


def run_all(
    targets: Sequence[Target], shares: Mapping[str, MachineShare], start: Callable[[Attempt], Process]
) -> Iterator[tuple[Outcome, Process | None]]:
    """Yields each attempt as it ends. After an interrupt, those that never started come as INCOMPLETE."""
    # As in Bazel, exclusive tests come last. Of the others the longest go first, so that none is left to run alone.
    ordered = sorted(targets, key=lambda each: (_is_exclusive(each), -manifest.TIMEOUTS[each.timeout]))
    waiting = [Attempt(target, shard + 1) for target in ordered for shard in range(target.shards)]
    running: list[Process] = []
    interrupts: list[int] = []
    handled = [number for number in _INTERRUPTS if signal.getsignal(number) is not signal.SIG_IGN]  # As by nohup.
    earlier = {number: signal.signal(number, lambda caught, _: interrupts.append(caught)) for number in handled}
    try:
        while running or (waiting and not interrupts):
            taken = _total([shares[each.attempt.target.label] for each in running])
            fitting = (each for each in waiting if max(_total([taken, shares[each.target.label]])) <= 1)
            if taken.jobs < 1 and not interrupts and (attempt := next(fitting, None)):
                waiting.remove(attempt)
                running.append(start(attempt))
            else:
                time.sleep(_POLL_SECONDS)
            for process in list(running):
                if outcome := process.poll():
                    running.remove(process)
                    if outcome.is_retried:
                        waiting.insert(0, outcome.attempt.retry())
                    yield outcome, process
                    process.clean_up()
                elif interrupts:
                    process.stop("INCOMPLETE", "interrupted", _INTERRUPT_GRACE_SECONDS)
        for attempt in waiting:
            yield Outcome(attempt, "INCOMPLETE", "interrupted before it started", time.time()), None
    finally:
        for process in running:
            process.stop("INCOMPLETE", "interrupted", grace=0)
            process.poll()
        for number, handler in earlier.items():
            signal.signal(number, handler)
