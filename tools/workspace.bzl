"""Set-up for a WORKSPACE file."""

load("//tools/private:python_repository.bzl", "python_repository")
load("//tools/private:stand_ins.bzl", _offline_rule_sets = "offline_rule_sets")

offline_rule_sets = _offline_rule_sets

def devtest_repositories(name = ""):
    python_repository(name = "devtest_python")
    native.register_toolchains("@devtest_python//:toolchain")
