"""What the pytest plugin does with the collected items, once a session turns out to use devtest."""

import gc
import re
import sys
from collections import Counter
from collections.abc import Sequence

import pytest
from absl import flags

from devtest import settings, this_process
from devtest.cases import selection
from devtest.cases.expansion import members
from devtest.runner.engines.pytest import items, xdist_order
from devtest.runner.engines.pytest.hooks import Hooks
from devtest.runner.engines.pytest.items import ENTRY
from devtest.runner.engines.pytest.stash import ABSENT, NOTES, WRITTEN_NAMES
from devtest.runner.planning import discovery, file_flags, plan
from devtest.runner.planning.entries import Entry


def begin(config: pytest.Config, collected: list[pytest.Item]) -> None:
    """Under devtest's own runner this only describes the items: that runner chooses among them itself."""
    try:
        for item in collected:
            if each := items.entry_of(item):
                item.stash[ENTRY] = each
        collected[:] = [item for item in collected if ENTRY in item.stash or not isinstance(item, pytest.Function)]
        if not this_process.runner.request:
            _choose(config, collected)
        for each in _entries(collected):
            items.adopt(each)
    except settings.UsageError as error:
        raise pytest.UsageError(str(error)) from None
    getattr(config, "workeroutput", {})["devtest_notes"] = config.stash.get(NOTES, [])
    # Otherwise every full collection, and pytest makes several at exit, looks through all of torch.
    gc.freeze()
    config.pluginmanager.register(Hooks(config))


def count_absent(config: pytest.Config) -> Counter[str]:
    modules = [module for module in list(sys.modules.values()) if members.families(module)]
    return sum(map(discovery.count_absent, modules), config.stash.get(ABSENT, Counter()))


def _entries(collected: Sequence[pytest.Item]) -> list[Entry]:
    return [item.stash[ENTRY] for item in collected if ENTRY in item.stash]


def _choose(config: pytest.Config, collected: list[pytest.Item]) -> None:
    if (arguments := config.getoption("test_arg")) or not flags.FLAGS.is_parsed():
        file_flags.parse(arguments, "(pass an absl flag as --test_arg=--NAME=VALUE).")
    flags.FLAGS["test_random_seed"].value = settings.current().seed
    xdist_order.agree(config, collected)
    unusable = _select(config, collected)
    config.stash[NOTES] = plan.absence_notes(count_absent(config) + unusable)
    if settings.current().repeat > 1:
        seeds = plan.seeds_to_repeat_with(len(collected))
        collected[:] = [items.with_seed(item, seed) for seed in seeds for item in collected]
    elif settings.current().last_failed:
        # pytest then keeps those that it remembers.
        failed = (re.fullmatch(r"(.*)\[seed=(-?\d+)\]", each) for each in config.cache.get("cache/lastfailed", {}))
        by_id = {item.nodeid: item for item in collected}
        collected += [items.with_seed(by_id[each[1]], int(each[2])) for each in failed if each and each[1] in by_id]


def _select(config: pytest.Config, collected: list[pytest.Item]) -> Counter[str]:
    """Returns, by device, how many selected cases the machine cannot run."""
    chosen, entries = selection.of(settings.current()), _entries(collected)
    chosen.require_asked_devices()
    plan.require_working_filters(entries)
    selected, unusable = plan.on_usable_devices([each for each in entries if plan.is_selected(chosen, each)])
    dropped = {each.handle for each in entries}.difference(each.handle for each in selected)
    kept = [item for item in collected if item not in dropped]
    if asked := config.stash.get(WRITTEN_NAMES, None):
        wanted = set()
        for path, names in asked:
            matches = [item for item in collected if item.path.resolve().is_relative_to(path) and _goes_by(item, names)]
            if names and not matches:
                raise settings.UsageError(f"not found: {'::'.join([str(path), *names])}")
            wanted.update(matches)
        kept = [item for item in kept if item in wanted]
    if len(kept) < len(collected):
        config.hook.pytest_deselected(items=list(set(collected).difference(kept)))
        collected[:] = kept
    return unusable


def _goes_by(item: pytest.Item, names: list[str]) -> bool:
    """Whether each of `names` is that part of the item's id, as it was generated or as it is written."""
    generated = item.nodeid.split("::")[1:]
    written = item.stash[ENTRY].id.source.split(".") if ENTRY in item.stash else generated
    parts = list(zip(generated, [*generated[: -len(written)], *written], strict=False))
    return len(names) <= len(parts) and all(name in part for name, part in zip(names, parts, strict=False))
