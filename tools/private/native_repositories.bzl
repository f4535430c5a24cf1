"""The repositories behind devtest's C++ and CUDA rules."""

load(":cuda_repository.bzl", "cuda_repository")
load(":gtest_repository.bzl", "gtest_repository")
load(":openblas_repository.bzl", "openblas_repository")

def native_repositories(name = ""):
    """Defines `devtest_cuda`, `devtest_gtest` and `devtest_openblas`.

    Args:
      name: unused; the repositories' names are fixed.
    """
    cuda_repository(name = "devtest_cuda")
    gtest_repository(name = "devtest_gtest")
    openblas_repository(name = "devtest_openblas")
