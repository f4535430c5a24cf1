"""The real compute-sanitizer finds each planted bug, and the runner blames that case alone."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

WORDS = {
    "memcheck": "out of bounds",
    "racecheck": "Race",
    "synccheck": "Barrier",
    "initcheck": "Uninitialized",
}


@pytest.mark.parametrize("tool", WORDS)
def test_only_the_planted_case_fails(device, tool, tmp_path):
    of_this_run = ("DEVTEST_TARGET", "DEVTEST_SANITIZER", "TEST_", "TESTBRIDGE_", "XML_OUTPUT_FILE")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(of_this_run)}
    flags = [f"--test_sanitizer={tool}", f"--test_filter=test_before,test_{tool},test_after", "--test_devices=cuda"]
    cases, xml = Path(__file__).with_name("planted_cases.py"), tmp_path / "out.xml"
    command = [sys.executable, "-m", "devtest.runner", cases, *flags, f"--xml_output_file={xml}"]
    assert subprocess.run(command, env=environ).returncode == 1
    errors = {case.get("name"): case.findtext("error") for case in ElementTree.parse(xml).iter("testcase")}
    assert WORDS[tool] in errors.pop(f"test_{tool}[cuda]")
    assert errors == {"test_before[cuda]": None, "test_after[cuda]": None}
