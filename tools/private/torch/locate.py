"""Prints, as JSON, where this interpreter has its headers and torch. It does not import torch, which takes seconds."""

import importlib.util
import json
import runpy
import site
import sysconfig
from pathlib import Path


def describe_torch() -> dict[str, object] | None:
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin):
        return None
    folder = Path(spec.origin).parent
    return {
        "folder": str(folder),
        "version": runpy.run_path(str(folder / "version.py"))["__version__"],
        "cxx11_abi": b"__cxx11" in (folder / "lib" / "libc10.so").read_bytes(),
    }


if __name__ == "__main__":
    python = {"include": sysconfig.get_path("include"), "site_packages": site.getsitepackages()}
    print(json.dumps({**python, "torch": describe_torch()}))
