"""Reads what the decorators that stay in `torch.testing._internal` leave on a test, without importing them.

`@ops`, `@modules` and `@decorateIf` leave a generator of variants; `@dtypesIfMPS` and the overrides in an `OpInfo`
leave tables. The rest wrap the test, and need nothing from devtest.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from devtest.cases.choice import Choice, Function, PickDecorators

Parametrizer = Callable[[Function, type | None, Any], Iterable[tuple[Function, str, Mapping[str, Any], PickDecorators]]]
"""From a test, its class and a device's class: each variant's function, name, arguments and decorators."""

ATTRIBUTES = frozenset(
    [
        "parametrize_fn",
        "dtypes",
        "precision_overrides",
        "tolerance_overrides",
        "num_required_devices",
        "_do_cuda_memory_leak_check",
        "_do_cuda_non_default_stream",
    ]
)


def dtypes(attributes: Mapping[str, Any]) -> tuple[tuple[str, tuple[Any, ...]], ...]:
    """Each device, or "all", with its variants."""
    return tuple(
        (device, tuple(tuple(each) if isinstance(each, list) else each for each in variants))
        for device, variants in attributes.get("dtypes", {}).items()
    )


def tolerances(attributes: Mapping[str, Any]) -> dict[Any, tuple[float, float | None]]:
    """By dtype, `atol` and `rtol`; or None, which leaves `rtol` as it is."""
    table = {dtype: (atol, None) for dtype, atol in attributes.get("precision_overrides", {}).items()}
    return {**table, **attributes.get("tolerance_overrides", {})}


def policies(attributes: Mapping[str, Any]) -> dict[str, bool]:
    """The fields of `Marks` that a test or a generic class switches on."""
    fields = {"no_leak_check": "_do_cuda_memory_leak_check", "default_stream": "_do_cuda_non_default_stream"}
    return {field: True for field, attribute in fields.items() if not attributes.get(attribute, True)}


def choices(parametrizer: Parametrizer, test: Function, owner: type | None, device: str | None) -> Iterator[Choice]:
    for function, name, arguments, pick in parametrizer(test, owner, _DeviceClass(device) if device else None):
        yield Choice(name, arguments, (pick,), function)


def as_parametrizer(axis: Sequence[Choice]) -> Callable[..., Any]:
    """The reverse of `choices`, for PyTorch's `reparametrize`."""

    def variants(test: Function, *_: object) -> Iterator[tuple[Function, str, Mapping[str, Any], PickDecorators]]:
        for choice in axis:
            yield test, choice.name, choice.arguments, choice.decorators[0] if choice.decorators else lambda _: ()

    return variants


@dataclass(frozen=True)
class _DeviceClass:
    """What a parametrizer asks of PyTorch's base class for a device."""

    device_type: str

    def _apply_op_allowlist(self, ops: Any) -> None:
        """Only a subclass of PyTorch's device classes can have one."""

    def _apply_op_overrides(self, ops: Any, test: Function | None = None) -> None:
        """Adds the skips and expected failures of `@skipOps` to copies of the `OpInfo`s, which all tests share."""
        overrides = getattr(test, "_op_overrides", {})
        for index, op in enumerate(ops.op_list):
            if new := [each for each in overrides.get(op.full_name, ()) if each not in op.decorators]:
                ops.op_list[index] = copy.copy(op)
                ops.op_list[index].decorators = (*op.decorators, *new)
