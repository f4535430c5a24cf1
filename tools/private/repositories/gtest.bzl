"""googletest: the installation that DEVTEST_GTEST_HOME names, or else Google's sources."""

load(":installed_files.bzl", "BUILD_HEADER", "find", "missing", "named_path")

# The version that tools/pins/gtest.txt installs.
_VERSION = "1.14.0"
_SHA256 = "8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7"

_LIBRARY = """\
cc_library(
    name = "gtest",
    srcs = glob({srcs}, exclude = ["**/*_main.cc", "**/*-all.cc"]),
    hdrs = glob({hdrs}),
    includes = {includes},
    linkopts = ["-pthread"],
)
"""

def _downloaded(ctx):
    url = "https://github.com/google/googletest/archive/refs/tags/v%s.tar.gz" % _VERSION
    ctx.download_and_extract(url, sha256 = _SHA256, stripPrefix = "googletest-" + _VERSION)
    return _LIBRARY.format(
        srcs = ["googletest/src/*", "googlemock/src/*"],
        hdrs = ["googletest/include/**/*.h", "googlemock/include/**/*.h"],
        includes = ["googletest", "googletest/include", "googlemock/include"],
    )

def _installed(ctx, prefix):
    folders = [prefix.get_child(name) for name in ["lib", "lib64"]]
    for name in ["gmock", "gtest"]:
        files = find(ctx, folders, "lib%s." % name)
        if not files:
            return missing(ctx, "gtest", "lib%s is not under %s: correct DEVTEST_GTEST_HOME, or unset it." % (name, prefix))

        # A shared library is looked for by its soname, which has the version.
        versioned = [file for file in files if ".so." in file.basename]
        for file in versioned or files[:1]:
            ctx.symlink(file, "lib/" + file.basename)
        ctx.symlink(prefix.get_child("include", name), "include/" + name)
    return _LIBRARY.format(srcs = ["lib/*"], hdrs = ["include/**/*.h"], includes = ["include"])

def _gtest_repository_impl(ctx):
    prefix = named_path(ctx, "DEVTEST_GTEST_HOME")
    ctx.file("BUILD.bazel", BUILD_HEADER + (_installed(ctx, prefix) if prefix else _downloaded(ctx)))

gtest_repository = repository_rule(
    implementation = _gtest_repository_impl,
    doc = "Makes `:gtest`, which has gmock too, and no `main`.",
)
