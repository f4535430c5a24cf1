"""devtest's rules. See docs/bazel.md, and docs/kernels.md for the C++ and CUDA ones."""

load("//tools/private/cuda:cuda_library.bzl", _cuda_library = "cuda_library")
load("//tools/private/device_tests:cc_device_test.bzl", _cc_device_test = "cc_device_test")
load("//tools/private/device_tests:py_device_test.bzl", _py_device_test = "py_device_test")
load("//tools/private/torch:torch_extension.bzl", _torch_extension = "torch_extension")

cc_device_test = _cc_device_test
cuda_library = _cuda_library
py_device_test = _py_device_test
torch_extension = _torch_extension
