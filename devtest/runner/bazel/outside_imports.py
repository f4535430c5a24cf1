"""Refuses code that Bazel does not know of, since a cached pass would outlive a change to it."""

import json
import os
import site
import sys
import time
from pathlib import Path

from devtest.settings import UsageError

# File times come from a coarser clock.
_STARTED = time.time() - 0.05


def check() -> None:
    """Raises a UsageError if this process has imported such code.

    A bundle, and a test that Bazel never caches, have no fingerprint of the packages, and are not checked.
    """
    runfiles = os.environ.get("TEST_SRCDIR")
    fingerprint = next(Path(runfiles).glob("*devtest_packages/fingerprint.json"), None) if runfiles else None
    if not (runfiles and fingerprint):
        return
    known = [runfiles, os.environ.get("TEST_TMPDIR", runfiles), os.path.dirname(os.__file__), *site.getsitepackages()]
    known += json.loads(fingerprint.read_bytes())["folders"]
    if not (outside := _imported_from_outside(known)):
        return
    # A test may have followed the links that runfiles are.
    inputs = {
        os.path.realpath(Path(top, name)) for top, _, names in os.walk(runfiles, followlinks=True) for name in names
    }
    if unknown := sorted(file for file in outside if os.path.realpath(file) not in inputs):
        others = f" (and {len(unknown) - 1} more)" if unknown[1:] else ""
        raise UsageError(
            f"the test imports {unknown[0]}{others}, which Bazel does not know of, so a change to it would not rerun "
            "the test. Add it to the rule's deps, or install it with `pip install -e`, "
            'or give the rule tags = ["external"] so that it always runs.'
        )


def _imported_from_outside(folders: list[str]) -> list[str]:
    """Less what this run has generated, and what was loaded by its path, as from a JIT compiler's cache."""
    prefixes = tuple(os.path.join(each, "") for folder in folders for each in (folder, os.path.realpath(folder)))
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [
        file
        for file in files
        if isinstance(file, str)
        and not os.path.normpath(file).startswith(prefixes)
        and os.path.dirname(file.removesuffix("/__init__.py")) in sys.path_importer_cache
        and os.path.exists(file)
        and os.stat(file).st_ctime < _STARTED
    ]
