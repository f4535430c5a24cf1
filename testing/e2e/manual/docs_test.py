"""Every Python example in the docs runs and prints what is shown after it, and every link leads somewhere."""

import re
import sys

import pytest

from testing.e2e import processes

PAGES = [processes.ROOT / "README.md", processes.ROOT / "CONTRIBUTING.md", *sorted(processes.ROOT.glob("docs/*.md"))]
EXAMPLES = {page: found for page in PAGES if (found := re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()))}
del EXAMPLES[processes.ROOT / "docs/reference.md"]  # Its code is signatures.
PRINTED = {
    f"{page.name}-{index}": (source, printed)
    for page in PAGES
    for index, (source, printed) in enumerate(
        re.findall(r"```python\n([^`]*)```\n\n```text\n([^`]*)```", page.read_text())
    )
    if "print(" in source
}
assert PRINTED


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    files = {f"example_{index}_test.py": source for index, source in enumerate(EXAMPLES[page])}
    # One process for a page: it imports them all, then runs their cases and this one.
    files["last_test.py"] = "import unittest\nclass TestImported(unittest.TestCase):\n  def test_it(self): ..."
    processes.write(tmp_path, files)
    result = processes.run([sys.executable, "-m", "devtest.runner", *files], tmp_path)
    assert result.returncode == 0, result.stdout


def test_the_readmes_operator_fails_as_shown(tmp_path):
    source, shown = re.search(r"(?s)```py\n(.*?)```.*?```text\n(.*?)```", PAGES[0].read_text()).groups()
    processes.write(tmp_path, {"rms_norm_test.py": source})
    command = [sys.executable, "-m", "devtest.runner", "rms_norm_test.py", "-k", "sizes_cpu_float32,values_cpu_float32"]
    output = processes.run(command, tmp_path).stdout
    assert set(shown.splitlines()) <= set(output.splitlines()) and "1 passed, 1 failed" in output


def steady(output):
    """Without a folder's hash, and the last digits that another processor may draw differently."""
    output = re.sub(r"-[0-9a-f]{8}\b", "", output.strip())
    return re.sub(r"\d+\.\d{5,}", lambda number: f"{float(number[0]):.3g}", output)


@pytest.mark.parametrize(("source", "printed"), PRINTED.values(), ids=PRINTED)
def test_examples_print_what_the_docs_show(source, printed, tmp_path):
    script = (re.findall(r"replay: .* (\S+\.py)", printed) or ["example.py"])[0]
    processes.write(tmp_path, {script: source})
    output = processes.run([sys.executable, script], tmp_path).stdout
    assert steady(output.replace(sys.executable, "python")) == steady(printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    assert [path for path in re.findall(r"\]\((?!https?:)([^)#]+)", prose) if not (page.parent / path).exists()] == []
