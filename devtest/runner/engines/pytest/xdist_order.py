"""Makes xdist's workers agree on the order and names of the cases, which differ between processes for a set.

The controller hands out positions in the list of items, so each position must be the same value in every worker.
"""

import contextlib
import json
import os
from pathlib import Path

import pytest

from devtest.results import CaseId
from devtest.runner.engines.pytest.items import ENTRY, rename
from devtest.runner.planning.entries import Index


def agree(config: pytest.Config, collected: list[pytest.Item]) -> None:
    """The first worker to get here leaves its list in their shared folder, and the others follow it."""
    if not (hasattr(config, "workerinput") and config.option.basetemp):
        return
    ours = [item for item in collected if ENTRY in item.stash]
    shared = Path(config.option.basetemp).parent / f"devtest-order-{config.workerinput['testrunuid']}.json"
    own = shared.with_suffix(f".{os.getpid()}")
    own.write_text(json.dumps([item.stash[ENTRY].id for item in ours]))
    with contextlib.suppress(FileExistsError):
        os.link(own, shared)
    first = [CaseId(*fields) for fields in json.loads(shared.read_text())]
    index = Index([item.stash[ENTRY] for item in ours])
    found = list(filter(None, map(index.find, first)))
    # With other cases, xdist itself reports the difference.
    if len({each.handle for each in found}) == len(first) == len(ours):
        for each in found:
            if each.id.name != each.handle.name:
                rename(each.handle, each.id.name)
            each.handle.stash[ENTRY] = each
        in_order = (each.handle for each in found)
        collected[:] = [next(in_order) if ENTRY in item.stash else item for item in collected]
