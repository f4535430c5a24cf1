"""NVIDIA's compute-sanitizer, from its wheel or from a toolkit."""

load(":installed_files.bzl", "BUILD_HEADER", "find", "missing", "named_path")

_FILES = """\
filegroup(
    name = "program",
    srcs = ["{program}"],
    data = glob(["tool/*"], allow_empty = True),
)
"""

def _sanitizer_repository_impl(ctx):
    homes = [named_path(ctx, variable) for variable in ("DEVTEST_SANITIZER_HOME", "DEVTEST_CUDA_HOME")]
    found = find(ctx, [home.get_child("compute-sanitizer") for home in homes if home], "compute-sanitizer")
    if found:
        for file in found[0].dirname.readdir():
            if not file.is_dir:
                ctx.symlink(file, "tool/" + file.basename)
        targets = _FILES.format(program = "tool/compute-sanitizer")
    else:
        fix = ("name the --config on tools/bazel's command line, or set DEVTEST_SANITIZER_HOME to a CUDA toolkit, " +
               "or to the folder nvidia/cu13 of the wheel nvidia-cuda-sanitizer-api, 13.4 or later.")
        targets = missing(ctx, "tool", "compute-sanitizer is missing: " + fix) + _FILES.format(program = "tool_is_missing.h")
    ctx.file("BUILD.bazel", BUILD_HEADER + targets)

sanitizer_repository = repository_rule(
    implementation = _sanitizer_repository_impl,
    doc = "Makes `:program`, with the files beside it as its data. It loads with no tool.",
    configure = True,
)
