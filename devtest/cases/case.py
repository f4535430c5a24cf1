"""A test as it is written, and one case of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from devtest.cases.marks import Marks
from devtest.hardware import registry
from devtest.hardware.requirement import EVERY_DEVICE, Requirement
from devtest.results import CaseId

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Test:
    source_name: str
    """`TestSoftmax.test_sums_to_one`."""
    function: Callable[..., Any]
    marks: Marks
    """Its class's and its own."""
    parameters: Collection[str] = ()
    is_async: bool = False
    mistake: str | None = None
    """What its author must change. Its cases fail with this."""
    numbered_name: str = ""
    """Its name, if absl has made that from the position of its parameters in a list."""

    @property
    def device_parameter(self) -> str | None:
        return "device" if "device" in self.parameters else "devices" if "devices" in self.parameters else None


class Case(NamedTuple):
    name: str
    test: Test
    device: str | None
    """None if the test is not device-generic."""
    arguments: Mapping[str, Any]
    """All but the device."""
    dtype_names: tuple[str, ...] = ()
    dtype: torch.dtype | None = None
    """That of a Python case that has exactly one."""
    own_device: str = ""
    """Where a test that is not device-generic goes by itself, as its parameters or its source show."""
    given: Mapping[str, Any] = {}
    """The parameters that pytest or absl passes it."""

    @property
    def home(self) -> str:
        return self.device or self.own_device or self.test.marks.home

    @property
    def requirements(self) -> list[Requirement]:
        return self.test.marks.requirements_on(self.device or self.own_device or None)

    @property
    def expects_failure(self) -> bool:
        declared = self.test.marks.expected_failures
        if declared and (self.home in declared or EVERY_DEVICE in declared):
            return True
        return bool(registry.backends()[self.home].expected_failure(self.test.source_name, self.dtype))

    def named(self, file: str, group: str) -> CaseId:
        return CaseId(file, group, self.name, self.test.source_name, self.home, "_".join(self.dtype_names))

    def skip_reason(self) -> str | None:
        """Why it is skipped, as far as that is known before it starts."""
        if self.test.marks.can_skip and (reason := self.test.marks.skip_reason(self.device or self.own_device or None)):
            return reason
        return registry.backends()[self.home].skip_reason(self.test.source_name, self.dtype)

    def all_arguments(self) -> Mapping[str, Any]:
        if not (self.device and (parameter := self.test.device_parameter)):
            return self.arguments
        devices = registry.backends()[self.device].devices()
        return {**self.arguments, parameter: list(devices) if self.test.marks.all_devices else devices[0]}

    def entered_body(self, error: BaseException) -> bool:
        """Whether `error` came from inside the test, and not from a call that did not fit its signature."""
        body = getattr(inspect.unwrap(self.test.function), "__code__", None)
        frame = error.__traceback__
        while frame and frame.tb_frame.f_code is not body:
            frame = frame.tb_next
        return bool(frame or not body or not isinstance(error, TypeError))
