"""What a user has said about an operator, and the check that it makes at given sizes."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from devtest import settings
from devtest.checker import Checker
from devtest.checker.check import Check
from devtest.hardware.requirement import EVERY_DEVICE
from devtest.operators.sizes.choices import Size, Sizes, describe
from devtest.settings import UsageError

Arguments = Callable[..., Any]


@dataclass(frozen=True)
class BadCall:
    """Arguments that must be rejected."""

    arguments: Arguments | Mapping[str, Any]
    error: type[Exception] | tuple[type[Exception], ...]
    pattern: str = ""


@dataclass(frozen=True)
class Declaration:
    name: str | None
    """None leaves it to the Checker."""
    op: Callable[..., Any]
    reference: Callable[..., Any] | None
    arguments: Arguments
    sizes: Mapping[str, Size]
    dtypes: Mapping[str, Sequence[torch.dtype]]
    """By device type, or for EVERY_DEVICE."""
    bad_calls: Sequence[BadCall]
    options: Mapping[str, Any]
    """The Checker's."""

    @property
    def typical(self) -> Sizes:
        return {name: size.typical for name, size in self.sizes.items()}

    @property
    def lengths(self) -> list[str]:
        return [name for name, size in self.sizes.items() if size.is_length]

    def dtypes_on(self, device: str | torch.device) -> Sequence[torch.dtype]:
        """None at all on a device that a declaration by device leaves out."""
        return self.dtypes.get(str(device).strip().lower().partition(":")[0], self.dtypes.get(EVERY_DEVICE, ()))

    def seed(self, given: int | None = None) -> int:
        return next(seed for seed in (given, self.options.get("seed"), settings.current().seed) if seed is not None)

    def prepare(self, arguments: Any, device: str | torch.device, seed: int) -> Check:
        options = {"reference_device": device, **self.options, "seed": seed}
        check = Checker(self.op, self.reference, device, **options).prepare(arguments)
        return dataclasses.replace(check, name=self.name or check.name)

    def check_at(self, sizes: Sizes, device: str | torch.device, dtype: torch.dtype, seed: int) -> Check | None:
        """None if the sizes clash."""
        if (arguments := evaluate(self.arguments, sizes, dtype, seed)) is None:
            return None
        return dataclasses.replace(
            self.prepare(arguments, device, seed), facts={"sizes": describe(sizes)} if sizes else {}
        )

    def typical_check(self, device: str | torch.device, dtype: torch.dtype, seed: int) -> Check:
        if (check := self.check_at(self.typical, device, dtype, seed)) is None:
            raise UsageError(
                f"the function of the arguments returns None at the typical sizes, {describe(self.typical)}. "
                "Choose sizes that do not clash; the first of a list is the typical one."
            )
        return check


def takes_dtype(function: Arguments) -> bool:
    return "dtype" in inspect.signature(function).parameters


def evaluate(function: Arguments, sizes: Sizes, dtype: torch.dtype, seed: int) -> Any:
    """Calls a function of the sizes. Random data that it makes is the same each time."""
    with _seeded(seed):
        return function(**sizes, **({"dtype": dtype} if takes_dtype(function) else {}))


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
