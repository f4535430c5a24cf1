"""Test PyTorch code and CUDA kernels on every device and dtype.

The public names are listed once, in __init__.pyi, where type checkers read them too. Each is loaded on first use,
so that the command line and the pytest plugin start without torch.
"""

import ast
import importlib
import os
import sys

from devtest import this_process


def _read_exports() -> dict[str, str]:
    with open(f"{__file__}i", "rb") as stub:
        imports = [node for node in ast.parse(stub.read()).body if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


_MODULE_OF = _read_exports()
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'devtest' has no attribute {name!r}")
    if _MODULE_OF[name].startswith("devtest.cases."):
        this_process.import_torch()
    value = globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__


def _may_be_a_test_script_with_xml() -> bool:
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    has_xml = "XML_OUTPUT_FILE" in os.environ or any("xml_output_file" in word for word in sys.argv)
    if not (has_xml and os.path.isfile(script)):
        return False
    with open(script, "rb") as file:
        return b"run_tests" in file.read()


if _may_be_a_test_script_with_xml():
    importlib.import_module("devtest.runner.main").remove_old_xml_of_script()
