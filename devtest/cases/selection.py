"""Which cases the user's flags ask for."""

import functools
import itertools
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from devtest.cases.case import Case
from devtest.hardware import registry
from devtest.results import CaseId
from devtest.settings import Settings, UsageError, unknown


def device_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Device types, tidied and checked. Those that only torch knows (xpu, mps) may be named, and match no case."""
    tidied = []
    for name in names.replace(",", " ").split() if isinstance(names, str) else names:
        word = str(name).strip().lower()
        word = "cuda" if word == "gpu" else word
        if word not in registry.backends() and not _torch_knows(word):
            raise unknown("device", str(name), registry.backends())
        tidied.append(word)
    return tuple(dict.fromkeys(tidied))


def _torch_knows(name: str) -> bool:
    import torch

    try:
        return name == "privateuse1" or torch.device(name).type == name
    except RuntimeError:
        return False


@dataclass(frozen=True)
class Selection:
    asked_devices: tuple[str, ...]
    unwanted_devices: tuple[str, ...]
    wanted_dtypes: frozenset[str]
    """If it is empty, all are."""
    unwanted_dtypes: frozenset[str]
    wanted_names: re.Pattern[str] | None
    unwanted_names: re.Pattern[str] | None

    def allows_device(self, device: str) -> bool:
        return device not in self.unwanted_devices and (not self.asked_devices or device in self.asked_devices)

    def require_asked_devices(self) -> None:
        for device in self.asked_devices:
            if why := registry.problem(device):
                raise UsageError(f"{device} was asked for, but this machine cannot use it: {why}.")

    def allows(self, case: Case) -> bool:
        """Like the dtype flag, the device flag leaves alone a case that has no such thing."""
        if (case.device or case.own_device or case.home != "cpu") and not self.allows_device(case.home):
            return False
        names, wanted = case.dtype_names, self.wanted_dtypes
        return self.unwanted_dtypes.isdisjoint(names) and not (wanted and names and wanted.isdisjoint(names))

    def allows_names(self, names: Iterable[str]) -> bool:
        """Whether the filters select a case that goes by these names."""
        if not self.wanted_names and not self.unwanted_names:
            return True
        lines = "\n".join(names)
        if self.unwanted_names and self.unwanted_names.search(lines):
            return False
        return not self.wanted_names or bool(self.wanted_names.search(lines))


@functools.cache
def of(settings: Settings) -> Selection:
    asked = device_names(word for word in settings.devices if not word.startswith("-"))
    unwanted = device_names(word[1:] for word in settings.devices if word.startswith("-"))
    for device in asked:
        if device not in registry.backends():
            raise UsageError(f"devtest has no backend for {device}: choose from {', '.join(registry.backends())}.")
    return Selection(
        tuple(asked),
        unwanted,
        *_dtypes(settings.dtypes),
        _pattern([word for word in settings.filters if not word.startswith("-")]),
        _pattern([word[1:] for word in settings.filters if word.startswith("-") and word != "-"]),
    )


def _dtypes(words: Sequence[str]) -> tuple[frozenset[str], frozenset[str]]:
    if not words:
        return frozenset(), frozenset()
    from devtest.cases import dtype_names

    return dtype_names.parse(words)


def _pattern(words: Sequence[str]) -> re.Pattern[str] | None:
    return re.compile("|".join(map(_expression, words)), re.MULTILINE) if words else None


def _expression(word: str) -> str:
    """A word matches any part of a name, with * and ? as wildcards.

    After "=" it matches whole dotted parts, and %2A stands for a real *, as in a URL. After "==" it matches a whole
    `Class.test`, which `names_of` writes after a "=".
    """
    body = re.escape(re.sub(r"\*+", "*", word.removeprefix("="))).replace(r"\*", ".*").replace(r"\?", ".")
    body = body.replace("::", r"(?:\.|::)")
    if not word.startswith("="):
        return body
    body = re.sub(r"(%[0-9A-F]{2})+", lambda code: f"(?:{code[0]}|{re.escape(urllib.parse.unquote(code[0]))})", body)
    return f"^{body}$" if word.startswith("==") else rf"(?:^|\.){body}(?:$|\.)"


def names_of(case: CaseId) -> Iterator[str]:
    """All that a filter may call a case by: as generated, as written, and with one part of each."""
    module = case.file.removesuffix(".py").replace("/", ".")
    written_class, _, written_test = case.source.rpartition(".")
    for group, name in itertools.product((case.group, written_class), (case.name, written_test)):
        yield f"{module}.{group}.{name}" if group else f"{module}.{name}"
    yield from (f"={case}", f"={case.source}")
