"""What devtest's rules decide, and refuse, while Bazel loads them. No test is run."""

import json
import random
import uuid
from itertools import combinations

import pytest

from devtest import UsageError
from devtest.cli.bundling import manifest
from devtest.cli.bundling.runtime import schedule, selection
from devtest.hardware import profile, registry
from testing.e2e import processes
from testing.e2e.processes import PROFILES
from testing.e2e.workspace import Workspace

LOAD = 'load("@devtest//tools:defs.bzl", "py_device_test")\n'
FILES = {
    "BUILD": 'py_library(name = "plugin", srcs = ["plugin.py"], visibility = ["//visibility:public"])',
    "plugin.py": "",
    "main/BUILD": f'{LOAD}py_device_test(name = "a", srcs = ["a.py"])',
}


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):
    arguments = 'plugins = ["//:plugin"], pools = {"gpus>=2": {"pool": "many"}}'
    made = Workspace(tmp_path_factory.mktemp("loading"), FILES, arguments)
    yield made
    made.close()


@pytest.fixture
def workspace(shared_workspace):
    """Puts back what a test changes; starting Bazel anew for each would take too long."""
    files = {name: (shared_workspace.folder / name).read_text() for name in ("WORKSPACE", "plugin.py")}
    yield shared_workspace
    processes.write(shared_workspace.folder, files)


BAD_RULES = {
    'devices = ["cdua"]': 'unknown device "cdua" in devices. Choose from: cpu, cuda, meta, lazy.',
    "devices = []": "devices is empty",
    'requires = "magma"': "requires is a list of strings",
    'requires = ["magam"]': "unknown requirement 'magam'. Choose from: cuda, cudnn,",
    'split_by = ["cudnn>=9100"]': "as in 9.1",
    'split_by = ["cudnn", "cudnn>=9.1"]': 'put it before "cudnn"',
    'split_by = ["cudnn"], requires = ["cudnn>=8"]': "every target already requires",
    'size = {"gpu": "small"}': 'unknown device "gpu" in size. Choose from: cpu, cuda, meta, lazy, default.',
    'size = {"cuda": "tiny"}': "Choose from: small, medium, large, enormous.",
    "shard_count = 0": "a number from 1 to 50",
    'imports = {"cpu": []}': "These can: args, data, deps",
    'sized = "small"': "did you mean 'size'",
}


@pytest.mark.parametrize(("attributes", "error"), BAD_RULES.items())
def test_a_bad_rule_fails_at_load_time(workspace, attributes, error):
    build = workspace.folder / "bad" / "BUILD"
    processes.write(build.parent, {"BUILD": f'{LOAD}py_device_test(name = "a", srcs = ["a.py"], {attributes})'})
    result = workspace.bazel("query", "//bad:all")
    assert result.returncode and error in result.stdout


def test_starlark_and_python_agree_on_random_requirements(workspace):
    choose = random.Random(0).choice
    parts = [
        ["", "", "not ", "NOT\t"],
        [*registry.BUILT_IN_TERMS, "gpu", "x"],
        ["", ">=", " >= ", "<", "==", ">", "=>"],
    ]
    parts += [
        ["", "0", "2", "08", "80", "999", "7605", "9100", "91002"],
        ["", "", ".", ".1", ".10.2"],
        ["", "", " GB", "mib"],
    ]
    texts = ["".join(map(choose, parts)) for _ in range(5000)]
    source = f"""
        load("@devtest//tools/private/hardware:requirement.bzl", "BUILT_IN_TERMS", "parse")
        found = [parse(text, BUILT_IN_TERMS) for text in {json.dumps(texts)}]
        rows = [None if each.error else [each.text, each.low, min(each.high, 1 << 62)] for each in found]
        print("RESULT" + json.encode(rows))
    """
    processes.write(workspace.folder, {"agree/BUILD": source})
    from_starlark = json.loads(workspace.bazel("query", "//agree:all").stdout.partition("RESULT")[2].splitlines()[0])

    def from_python(text):
        try:
            each = registry.parse(text)
        except UsageError:
            return None
        return [each.text, each.low, min(each.high, 1 << 62)]

    assert from_starlark == list(map(from_python, texts))
    assert sum(map(bool, from_starlark)) > 100


@pytest.mark.parametrize(
    "machine",
    [
        profile.load(PROFILES / "two_gpus.json"),
        profile.load(PROFILES / "t4_without_magma.json"),
        profile.Profile({"gpus": 0, "lapack": False}, details={"cuda_problem": "there is none"}),
    ],
)
def test_a_bundle_skips_and_throttles_as_bazel_does(workspace, machine):
    words = ["gpu", "gpus>=2", "gpus>=3", "sm>=80", "gpu_memory>=16GB", "not gpu_memory>=16GB", "not magma", "lapack"]
    rows = [(list(needs), alone) for count in (0, 1, 2) for needs in combinations(words, count) for alone in (0, 1)]
    rule = 'py_device_test(name = "t%d" % n, srcs = ["a.py"], requires = row[0], exclusive_gpu = row[1])'
    files = {"agree/BUILD": f"{LOAD}[{rule} for n, row in enumerate({json.dumps(rows)})]"}
    stored = f"agree/{uuid.uuid4()}.json"
    processes.write(workspace.folder, {**files, stored: machine.to_json()})
    found = workspace.attributes("//agree:all", f"--repo_env=DEVTEST_HARDWARE={stored}")
    assert len(found) == 2 * len(rows)
    for name, rule in found.items():
        target = manifest.Target(name, rule["tags"], "program", env=rule["env"])
        is_skipped = "unmet_requirement" in str(rule["target_compatible_with"])
        share = sum(float(tag.rpartition(":")[2]) for tag in rule["tags"] if tag.startswith("resources:"))
        ours = bool(selection.skip_reason(target, machine)), schedule.share_of(target, 1, 4, machine).gpus
        assert ours == (is_skipped, share), rule["env"]


def test_a_bad_profile_is_refused(workspace):
    processes.write(workspace.folder, {"bad.json": '{"version": 1, "facts": {"magam": true}}'})
    assert (
        "Did you mean 'magma'" in workspace.bazel("query", "//main:all", "--repo_env=DEVTEST_HARDWARE=bad.json").stdout
    )


def test_a_change_to_what_a_plugin_imports_is_noticed(workspace):
    build = f'{LOAD}py_device_test(name = "a", srcs = ["a.py"], devices = ["cpu"], requires = ["second"])'
    processes.write(workspace.folder, {"words/BUILD": build, "plugin.py": "import words.more"})
    for word, code in [("first", 7), ("second", 0)]:
        processes.write(
            workspace.folder, {"words/more.py": f"import devtest; devtest.register_requirement({word!r}, bool)"}
        )
        assert workspace.bazel("query", "//words:all").returncode == code


def test_a_pool_that_no_test_can_reach_is_refused(workspace):
    file = workspace.folder / "WORKSPACE"
    file.write_text(file.read_text().replace("pools = {", 'pools = {"cuda": {}, '))
    assert 'pool for "gpus>=2": put it before "cuda"' in workspace.bazel("query", "//main:all").stdout
