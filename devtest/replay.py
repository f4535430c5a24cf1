"""The command that runs one case again, in the way that this run was started."""

import os
import re
import shlex
import sys
import urllib.parse

from devtest import settings, this_process


def exact_filter(name: str) -> str:
    """The filter that selects the case of this name and no other."""
    return "=" + re.sub(r"""[\s,'"*?%]|:(?=:)|^=""", lambda match: urllib.parse.quote(match[0]), name)


def command(case: str | None = None, file: str | None = None, seed: int | None = None) -> str:
    """A shell command that reruns one case (by default, the running one) with this run's seed and flags."""
    current = settings.current()
    name = case or (this_process.case and this_process.case.name)
    variables = [f"DEVTEST_SEED={current.seed if seed is None else seed}"]
    if current.slow:
        variables.append("DEVTEST_SLOW=1")
    test_args = [f"--test_arg={flag}" for flag in current.file_flags]
    if current.target and current.target.label:
        words = ["bazel", "test", current.target.label]
        # The configs of the CUDA sanitizers include cuda.
        if current.target.device == "cuda" and current.sanitizer in ("", "asan"):
            words.append("--config=cuda")
        if current.sanitizer:
            words.append(f"--config={current.sanitizer}")
        words.append(f"--test_filter={exact_filter(name) if name else '*'}")
        return shlex.join([*words, *(f"--test_env={each}" for each in variables), *test_args])
    if current.sanitizer:
        variables.append(f"DEVTEST_SANITIZER={current.sanitizer}")
    if current.devices:
        variables.append(f"DEVTEST_DEVICES={','.join(current.devices)}")
    if not (request := this_process.runner.request) and (node := os.environ.get("PYTEST_CURRENT_TEST")):
        return shlex.join(["env", *variables, "pytest", re.sub(r"(\[seed=-?\d+\])? \(\w+\)$", "", node), *test_args])
    module = getattr(vars(sys.modules["__main__"]).get("__spec__"), "name", "").removesuffix(".__main__")
    if request and not request.script:
        start = ["-m", "devtest.runner", *([file] if file else request.files)]
    elif module == "unittest":
        pattern = re.sub(r"[*?[]", r"[\g<0>]", name) if name else ""
        return shlex.join(["env", *variables, "python", "-m", module, *sys.argv[1:], "-k", f"*{pattern}"])
    else:
        start = ["-m", module] if module else [file or sys.argv[0]]
    names = [exact_filter(name)[1:]] if name else []
    return shlex.join(["env", *variables, "python", *start, *current.file_flags, *names])
