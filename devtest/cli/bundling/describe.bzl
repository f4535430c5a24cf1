"""An aspect that writes down how Bazel would run a test, for `devtest bundle`."""

_LaunchersInfo = provider(
    doc = "What a target and all below it add to the start of Python programs.",
    fields = {
        "imports": "A depset of folders for PYTHONPATH, relative to the runfiles.",
        "launchers": "A depset of JSON objects, one for each py_binary or py_test.",
    },
)

def _runfile(ctx, file):
    return file.short_path[3:] if file.short_path.startswith("../") else ctx.workspace_name + "/" + file.short_path

def _below(ctx, attribute):
    value = getattr(ctx.rule.attr, attribute, [])
    return [each[_LaunchersInfo] for each in (value if type(value) == "list" else []) if type(each) == "Target" and _LaunchersInfo in each]

def _own_imports(ctx):
    if not ctx.rule.kind.startswith("py_"):
        return []
    package = "%s/%s" % (ctx.label.workspace_name or ctx.workspace_name, ctx.label.package)
    return ["%s/%s" % (package, folder) for folder in getattr(ctx.rule.attr, "imports", [])]

def _launcher(target, ctx, imports):
    """Bazel's own launcher names the builder's interpreter, so the bundle writes another."""
    named = "/" + ctx.label.name + ".py"
    mains = ctx.rule.files.main or [file for file in ctx.rule.files.srcs if ("/" + file.short_path).endswith(named)]
    info = target[DefaultInfo]
    return json.encode({
        "generated": [_runfile(ctx, file) for file in info.default_runfiles.files.to_list() if file.owner == target.label and not file.is_source],
        "imports": imports.to_list(),
        "main": _runfile(ctx, mains[0]),
        "path": _runfile(ctx, info.files_to_run.executable),
    })

def _description(target, ctx, launchers):
    attributes, executable = ctx.rule.attr, target[DefaultInfo].files_to_run.executable
    environment = target[RunEnvironmentInfo] if RunEnvironmentInfo in target else None
    return {
        "env": environment.environment if environment else {},
        "env_inherit": environment.inherited_environment if environment else [],
        "executable": _runfile(ctx, executable),
        "flaky": attributes.flaky,
        "label": str(target.label),
        "launchers": [json.decode(each) for each in launchers.to_list()],
        "runfiles": executable.path + ".runfiles",
        "shards": max(1, attributes.shard_count),
        "size": attributes.size,
        "tags": attributes.tags,
        "timeout": attributes.timeout,
        "workspace": ctx.workspace_name,
    }

def _describe_impl(target, ctx):
    imports = depset(_own_imports(ctx), transitive = [each.imports for each in _below(ctx, "deps")])
    launchers = depset(
        [_launcher(target, ctx, imports)] if ctx.rule.kind in ("py_binary", "py_test") else [],
        transitive = [each.launchers for attribute in ("data", "deps", "srcs") for each in _below(ctx, attribute)],
    )
    providers = [_LaunchersInfo(imports = imports, launchers = launchers)]
    if ctx.rule.kind.endswith("_test"):
        output = ctx.actions.declare_file(ctx.label.name + ".devtest_bundle.json")
        ctx.actions.write(output, json.encode(_description(target, ctx, launchers)))
        providers.append(OutputGroupInfo(devtest_bundle = [output]))
    return providers

describe = aspect(implementation = _describe_impl, attr_aspects = ["data", "deps", "srcs"])
