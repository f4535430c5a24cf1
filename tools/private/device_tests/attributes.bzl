"""Checks a device test's attributes, and picks each device's values."""

load("@devtest_hardware//:machine.bzl", "MACHINE")
load("//tools/private/hardware:requirement.bzl", "parse")

_BY_DEVICE = ["args", "data", "deps", "env", "flaky", "shard_count", "size", "tags", "timeout"]
_DICTS = ["env", "exec_properties", "config_settings", "exec_group_compatible_with"]
_SELECTING = {"test_devices": "DEVTEST_DEVICES", "test_dtypes": "DEVTEST_DTYPES", "test_filter": "DEVTEST_FILTER"}
_CHOICES = {
    "size": ["small", "medium", "large", "enormous"],
    "timeout": ["short", "moderate", "long", "eternal"],
}

def refuse(name, message):
    fail("%s: %s" % (native.package_relative_label(name), message))

def _as_list(name, attribute, value):
    if type(value) not in ("list", "tuple"):
        refuse(name, "%s is a list of strings, not %r." % (attribute, value))
    return value

def _device(name, attribute, word, choices):
    device = word.strip().lower() if type(word) == "string" else word
    if device not in choices:
        refuse(name, "unknown device %r in %s. Choose from: %s." % (word, attribute, ", ".join(choices)))
    return device

def checked_devices(name, devices):
    if not _as_list(name, "devices", devices):
        refuse(name, "devices is empty, so nothing would run. Choose from: %s." % ", ".join(MACHINE.devices))
    return {_device(name, "devices", word, MACHINE.devices): None for word in devices}.keys()

def checked_requirements(name, attribute, texts):
    """Parses a list of requirements.

    Args:
      name: the macro's.
      attribute: where the list comes from.
      texts: the list.

    Returns:
      Each requirement once.
    """
    parsed = [parse(text, MACHINE.terms) for text in _as_list(name, attribute, texts)]
    for each in parsed:
        if each.error:
            refuse(name, "in %s, %s" % (attribute, each.error))
    return {each.text: each for each in parsed}.values()

def _is_by_device(attribute, value):
    if type(value) != "dict":
        return False
    return attribute not in _DICTS or (attribute == "env" and any([type(each) != "string" for each in value.values()]))

def attributes_for(name, device, attributes):
    """One device's attributes.

    Args:
      name: the macro's.
      device: whose values to pick.
      attributes: each a value, or a dict by device, where "default" stands for the devices that are not named.

    Returns:
      The attributes that have a value for the device.
    """
    picked = {}
    for attribute, value in attributes.items():
        if _is_by_device(attribute, value):
            if attribute not in _BY_DEVICE:
                refuse(name, "%s cannot be a dict by device. These can: %s." % (attribute, ", ".join(_BY_DEVICE)))
            by_device = {_device(name, attribute, key, MACHINE.devices + ["default"]): each for key, each in value.items()}
            value = by_device.get(device, by_device.get("default"))
        if value == None:
            continue
        if attribute in _CHOICES and value not in _CHOICES[attribute]:
            refuse(name, "unknown %s %r. Choose from: %s." % (attribute, value, ", ".join(_CHOICES[attribute])))
        if attribute == "shard_count" and type(value) != "select" and value not in range(1, 51):
            refuse(name, "shard_count is a number from 1 to 50, not %r." % (value,))
        if attribute in ("args", "data", "deps", "tags") and type(value) != "select":
            value = list(_as_list(name, attribute, value))
        picked[attribute] = value
    return picked

def selection_in(name, attributes):
    """The flags by which a rule's own args and env narrow its cases. Unlike the user's, they may not leave none.

    Args:
      name: the macro's.
      attributes: one device's.

    Returns:
      Each flag's value, by its name.
    """
    args, env = attributes.get("args", []), attributes.get("env", {})
    words = " ".join(args).split(" ") if type(args) == "list" else []
    env = env if type(env) == "dict" else {}
    if "--test_list" in words or "DEVTEST_LIST" in env:
        refuse(name, "with --test_list in the rule no case would ever run: pass it with --test_arg.")
    found = {flag: env[variable] for flag, variable in _SELECTING.items() if variable in env}
    given = {}
    for word, following in zip(words, words[1:] + [""]):
        flag, has_value, value = word.lstrip("-").partition("=")
        if flag in _SELECTING or flag == "gtest_filter":
            value = value if has_value else following

            # Repeats of a flag add up, and together they replace its variable.
            given[flag] = given[flag] + "," + value if flag in given and flag != "gtest_filter" else value
    return found | given
