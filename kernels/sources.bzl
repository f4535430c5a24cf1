"""Gives the launch lint a package's C++ and CUDA."""

def native_sources(name):
    native.filegroup(
        name = name,
        srcs = native.glob(["**"], exclude = ["**/*.bazel", "**/*.py"]),
        visibility = ["//kernels:__pkg__"],
    )
