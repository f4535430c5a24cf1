"""Wraps the scipy-openblas64 wheel that tools/bazel unpacks. Only //kernels uses it."""

load(":installed_files.bzl", "BUILD_HEADER", "find", "missing", "named_path")

_LIBRARY = """\
cc_library(
    name = "openblas",
    srcs = glob(["lib/*"]),
    hdrs = ["include/cblas.h", "include/openblas_config.h"],
    includes = ["include"],
)
"""

def _openblas_repository_impl(ctx):
    openblas = named_path(ctx, "DEVTEST_OPENBLAS_HOME")
    libraries = find(ctx, [openblas.get_child("lib")], "libscipy_openblas64") if openblas else []
    if libraries:
        ctx.symlink(libraries[0], "lib/" + libraries[0].basename)
        ctx.symlink(openblas.get_child("include"), "include")
        target = _LIBRARY
    else:
        fix = "run tools/bazel, or install scipy-openblas64 with pip and set DEVTEST_OPENBLAS_HOME to its folder."
        target = missing(ctx, "openblas", "OpenBLAS is missing: " + fix)
    ctx.file("BUILD.bazel", BUILD_HEADER + target)

openblas_repository = repository_rule(
    implementation = _openblas_repository_impl,
    doc = "Makes `:openblas` from the folder that DEVTEST_OPENBLAS_HOME names.",
)
