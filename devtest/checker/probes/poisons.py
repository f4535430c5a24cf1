"""Repeats the first call with each poison not yet used. One of them tells a NaN from an unwritten element."""

from devtest.checker.execution.executor import Setup, with_poisoned_allocations
from devtest.checker.memory.poison import POISONS, Fill
from devtest.checker.session import Probe, Session


def _run(session: Session) -> None:
    used = {Fill.MODEST, *(setup.fill for _, setup in session.passed)}
    for fill in POISONS:
        if fill not in used:
            session.require(session.first, Setup(fill))
    session.require(session.first, Setup(Fill.MODEST, wrapper=with_poisoned_allocations, note="torch.empty poisoned"))


PROBE = Probe("poisons", _run)
