"""Every Python example in the docs runs, and every link leads somewhere."""

import re
import sys

import pytest

from testing.e2e import processes

PAGES = [processes.ROOT / "README.md", *sorted(processes.ROOT.glob("docs/*.md"))]
EXAMPLES = {page: found for page in PAGES if (found := re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()))}


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    files = {f"example_{index}_test.py": source for index, source in enumerate(EXAMPLES[page])}
    # One process for a page: it imports them all, then runs their cases and this one.
    files["last_test.py"] = "import unittest\nclass TestImported(unittest.TestCase):\n  def test_it(self): ..."
    processes.write(tmp_path, files)
    result = processes.run([sys.executable, "-m", "devtest.runner", *files], tmp_path)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    assert [path for path in re.findall(r"\]\((?!https?:)([^)#]+)", prose) if not (page.parent / path).exists()] == []
