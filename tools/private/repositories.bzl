"""The repositories that devtest's rules need, for WORKSPACE and MODULE.bazel alike."""

load(":hardware_repository.bzl", "hardware_repository")
load(":native_repositories.bzl", "native_repositories")
load(":python_repository.bzl", "python_repository")

def repositories(plugins, pools, **hardware):
    """Defines them.

    Args:
      plugins: a list of Labels.
      pools: a list of (device or requirement, execution properties).
      **hardware: other attributes of hardware_repository.
    """
    native_repositories()
    python_repository(name = "devtest_python")
    hardware_repository(
        name = "devtest_hardware",
        plugins = [str(plugin) for plugin in plugins],
        pools = json.encode(pools),
        **hardware
    )
