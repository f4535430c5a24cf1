"""The command that runs one case again, in the way that this run was started."""

import os
import re
import shlex
import sys

from devtest import settings, this_process


def exact_filter(name: str) -> str:
    """The filter that selects the case of this name."""
    return "=" + re.sub(r"""[\s,'"]""", "?", name)


def command(case: str | None = None, file: str | None = None) -> str:
    """A shell command that reruns one case (by default, the running one) with this run's seed."""
    current = settings.current()
    pattern = exact_filter(case or this_process.running_case or "*")
    variables = [f"DEVTEST_SEED={current.seed}", *["DEVTEST_SLOW=1"] * current.slow]
    if current.target and current.target.label:
        words = ["bazel", "test", current.target.label, *["--config=cuda"] * (current.target.device == "cuda")]
        return shlex.join([*words, f"--test_filter={pattern}", *(f"--test_env={v}" for v in variables)])
    if current.devices:
        variables.append(f"DEVTEST_DEVICES={','.join(current.devices)}")
    if node := os.environ.get("PYTEST_CURRENT_TEST"):
        return shlex.join(["env", *variables, "pytest", node.rpartition(" (")[0]])
    module = getattr(sys.modules["__main__"].__spec__, "name", "").removesuffix(".__main__")
    if module == "unittest":
        return shlex.join(["env", *variables, "python", "-m", module, *sys.argv[1:], "-k", f"*{pattern[1:]}"])
    start = ["-m", module] if module else [file or sys.argv[0]]
    if module == "devtest.runner":
        start += [file] if file else [word for word in sys.argv[1:] if word.endswith(".py")]
    return shlex.join(["env", *variables, "python", *start, *[pattern[1:]] * (pattern != "=*")])
