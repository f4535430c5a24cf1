"""The `cc_device_test` macro."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/private/cuda:cuda_library.bzl", "cuda_library")
load(":attributes.bzl", "checked_devices", "refuse")
load(":runner_test.bzl", "runner_test")
load(":targets.bzl", "device_targets")

_SUPPORT = {"cpu": Label("//tools/gtest:cpu"), "cuda": Label("//tools/gtest:cuda")}
_FOR_COMPILING = ["defines", "features", "includes", "local_defines"]
_FOR_LINKING = ["additional_linker_inputs", "features", "linkopts", "linkstatic", "malloc"]

def _only(keys, attributes):
    return {key: attributes[key] for key in keys if key in attributes}

def _program(name, device, srcs, copts, nvcc_copts, attributes):
    """The test's googletest program for one device, which its splits share."""
    helper = {"tags": ["manual"], "testonly": True} | _only(["target_compatible_with"], attributes)
    sources = helper | _only(_FOR_COMPILING, attributes) | {
        "alwayslink": True,
        "deps": attributes.get("deps", []) + [_SUPPORT[device]],
        "linkstatic": True,
        "name": name + ".srcs",
        "visibility": ["//visibility:private"],
    }
    if device == "cuda":
        cuda_library(srcs = srcs, copts = nvcc_copts, host_copts = copts, **sources)
    else:
        cc_library(srcs = [file for file in srcs if not str(file).endswith((".cu", ".cuh"))], copts = copts, **sources)
    cc_binary(name = name, deps = [name + ".srcs"], **(helper | _only(_FOR_LINKING + ["data", "visibility"], attributes)))

def cc_device_test(
        name,
        srcs,
        devices = ["cpu", "cuda"],
        requires = [],
        split_by = [],
        exclusive_gpu = False,
        copts = [],
        nvcc_copts = [],
        **attributes):
    """Runs googletest cases on each device, with the targets, tags, flags and verdicts of `py_device_test`.

    It makes `NAME_cpu`, `NAME_cuda`, one more for each entry of `split_by`, and the suite `NAME`. Each runs the
    program `NAME_DEVICE.bin` under devtest's runner.

    Args:
      name: of the suite.
      srcs: C++ sources with no `main`, compiled once for each device. Only CUDA's program gets the .cu files.
      devices: "cpu", "cuda" or both.
      requires: what every case needs, such as "sm>=80". Each binds only the devices that it is about.
      split_by: requirements whose cases get a target of their own. Cases declare theirs with DEVTEST_REQUIRES.
      exclusive_gpu: whether each GPU target has its GPUs to itself.
      copts: flags for the host compiler.
      nvcc_copts: flags for nvcc.
      **attributes: those of `cc_test`. args, data, deps, env, flaky, shard_count, size, tags and timeout may each be
        a dict by device.
    """
    if type(srcs) not in ("list", "tuple"):
        refuse(name, "srcs is a list of files. Put sources that vary into a library with alwayslink, in deps.")
    for device in checked_devices(name, devices):
        if device not in _SUPPORT:
            refuse(name, "cc_device_test cannot build for %r. Choose from: %s." % (device, ", ".join(_SUPPORT)))
    programs = {}

    def make_test(device, target):
        if device not in programs:
            # A device's first target is the one with no split, so it is compatible wherever any of them is.
            programs[device] = "%s_%s.bin" % (name, device)
            _program(programs[device], device, list(srcs), copts, nvcc_copts, target)
        for_running = {key: value for key, value in target.items() if key not in _FOR_COMPILING + _FOR_LINKING + ["deps"]}
        runner_test(
            paths = ["$(rootpath %s)" % programs[device]],
            **(for_running | {"data": target["data"] + [programs[device]]})
        )

    device_targets(name, make_test, devices, requires, split_by, exclusive_gpu, attributes)
