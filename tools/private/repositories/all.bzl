"""The repositories that devtest's rules need, for WORKSPACE and MODULE.bazel alike."""

load("//tools/private/cuda:repository.bzl", "cuda_repository")
load("//tools/private/hardware:repository.bzl", "hardware_repository")
load("//tools/private/torch:repository.bzl", "torch_repository")
load(":gtest.bzl", "gtest_repository")
load(":packages.bzl", "packages_repository")
load(":python.bzl", "python_repository")
load(":sanitizer.bzl", "sanitizer_repository")

def repositories(plugins, pools, **hardware):
    """Defines them.

    Args:
      plugins: a list of Labels.
      pools: a list of (device or requirement, execution properties).
      **hardware: other attributes of hardware_repository.
    """
    cuda_repository(name = "devtest_cuda")
    gtest_repository(name = "devtest_gtest")
    packages_repository(name = "devtest_packages")
    python_repository(name = "devtest_python")
    sanitizer_repository(name = "devtest_sanitizer")
    torch_repository(name = "devtest_torch", use_existing_python = hardware["use_existing_python"])
    hardware_repository(
        name = "devtest_hardware",
        plugins = [str(plugin) for plugin in plugins],
        pools = json.encode(pools),
        **hardware
    )
