"""Prints how it was started, so that Bazel's way and a bundle's can be compared."""

import json
import os
import subprocess
import sys
from pathlib import Path

tool = subprocess.run([sys.argv[2]], capture_output=True, text=True, check=True).stdout.strip()
Path(os.environ["TEST_UNDECLARED_OUTPUTS_DIR"], "note.txt").write_text("kept")
Path(os.environ["TEST_WARNINGS_OUTPUT_FILE"]).write_text("a warning\n")
print(json.dumps({"args": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ), "tool": tool}))
