"""Describes an installed CUDA toolkit to `cuda_library`."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

CudaToolkitInfo = provider(
    doc = "nvcc and what it needs.",
    fields = {
        "architectures": "What nvcc can compile for, as '90'. Empty if the toolkit is missing.",
        "files": "A depset of all that nvcc reads, headers included.",
        "nvcc": "The compiler.",
    },
)

def _cuda_toolkit_impl(ctx):
    return CudaToolkitInfo(
        architectures = ctx.attr.architectures,
        files = depset(ctx.files.files, transitive = [ctx.attr.headers[CcInfo].compilation_context.headers]),
        nvcc = ctx.file.nvcc,
    )

cuda_toolkit = rule(
    implementation = _cuda_toolkit_impl,
    attrs = {
        "architectures": attr.string_list(doc = "What `nvcc --list-gpu-code` lists, without `sm_`."),
        "files": attr.label_list(allow_files = True, doc = "The programs that nvcc runs, and their data."),
        "headers": attr.label(providers = [CcInfo], doc = "The toolkit's headers."),
        "nvcc": attr.label(allow_single_file = True, doc = "The compiler."),
    },
)
