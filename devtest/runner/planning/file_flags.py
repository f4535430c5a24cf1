"""The absl flags that test files define. Two files of one run may each define a flag of the same name."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence

from absl import flags

from devtest import settings
from devtest.settings import OPTIONS, UsageError

_of_file: dict[str, dict[str, flags.Flag[object]]] = {}
_shared_names: set[str] = set()


@contextlib.contextmanager
def importing(file: str) -> Iterator[None]:
    """Notes the flags that a file defines, and lets it use the names of earlier files' flags."""
    for own in _of_file.values():
        for flag in own.values():
            flag.allow_override = True
    before = {name: flags.FLAGS[name] for name in flags.FLAGS}
    try:
        yield
    finally:
        new = {name: flags.FLAGS[name] for name in flags.FLAGS if flags.FLAGS[name] is not before.get(name)}
        _of_file[os.path.relpath(file)] = new
        _shared_names.update(new.keys() & before.keys())


def show_those_of(file: str) -> None:
    """Before a case of that file runs."""
    if _shared_names:
        for name in _shared_names.intersection(own := _of_file.get(file, {})):
            if flags.FLAGS[name] is not own[name]:
                delattr(flags.FLAGS, name)
                flags.FLAGS[name] = own[name]


def parse(arguments: Sequence[str], hint: str) -> list[str]:
    """Returns the words that are no flags."""
    ours = {option.flag for option in OPTIONS}
    try:
        rest = flags.FLAGS(["", *arguments])[1:]
        given = {flags.FLAGS[name].name: flags.FLAGS[name] for name in flags.FLAGS if flags.FLAGS[name].present}
        for own in _of_file.values():
            for name in given.keys() & own.keys():
                if own[name] is not given[name]:
                    own[name].parse(given[name].value)
    except flags.Error as error:
        raise UsageError(f"{error} {hint}") from None
    typed = [line for name, flag in given.items() if name not in ours for line in flag.serialize().splitlines()]
    current = settings.use(dataclasses.replace(settings.current(), file_flags=tuple(typed)))
    flags.FLAGS["test_random_seed"].value = current.seed
    return list(rest)
