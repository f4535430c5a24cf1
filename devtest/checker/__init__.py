"""Checks an operator against a reference, under conditions that make hidden bugs show."""

from devtest.checker.artifacts import load_inputs
from devtest.checker.checker import Checker
from devtest.checker.options import Tolerance
from devtest.checker.results import Bug, CheckFailure, CheckResult
from devtest.checker.specs import Algorithm, InOut, Input, Output, Workspace

__all__ = [
    "Algorithm",
    "Bug",
    "CheckFailure",
    "CheckResult",
    "Checker",
    "InOut",
    "Input",
    "Output",
    "Tolerance",
    "Workspace",
    "load_inputs",
]
