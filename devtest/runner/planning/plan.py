"""Chooses the cases that this process runs, from all that its files hold."""

import functools
import itertools
import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from devtest import settings
from devtest.cases import selection
from devtest.cases.selection import Selection
from devtest.hardware import registry
from devtest.runner.planning import last_failed, targets
from devtest.runner.planning.entries import Entry, told_apart
from devtest.runner.process.journal import Planned
from devtest.settings import Settings, Target, UsageError

_MOST_RUNS = 2_000_000


class Plan(NamedTuple):
    mine: list[Entry]
    spare: list[Entry]
    """Other shards' cases. If all of `mine` skip, these are tried until one runs, to show that the target does."""
    summary: Planned


def is_selected(chosen: Selection, each: Entry) -> bool:
    return chosen.allows(each.case) and chosen.allows_names(selection.names_of(each.id))


def make(entries: Sequence[Entry], absent: Counter[str]) -> Plan:
    """This shard's cases. `absent` counts, by device, those that were not made."""
    current = settings.current()
    chosen, target = selection.of(current), current.target
    entries, notes, warnings = told_apart(entries), list[str](), list[str]()
    if target:
        entries, warnings = _of_target(target, entries), targets.cases_with_no_target(absent)
        warnings += [f"the filter {word} selects none of this target's cases." for word in _idle_filters(entries)]
    else:
        chosen.require_asked_devices()
        require_working_filters(entries)
    selected = _by_last_result([each for each in entries if is_selected(chosen, each)], current, notes)
    is_narrowed = len(selected) < len(entries)
    selected, unusable = on_usable_devices(selected)
    mine, spare, vouches = _shard(selected, current)
    if target:
        warnings += targets.untagged_skips(target, (each.case for each in mine))
    else:
        notes += absence_notes(absent + unusable)
    mine = _repeated(_shuffled(mine, current.order_seed), current)
    return Plan(mine, spare, Planned([each.id for each in mine], len(selected), is_narrowed, notes, warnings, vouches))


def _of_target(target: Target, entries: Sequence[Entry]) -> list[Entry]:
    owned = targets.owned(target, entries)
    targets.require_reserved_gpus(target, (each.case for each in owned))
    by_rule = selection.of(settings.read({}, dict(target.selection)))
    kept = [each for each in owned if is_selected(by_rule, each)] if target.selection else owned
    if owned and not kept:
        flags = " ".join(f"--{flag}={value}" for flag, value in target.selection)
        raise UsageError(f"the rule's own {flags} selects none of this target's cases: correct its args or env.")
    if all(each.case.skip_reason() for each in kept):
        targets.refuse_idle_target(target, [each.case.skip_reason() for each in kept])
    return owned


def _idle_filters(entries: Sequence[Entry]) -> list[str]:
    """The words that select nothing, where that could go unnoticed because others do."""
    wanted = [word for word in settings.current().filters if not word.startswith("-")]
    idle = [word for word in wanted if not _selects_any(word, entries)] if len(wanted) > 1 else []
    return idle if len(idle) < len(wanted) else []


def _selects_any(word: str, entries: Sequence[Entry]) -> bool:
    alone = selection.of(Settings(filters=(word,)))
    return any(alone.allows_names(selection.names_of(each.id)) for each in entries)


def require_working_filters(entries: Sequence[Entry]) -> None:
    for word in settings.current().filters:
        if word.startswith("=") and not _selects_any(word, entries):
            raise UsageError(f"no class or case on this machine is named {word.lstrip('=')}: --test_list lists them.")
    for word in _idle_filters(entries):
        raise UsageError(f"the filter {word} selects no case on this machine: correct it, or see --test_list.")


def _by_last_result(selected: list[Entry], current: Settings, notes: list[str]) -> list[Entry]:
    if not (current.last_failed or current.failed_first):
        return selected
    if current.is_under_bazel:
        raise UsageError("--test_last_failed needs state that Bazel does not keep: use a failure's replay command.")
    read = functools.cache(last_failed.read)
    seeds = [last_failed.seed_of(each.id, read(each.id.file)) for each in selected]
    failed = [(each, seed) for each, seed in zip(selected, seeds, strict=True) if seed is not None]
    if not current.last_failed:
        return [each for each, _ in failed] + [each for each, seed in zip(selected, seeds, strict=True) if seed is None]
    if not failed:
        notes.append("none of these cases failed last time, so all were run.")
        return selected
    if current.seed != Settings.seed or current.repeat > 1:
        return [each for each, _ in failed]
    return [each if seed == current.seed else each._replace(id=each.id._replace(seed=seed)) for each, seed in failed]


def on_usable_devices(entries: Sequence[Entry]) -> tuple[list[Entry], Counter[str]]:
    """A device can be there and not start, as with a driver that is too old. Also counts the cases that it loses."""
    lost = Counter(each.case.device for each in entries if each.case.device and registry.problem(each.case.device))
    return [each for each in entries if each.case.device not in lost], lost


def absence_notes(absent: Counter[str]) -> list[str]:
    return [f"{count} {device} cases not run: {registry.problem(device)}." for device, count in absent.items() if count]


def _shard(selected: list[Entry], current: Settings) -> tuple[list[Entry], list[Entry], bool]:
    """This shard's cases, its spare ones, and whether it is the shard that fails if no case of the target runs."""
    if current.shard_count == 1:
        return selected, [], True
    # By identity, since each shard may have found the cases in another order.
    identities = sorted({each.id.identity for each in selected})
    own = set(identities[current.shard_index :: current.shard_count])
    mine = [each for each in selected if each.id.identity in own]
    runnable = [each for each in selected if not each.case.skip_reason()]
    vouches = min(each.id.identity for each in runnable) in own if runnable else current.shard_index == 0
    return mine, [each for each in runnable if vouches and each.id.identity not in own], vouches


def _shuffled(mine: list[Entry], order_seed: int) -> list[Entry]:
    """Within each class, which is set up once."""
    if not order_seed:
        return mine
    shuffler = random.Random(order_seed)
    groups = [list(group) for _, group in itertools.groupby(mine, lambda each: each.id[:2])]
    return [each for group in groups for each in shuffler.sample(group, len(group))]


def seeds_to_repeat_with(cases: int) -> range:
    current = settings.current()
    if cases * current.repeat > _MOST_RUNS:
        raise UsageError(
            f"--test_repeat={current.repeat} of {cases} cases is over the limit of {_MOST_RUNS} runs: select fewer."
        )
    return range(current.seed, current.seed + current.repeat)


def _repeated(mine: list[Entry], current: Settings) -> list[Entry]:
    if current.repeat == 1 or current.list_only:
        return mine
    return [each._replace(id=each.id._replace(seed=seed)) for seed in seeds_to_repeat_with(len(mine)) for each in mine]
