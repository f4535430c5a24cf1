"""Chooses the cases that this process runs, from all that its files hold."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from devtest import settings
from devtest.cases import selection
from devtest.cases.case import Case
from devtest.hardware import registry
from devtest.runner.planning import targets as routing
from devtest.runner.process.journal import CaseId, Planned
from devtest.settings import Settings, Target, UsageError


class Entry(NamedTuple):
    id: CaseId
    case: Case
    handle: Any
    """What its engine needs to run it: a class, a test or a pytest item."""


def entry(file: str, group: str, case: Case, handle: object, name: str = "") -> Entry:
    dtype = "_".join(case.dtype_names)
    return Entry(CaseId(file, group, name or case.name, case.test.source_name, case.home, dtype), case, handle)


def is_selected(chosen: selection.Selection, each: Entry) -> bool:
    return chosen.allows(each.case) and chosen.allows_names(_names(each.id))


def _names(case: CaseId) -> Iterable[str]:
    """As generated, as written, and with one part of each."""
    module = case.file.removesuffix(".py").replace("/", ".")
    written_class, _, written_test = case.source.rpartition(".")
    for group, name in itertools.product((case.group, written_class), (case.name, written_test)):
        yield f"{module}.{group}.{name}" if group else f"{module}.{name}"


def plan(entries: Sequence[Entry], absent: Counter[str]) -> tuple[list[Entry], Planned]:
    """This shard's cases. `absent` counts, by device, those that were not made."""
    current = settings.current()
    chosen, target = selection.of(current), current.target
    entries = _told_apart(entries)
    if target:
        entries = _of_target(target, entries)
    else:
        chosen.require_asked_devices()
        _require_named_cases(current, entries)
    selected = [each for each in entries if is_selected(chosen, each)]
    is_narrowed = len(selected) < len(entries)
    selected, unusable = on_usable_devices(selected)
    mine = _shard(selected, current)
    notes, warnings = absence_notes(absent + unusable), []
    if target:
        notes, warnings = [], routing.untagged_skips(target, (each.case for each in mine))
        warnings += [
            f"{count} {name} cases belong to no target: add {name} to devices." for name, count in absent.items()
        ]
    if is_narrowed and selected and current.shard_count > 1 and all(each.case.skip_reason() for each in selected):
        warnings.append("every case that the flags select is skipped.")
    return mine, Planned([each.id for each in mine], len(selected), is_narrowed, notes, warnings)


def _told_apart(entries: Sequence[Entry]) -> Sequence[Entry]:
    """Two classes may have one name, but each case needs a result of its own."""
    seen: dict[CaseId, int] = {}
    unique = []
    for each in entries:
        count = seen[each.id] = seen.get(each.id, 0) + 1
        unique.append(each if count == 1 else each._replace(id=each.id._replace(name=f"{each.id.name}.{count}")))
    return unique


def _of_target(target: Target, entries: Sequence[Entry]) -> list[Entry]:
    splits = [registry.parse(text) for text in target.split_by]
    owned = [each for each in entries if routing.owns(target, splits, each.case)]
    routing.require_reserved_gpus(target, (each.case for each in owned))
    by_rule = selection.of(settings.read({}, dict(target.selection)))
    kept = [each for each in owned if is_selected(by_rule, each)] if target.selection else owned
    if owned and not kept:
        flags = " ".join(f"--{flag}={value}" for flag, value in target.selection)
        raise UsageError(f"the rule's own {flags} selects none of this target's cases: correct its args or env.")
    if all(each.case.skip_reason() for each in kept):
        routing.refuse_idle_target(target, [each.case.skip_reason() for each in kept])
    return owned


def _require_named_cases(current: Settings, entries: Sequence[Entry]) -> None:
    for word in current.filters:
        alone = selection.of(Settings(filters=(word,)))
        if word.startswith("=") and not any(alone.allows_names(_names(each.id)) for each in entries):
            raise UsageError(f"no class or case on this machine is named {word[1:]}: --test_list lists them.")


def on_usable_devices(entries: Sequence[Entry]) -> tuple[list[Entry], Counter[str]]:
    """A device can be there and not start, as with a driver that is too old. Also counts the cases that it loses."""
    lost = Counter(each.case.device for each in entries if each.case.device and registry.problem(each.case.device))
    return [each for each in entries if each.case.device not in lost], lost


def absence_notes(absent: Counter[str]) -> list[str]:
    return [f"{count} {device} cases not run: {registry.problem(device)}." for device, count in absent.items() if count]


def _shard(selected: list[Entry], current: Settings) -> list[Entry]:
    mine = selected
    if current.shard_count > 1:
        # By name, since each shard may have found the cases in another order.
        ids = set(sorted(each.id for each in selected)[current.shard_index :: current.shard_count])
        mine = [each for each in selected if each.id in ids]
    if not current.order_seed:
        return mine
    # Within each class, which is set up once.
    shuffler = random.Random(current.order_seed)
    groups = [list(group) for _, group in itertools.groupby(mine, lambda each: each.id[:2])]
    return [each for group in groups for each in shuffler.sample(group, len(group))]
