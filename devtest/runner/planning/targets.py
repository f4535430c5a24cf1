"""Which of a macro's Bazel targets each case belongs to, and what is wrong with how the BUILD file splits them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

from devtest.cases.case import Case
from devtest.cases.marks import SLOW_REASON
from devtest.hardware import registry
from devtest.hardware.requirement import Requirement, gpus_needed
from devtest.runner.verdict import commonest
from devtest.settings import Target, UsageError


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


def owns(target: Target, splits: Sequence[Requirement], case: Case) -> bool:
    device = case.device or next(each for each in (case.home, "cpu", target.devices[0]) if each in target.devices)
    if device != target.device:
        return False
    own = case.requirements if splits else ()
    return target.split == next((str(split) for split in splits if any(each.implies(split) for each in own)), None)


def require_reserved_gpus(target: Target, cases: Iterable[Case]) -> None:
    reserved = max(1, gpus_needed(map(registry.parse, target.needs)))
    for case in cases:
        if case.test.marks.requirements and (needed := gpus_needed(case.requirements)) > reserved:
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
        if case.test.marks.requirements and not case.test.marks.declared_skip(case.device)
    )

    def remedy(each: Requirement) -> str:
        is_routable = each.binds(target.device) or each.term.about in target.devices
        return f'split_by = ["{each}"] to the rule' if is_routable else f'"{each.term.about}" to the rule\'s devices'

    return [
        f"{count} skipped for {each}, which no tag covers: add {remedy(each)}." for each, count in unmet.items() if each
    ]
