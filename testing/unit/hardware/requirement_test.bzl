"""Runs the shared table against the Starlark reader."""

# buildifier: disable=bzl-visibility
load("//tools/private/hardware:requirement.bzl", "BUILT_IN_TERMS", "binds", "holds_for", "implies", "parse")
load(":hardware/requirement_cases.bzl", "BINDINGS", "IMPLICATIONS", "REFUSALS", "SPELLINGS", "VERDICTS")

def _parse(text):
    return parse(text, BUILT_IN_TERMS)

def _wrong_rows():
    return (
        [row for row in SPELLINGS if _parse(row[0]).text != row[1]] +
        [row for row in REFUSALS if row[1] not in (_parse(row[0]).error or "")] +
        [row for row in VERDICTS if holds_for(_parse(row[0]), row[1]) != row[2]] +
        [row for row in IMPLICATIONS if implies(_parse(row[0]), _parse(row[1])) != row[2]] +
        [row for row in BINDINGS if [each for each in ("cpu", "cuda", "meta") if binds(_parse(row[0]), each)] != row[1]]
    )

def _requirement_test_impl(ctx):
    wrong = _wrong_rows()
    script = "#!/bin/sh\ncat <<'END'\nWrong rows: %r\nEND\nexit %d\n" % (wrong, 1 if wrong else 0)
    ctx.actions.write(ctx.outputs.executable, script, is_executable = True)

requirement_test = rule(implementation = _requirement_test_impl, test = True)
