import sys
import textwrap

import pytest

from testing.e2e import processes

HEADER = """\
import ctypes, os, signal, subprocess, sys, time, unittest
import torch
from devtest import TestCase, dtypes, instantiate_device_type_tests, run_tests
from devtest import isolated, parametrize, requires, slowTest
"""
FOOTER = """
if "TestT" in globals():
    instantiate_device_type_tests(TestT, globals())
if __name__ == "__main__":
    run_tests()
"""


@pytest.fixture
def module(tmp_path):
    """Writes a_test.py, in which the class TestT is generic."""
    return lambda body: (tmp_path / "a_test.py").write_text(HEADER + textwrap.dedent(body) + FOOTER)


@pytest.fixture
def python(tmp_path):
    return lambda *words, **variables: processes.run([sys.executable, *words], tmp_path, **variables)


@pytest.fixture
def run_file(python, tmp_path):
    """Runs a_test.py, and gives the process and the outcomes in its XML."""

    def run(*flags, start=("a_test.py",), **variables):
        result = python(*start, f"--xml_output_file={tmp_path}/out.xml", *flags, **variables)
        return result, processes.outcomes(tmp_path / "out.xml")

    return run


@pytest.fixture
def run_pytest(python, tmp_path):
    def run(*words, **variables):
        (tmp_path / "out.xml").write_text("<testsuites/>")
        plugin = ["-p", "no:devtest", "-p", "devtest.runner.pytest_plugin"]
        result = python("-m", "pytest", *plugin, "--junitxml=out.xml", *words, **variables)
        return result, processes.outcomes(tmp_path / "out.xml")

    return run
