"""Set-up for a WORKSPACE file. With MODULE.bazel, use extensions.bzl."""

load("//tools/private/repositories:all.bzl", "repositories")
load("//tools/private/repositories:stand_ins.bzl", _offline_rule_sets = "offline_rule_sets")

offline_rule_sets = _offline_rule_sets

def _plugin_label(text):
    if type(text) != "string" or not text.strip().lstrip("@").startswith("//"):
        fail('devtest: a plugin is a py_library of this workspace, written as "//package:name"; %r is not.' % (text,))

    # buildifier: disable=canonical-repository
    return Label("@@" + text.strip().lstrip("@"))

def _is_dict_of(kind, value):
    return type(value) == "dict" and all([(type(key), type(each)) == ("string", kind) for key, each in value.items()])

# buildifier: disable=unnamed-macro
def devtest_repositories(plugins = [], pools = {}, use_existing_python = True, **hardware):
    """Defines the repositories that devtest's rules need.

    Args:
      plugins: py_library targets of this workspace that register backends or requirements. `//a:b` holds `a/b.py`.
      pools: for remote execution: the execution properties of the tests that need a device or a requirement.
        The first entry that fits a target is used.
      use_existing_python: whether tests run on the interpreter that DEVTEST_PYTHON names. If not, it is neither
        registered as a toolchain nor asked about the hardware.
      **hardware: passed to the rule that describes the machine.
    """
    if type(plugins) not in ("list", "tuple"):
        fail('devtest: plugins is a list, such as ["//toy:backend"]; %r is not.' % (plugins,))
    if not _is_dict_of("dict", pools) or not all([_is_dict_of("string", each) for each in pools.values()]):
        fail('devtest: pools gives each key its properties as strings, such as {"gpu": {"pool": "a100"}}; %r does not.' % (pools,))
    repositories([_plugin_label(plugin) for plugin in plugins], pools.items(), use_existing_python = use_existing_python, **hardware)
    if use_existing_python:
        native.register_toolchains("@devtest_python//:all")
