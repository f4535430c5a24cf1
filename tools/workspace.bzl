"""Set-up for a WORKSPACE file. With MODULE.bazel, use extensions.bzl."""

load("//tools/private:repositories.bzl", "repositories")
load("//tools/private:stand_ins.bzl", _offline_rule_sets = "offline_rule_sets")

offline_rule_sets = _offline_rule_sets

# buildifier: disable=unnamed-macro
def devtest_repositories(plugins = [], pools = {}, use_existing_python = True, **hardware):
    """Defines the repositories that devtest's rules need.

    Args:
      plugins: py_library targets of this workspace that register backends or requirements. `//a:b` holds `a/b.py`.
      pools: for remote execution: the execution properties of the tests that need a device or a requirement.
        The first entry that fits a target is used.
      use_existing_python: whether to register the interpreter that DEVTEST_PYTHON names as the Python toolchain.
      **hardware: passed to the rule that describes the machine.
    """

    # buildifier: disable=canonical-repository
    repositories([Label("@@" + plugin.lstrip("@")) for plugin in plugins], pools.items(), **hardware)
    if use_existing_python:
        native.register_toolchains("@devtest_python//:all")
