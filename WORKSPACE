workspace(name = "devtest")

load("//tools:workspace.bzl", "devtest_repositories", "offline_rule_sets")

offline_rule_sets()

devtest_repositories()

load("//kernels/third_party:repositories.bzl", "cudnn_frontend_repository", "openblas_repository")

cudnn_frontend_repository(name = "kernels_cudnn_frontend")

openblas_repository(name = "kernels_openblas")
