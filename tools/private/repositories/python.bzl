"""A Python toolchain over an existing environment, so that torch needs no runfiles."""

load(":installed_files.bzl", "typed_path")

_RUNTIME = """\
load("@rules_python//python:defs.bzl", "py_runtime", "py_runtime_pair")

py_runtime(
    name = "runtime",
    python_version = "PY3",
{attributes})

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

# Without this, rules_python downloads an interpreter for its own tools, and precompiles for that one's version.
_EXEC_TOOLS = """
load("@rules_python//python:py_exec_tools_toolchain.bzl", "py_exec_tools_toolchain")

py_exec_tools_toolchain(
    name = "exec_tools",
    precompiler = "@rules_python//tools/precompiler",
)

toolchain(
    name = "exec_tools_toolchain",
    toolchain = ":exec_tools",
    toolchain_type = "@rules_python//python:exec_tools_toolchain_type",
)
"""

_ADD_PACKAGES = """

def _add_existing_environment():
    import site
    import sys

    for folder in %s:
        if folder not in sys.path:
            site.addsitedir(folder)


_add_existing_environment()
"""

_DESCRIBE = """\
import json, site, sys
version = dict(zip(["major", "minor", "micro"], map(str, sys.version_info)))
print(json.dumps({"abi_flags": sys.abiflags, "folders": site.getsitepackages(), "version": version}))
"""

def ask(ctx, python, program):
    result = ctx.execute([python, "-I", "-B", "-c", program])
    if result.return_code:
        fail("devtest: cannot run %r. Name a Python that has torch: --repo_env=DEVTEST_PYTHON=PATH\n%s" % (python, result.stderr))

    # A package's .pth file may print as Python starts.
    return result.stdout.strip().splitlines()[-1]

def find_python(ctx):
    """The interpreter that DEVTEST_PYTHON names, else `python3` on PATH.

    Args:
      ctx: a repository context.

    Returns:
      Its absolute path, past any shim.
    """
    name = ctx.getenv("DEVTEST_PYTHON", "").strip()
    if "/" in name:
        name = str(typed_path(ctx, name))
    else:
        ctx.getenv("PATH")
    return ask(ctx, name or "python3", "import sys; print(sys.executable)")

def _venv_attributes(ctx, python, site_init):
    """rules_python runs each program in a venv of its own, which hides the environment's packages.

    So the hook that sets up the venv's sys.path also adds their folders, after the program's own deps.
    """
    ctx.watch(python)
    found = json.decode(ask(ctx, python, _DESCRIBE))
    ctx.file("site_init.py", ctx.read(site_init) + _ADD_PACKAGES % json.encode(found["folders"]))
    return {"abi_flags": found["abi_flags"], "interpreter_version_info": found["version"], "site_init_template": "site_init.py"}

def _python_repository_impl(ctx):
    python = find_python(ctx)

    # A shebang cannot hold a space; the launcher it starts needs only some Python, and that without site-packages.
    attributes = {"interpreter_path": python, "stub_shebang": "#!/usr/bin/env python3" if " " in python else "#!%s -S" % python}

    # The rules built into Bazel 7 have neither venvs nor tools of their own.
    site_init = ctx.path(Label("@rules_python//python:defs.bzl")).dirname.get_child("private", "site_init_template.py")
    if site_init.exists:
        attributes |= _venv_attributes(ctx, python, site_init)
    runtime = _RUNTIME.format(attributes = "".join(["    %s = %r,\n" % each for each in attributes.items()]))
    ctx.file("BUILD.bazel", runtime + (_EXEC_TOOLS if site_init.exists else ""))

python_repository = repository_rule(
    implementation = _python_repository_impl,
    doc = "Makes toolchains, to be registered as `:all`, from the interpreter that DEVTEST_PYTHON names.",
    configure = True,
)
