"""Build settings, written out so that devtest needs no bazel_skylib."""

FlagInfo = provider(doc = "The value of a build setting.", fields = ["value"])

def _flag_impl(ctx):
    return FlagInfo(value = ctx.build_setting_value)

bool_flag = rule(implementation = _flag_impl, build_setting = config.bool(flag = True))

string_list_flag = rule(implementation = _flag_impl, build_setting = config.string_list(flag = True))

string_flag = rule(implementation = _flag_impl, build_setting = config.string(flag = True))
