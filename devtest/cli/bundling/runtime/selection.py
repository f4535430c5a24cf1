"""Which of a bundle's targets are asked for, and which of those Bazel would skip on a machine."""

from collections.abc import Sequence

from devtest.cli.bundling.manifest import Target
from devtest.hardware import requirement
from devtest.hardware.profile import Profile
from devtest.hardware.registry import BUILT_IN_DEVICES, unmet_by
from devtest.settings import UsageError


def select(targets: Sequence[Target], patterns: Sequence[str], tag_filters: str) -> list[Target]:
    """As in Bazel, patterns apply in order, and one that starts with "-" takes targets away."""
    chosen = {each.label for each in targets} if not patterns or patterns[0].startswith("-") else set()
    for pattern in patterns:
        if not (labels := {each.label for each in targets if _matches(pattern.strip().removeprefix("-"), each)}):
            raise UsageError(f"no target of this bundle matches {pattern}: --list shows them.")
        chosen = chosen - labels if pattern.startswith("-") else chosen | labels
    return [each for each in targets if each.label in chosen and _has_tags(each, tag_filters)]


def _matches(pattern: str, target: Target) -> bool:
    place, _, name = (pattern if "//" in pattern else f"//{pattern}").partition(":")
    package, _, own_name = target.label.partition(":")
    if place.endswith("..."):
        return f"{package}/".startswith(place.removesuffix("...")) and name in ("", "all", "*")
    name = name or place.rpartition("/")[2]
    # A device test's suite is named like its targets, up to their device.
    described = target.device_target
    devices = [described.device] if described else () if target.executable else BUILT_IN_DEVICES
    is_in_suite = any(f"{own_name}_".startswith(f"{name}_{device}_") for device in devices)
    return place == package and (name in ("all", "*", own_name) or is_in_suite)


def _has_tags(target: Target, tag_filters: str) -> bool:
    """It needs one of the plain tags, if any is given, and none of those with a "-"."""
    words = [word.strip() for word in tag_filters.split(",") if word.strip()]
    wanted = {word.removeprefix("+") for word in words if not word.startswith("-")}
    unwanted = {word[1:] for word in words if word.startswith("-")}
    return unwanted.isdisjoint(target.tags) and not (wanted and wanted.isdisjoint(target.tags))


def gpus_needed(device: str, needs: Sequence[str], machine: Profile) -> int:
    asked = requirement.gpus_needed(requirement.parse(text, machine.terms()) for text in needs)
    return max(asked, 1) if device == "cuda" else asked


def unmet_requirement(device: str, needs: Sequence[str], machine: Profile) -> str | None:
    """Why a device test is skipped. One whose device is absent never is: it runs and fails.

    `_compatibility` in tools/private/device_tests/targets.bzl is the same for Bazel, and a test compares the two.
    """
    if f"{device}_problem" in machine.details or (gpus_needed(device, needs, machine) and not machine.facts["gpus"]):
        return None
    for each in (requirement.parse(text, machine.terms()) for text in needs):
        if unmet := unmet_by(each, machine.facts.get(each.fact)):
            return unmet
    return None


def skip_reason(target: Target, machine: Profile | None) -> str | None:
    if not target.executable:
        return "not built" + (": was --config=cuda given?" if "gpu" in target.tags else ", being incompatible")
    described = target.device_target
    return unmet_requirement(described.device, described.needs, machine) if described and machine else None
