"""@devtest_torch: the headers and libraries of the Python that DEVTEST_PYTHON names, and of its torch."""

load("//tools/private/repositories:installed_files.bzl", "BUILD_HEADER")
load("//tools/private/repositories:python.bzl", "find_python")

_BUILD = """\
load({distribution_bzl}, "installed_torch")

installed_torch(
    name = "torch",
    cxx11_abi = {cxx11_abi},
    files = glob(["torch/include/**", "torch/lib/*.so"], allow_empty = True),
    folder = {folder},
    version = {version},
)
"""

_OWN_HEADERS = """
cc_library(
    name = "python_headers",
    hdrs = glob(["python/**"]),
    includes = ["python"],
)
"""

_TOOLCHAINS_HEADERS = """
alias(
    name = "python_headers",
    actual = "@rules_python//python/cc:current_py_cc_headers",
)
"""

_NO_TORCH = {"cxx11_abi": True, "folder": "", "version": ""}

def _link_existing(ctx):
    python = find_python(ctx)
    ctx.watch(python)
    result = ctx.execute([python, "-I", ctx.path(Label(":locate.py"))])
    if result.return_code:
        fail("devtest: cannot find torch's files in %s:\n%s" % (python, result.stderr))
    found = json.decode(result.stdout.strip().splitlines()[-1])

    # Bazel itself notices a change in a linked file. These tell it of another torch, or a first one.
    for folder in [ctx.path(each) for each in found["site_packages"]]:
        if folder.is_dir:
            folder.readdir(watch = "yes")
    if found["torch"]:
        folder = ctx.path(found["torch"]["folder"])
        for name in ["version.py", "lib/libc10.so"]:
            ctx.watch(folder.get_child(name))
        for name in ["include", "lib"]:
            ctx.symlink(folder.get_child(name), "torch/" + name)

    include = ctx.path(found["include"])
    ctx.watch(include.get_child("Python.h"))
    if include.get_child("Python.h").exists:
        ctx.symlink(include, "python")
    else:
        ctx.file("python/Python.h", '#error "devtest: Python.h is missing: install it (apt install python3-dev)."\n')
    return found["torch"]

def _torch_repository_impl(ctx):
    torch = (ctx.attr.use_existing_python and _link_existing(ctx)) or _NO_TORCH
    fields = {key: repr(value) for key, value in (torch | {"distribution_bzl": str(Label(":distribution.bzl"))}).items()}
    headers = _OWN_HEADERS if ctx.attr.use_existing_python else _TOOLCHAINS_HEADERS
    ctx.file("BUILD.bazel", _BUILD.format(**fields).replace("\n\n", "\n" + BUILD_HEADER + "\n", 1) + headers)

torch_repository = repository_rule(
    implementation = _torch_repository_impl,
    doc = "Makes `:torch`, which is empty if the interpreter has none or is not used, and `:python_headers`.",
    attrs = {"use_existing_python": attr.bool(doc = "Whether tests run on that interpreter.", mandatory = True)},
    configure = True,
)
