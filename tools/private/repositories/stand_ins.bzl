"""Offline stand-ins for the rule sets that Bazel 7 would download.

They forward to the rules built into Bazel 7. Only a WORKSPACE that calls `offline_rule_sets` gets them.
"""

def _forwarders(*rules):
    return "".join(["def %s(**kwargs):\n    native.%s(**kwargs)\n" % (rule, rule) for rule in rules])

_CC_RULES = ["cc_binary", "cc_import", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"]

_FILES = {
    "bazel_skylib": {"bzl_library.bzl": "def bzl_library(**_kwargs):\n    pass\n"},
    "rules_cc": {
        "cc/common/cc_common.bzl": "load('//cc:builtins.bzl', 'common')\ncc_common = common\n",
        "cc/common/cc_info.bzl": "load('//cc:builtins.bzl', 'info')\nCcInfo = info\n",
        "cc/builtins.bzl": "common = cc_common\ninfo = CcInfo\n",
        "cc/defs.bzl": _forwarders(*_CC_RULES),
    } | {"cc/%s.bzl" % rule: _forwarders(rule) for rule in _CC_RULES},
    "rules_python": {
        "python/defs.bzl": """\
load("@bazel_tools//tools/python:toolchain.bzl", _py_runtime_pair = "py_runtime_pair")
py_runtime_pair = _py_runtime_pair
""" + _forwarders("py_binary", "py_library", "py_runtime", "py_test"),
    },
}

def _stand_in_impl(ctx):
    ctx.file("BUILD.bazel")
    for path, text in ctx.attr.files.items():
        ctx.file(path, text)
        ctx.file("./%s/BUILD.bazel" % path.rpartition("/")[0])

_stand_in = repository_rule(
    implementation = _stand_in_impl,
    attrs = {"files": attr.string_dict(doc = "The text of each file, by path.")},
)

def offline_rule_sets(name = ""):
    """Defines `rules_cc`, `rules_python` and `bazel_skylib` with no download. One that is already defined stays.

    Args:
      name: unused; the repositories' names are fixed.
    """
    if not native.bazel_version.startswith("7."):
        fail("devtest: offline_rule_sets() needs the rules built into Bazel 7, and this is Bazel %s. " % native.bazel_version +
             "Use MODULE.bazel, or define the real rules_cc and rules_python instead.")
    for repository, files in _FILES.items():
        if not native.existing_rule(repository):
            _stand_in(name = repository, files = files)
