workspace(name = "devtest")

load("//tools:workspace.bzl", "devtest_repositories", "offline_rule_sets")

offline_rule_sets()

devtest_repositories()
