"""Set-up for a MODULE.bazel file. With WORKSPACE, use workspace.bzl."""

load("//tools/private/repositories:all.bzl", "repositories")

_plugin = tag_class(
    doc = "A module that registers backends or requirements.",
    attrs = {"library": attr.label(doc = "A py_library of this workspace. `//a:b` holds `a/b.py`.", mandatory = True)},
)

_pool = tag_class(
    doc = "For remote execution: where some tests run. The first pool that fits a target is used.",
    attrs = {
        "properties": attr.string_dict(doc = "The workers' execution properties.", mandatory = True),
        "requires": attr.string(doc = "A device, or a requirement that a target's own imply.", mandatory = True),
    },
)

_python = tag_class(
    doc = "Where torch comes from.",
    attrs = {
        "use_existing": attr.bool(
            doc = "Whether tests run on the interpreter that DEVTEST_PYTHON names. If not, it is not asked about the hardware.",
            mandatory = True,
        ),
    },
)

def _devtest_impl(ctx):
    roots = [module.tags for module in ctx.modules if module.is_root]
    plugins = [tag.library for tags in roots for tag in tags.plugin]
    for plugin in plugins:
        if plugin.repo_name:
            fail("devtest: a plugin is a py_library of the root module; %s is not. Add one that imports it." % plugin)
    repositories(
        plugins = plugins,
        pools = [(tag.requires, tag.properties) for tags in roots for tag in tags.pool],
        use_existing_python = all([tag.use_existing for tags in roots for tag in tags.python]),
    )
    return ctx.extension_metadata(reproducible = True)

devtest = module_extension(
    implementation = _devtest_impl,
    doc = "Defines the repositories that devtest's rules need. Only the root module's tags count.",
    tag_classes = {"plugin": _plugin, "pool": _pool, "python": _python},
)
