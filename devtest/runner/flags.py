"""The command line of a test file."""

import os
import sys
from collections.abc import Sequence

from absl import flags
from absl.testing import absltest  # noqa: F401 (it defines the flags that devtest shares with it)

from devtest import settings
from devtest.settings import OPTIONS, UsageError

_UNITTEST_SPELLINGS = {"-f": "--test_fail_fast", "--failfast": "--test_fail_fast"}


def define() -> None:
    for option in OPTIONS:
        if option.flag and option.flag not in flags.FLAGS:
            if option.is_switch:
                flags.DEFINE_bool(option.flag, None, option.help, module_name="devtest")
            else:
                flags.DEFINE_string(option.flag, None, option.help, module_name="devtest")


def parse_ours(arguments: Sequence[str]) -> list[str]:
    """Applies devtest's flags and returns the other words: the test files may yet define flags of their own."""
    if {"-h", "--help"}.intersection(arguments):
        print(_help())
        sys.exit(0)
    define()
    words, patterns = _from_unittest(arguments)
    try:
        rest = flags.FLAGS(["", *words], known_only=True)[1:]
    except flags.Error as error:
        raise UsageError(f"{error} (see --help).") from None
    given = {
        option.flag: str(flags.FLAGS[option.flag].value)
        for option in OPTIONS
        if option.flag and flags.FLAGS[option.flag].present
    }
    given["test_filter"] = " ".join([given.get("test_filter", ""), *patterns])
    current = settings.use(settings.read(os.environ, given))
    flags.FLAGS["test_random_seed"].value = current.seed
    return rest


def _from_unittest(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Takes out unittest's -k patterns, and its -v, which would change nothing: every case is logged."""
    words, patterns = [], []
    for previous, word, following in zip(["", *arguments], arguments, [*arguments[1:], ""], strict=False):
        if previous == "-k":
            patterns.append(word)
        elif word.startswith("-k="):
            patterns.append(word[3:])
        elif not (word == "-k" and following) and not (word in ("-v", "--verbose") and not following.isdecimal()):
            words.append(_UNITTEST_SPELLINGS.get(word, word))
    return words, patterns


def _help() -> str:
    lines = ["usage: python [-m devtest.runner] FILE [FLAGS] [CLASS[.TEST]...]", ""]
    for option in filter(lambda option: option.flag, OPTIONS):
        lines += [
            f"  --{option.flag}{'' if option.is_switch else '=...'}  (or {option.variables[0]})",
            f"      {option.help}",
        ]
    return "\n".join([*lines, "", "--helpfull lists absl's flags and the file's own."])
