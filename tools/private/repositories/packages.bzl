"""@devtest_packages: a fingerprint of all that the tests can import from outside Bazel's inputs."""

load(":python.bzl", "ask", "find_python")

def _shell(ctx, script, *arguments):
    result = ctx.execute(["bash", "-ec", script, "bash"] + list(arguments))
    if result.return_code:
        fail("devtest: " + result.stderr)
    return result.stdout.strip()

def _run_again_next_time(ctx):
    """Bazel would hash every watched file, gigabytes of them. So this watches one file, and then changes it.

    It is not in the output base, where --noexperimental_check_output_files would keep Bazel from looking.
    """
    clock = "/tmp/devtest-%s.clock" % _shell(ctx, "echo $UID")
    ctx.watch(clock)
    _shell(ctx, 'new=$(mktemp "$1.XXXXXX"); echo "$new" >"$new"; mv -T "$new" "$1"', clock)

def _packages_repository_impl(ctx):
    _run_again_next_time(ctx)
    output_base = ctx.path(".").dirname.dirname
    _shell(ctx, 'source "$1"; write_events_bazelrc "$2"', Label("//tools/private:build_events.sh"), output_base)
    found = json.decode(ask(ctx, find_python(ctx), ctx.read(Label(":fingerprint.py"))))
    ctx.file("fingerprint.json", json.encode_indent(found))

    # Apart, so that an edit of an editable package does not make Bazel ask torch about the hardware again.
    ctx.file("installed.json", json.encode({key: found[key] for key in ("has_torch", "installed")}))
    ctx.file("BUILD.bazel", 'exports_files(["fingerprint.json"])\n')

packages_repository = repository_rule(
    implementation = _packages_repository_impl,
    doc = "Describes the environment of the interpreter that DEVTEST_PYTHON names, anew for every command.",
    configure = True,
)
