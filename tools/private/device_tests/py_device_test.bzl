"""The `py_device_test` macro."""

load(":attributes.bzl", "refuse")
load(":runner_test.bzl", "runner_test")
load(":targets.bzl", "device_targets")

_HOLD_NO_TESTS = ["__init__.py", "conftest.py"]

def _test_files(name, srcs, main):
    if main:
        return [main]
    if type(srcs) not in ("list", "tuple"):
        refuse(name, "srcs is a list of files; with a select(), name the test file in `main`.")
    files = [each for each in srcs if str(each).replace(":", "/").rpartition("/")[2] not in _HOLD_NO_TESTS]
    if not files:
        refuse(name, "srcs lists no test file.")
    return files

def py_device_test(
        name,
        srcs,
        devices = ["cpu", "cuda"],
        requires = [],
        split_by = [],
        exclusive_gpu = False,
        main = None,
        **attributes):
    """Runs device-generic Python tests, in one target for each device and split.

    With `requires = ["cudnn>=7000"]` and `split_by = ["magma"]` it makes:

    | Target | Tags | Runs |
    |---|---|---|
    | `NAME_cpu` | cpu | every CPU case, and the cases that are not generic |
    | `NAME_cuda` | gpu, cuda, cudnn, cudnn>=7000 | the CUDA cases that do not declare magma |
    | `NAME_cuda_magma` | those and magma | the CUDA cases that do |
    | `NAME` | | all three |

    Args:
      name: of the suite.
      srcs: the test files, in unittest's style or pytest's. They need no `main` block.
      devices: "cpu", "cuda", "meta", "lazy", or one that a plugin adds.
      requires: what every case needs, such as "sm>=80". Each binds only the devices that it is about.
      split_by: requirements whose cases get a target of their own. A case goes to the first that its own imply.
      exclusive_gpu: whether each GPU target has its GPUs to itself.
      main: the one file of `srcs` that holds tests, if not all do.
      **attributes: passed to `py_test`. args, data, deps, env, flaky, shard_count, size, tags and timeout may each
        be a dict by device.
    """
    paths = ["$(rootpaths %s)" % file for file in _test_files(name, srcs, main)]

    def make_test(_device, target):
        runner_test(paths = paths, srcs = list(srcs) if type(srcs) == "tuple" else srcs, **target)

    device_targets(name, make_test, devices, requires, split_by, exclusive_gpu, attributes)
