"""devtest's rules. See docs/bazel.md."""

load("//tools/private:py_device_test.bzl", _py_device_test = "py_device_test")

py_device_test = _py_device_test
