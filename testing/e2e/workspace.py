"""A scratch Bazel workspace that depends on this checkout."""

import json
import re

from testing.e2e import processes

WORKSPACE = """
local_repository(name = "devtest", path = {root})
load("@devtest//tools:workspace.bzl", "devtest_repositories", "offline_rule_sets")
offline_rule_sets()
devtest_repositories({arguments})
"""


class Workspace:
    def __init__(self, folder, files, arguments=""):
        self.folder = folder / "workspace"
        self.command = [str(processes.ROOT / "tools" / "bazel"), f"--output_base={folder / 'output'}"]
        bazelrc = "common --noenable_bzlmod\n" + (processes.ROOT / "tools" / "devtest.bazelrc").read_text()
        workspace = WORKSPACE.format(root=json.dumps(str(processes.ROOT)), arguments=arguments)
        processes.write(self.folder, {"WORKSPACE": workspace, ".bazelrc": bazelrc, **files})

    def bazel(self, *words, **variables):
        return processes.run([*self.command, *words], self.folder, **variables)

    def test(self, *words, **variables):
        """Each target's status, by its name: "PASSED", "(cached) PASSED", "FAILED", "SKIPPED" or "TIMEOUT"."""
        output = self.bazel("test", *words, **variables).stdout
        found = dict(re.findall(r"(?m)^//\S*:(\S+) +((?:\(cached\) )?[A-Z]+)", output))
        assert found, output
        return found

    def attributes(self, pattern, *words):
        """Each test's attributes, by its name."""
        output = self.bazel("query", f"kind(py_test, {pattern})", "--output=streamed_jsonproto", *words).stdout
        rules = [json.loads(line)["rule"] for line in output.splitlines() if line.startswith("{")]
        assert rules, output
        return {
            rule["name"].partition(":")[2]: {each["name"]: _value(each) for each in rule["attribute"]} for rule in rules
        }

    def logs(self, target, name="test.log"):
        return sorted((self.folder / "bazel-testlogs" / target).rglob(name))

    def text(self, target, name="test.log"):
        return "".join(path.read_text() for path in self.logs(target, name))

    def outcomes(self, target):
        return processes.outcomes(*self.logs(target, "test.xml"))

    def close(self):
        self.bazel("clean", "--expunge")


def _value(attribute):
    if attribute["type"] == "STRING_DICT":
        return {each["key"]: each["value"] for each in attribute.get("stringDictValue", [])}
    return next((attribute[key] for key in ("stringListValue", "stringValue", "intValue") if key in attribute), None)
