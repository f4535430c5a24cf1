"""Makes runnable classes from a class of device-generic or parametrized tests."""

import functools
import sys
import unittest
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from devtest import settings, this_process
from devtest.cases import selection, source
from devtest.cases.case import Case
from devtest.cases.choice import Function
from devtest.cases.expansion import members
from devtest.cases.expansion.combinations import expand, is_generic
from devtest.cases.marks import class_marks, marks_of
from devtest.cases.test_case import TestCase
from devtest.hardware import registry
from devtest.settings import UsageError

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Scope:
    """The devices that a generic test is for."""

    only_for: tuple[str, ...] = ()
    except_for: tuple[str, ...] = ()
    opted_in: tuple[str, ...] = ()

    def covers(self, device: str) -> bool:
        return device not in self.except_for and (not self.only_for or device in self.only_for)

    def offered_devices(self, asked_for: Sequence[str] = ()) -> list[str]:
        """Those that it covers, less the opt-in ones that nobody has named."""
        named = (*self.only_for, *self.opted_in, *asked_for)
        usual = (name for name, backend in registry.backends().items() if not backend.opt_in or name in named)
        return list(filter(self.covers, usual))

    def expected_devices(self) -> list[str]:
        """Those that this run is to test it on, if the machine has them."""
        target, chosen = settings.current().target, selection.of(settings.current())
        if target:
            # A GPU target also runs those CPU cases that need a GPU beside them.
            wanted = ["cpu", "cuda"] if target.takes_gpu_cases_of_cpu_target else [target.device]
            return list(filter(self.covers, wanted))
        return [device for device in self.offered_devices(chosen.asked_devices) if chosen.allows_device(device)]

    def present_devices(self) -> list[str]:
        return [device for device in self.expected_devices() if registry.backends()[device].is_present()]


@dataclass(frozen=True, eq=False)
class Family:
    """A generic class, and the class for each device that is made from it on demand."""

    template: type
    tests: dict[str, Function]
    scope: Scope
    module: str

    def cases(self, device: str) -> Iterable[Case]:
        return (case for name, test in self.tests.items() for case in expand(self.template, name, test, device))

    @functools.cache  # noqa: B019 (a family lives as long as its module)
    def class_for(self, device: str) -> type[TestCase]:
        bases = (self.template,) if issubclass(self.template, TestCase) else (self.template, TestCase)
        namespace = {"device_type": device, "__module__": self.module, "__doc__": self.template.__doc__}
        cls: type[TestCase] = type(self.template.__name__ + device.upper(), bases, namespace)
        members.hide(cls, self.tests)
        members.add_cases(cls, self.cases(device))
        return cls


def instantiate_device_type_tests(
    generic_test_class: type,
    scope: MutableMapping[str, Any],
    except_for: str | Sequence[str] | None = None,
    only_for: str | Sequence[str] | None = None,
    include_lazy: bool = False,
    allow_mps: bool = False,
    allow_xpu: bool = False,
) -> None:
    """Replaces a class of generic tests with one class for each device: `TestSoftmax` with `TestSoftmaxCPU`, ...

    Args:
        generic_test_class: its tests, inherited ones too, may take `device` and `dtype`.
        scope: `globals()`.
        except_for: devices to leave out.
        only_for: the only devices to use.
        include_lazy: adds torch's lazy tensors, on their TorchScript backend.
        allow_mps: PyTorch's consent to a device. A backend that is registered under that name needs it too.
        allow_xpu: as `allow_mps`.
    """
    template = generic_test_class
    if not isinstance(template, type) or not isinstance(scope, MutableMapping):
        raise UsageError("call it as instantiate_device_type_tests(TheClass, globals()).")
    only, left_out = selection.device_names(only_for or ()), selection.device_names(except_for or ())
    if both := set(only) & set(left_out):
        raise UsageError(f"{', '.join(sorted(both))} is in both only_for and except_for of {template.__name__}.")
    consent = {"mps": allow_mps, "xpu": allow_xpu}
    left_out += tuple(device for device, given in consent.items() if not given and device not in only)
    # As in PyTorch, include_lazy adds its device even to an only_for.
    lazy = ("lazy",) if include_lazy else ()
    devices = Scope(only and only + lazy, left_out, opted_in=lazy)
    members.expand_absl_tests(template)
    family = Family(template, members.tests_of(template), devices, scope.get("__name__", template.__module__))
    scope.setdefault(members.FAMILIES, []).append(family)
    setattr(template, members.TEMPLATE, True)

    scope.pop(template.__name__, None)
    members.hide(template, family.tests)
    for base in template.__mro__[1:]:
        if issubclass(base, unittest.TestCase) and base not in TestCase.__mro__:
            members.hide(base, {name: test for name, test in members.tests_of(base).items() if _is_unfinished(test)})

    _check_variables(family.module)
    for device in family.scope.present_devices():
        cls = scope[template.__name__ + device.upper()] = family.class_for(device)
        _publish_selected(cls, members.generated_cases(cls).values())


def instantiate_parametrized_tests(generic_cls: Class) -> Class:
    """Replaces each `parametrize`d test of the class `generic_cls` with its cases. Also a class decorator."""
    _check_variables(generic_cls.__module__)
    for_all = class_marks(generic_cls).axes
    tests = members.tests_of(generic_cls)
    tests = {name: test for name, test in tests.items() if (for_all or marks_of(test).axes) and not is_generic(test)}
    tests = {name: test for name, test in tests.items() if callable(getattr(generic_cls, name, None))}
    cases = [case for name, test in tests.items() for case in expand(generic_cls, name, test, None)]
    members.hide(generic_cls, tests, from_subclasses=True)
    members.add_cases(generic_cls, cases)
    # A class that is not devtest's cannot publish a case on demand.
    _publish_selected(generic_cls, cases, everything=not issubclass(generic_cls, TestCase))
    return generic_cls


def _check_variables(module: str) -> None:
    """For unittest's loaders. The other runners do so themselves, once they have read the flags."""
    if this_process.runner.name != "other":
        return
    try:
        selection.of(settings.current()).require_asked_devices()
    except UsageError:
        written = source.of(getattr(sys.modules.get(module), "__file__", None))
        if not (module == "__main__" and written and written.calls_run_tests):
            raise
        settings.use(settings.Settings())


def _is_unfinished(test: Function) -> bool:
    return is_generic(test) or bool(marks_of(test).axes)


def _publish_selected(cls: type, cases: Iterable[Case], everything: bool = False) -> None:
    chosen = selection.of(settings.current())
    for case in cases:
        if everything or this_process.runner.name != "other" or chosen.allows(case):
            members.publish(cls, case)
