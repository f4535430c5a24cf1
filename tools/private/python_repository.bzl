"""A Python toolchain over an existing environment, so that torch needs no runfiles."""

_BUILD = """\
load("@rules_python//python:defs.bzl", "py_runtime", "py_runtime_pair")

py_runtime(
    name = "runtime",
    interpreter_path = {python},
    python_version = "PY3",
    stub_shebang = {shebang},
)

py_runtime_pair(
    name = "runtimes",
    py3_runtime = ":runtime",
)

toolchain(
    name = "toolchain",
    toolchain = ":runtimes",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)
"""

def find_python(ctx):
    """The interpreter that DEVTEST_PYTHON names, else `python3` on PATH.

    Args:
      ctx: a repository context.

    Returns:
      Its absolute path, past any shim.
    """
    name = ctx.getenv("DEVTEST_PYTHON", "").strip()
    if not name:
        ctx.getenv("PATH")
        name = "python3"
    result = ctx.execute([name, "-I", "-c", "import sys; print(sys.executable)"])
    if result.return_code:
        fail("devtest: cannot run %r. Name a Python that has torch: --repo_env=DEVTEST_PYTHON=PATH\n%s" % (name, result.stderr))
    return result.stdout.strip()

def _python_repository_impl(ctx):
    python = find_python(ctx)

    # A shebang cannot hold a space; the launcher it starts needs only some Python, and that without site-packages.
    shebang = "#!/usr/bin/env python3" if " " in python else "#!%s -S" % python
    ctx.file("BUILD.bazel", _BUILD.format(python = repr(python), shebang = repr(shebang)))

python_repository = repository_rule(
    implementation = _python_repository_impl,
    doc = "Makes `:toolchain` from the interpreter that DEVTEST_PYTHON names.",
    configure = True,
)
