"""Runs a check on the counting device of `device_costs`, which it then treats as it would a GPU."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from devtest import Checker
from devtest.checker.call import Call
from testing import device_costs


@contextlib.contextmanager
def as_a_gpu() -> Iterator[torch.device]:
    """Gives the device a generator, so that data is drawn and judged on it."""
    counted, real = device_costs.device(), torch.Generator

    class Generator(real):  # type: ignore[valid-type,misc]
        device = counted

        def __new__(cls, device: object = None) -> Any:
            return real.__new__(cls)

    with (
        mock.patch.object(torch, "Generator", Generator),
        mock.patch.object(Call, "data_device", property(lambda call: call.device)),
        mock.patch.object(torch.get_device_module(counted), "default_generators", [real()], create=True),
    ):
        yield counted


def costs_of(op: Callable[..., Any], reference: Callable[..., Any], **arguments: Any) -> device_costs.Costs:
    """Those of a default check with the reference on the device."""
    with as_a_gpu() as device, device_costs.counting() as costs:
        Checker(op, reference, device, reference_device=device).check(**arguments)
    return costs
