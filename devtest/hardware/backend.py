"""The interface that a device implements."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from devtest.hardware.requirement import FactValue

if TYPE_CHECKING:
    import torch


class tol(NamedTuple):
    """Tolerances, for `toleranceOverride` and `Backend.tolerance`."""

    atol: float
    rtol: float


class Policy(NamedTuple):
    """What one case asks of its device's hooks."""

    seed: int
    side_stream: bool = True
    leak_check: bool = True
    isolated: bool = False
    """The case has the process to itself, and may leave the device broken."""


class Backend:
    """A kind of device. Subclass it, set `name`, override what differs, and pass it to `register_backend`.

    Wherever a method takes `test`, that is the name in the source: `TestSoftmax.test_sums_to_one`.
    """

    name: ClassVar[str]
    """torch's name for the device type, as used in case names, flags, tags and `devices = [...]`."""
    opt_in: ClassVar[bool] = False
    """Whether it runs only when it is named."""
    requirements: ClassVar[Mapping[str, str]] = {}
    """The words that it adds to the requirement language, with their kinds: flag, count, bytes or version."""

    def problem(self) -> str | None:
        """Why this machine cannot use the device, or None if it can."""
        return None

    def is_present(self) -> bool:
        """Whether to make its cases. Asked at import, so it must not start the device."""
        return self.problem() is None

    def facts(self) -> Mapping[str, FactValue]:
        """The value of each of `requirements` here. One that is left out is absent."""
        return {}

    def devices(self) -> Sequence[str]:
        """Every device of this kind. Cases get the first."""
        return [self.name]

    def free_memory(self) -> float | None:
        """Bytes that a case could allocate, for `largeTensorTest`; None if unknown."""
        return None

    def around_case(self, policy: Policy) -> contextlib.AbstractContextManager[object]:
        """Entered before a case's `setUp` and left after its last cleanup.

        It sees the case's exception, if there was one, and cannot swallow it. What it raises fails the case.

        Args:
            policy: The case's seed, and which of the device's checks it wants.
        """
        return contextlib.nullcontext()

    def alone(self, device: str) -> contextlib.AbstractContextManager[bool]:
        """Keeps other tests off `device` while a benchmark times it. Gives whether it could."""
        return contextlib.nullcontext(False)

    def is_broken(self) -> bool:
        """Asked after a case fails: whether the device is of no more use to this process."""
        return False

    def dtypes(self, test: str, declared: Sequence[torch.dtype]) -> Sequence[torch.dtype]:
        """The dtypes to run `test` with, given the `declared` ones."""
        return declared

    def skip_reason(self, test: str, dtype: torch.dtype | None) -> str | None:
        """Why `test` is skipped with `dtype`, or None if it runs."""
        return None

    def expected_failure(self, test: str, dtype: torch.dtype | None) -> str | None:
        """Why `test` is known to fail with `dtype`, or None. It still runs, and fails if it passes."""
        return None

    def tolerance(self, test: str, dtype: torch.dtype | None) -> tol | None:
        """The least default tolerances of `assertEqual` in `test` with `dtype`, or None to leave them."""
        return None
