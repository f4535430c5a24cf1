"""Prints, as JSON, a digest of this interpreter and its packages, and the paths whose change would alter it."""

import hashlib
import importlib.util
import json
import sys
from pathlib import Path


def main() -> None:
    folders = [Path(entry) for entry in sys.path if Path(entry).is_dir()]
    # pip's RECORD holds the hash of every installed file, so a rebuild under the same version shows too.
    patterns = ("*.dist-info/RECORD", "*.egg-info", "*.egg-info/PKG-INFO", "*.pth")
    files = [path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))]
    files = [path for path in (Path(sys.executable), *files) if path.is_file()]
    digest = hashlib.sha256(sys.version.encode())
    for path in files:
        digest.update(path.parent.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    found = {"digest": digest.hexdigest(), "folders": folders, "files": files}
    print(json.dumps({**found, "has_torch": bool(importlib.util.find_spec("torch"))}, default=str))


main()
