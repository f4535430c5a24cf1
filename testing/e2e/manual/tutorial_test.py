"""Follows docs/tutorial.md: saves its files, runs its commands, and looks for the lines that it shows."""

import re

import pytest

from testing.e2e import installing, processes

# A block with the sentence that ends just before it, and the output that is shown just after it.
STEP = re.compile(r"(?:`([^`\n]+)`:\n\n)?```(\S+)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


class Shell:
    """Each command starts in the folder, and with the PATH, that the one before left."""

    def __init__(self, folder):
        self.folder, self.variables = folder, {}

    def run(self, commands):
        script = f'trap \'printf "\\n%s\\n%s" "$PWD" "$PATH"\' EXIT\n{commands}'
        result = processes.run(["bash", "-ec", script], self.folder, **self.variables)
        output, folder, self.variables["PATH"] = result.stdout.rsplit("\n", 2)
        self.folder = self.folder / folder
        return result.returncode, output


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "devtest").symlink_to(processes.ROOT)
    made = Shell(tmp_path)
    yield made
    made.run("bazel clean --expunge")


def patched(text, diff):
    before, after = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != sign) for sign in "+-")
    assert text.count(before) == 1
    return text.replace(before, after)


def pattern_of(shown):
    """Whole lines in this order, among others. `...` is any text, and a space is any number of them."""
    lines = [" +".join(map(re.escape, line.split())).replace(r"\.\.\.", ".*") for line in shown.splitlines()]
    return r"(?m)^ *" + r" *\n(?:.*\n)*? *".join(lines) + " *$"


def test_tutorial(shell):
    statuses = []
    for name, language, text, shown in STEP.findall((processes.ROOT / "docs/tutorial.md").read_text()):
        if language == "sh":
            status, output = shell.run(text)
            assert not shown or re.search(pattern_of(shown), output), f"{shown}\nis not in\n{output}"
            statuses.append(status)
        elif language == "diff":
            (shell.folder / name).write_text(patched((shell.folder / name).read_text(), text))
        elif name:
            (shell.folder / name).write_text(text)
        if name == "WORKSPACE":
            with (shell.folder / ".bazelrc").open("a") as bazelrc:
                bazelrc.write(installing.keeping_compiled_files())
    # 3 is the status of Bazel for a test that failed.
    assert statuses == [0, 3, 3, 0, 0]
