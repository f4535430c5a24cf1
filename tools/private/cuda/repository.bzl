"""Wraps the CUDA toolkit that DEVTEST_CUDA_HOME names: NVIDIA's wheels or a system installation."""

load("//tools/private/repositories:installed_files.bzl", "BUILD_HEADER", "find", "missing", "named_path")

_TOOLKIT = """\
load({toolkit_bzl}, "cuda_toolkit")

cuda_toolkit(
    name = "toolkit",
    architectures = {architectures},
    files = glob(["bin/**", "nvvm/**"], allow_empty = True),
    headers = ":{headers}",
    nvcc = "{nvcc}",
)
"""

_HEADERS = """\
cc_library(
    name = "{name}",
    hdrs = glob(["{folder}/**"]),
    includes = {includes},
)
"""

# NVIDIA's libraries are gigabytes, so they stay out of runfiles. A program records only the soname. At run time a copy
# that is already loaded (torch's) wins, then LD_LIBRARY_PATH, then the folder that the program was built against.
_LIBRARY = """\
cc_import(
    name = "{name}_interface",
    interface_library = "lib/lib{name}.so",
    system_provided = True,
)

cc_library(
    name = "{name}",
    linkopts = ["-Wl,--enable-new-dtags", {rpath}],
    deps = [":{name}_interface"] + {deps},
)
"""

_PROGRAMS = ["bin/crt", "bin/cudafe++", "bin/fatbinary", "bin/nvcc", "bin/nvcc.profile", "bin/ptxas", "nvvm/bin", "nvvm/libdevice"]
_LIBRARIES = ["cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse", "nvrtc"]
_FIX = "run tools/bazel with --config=cuda on its command line, or set DEVTEST_CUDA_HOME to the folder that holds bin/nvcc."

def _library(ctx, name, folders, deps, fix):
    files = find(ctx, folders, "lib%s.so" % name)
    if not files:
        return missing(ctx, name, "lib%s.so is not in %s: %s" % (name, " or ".join([str(f) for f in folders]), fix))
    ctx.symlink(files[0], "lib/lib%s.so" % name)

    # Bazel splits linkopts as a shell would, after expanding $.
    rpath = "'-Wl,-rpath,%s'" % str(files[0].dirname).replace("'", "'\\''").replace("$", "$$")
    return _LIBRARY.format(name = name, rpath = repr(rpath), deps = repr(deps))

def _cudnn(ctx, cuda):
    named = named_path(ctx, "DEVTEST_CUDNN_HOME")
    homes = [named] if named else [cuda, cuda.dirname.get_child("cudnn")]
    multiarch = {"amd64": "x86_64"}.get(ctx.os.arch, ctx.os.arch) + "-linux-gnu"
    fix = "set DEVTEST_CUDNN_HOME to the folder that holds cuDNN's include and lib (/usr for a system package)."
    for folder in homes:
        headers = find(ctx, [folder.get_child("include", multiarch), folder.get_child("include")], "cudnn")
        for header in headers:
            ctx.symlink(header, "cudnn/" + header.basename)
        if headers:
            folders = [folder.get_child(name) for name in ["lib/" + multiarch, "lib64", "lib"]]
            return (_HEADERS.format(name = "cudnn_headers", folder = "cudnn", includes = ["cudnn"]) +
                    _library(ctx, "cudnn", folders, [":cudnn_headers", ":cudart"], fix))
    return missing(ctx, "cudnn", "cudnn.h is not under %s: %s" % (homes[0], fix))

def _toolkit(architectures, headers, nvcc):
    toolkit_bzl = repr(str(Label(":toolkit.bzl")))
    return _TOOLKIT.format(toolkit_bzl = toolkit_bzl, architectures = architectures, headers = headers, nvcc = nvcc)

def _installed(ctx, cuda):
    nvcc = cuda.get_child("bin/nvcc")
    ctx.watch(nvcc)
    listing = ctx.execute([nvcc, "--list-gpu-code"])
    if listing.return_code:
        return _absent(ctx, "%s does not run (%s)" % (nvcc, listing.stderr.strip()))
    for path in _PROGRAMS + ["include"]:
        if cuda.get_child(path).exists:
            ctx.symlink(cuda.get_child(path), path)
    folders = [cuda.get_child("lib64"), cuda.get_child("lib")]
    fix = "install it into that toolkit."
    return [
        _toolkit([line.strip().removeprefix("sm_") for line in listing.stdout.splitlines()], "headers", "bin/nvcc"),
        # CUDA 13 moved CUB, Thrust and libcu++ into include/cccl.
        _HEADERS.format(name = "headers", folder = "include", includes = ["include", "include/cccl"]),
        _library(ctx, "cudart", folders, [":headers"], fix),
        _cudnn(ctx, cuda),
    ] + [_library(ctx, name, folders, [":cudart"], fix) for name in _LIBRARIES]

def _absent(ctx, cause):
    return [
        _toolkit([], "cudart", "cudart_is_missing.h"),
        missing(ctx, "cudart", "no CUDA toolkit, since %s: %s" % (cause, _FIX)),
    ] + ['alias(name = "%s", actual = ":cudart")' % name for name in _LIBRARIES + ["cudnn"]]

def _cuda_repository_impl(ctx):
    cuda = named_path(ctx, "DEVTEST_CUDA_HOME")
    if not cuda:
        targets = _absent(ctx, "DEVTEST_CUDA_HOME is not set")
    elif "nvcc" not in [file.basename for file in find(ctx, [cuda.get_child("bin")], "nvcc")]:
        targets = _absent(ctx, "%s/bin has no nvcc" % cuda)
    else:
        targets = _installed(ctx, cuda)
    ctx.file("BUILD.bazel", "\n".join([BUILD_HEADER] + targets))

cuda_repository = repository_rule(
    implementation = _cuda_repository_impl,
    doc = "Makes `:toolkit` and a target for each NVIDIA library. It downloads nothing, and loads with no toolkit.",
    configure = True,
)

CUDA_LIBRARIES = ["cudart", "cudnn"] + _LIBRARIES
