"""Chooses the cases that this process runs, from all that its files hold."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from devtest import settings
from devtest.cases import selection
from devtest.cases.case import Case
from devtest.cases.dtype_names import dtype_name
from devtest.hardware import registry
from devtest.runner import routing
from devtest.runner.journal import CaseId, Planned
from devtest.settings import Settings


class Entry(NamedTuple):
    id: CaseId
    case: Case
    handle: Any
    """What its engine needs to run it: a class, a test or a pytest item."""


def entry(file: str, group: str, case: Case, handle: object, name: str = "") -> Entry:
    dtype = "_".join(map(dtype_name, case.dtypes))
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
    """This shard's cases. `absent` counts, by device, those that were not made because the machine lacks it."""
    current = settings.current()
    chosen, target = selection.of(current), current.target
    if target:
        splits = [registry.parse(text) for text in target.split_by]
        entries = [each for each in entries if routing.owns(target, splits, each.case)]
        routing.require_reserved_gpus(target, (each.case for each in entries))
        if all(each.case.skip_reason() for each in entries):
            routing.require_a_case_that_runs(target, [each.case.skip_reason() for each in entries])
    else:
        chosen.require_asked_devices()
    selected = [each for each in entries if is_selected(chosen, each)]
    mine = _shard(selected, current)
    warnings = routing.untagged_skips(each.case for each in mine) if target else []
    is_narrowed = len(selected) < len(entries)
    if is_narrowed and selected and current.shard_count > 1 and all(each.case.skip_reason() for each in selected):
        warnings.append("every case that the flags select is skipped.")
    return mine, Planned([each.id for each in mine], len(selected), is_narrowed, absence_notes(absent), warnings)


def absence_notes(absent: Counter[str]) -> list[str]:
    return [f"{count} {device} cases not run: {registry.problem(device)}." for device, count in absent.items() if count]


def _shard(selected: list[Entry], current: Settings) -> list[Entry]:
    mine = selected[current.shard_index :: current.shard_count]
    if not current.order_seed:
        return mine
    # Within each class, which is set up once.
    shuffler = random.Random(current.order_seed)
    groups = [list(group) for _, group in itertools.groupby(mine, lambda each: each.id[:2])]
    return [each for group in groups for each in shuffler.sample(group, len(group))]
