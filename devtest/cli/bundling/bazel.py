"""Builds tests with Bazel, and asks it how it would run them."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from devtest.cli.bundling.built_target import BuiltTarget, built_from, plain_label, portable_tags
from devtest.cli.bundling.manifest import Target
from devtest.cli.bundling.runtime.selection import unmet_requirement
from devtest.hardware import profile, registry
from devtest.hardware.profile import Profile
from devtest.settings import UsageError

_WORKSPACE_FILES = ("MODULE.bazel", "REPO.bazel", "WORKSPACE", "WORKSPACE.bazel")
_DESCRIBE = [
    "--aspects=@devtest//devtest:cli/bundling/describe.bzl%describe",
    "--output_groups=+devtest_bundle",
    "--build_tests_only",
    "--skip_incompatible_explicit_targets",
]
_WITH_RUNFILES = ["--build_runfile_links", "--build_runfile_manifests"]


class BuildError(Exception):
    """Bazel has printed why."""

    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


def find_program(start: Path) -> str:
    root = next((each for each in (start, *start.parents) if any((each / n).is_file() for n in _WORKSPACE_FILES)), None)
    if not root:
        raise UsageError(f"{start} is in no Bazel workspace: run this where you would run `bazel test`.")
    wrapper, installed = shutil.which(root / "tools/bazel"), shutil.which("bazel") or shutil.which("bazelisk")
    # Another workspace's tools/bazel is a wrapper that Bazel's own launcher must start.
    program = wrapper if (root / "tools/private/bootstrap.sh").is_file() else installed or wrapper
    if not program:
        raise UsageError("there is no bazel on PATH, nor a tools/bazel: install bazelisk, or name one with --bazel.")
    return str(program)


def build(program: str, patterns: Sequence[str], flags: Sequence[str]) -> tuple[list[BuiltTarget], list[Target]]:
    """The tests that were built, and those that Bazel skipped."""
    flags = ["--@devtest//tools/cuda:any_gpu", *flags, *_WITH_RUNFILES]
    with tempfile.TemporaryDirectory(prefix="devtest-bundle-") as scratch:
        events = _build(program, patterns, flags, Path(scratch, "events.json"))
        root = next(Path(each["workspaceInfo"]["localExecRoot"]) for each in events if "workspaceInfo" in each)
        planned_for = _planned_machine(root, Path(scratch, "planned.json"))
        if planned_for and any(_was_skipped_for(planned_for, each) for each in _skipped(events)):
            print("devtest: building again, with the tests that this machine could not run", file=sys.stderr)
            Path(scratch, "any.json").write_text(_skipping_nothing(planned_for).to_json())
            flags.append(f"--repo_env=DEVTEST_HARDWARE={scratch}/any.json")
            events = _build(program, patterns, flags, Path(scratch, "events.json"))
        descriptions = [json.loads(path.read_bytes()) for path in _description_files(events, root)]
        commands = _commands(program, [each["label"] for each in descriptions], flags, Path(scratch, "query"))
    return [built_from(each, commands[plain_label(each["label"])], root) for each in descriptions], _skipped(events)


def _call(command: Sequence[str], capture: bool = False) -> bytes:
    try:
        result = subprocess.run(command, capture_output=capture, check=False)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}.") from None
    if result.returncode:
        sys.stderr.write(os.fsdecode(result.stderr or b""))
        raise BuildError(result.returncode)
    return result.stdout


def _build(program: str, patterns: Sequence[str], flags: Sequence[str], log: Path) -> list[dict[str, Any]]:
    _call([program, "build", *flags, *_DESCRIBE, f"--build_event_json_file={log}", "--", *patterns])
    return [json.loads(line) for line in log.read_bytes().splitlines()]


def _skipped(events: Sequence[dict[str, Any]]) -> list[Target]:
    tags = {
        each["id"]["targetConfigured"]["label"]: each["configured"].get("tag", [])
        for each in events
        if "targetKind" in each.get("configured", {})
    }
    labels = {
        each["id"]["targetCompleted"]["label"]
        for each in events
        if each.get("aborted", {}).get("reason") == "SKIPPED" and "targetCompleted" in each["id"]
    }
    return [Target(plain_label(label), portable_tags(tags.get(label, []))) for label in sorted(labels)]


def _planned_machine(execution_root: Path, scratch_file: Path) -> Profile | None:
    for fingerprint in execution_root.parents[1].glob("external/*devtest_hardware/fingerprint.json"):
        document = json.loads(fingerprint.read_bytes())["profile"]
        if document["facts"] is not None:
            scratch_file.write_text(json.dumps(document))
            return profile.load(scratch_file)
    return None


def _devices(machine: Profile) -> list[str]:
    return [*registry.BUILT_IN_DEVICES, *machine.devices]


def _was_skipped_for(machine: Profile, target: Target) -> bool:
    def is_unmet(device: str, tag: str) -> bool:
        try:
            return bool(unmet_requirement(device, [tag], machine))
        except UsageError:
            return False  # Any other tag.

    return any(is_unmet(device, tag) for device in _devices(machine) if device in target.tags for tag in target.tags)


def _skipping_nothing(machine: Profile) -> Profile:
    """The rules skip no target whose device is absent."""
    return dataclasses.replace(machine, details={f"{name}_problem": "it is elsewhere" for name in _devices(machine)})


def _description_files(events: Sequence[dict[str, Any]], execution_root: Path) -> set[Path]:
    files = (file for each in events for file in each.get("namedSetOfFiles", {}).get("files", []))
    return {
        execution_root.joinpath(*file["pathPrefix"], file["name"])
        for file in files
        if file["name"].endswith(".devtest_bundle.json")
    }


def _commands(program: str, labels: Sequence[str], flags: Sequence[str], query: Path) -> dict[str, list[str]]:
    """Each test's command line, as only Bazel can expand and split it."""
    if not labels:
        return {}
    query.write_text(f"mnemonic(TestRunner, set({' '.join(map(json.dumps, labels))}))")
    options = ["--output=jsonproto", "--noinclude_artifacts", "--consistent_labels", f"--query_file={query}"]
    answer = json.loads(_call([program, "aquery", *flags, *options], capture=True))
    names = {each["id"]: plain_label(each["label"]) for each in answer["targets"]}
    return {names[action["targetId"]]: action["arguments"] for action in answer["actions"]}
