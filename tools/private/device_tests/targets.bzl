"""Expands one device test into its targets. Python's and gtest's macros share this."""

load("@devtest_hardware//:machine.bzl", "MACHINE")
load("//tools/private/cuda:config.bzl", "needs_config_cuda")
load("//tools/private/hardware:repository.bzl", "GPU_VARIABLES")
load("//tools/private/hardware:requirement.bzl", "binds", "gpus_needed", "holds_for", "implies", "needs_whole_gpus", "parse", "suffix_of", "tags_of")
load(":attributes.bzl", "attributes_for", "checked_devices", "checked_requirements", "refuse", "selection_in")
load(":sanitizers.bzl", "FOR_CPU", "FOR_GPU")

# They key cached results. The runner checks a test's imports against the second, unless Bazel never caches the test.
_HARDWARE = Label("@devtest_hardware//:fingerprint.json")
_PACKAGES = Label("@devtest_packages//:fingerprint.json")
_UNMET = {fact: Label("@devtest_hardware//:unmet_requirement_" + fact) for fact in MACHINE.terms}
_GPU = parse("gpu", MACHINE.terms)
_GPU_COUNT = (MACHINE.facts or {}).get("gpus") or 0
_POOLS = [(key if key in MACHINE.devices else None, parse(key, MACHINE.terms), properties) for key, properties in MACHINE.pools]

_INHERITED = GPU_VARIABLES + ["DEVTEST_GPU_SLOTS"]

def _compatibility(device, needs, gpus):
    """A target whose device is absent is not skipped: it runs and fails, so that a lost GPU is never green."""
    is_judged = MACHINE.facts != None and device not in MACHINE.absent_devices and (_GPU_COUNT or not gpus)
    unmet = {_UNMET[each.fact]: None for each in needs if is_judged and not holds_for(each, MACHINE.facts.get(each.fact))}
    return needs_config_cuda(unmet.keys()) if gpus else unmet.keys()

def _pool_properties(device, needs, gpus):
    """Those of the first pool that fits. `test.` keeps compiling and linking off it."""
    declared = needs + ([_GPU] if gpus else [])
    for pool_device, requirement, properties in _POOLS:
        if pool_device == device if pool_device else any([implies(each, requirement) for each in declared]):
            return {"test." + key: value for key, value in properties.items()}
    return {}

def _throttle(needs, gpus, exclusive):
    """A tag by which Bazel starts no more GPU tests than there are slots, since waiting for one spends the timeout."""
    if not (gpus and _GPU_COUNT and MACHINE.gpu_slots):
        return []
    is_alone = exclusive or needs_whole_gpus(needs)
    millionths = min(gpus, _GPU_COUNT) * 1000000 // (_GPU_COUNT * (1 if is_alone else MACHINE.gpu_slots))
    return ["resources:devtest_gpus:%d.%s" % (millionths // 1000000, str(1000000 + millionths % 1000000)[1:])]

def _splits_for(name, device, requires, split_by):
    splits = [each for each in split_by if binds(each, device) and not (device == "cuda" and each.text == "gpu")]
    for index, split in enumerate(splits):
        for earlier in splits[:index]:
            if implies(split, earlier):
                refuse(name, "no case can reach %r in split_by: put it before %r, which takes its cases." % (split.text, earlier.text))
        if any([implies(each, split) for each in requires]):
            refuse(name, "every target already requires %r: remove it from split_by." % split.text)
    return splits

def _target(name, description, needs, attributes):
    device = description["device"]
    gpus = max(gpus_needed(needs), 1 if device == "cuda" else 0)
    tags = (["gpu"] if gpus else []) + [device] + [tag for each in needs for tag in tags_of(each)]
    tags += _throttle(needs, gpus, description["exclusive"]) + attributes.get("tags", [])
    pool = _pool_properties(device, needs, gpus)
    env = {"DEVTEST_TARGET": json.encode(description)}
    if MACHINE.plugin_modules:
        env["DEVTEST_PLUGINS"] = ",".join(MACHINE.plugin_modules)

    # Every shard must make the same cases of a set.
    defaults = {"PYTHONHASHSEED": "0"} if "shard_count" in attributes else {}

    # This machine's values would mislead a test that runs on another.
    inherited = [] if pool and MACHINE.is_stored else _INHERITED
    sanitizer = FOR_GPU if gpus else FOR_CPU
    return attributes | {
        "args": attributes.get("args", []) + sanitizer.args,
        "data": attributes.get("data", []) + ([_HARDWARE] if "external" in tags else [_HARDWARE, _PACKAGES]) + sanitizer.data,
        "env": defaults | attributes.get("env", {}) | env,
        "env_inherit": attributes.get("env_inherit", []) + inherited,
        "exec_properties": pool | attributes.get("exec_properties", {}),
        "name": name,
        "tags": {tag: None for tag in tags}.keys(),
        "target_compatible_with": attributes.get("target_compatible_with", []) + _compatibility(device, needs, gpus),
    }

def device_targets(name, make_test, devices, requires, split_by, exclusive_gpu, attributes):
    """Makes a test target for each device and each of its splits, and the suite `name` of them all.

    Args:
      name: the suite's; each target adds its device and split.
      make_test: called with each target's device and a dict of its attributes.
      devices: see py_device_test.
      requires: see py_device_test.
      split_by: see py_device_test.
      exclusive_gpu: see py_device_test.
      attributes: the rule's other attributes, some of them dicts by device.
    """
    devices = checked_devices(name, devices)
    requires = checked_requirements(name, "requires", requires)
    split_by = checked_requirements(name, "split_by", split_by)
    names = []
    for device in devices:
        picked = attributes_for(name, device, attributes)
        needs = [each for each in requires if binds(each, device)]
        splits = _splits_for(name, device, needs, split_by)
        for split in [None] + splits:
            names.append("_".join([name, device] + ([suffix_of(split)] if split else [])))
            description = {
                "device": device,
                "devices": devices,
                "exclusive": bool(exclusive_gpu),
                "requires": [each.text for each in needs],
                "selection": selection_in(name, picked),
                "split": split.text if split else None,
                "split_by": [each.text for each in splits],
            }
            make_test(device, _target(names[-1], description, needs + ([split] if split else []), picked))

    # Manual, so that `//...` reaches each target once, and a manual target not at all.
    native.test_suite(name = name, tests = names, tags = ["manual"], visibility = attributes.get("visibility"))
