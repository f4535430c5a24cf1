"""The repositories behind devtest's C++ and CUDA rules."""

load(":cuda_repository.bzl", "cuda_repository")

def native_repositories(name = ""):
    """Defines `devtest_cuda`, `devtest_gtest` and `devtest_openblas`.

    Args:
      name: unused; the repositories' names are fixed.
    """
    cuda_repository(name = "devtest_cuda")
