"""`cuda_library`: a `cc_library` whose .cu sources go through nvcc."""

load("@devtest_hardware//:machine.bzl", "MACHINE")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools/private:flags.bzl", "FlagInfo")
load("//tools/private/device_tests:sanitizers.bzl", "CUDA_TOOLS")
load(":architectures.bzl", "gencode_flags", "machines_architectures")
load(":config.bzl", "needs_config_cuda")
load(":nvcc_flags.bzl", "nvcc_flags")
load(":toolkit.bzl", "CudaToolkitInfo")

_CC_TOOLCHAIN = Label("@bazel_tools//tools/cpp:toolchain_type")
_HEADER_ATTRIBUTES = ["hdrs", "include_prefix", "includes", "strip_include_prefix", "textual_hdrs"]
_HELPER_ATTRIBUTES = ["compatible_with", "exec_compatible_with", "features", "testonly", "toolchains"]

def _host_compiler(ctx):
    toolchain = ctx.toolchains[_CC_TOOLCHAIN]
    toolchain = getattr(toolchain, "cc", toolchain)
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    return cc_common.get_tool_for_action(feature_configuration = features, action_name = "c++-compile"), toolchain.all_files

def _expanded(ctx, attribute):
    return [ctx.expand_make_variables(attribute, flag, {}) for flag in getattr(ctx.attr, attribute)]

def _cuda_objects_impl(ctx):
    toolkit = ctx.attr._toolkit[CudaToolkitInfo]
    headers = ctx.attr.headers[CcInfo].compilation_context
    compiler, compiler_files = _host_compiler(ctx)
    host_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + _expanded(ctx, "host_copts")
    architectures = ctx.attr._archs[FlagInfo].value
    if [word.strip().lower() for word in architectures] == ["auto"]:
        capability = (MACHINE.facts or {}).get("sm")
        architectures = machines_architectures(capability, toolkit.architectures, ctx.attr._any_gpu[FlagInfo].value)

    flags = ctx.actions.args()
    flags.add("--compiler-bindir", compiler)

    # Else a temporary file's random name ends up in the object, and no later action is found in a cache.
    flags.add("--objdir-as-tempdir")
    flags.add_all(gencode_flags(architectures, toolkit.architectures))
    flags.add_all(depset(transitive = [headers.quote_includes, headers.includes]), before_each = "-I")
    flags.add_all(depset(transitive = [headers.system_includes, headers.external_includes]), before_each = "-isystem")
    if ctx.attr._sanitizer[FlagInfo].value in CUDA_TOOLS and ctx.var["COMPILATION_MODE"] != "dbg":
        flags.add("--generate-line-info")
    flags.add_all(nvcc_flags(ctx.var["COMPILATION_MODE"], headers.defines.to_list(), host_flags, _expanded(ctx, "copts")))

    private_headers = [file for file in ctx.files.srcs if file.extension not in ("cu", "c", "cc", "cpp", "cxx")]
    outputs = []
    for source in ctx.files.srcs:
        if source.extension != "cu":
            # cc_library knows no .cuh, and only nvcc reads a private one.
            outputs += [] if source.extension == "cuh" else [source]
            continue
        output = ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, source.short_path.replace("../", "")))
        ctx.actions.run(
            executable = toolkit.nvcc,
            arguments = [flags, "--compile", source.path, "--output-file", output.path],
            inputs = depset([source] + private_headers, transitive = [headers.headers, toolkit.files, compiler_files]),
            outputs = [output],
            mnemonic = "CudaCompile",
            progress_message = "Compiling %s with nvcc" % source.short_path,
            use_default_shell_env = True,
        )
        outputs.append(output)
    return DefaultInfo(files = depset(outputs))

_cuda_objects = rule(
    implementation = _cuda_objects_impl,
    doc = "Gives `srcs` back with each .cu file replaced by its object file.",
    attrs = {
        "copts": attr.string_list(doc = "Flags for nvcc."),
        "headers": attr.label(providers = [CcInfo], doc = "All that the sources may include."),
        "host_copts": attr.string_list(doc = "Flags for the host compiler."),
        "srcs": attr.label_list(allow_files = True, doc = "Sources and private headers."),
        "_any_gpu": attr.label(default = Label("//tools/cuda:any_gpu")),
        "_archs": attr.label(default = Label("//tools/cuda:archs")),
        "_sanitizer": attr.label(default = Label("//tools/sanitizers:tool")),
        "_toolkit": attr.label(default = Label("@devtest_cuda//:toolkit")),
    },
    fragments = ["cpp"],
    toolchains = [_CC_TOOLCHAIN],
)

def cuda_library(name, srcs = [], deps = [], copts = [], host_copts = [], **kwargs):
    """A C++ library with CUDA sources, for the `deps` of any `cc_*` rule. It is SKIPPED without --config=cuda.

    Args:
      name: the library's name.
      srcs: .cu files for nvcc, C++ files for the host compiler, and private headers.
      deps: `cc_library` and `cuda_library` targets. The CUDA runtime is added.
      copts: flags for nvcc.
      host_copts: flags for the host compiler, whether nvcc or Bazel runs it.
      **kwargs: any other attribute of `cc_library`.
    """
    kwargs["target_compatible_with"] = (kwargs.get("target_compatible_with") or []) + needs_config_cuda()
    helper = {key: kwargs[key] for key in _HELPER_ATTRIBUTES + ["target_compatible_with"] if key in kwargs}
    helper |= {"tags": depset(["manual"] + (kwargs.get("tags") or [])).to_list(), "visibility": ["//visibility:private"]}
    deps = deps + [Label("@devtest_cuda//:cudart")]

    # Only the next rule depends on this one, so the local defines stay local.
    cc_library(
        name = name + ".headers",
        defines = (kwargs.get("defines") or []) + (kwargs.get("local_defines") or []),
        deps = deps + (kwargs.get("implementation_deps") or []),
        **(helper | {key: kwargs[key] for key in _HEADER_ATTRIBUTES if key in kwargs})
    )
    _cuda_objects(
        name = name + ".nvcc",
        srcs = srcs,
        headers = name + ".headers",
        copts = copts,
        host_copts = host_copts,
        **helper
    )
    cc_library(name = name, srcs = [name + ".nvcc"], deps = deps, copts = host_copts, **kwargs)
