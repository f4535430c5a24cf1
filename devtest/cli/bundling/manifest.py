"""What a bundle says of itself. docs/bundles.md describes the format."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from devtest import settings
from devtest.cli.reporting.inputs.testlogs import folder_of
from devtest.settings import UsageError

VERSION = 1
MEMBER = "bundle.json"
CONTENTS = "files"
"""The archive's folder of runfiles, each stored once under its digest."""
LIBRARIES = "_devtest_libraries"
"""The folder, among a target's runfiles, of the libraries that it needs from outside them."""
TIMEOUTS = {"short": 60, "moderate": 300, "long": 900, "eternal": 3600}


@dataclass(frozen=True)
class Launcher:
    """Starts a Python program. All three are relative to the runfiles."""

    path: str
    main: str
    imports: list[str]


@dataclass(frozen=True)
class Target:
    label: str
    tags: list[str]
    executable: str = ""
    """Relative to the runfiles. Empty for a target that Bazel skipped when the bundle was built."""
    workspace: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    env_inherit: list[str] = field(default_factory=list)
    shards: int = 1
    size: str = "medium"
    timeout: str = "moderate"
    flaky: bool = False
    launchers: list[Launcher] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """Each runfile's digest, by its path."""

    @property
    def folder(self) -> str:
        """Its place under bazel-testlogs."""
        return str(folder_of(self.label))

    @property
    def device_target(self) -> settings.Target | None:
        """What `py_device_test` or `cc_device_test` says of it."""
        return settings.read({"DEVTEST_TARGET": self.env.get("DEVTEST_TARGET", "")}).target


@dataclass(frozen=True)
class Manifest:
    machine: str
    """The processor that its programs were compiled for, or "" if it holds none."""
    targets: list[Target]

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, sort_keys=True)


def parse(data: bytes) -> Manifest:
    try:
        document = json.loads(data)
        if document["version"] != VERSION:
            raise UsageError(f"its format is version {document['version']}, and this devtest reads version {VERSION}")
        return Manifest(document["machine"], [target_from(each) for each in document["targets"]])
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(f"this bundle cannot be read: {error}. Make it again with `devtest bundle`.") from None


def target_from(fields: dict[str, Any]) -> Target:
    launchers = [Launcher(**each) for each in fields.pop("launchers")]
    target = Target(**fields, launchers=launchers)
    paths = [target.folder, *target.files, *target.files.values(), *(each.path for each in target.launchers)]
    if target.executable:
        paths += [target.executable, target.workspace]
    for path in paths:
        if not stays_inside(path):
            raise UsageError(f"the path {path!r} leaves its folder")
    return target


def stays_inside(path: str) -> bool:
    return bool(path) and not path.startswith("/") and ".." not in path.split("/")
