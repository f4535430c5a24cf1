"""How repositories find what is installed on this machine, and say what is not."""

_MISSING = """\
genrule(
    name = "{name}_is_missing",
    outs = ["{name}_is_missing.h"],
    srcs = ["{name}_is_missing.txt"],
    cmd = "cat $< >&2; false",
)

cc_library(
    name = "{name}",
    hdrs = ["{name}_is_missing.h"],
)
"""

BUILD_HEADER = """\
load("@rules_cc//cc:defs.bzl", "cc_import", "cc_library")

package(default_visibility = ["//visibility:public"])
"""

def typed_path(ctx, text):
    """A path as it is typed: absolute, from the workspace, or with a `~` that no shell has expanded."""
    return ctx.workspace_root.get_child(ctx.getenv("HOME", "~") + text[1:] if text.startswith("~/") else text)

def named_path(ctx, variable):
    """What an environment variable names, or None if it is unset."""
    value = ctx.getenv(variable, "").strip()
    return typed_path(ctx, value) if value else None

def find(ctx, folders, prefix):
    """The files whose names start with `prefix`, from the first folder that has any.

    Each folder looked at is watched, even an absent one, so that a later installation is noticed.

    Args:
      ctx: a repository context.
      folders: paths.
      prefix: the start of a file name.

    Returns:
      Paths, shortest name first.
    """
    for folder in folders:
        ctx.watch(folder)
        if folder.is_dir:
            files = [file for file in folder.readdir(watch = "yes") if file.basename.startswith(prefix)]
            if files:
                return sorted(files, key = lambda file: (len(file.basename), file.basename))
    return []

def missing(ctx, name, message):
    """BUILD text for a library that loads and analyses, and prints `message` when something is built with it."""
    ctx.file(name + "_is_missing.txt", "devtest: %s\n" % message, executable = False)
    return _MISSING.format(name = name)
