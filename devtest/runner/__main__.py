"""`python -m devtest.runner FILE... [FLAGS]`: runs test files that do not call `run_tests`."""

import itertools
import sys

from devtest.runner.main import run_command

if __name__ == "__main__":
    files = list(itertools.takewhile(lambda word: word.endswith((".py", ".bin")), sys.argv[1:]))
    if not files and "--help" not in sys.argv:
        sys.exit("usage: python -m devtest.runner FILE.py... [FLAGS] [CASE...]")
    run_command(files, sys.argv[1 + len(files) :])
