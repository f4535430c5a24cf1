"""Which of a macro's Bazel targets each case belongs to, and what is wrong with how the BUILD file splits them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

from devtest.cases.case import Case
from devtest.cases.marks import SLOW_REASON
from devtest.hardware import registry
from devtest.hardware.requirement import Requirement, gpus_needed
from devtest.results import Result, Status
from devtest.runner.planning import gpu_hints
from devtest.runner.planning.entries import Entry
from devtest.runner.verdict import commonest
from devtest.settings import Target, UsageError

# What torch and Triton say when they find none.
_NO_GPU = re.compile(r"not compiled with CUDA|No (CUDA|HIP) GPUs are|no NVIDIA driver|no CUDA-capable|0 active drivers")


def require_hardware(target: Target) -> None:
    """Fails a target that has started on a machine that does not meet its tags."""
    if target.device not in registry.backends():
        raise UsageError(f"no backend for {target.device} is registered: list its module in devtest's `plugins`.")
    needs = [registry.parse(text) for text in target.needs]
    for device in (target.device, *filter(None, (each.device_needed for each in needs))):
        if why := registry.problem(device):
            tag = "gpu" if device == "cuda" else device
            raise UsageError(
                f"this target needs {device}, which this machine cannot use: {why}. "
                f"To build everything and run the other tests, add --test_tag_filters=-{tag}."
            )
    for each in needs:
        if why := registry.shortfall([each]):
            raise UsageError(
                f"this target {why}. Run it on a machine that meets its tags, check the hardware profile "
                f"(DEVTEST_HARDWARE), or leave it out with '--test_tag_filters=-{each}'."
            )


def owned(target: Target, entries: Sequence[Entry]) -> list[Entry]:
    """A case whose test picks its own device may also be in the CPU target, where it finds no GPU."""
    splits = [registry.parse(text) for text in target.split_by]
    if target.device != "cuda" or not target.has_cpu_and_cuda:
        return [each for each in entries if _owns(target, splits, each.case)]
    run_on_gpu = {each.id.source for each in entries if each.case.device == "cuda" and not each.case.skip_reason()}
    kept = []
    for each in entries:
        if _owns(target, splits, each.case):
            kept.append(each)
        elif each.case.device and each.id.source in run_on_gpu:
            continue
        elif target.split == _split_of(splits, each.case) and _may_need_gpu(each):
            kept.append(each if _is_tied_to_cpu(each.case) else each.on("cuda"))
    return kept


def _owns(target: Target, splits: Sequence[Requirement], case: Case) -> bool:
    device = case.device or next(each for each in (case.home, "cpu", target.devices[0]) if each in target.devices)
    return device == target.device and target.split == _split_of(splits, case)


def _split_of(splits: Sequence[Requirement], case: Case) -> str | None:
    own = case.requirements if splits else ()
    return next((str(split) for split in splits if any(each.implies(split) for each in own)), None)


def _is_tied_to_cpu(case: Case) -> bool:
    return bool(case.device or case.own_device or case.test.marks.only_on)


def _may_need_gpu(each: Entry) -> bool:
    """Of a case that belongs to the CPU target."""
    case = each.case
    if case.home != "cpu" or case.test.mistake or not each.id.file.endswith(".py"):
        return False
    hints = gpu_hints.of(each)
    if not _is_tied_to_cpu(case):
        return hints.mentions_gpu or hints.can_skip
    return hints.mentions_gpu and (hints.can_skip or (hints.asks_for_gpu and not case.test.marks.only_on))


def judge_missing_gpu(target: Target, each: Entry, result: Result) -> Result:
    """In a CPU target, the result of a case that wanted a GPU depends on whether the GPU target runs that case."""
    if result.status is Status.PASSED or target.device != "cpu" or _is_tied_to_cpu(each.case):
        return result
    has_failed_for_it = result.status.is_bad and _NO_GPU.search(result.message)
    has_skipped_for_it = result.status is Status.SKIPPED and gpu_hints.GPU.search(result.message)
    if not (has_failed_for_it or has_skipped_for_it) or not target.has_cpu_and_cuda:
        return result
    if not _may_need_gpu(each):
        message = f"it needs a GPU ({result.message}), and no GPU target knows that: mark it with @devtest.onlyCUDA."
        return result._replace(status=Status.ERROR, message=message)
    # One that has looked for a GPU, found none and still used it has a bug.
    if has_failed_for_it and (hints := gpu_hints.of(each)).names_cuda and not hints.asks_for_gpu:
        return Result(each.id, Status.SKIPPED, result.seconds, "needs a GPU, and runs in the rule's cuda target")
    return result


def cases_with_no_target(absent: Counter[str]) -> list[str]:
    return [f"{count} {name} cases belong to no target: add {name} to devices." for name, count in absent.items()]


def require_reserved_gpus(target: Target, cases: Iterable[Case]) -> None:
    reserved = max(1, gpus_needed(map(registry.parse, target.needs)))
    for case in cases:
        if case.test.marks.can_skip and (needed := gpus_needed(case.requirements)) > reserved:
            raise UsageError(
                f"{case.test.source_name} needs {needed} GPUs, but its target reserves {reserved}: "
                f'put "gpus>={needed}" first in the rule\'s split_by.'
            )


def refuse_idle_target(target: Target, skip_reasons: Sequence[str | None]) -> NoReturn:
    """Says what to change where a target has no case, or skips each for these reasons."""
    if target.split:
        remedy = f'remove "{target.split}" from split_by'
    elif target.split_by:
        remedy = f'move what all its cases need from split_by to requires, or remove "{target.device}" from devices'
    else:
        remedy = f'remove "{target.device}" from the rule\'s devices'
    if not skip_reasons:
        raise UsageError(f"this target has no case: {remedy}, or add a test that belongs to it.")
    if SLOW_REASON in skip_reasons:
        remedy = f'give the rule args = ["--test_slow"], or {remedy}'
    if any(str(reason).startswith("requires ") for reason in skip_reasons):
        remedy = f"name the requirement in the rule's requires, or {remedy}"
    raise UsageError(f"no case of this target would run, as all are skipped ({commonest(skip_reasons)}): {remedy}.")


def untagged_skips(target: Target, cases: Iterable[Case]) -> list[str]:
    """A warning for each requirement that skips cases although Bazel knows nothing of it."""
    unmet = Counter(
        next((each for each in case.requirements if registry.shortfall([each])), None)
        for case in cases
        if case.test.marks.can_skip and not case.test.marks.declared_skip(case.device)
    )

    def remedy(each: Requirement) -> str:
        is_routable = each.binds(target.device) or each.term.about in target.devices
        return f'split_by = ["{each}"] to the rule' if is_routable else f'"{each.term.about}" to the rule\'s devices'

    return [
        f"{count} skipped for {each}, which no tag covers: add {remedy(each)}." for each, count in unmet.items() if each
    ]
