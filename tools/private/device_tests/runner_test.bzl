"""A py_test that starts devtest's runner."""

load("@rules_python//python:defs.bzl", "py_test")

_MAIN = Label("//devtest:runner/__main__.py")
_RUNTIME = Label("//tools:test_runtime")

def runner_test(name, paths, srcs = [], args = [], deps = [], **attributes):
    """Runs the cases in `paths`: Python files, or one googletest program.

    Args:
      name: the target's.
      paths: where they are at run time.
      srcs: as py_test's.
      args: the runner's flags.
      deps: as py_test's.
      **attributes: passed to py_test.
    """
    py_test(
        name = name,
        srcs = srcs + [_MAIN],
        main = _MAIN,
        args = paths + args,
        deps = deps + [_RUNTIME],
        # Bazel's empty __init__.py files would make the repository `devtest` hide the package.
        **({"legacy_create_init": 0} | attributes)
    )
