"""What the plugin keeps on pytest's `Config`. Imports no torch."""

from collections import Counter
from pathlib import Path

import pytest

WRITTEN_NAMES = pytest.StashKey[list[tuple[Path, list[str]]]]()
"""The command line's files, each with the names after it, where one of those may be a generic class or test."""
NOTES = pytest.StashKey[list[str]]()
ABSENT = pytest.StashKey[Counter[str]]()
"""By device, the functions' cases that were not made because the machine lacks it."""
IS_IN_USE = pytest.StashKey[bool]()
