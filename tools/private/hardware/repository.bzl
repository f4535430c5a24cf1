"""@devtest_hardware: the machine that Bazel plans for, and a fingerprint that keys cached results."""

load("//tools/private/repositories:installed_files.bzl", "named_path")
load("//tools/private/repositories:python.bzl", "find_python")
load(":requirement.bzl", "BUILT_IN_TERMS", "implies", "parse")

_BUILT_IN_DEVICES = ["cpu", "cuda", "meta", "lazy"]

# How a program finds the user's GPUs and the driver's libraries.
GPU_VARIABLES = ["CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "ROCR_VISIBLE_DEVICES"]

# No platform has these constraints. Bazel prints the name of one when it skips a target.
_CONSTRAINT = """
constraint_setting(name = "{0}")

constraint_value(
    name = "unmet_requirement_{0}",
    constraint_setting = ":{0}",
)
"""

def _run(ctx, command, environment = {}):
    result = ctx.execute(command, environment = environment | {"PYTHONDONTWRITEBYTECODE": "1"})
    if result.return_code:
        fail("\n" + result.stderr)

    # A plugin may print before the document does.
    return json.decode(result.stdout[result.stdout.rfind("\n{") + 1:])

def _read_if_there(ctx, path):
    ctx.watch(path)
    return ctx.read(path) if path.exists else ""

def _watch_driver(ctx):
    """The driver's version and its GPUs' models, read so that Bazel notices when they change."""
    for variable in GPU_VARIABLES:
        ctx.getenv(variable)
    ctx.path("/dev").readdir(watch = "yes")
    folder = ctx.path(ctx.attr.driver_folder)
    texts = [_read_if_there(ctx, folder.get_child("version"))]
    gpus = folder.get_child("gpus")
    ctx.watch(gpus)
    for gpu in sorted(gpus.readdir(watch = "yes"), key = str) if gpus.exists else []:
        texts.append(_read_if_there(ctx, gpu.get_child("information")))
    return [line for text in texts for line in text.splitlines() if line.startswith(("NVRM", "Model"))]

def _plugin_module(label):
    return ".".join([part for part in (label.package.replace("/", "."), label.name) if part])

def _doctor(ctx, python, arguments, plugins):
    root = ctx.path(Label("//devtest:BUILD.bazel")).dirname.dirname
    environment = {"DEVTEST_PLUGINS": ",".join(plugins), "PYTHONPATH": "%s:%s" % (root, ctx.workspace_root)}
    profile = _run(ctx, [python, "-P", ctx.path(Label(":probe.py")), "sources.txt", "--json"] + arguments, environment)
    for file in ctx.read("sources.txt").splitlines():
        ctx.watch(file)
    return profile

def _profile(ctx, python, stored, has_torch):
    if stored:
        ctx.watch(stored)

        # Python checks it, so that its format is read in one place.
        return _doctor(ctx, python, ["--profile", stored], [])
    if not has_torch:
        # torch comes from runfiles, which cannot be asked now: nothing is skipped, and each test checks for itself.
        return {"details": {}, "devices": [], "facts": None, "requirements": {}}
    return _doctor(ctx, python, [], [_plugin_module(Label(plugin)) for plugin in ctx.attr.plugins])

def _check_pools(keys, devices, terms):
    for index, key in enumerate(keys):
        if key in devices:
            continue
        requirement = parse(key, terms)
        if requirement.error:
            fail("devtest: a pool is for a device (%s) or a requirement: %s" % (", ".join(devices), requirement.error))
        for earlier in keys[:index]:
            if earlier == requirement.about if earlier in devices else implies(requirement, parse(earlier, terms)):
                fail("devtest: no test can reach the pool for %r: put it before %r." % (key, earlier))

def _gpu_slots(ctx):
    text = ctx.getenv("DEVTEST_GPU_SLOTS", "").strip()
    if text and not text.isdigit():
        fail("devtest: DEVTEST_GPU_SLOTS=%s is not valid: write a number from 0 to 256." % text)
    return int(text or "4", 10)

def _check_environment_is_visible(ctx, python, lacks_torch):
    """--experimental_strict_repo_env hides every variable but PATH, also those that any shell sets."""
    if any([name in ctx.os.environ for name in ("DEVTEST_PYTHON", "PWD", "SHLVL")]):
        return
    advice = ("Bazel hides your environment from devtest, as --experimental_strict_repo_env makes it do. Add " +
              "`common --repo_env=DEVTEST_PYTHON` to .bazelrc, and such a line for each of these that you set: " +
              ", ".join(["DEVTEST_CUDA_HOME", "DEVTEST_GTEST_HOME", "DEVTEST_HARDWARE", "DEVTEST_GPU_SLOTS"] + GPU_VARIABLES))
    if lacks_torch:
        fail("devtest: %s has no torch. %s." % (python, advice))
    print("devtest: %s." % advice)  # buildifier: disable=print

def _hardware_repository_impl(ctx):
    packages = json.decode(ctx.read(Label("@devtest_packages//:installed.json")))
    python = find_python(ctx)
    _check_environment_is_visible(ctx, python, lacks_torch = ctx.attr.use_existing_python and not packages["has_torch"])
    driver = _watch_driver(ctx)
    stored = named_path(ctx, "DEVTEST_HARDWARE")
    profile = _profile(ctx, python, stored, packages["has_torch"] and ctx.attr.use_existing_python)
    terms = BUILT_IN_TERMS | profile["requirements"]
    devices = _BUILT_IN_DEVICES + profile["devices"]
    pools = json.decode(ctx.attr.pools)
    _check_pools([key for key, _ in pools], devices, terms)
    machine = {
        "absent_devices": [name for name in devices if name + "_problem" in profile["details"]],
        "devices": devices,
        "facts": profile["facts"],
        "gpu_slots": _gpu_slots(ctx),
        "is_stored": stored != None,
        "plugin_modules": [_plugin_module(Label(plugin)) for plugin in ctx.attr.plugins],
        "plugins": ctx.attr.plugins,
        "pools": pools,
        "terms": terms,
    }
    ctx.file("machine.bzl", "MACHINE = struct(**%r)\n" % machine)
    ctx.file("fingerprint.json", json.encode_indent({"driver": driver, "profile": profile}))
    header = 'package(default_visibility = ["//visibility:public"])\n\nexports_files(["fingerprint.json"])\n'
    ctx.file("BUILD.bazel", header + "".join([_CONSTRAINT.format(name) for name in terms]))

hardware_repository = repository_rule(
    implementation = _hardware_repository_impl,
    doc = "Describes the machine that DEVTEST_HARDWARE names, else this one.",
    attrs = {
        "driver_folder": attr.string(doc = "Where NVIDIA's kernel module describes itself.", default = "/proc/driver/nvidia"),
        "plugins": attr.string_list(doc = "Canonical labels of the py_library targets that register backends and requirements."),
        "use_existing_python": attr.bool(doc = "Whether the tests get torch from the interpreter that is asked.", default = True),
        "pools": attr.string(doc = "JSON: a list of [device or requirement, execution properties].", default = "[]"),
    },
    configure = True,
)
