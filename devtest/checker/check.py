"""One check, ready to run, and the message of its failure."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from devtest import replay
from devtest.checker import artifacts
from devtest.checker.call import Call
from devtest.checker.memory.recycling import recycling
from devtest.checker.options import Options
from devtest.checker.results import CheckFailure, CheckResult
from devtest.checker.session import Found, Probe, Session
from devtest.checker.specs import Algorithm, TensorSpec


@dataclass(frozen=True)
class Check:
    name: str
    """The operator's."""
    call: Call
    options: Options
    probes: Sequence[Probe]
    seed: int
    output_dir: str | os.PathLike[str] | None
    facts: Mapping[str, str] = field(default_factory=dict)
    """Lines for the message of a failure, by label."""

    def run(self, save: bool = True) -> CheckResult:
        """Raises a `CheckFailure` at the first bug. Without `save`, only a device fault leaves files."""
        __tracebackhide__ = True
        try:
            with recycling():
                session = Session(self.call, self.options, self.seed)
                return session.run(self.probes)
        except Found as found:
            failure = self._failure(found, session.facts, save)
            # The same inputs have passed the forward by the time that there is a backward.
            failure.is_refusal = bool(found.trial and found.trial.is_refused and not session.call.upstream)
            cause = found.trial.outcome.error if found.trial else None
        # The session's frames hold device memory, which a kept exception would keep too.
        del session
        raise failure from cause

    def _failure(self, found: Found, extra: Mapping[str, str], save: bool) -> CheckFailure:
        facts = {"call": f"{self.name}({describe(self.call.arguments)}) on {self.call.device}", **self.facts}
        if found.trial:
            facts["probe"] = str(found.trial)
        facts |= {**extra, "seed": str(self.seed), "replay": replay.command()}

        def message() -> str:
            lines = (f"  {label + ':':<8} {text}" for label, text in facts.items())
            return "\n".join([found.finding.bug.value, found.finding.text, *lines])

        folder, device_failed = None, bool(found.trial and found.trial.outcome.is_fault)
        if (save or device_failed) and self.output_dir and found.trial:
            folder, facts["saved"] = artifacts.save(
                Path(self.output_dir).expanduser(), self.name, message(), self.call, found.trial, self.seed
            )
        return CheckFailure(message(), found.finding.bug, folder, device_failed)


def describe(arguments: Mapping[str, Any]) -> str:
    def one(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return f"<tensor of shape {tuple(value.shape)}>"
        return repr(value) if isinstance(value, TensorSpec | Algorithm) else reprlib.repr(value)

    return ", ".join(f"{name}={one(value)}" for name, value in arguments.items())
