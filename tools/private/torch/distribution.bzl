"""Finds the torch that tests import, in a pip hub or an environment, and makes C++ libraries of its files."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

TorchInfo = provider(
    doc = "One installation of torch.",
    fields = {
        "cxx11_abi": "Its _GLIBCXX_USE_CXX11_ABI, as a bool.",
        "files": "A list that holds its headers and libraries.",
        "folder": "The package's absolute path, or '' if it is in a hub.",
        "version": "As '2.13.0+cpu', or '' if there is no torch.",
    },
)

_MARKER = "/lib/libtorch.so"

# Only CUDA builds of torch have these headers, and all CUDA code needs the first.
_CUDA_CONFIGURATION = {
    "ATen/cuda/CUDAConfig.h": """\
#pragma once
#define AT_CUDNN_ENABLED() 1
#define AT_CUSPARSELT_ENABLED() 0
#define AT_HIPSPARSELT_ENABLED() 0
#define AT_MAGMA_ENABLED() 0
#define AT_ROCM_ENABLED() 0
""",
    "c10/cuda/impl/cuda_cmake_macros.h": "#pragma once\n#define C10_CUDA_BUILD_SHARED_LIBS\n",
}

def _installed_torch_impl(ctx):
    return TorchInfo(cxx11_abi = ctx.attr.cxx11_abi, files = ctx.files.files, folder = ctx.attr.folder, version = ctx.attr.version)

installed_torch = rule(
    implementation = _installed_torch_impl,
    doc = "The torch of an existing environment. Its attributes are the fields of TorchInfo.",
    attrs = {
        "cxx11_abi": attr.bool(),
        "files": attr.label_list(allow_files = True),
        "folder": attr.string(),
        "version": attr.string(),
    },
)

def _in_hub(library):
    """The torch among a py_library's runfiles, or None."""
    files = library[DefaultInfo].default_runfiles.files.to_list()
    for file in files:
        project, _, version = file.dirname.rpartition("/")[2].removesuffix(".dist-info").partition("-")
        if project == "torch" and file.path.endswith(".dist-info/METADATA"):
            # Every wheel of a supported version has the C++11 ABI.
            return TorchInfo(cxx11_abi = True, files = files, folder = "", version = version)
    return None

def release_of(version):
    """[2, 13] for '2.13.0+cpu'."""
    return [int(number) for number in version.split(".")[:2]]

def _root(torch):
    return [file.path.removesuffix(_MARKER) for file in torch.files if file.path.endswith("/torch" + _MARKER)][0]

def _chosen_torch_impl(ctx):
    # A test's deps come before the environment on its sys.path.
    torch = _in_hub(ctx.attr.python_deps) or ctx.attr.installed[TorchInfo]
    if not torch.version:
        fail("devtest: there is no torch to build against. Name a Python that has it in DEVTEST_PYTHON, " +
             "or put a pip hub's torch into --@devtest//tools:python_deps.")
    root = _root(torch)
    headers = [file for file in torch.files if file.path.startswith(root + "/include/")]
    includes = [root + "/include", root + "/include/torch/csrc/api/include"]

    # This folder is searched last.
    for path, text in _CUDA_CONFIGURATION.items():
        headers.append(ctx.actions.declare_file("cuda_configuration/" + path))
        ctx.actions.write(headers[-1], text)
    includes.append(headers[-1].path.removesuffix("/" + _CUDA_CONFIGURATION.keys()[-1]))

    compilation = cc_common.create_compilation_context(
        defines = depset(["_GLIBCXX_USE_CXX11_ABI=%d" % int(torch.cxx11_abi)]),
        headers = depset(headers),
        system_includes = depset(includes),
    )
    standard = "c++20" if release_of(torch.version) >= [2, 12] else "c++17"
    return [
        torch,
        CcInfo(compilation_context = compilation),
        platform_common.TemplateVariableInfo({"TORCH_CXX_STANDARD": standard}),
    ]

chosen_torch = rule(
    implementation = _chosen_torch_impl,
    doc = "The headers of the torch that tests import. In `toolchains`, it defines $(TORCH_CXX_STANDARD).",
    attrs = {
        "installed": attr.label(providers = [TorchInfo], doc = "The environment's torch."),
        "python_deps": attr.label(doc = "A py_library that may hold a hub's."),
    },
)

def _torch_libraries_impl(ctx):
    torch = ctx.attr.torch[TorchInfo]
    folder = _root(torch) + "/lib"
    present = {file.basename: file for file in torch.files if file.dirname == folder}

    # The linker does not see NVIDIA's libraries, which torch's find beside them at run time.
    flags, inputs = ["-Wl,--allow-shlib-undefined"], []
    for option, names in {"--no-as-needed": ctx.attr.always, "--as-needed": ctx.attr.if_used}.items():
        files = [present[name] for name in names if name in present]
        flags += ["-Wl,--push-state," + option] + [file.path for file in files] + ["-Wl,--pop-state"]
        inputs += files

    # The libraries are too large for runfiles. An extension gets the ones that `import torch` has loaded.
    if torch.folder:
        flags += ["-Wl,--enable-new-dtags", "-Xlinker", "-rpath", "-Xlinker", torch.folder + "/lib"]
    linker_input = cc_common.create_linker_input(owner = ctx.label, user_link_flags = flags, additional_inputs = depset(inputs))
    return CcInfo(linking_context = cc_common.create_linking_context(linker_inputs = depset([linker_input])))

torch_libraries = rule(
    implementation = _torch_libraries_impl,
    doc = "Links those of the named shared libraries that this build of torch has.",
    attrs = {
        "always": attr.string_list(doc = "File names in torch/lib."),
        "if_used": attr.string_list(doc = "More, each linked only if one of its symbols is used."),
        "torch": attr.label(providers = [TorchInfo], doc = "A chosen_torch."),
    },
)
