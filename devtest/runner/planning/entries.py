"""A case as the planner and the engines pass it around."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from devtest.cases.case import Case
from devtest.results import CaseId


class Entry(NamedTuple):
    id: CaseId
    case: Case
    handle: Any
    """What its engine needs to run it: a class, a test or a pytest item."""
    fixtures: tuple[Callable[..., Any], ...] = ()
    """The functions of its pytest fixtures and hooks."""

    def on(self, device: str) -> "Entry":
        """A case that is not device-generic, as it runs in the target for `device`."""
        if device == self.id.device or self.case.device:
            return self
        return self._replace(id=self.id._replace(device=device), case=self.case._replace(own_device=device))


def told_apart(entries: Sequence[Entry]) -> list[Entry]:
    """Two classes may have one name, but each case needs a result of its own."""
    seen: dict[tuple[str, ...], int] = {}
    unique = []
    for each in entries:
        count = seen[each.id[:3]] = seen.get(each.id[:3], 0) + 1
        unique.append(each if count == 1 else each._replace(id=each.id._replace(name=f"{each.id.name}.{count}")))
    return unique


class Index:
    """Finds this process's entry for a case that another process has named."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._by_name: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for each in entries:
            for name in {each.id.identity[2], each.id.name}:
                self._by_name[each.id.group, name].append(each)

    def find(self, case: CaseId) -> Entry | None:
        """By the values of its parameters; or by its name, if those differ between processes."""
        found = self._by_name.get((case.group, case.identity[2])) or self._by_name.get((case.group, case.name))
        if not found:
            return None
        best = max(found, key=lambda each: (each.id.file == case.file, each.id.name == case.name))
        return best.on(case.device)._replace(id=case)
