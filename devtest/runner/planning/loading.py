"""Imports test files, or runs one as a script."""

import importlib.util
import runpy
import sys
import traceback
from pathlib import Path
from types import ModuleType

from devtest.request import Script
from devtest.runner.planning import file_flags
from devtest.settings import UsageError


def import_file(file: str) -> ModuleType:
    """Under the name that its siblings would import it by, so that it is never there twice."""
    path = Path(file).absolute()
    if not path.is_file():
        raise UsageError(f"there is no test file {file}.")
    root = Path.cwd() if path.is_relative_to(Path.cwd()) and ".." not in path.parts else path.parent
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    if loaded := sys.modules.get(name):
        if getattr(loaded, "__file__", None) and path.samefile(str(loaded.__file__)):
            return loaded
        name += "_test_file"
    offer_siblings(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with file_flags.importing(file):
        spec.loader.exec_module(module)
    return module


def offer_siblings(file: Path) -> None:
    """As under `python FILE`, a file can import its neighbours by their bare names; but they hide no package."""
    if (folder := str(file.absolute().parent)) not in sys.path:
        sys.path.append(folder)


def run_as_main(file: str, script: Script) -> None:
    sys.argv = list(script.argv)
    if script.module:
        runpy.run_module(script.module, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(file, run_name="__main__")


def main_module() -> ModuleType:
    """cProfile and its like run a script under the name `__main__`, but keep that entry of sys.modules."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    script = next((frame.f_globals for frame in frames if frame.f_globals.get("__name__") == "__main__"), None)
    if script is not None and script is not vars(sys.modules["__main__"]):
        sys.modules["__main__"] = ModuleType("__main__")
        vars(sys.modules["__main__"]).update(script)
    return sys.modules["__main__"]
