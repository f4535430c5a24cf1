"""Makes ordinary test cases of operators: one for each aspect, device and dtype."""

import dataclasses
import re
import unittest
from collections import Counter
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

import torch

from devtest import settings, this_process
from devtest.cases.decorators.conditions import slowTest
from devtest.cases.decorators.overrides import isolated, skipCUDAMemoryLeakCheckIf
from devtest.cases.decorators.variants import dtypes
from devtest.cases.expansion.instantiation import instantiate_device_type_tests
from devtest.cases.selection import device_names
from devtest.checker.check import Check
from devtest.checker.results import CheckFailure
from devtest.hardware import registry
from devtest.operators.aspects import ASPECTS
from devtest.operators.coverage import NOT_APPLICABLE, PASSED, Coverage
from devtest.operators.declaration import Declaration
from devtest.operators.operator import Operator
from devtest.operators.tester import Aspect, Tester
from devtest.settings import UsageError
from devtest.tensors.formats import dtype_name

_TAKEN = "__devtest_operators__"


def instantiate_operator_tests(
    operators: Iterable[Operator] | Operator,
    scope: MutableMapping[str, Any],
    except_for: str | Sequence[str] | None = None,
    only_for: str | Sequence[str] | None = None,
) -> None:
    """Adds a test class for each operator and device, with cases such as `TestRmsNormCUDA.test_sizes_cuda_bfloat16`.

    Args:
        operators: The declarations.
        scope: `globals()`.
        except_for: Devices to leave out.
        only_for: The only devices to use.
    """
    listed = list(operators) if isinstance(operators, Iterable) else [operators]
    if not listed or not all(isinstance(each, Operator) for each in listed) or not isinstance(scope, MutableMapping):
        raise UsageError("call it as instantiate_operator_tests([an_operator, another], globals()).")
    only, left_out = device_names(only_for or ()), device_names(except_for or ())
    usual = [name for name, backend in registry.backends().items() if not backend.opt_in]
    devices = [device for device in only or usual if device not in left_out]
    if not all(any(map(operator.declaration.dtypes_on, devices)) for operator in listed):
        raise UsageError("only_for, except_for and dtypes leave no device, so an operator would never be tested.")
    # A rule that leaves out a device wants no cases there. One that leaves out all of these is told so by the runner.
    if target := settings.current().target:
        devices = [device for device in devices if device in target.devices] or devices
    for operator, name in zip(listed, _names(listed, scope), strict=True):
        declaration = dataclasses.replace(operator.declaration, name=name)
        for device in filter(declaration.dtypes_on, devices):
            instantiate_device_type_tests(_template(operator, declaration, device, scope), scope, only_for=device)


def _typical(declaration: Declaration, dtype: torch.dtype | None = None) -> Check:
    """To look at, not to run. It is on the CPU, since no GPU may start while the file is imported."""
    on_cpu = dataclasses.replace(declaration, options={**declaration.options, "reference_device": "cpu"})
    return on_cpu.typical_check("cpu", dtype or next(iter(declaration.dtypes.values()))[0], seed=0)


def _class_name(name: str) -> str:
    return "Test" + "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", name))


def _names(operators: Sequence[Operator], scope: MutableMapping[str, Any]) -> list[str]:
    """An operator whose function has no name of its own goes by its variable's."""
    taken: set[str] = scope.setdefault(_TAKEN, set())
    own = [_typical(each.declaration).name for each in operators]
    counts, names = Counter(map(_class_name, own)), []
    for operator, name in zip(operators, own, strict=True):
        if operator.declaration.name is None and (
            name == "op" or counts[_class_name(name)] > 1 or _class_name(name) in taken
        ):
            name = next((key for key, value in scope.items() if value is operator), name)
        if _class_name(name) in taken:
            raise UsageError(
                f"two operators would both make the class {_class_name(name)}, and one would hide the other. "
                'Give each its own name="...".'
            )
        taken.add(_class_name(name))
        names.append(name)
    return names


def _template(operator: Operator, declaration: Declaration, device: str, scope: MutableMapping[str, Any]) -> type:
    """Each device has its own, since an aspect that cannot apply there makes no case."""
    calls = {dtype: _typical(declaration, dtype).call for dtype in declaration.dtypes_on(device)}
    members: dict[str, Any] = {"__module__": scope.get("__name__", __name__)}
    for aspect in ASPECTS:
        if not (fitting := [dtype for dtype, call in calls.items() if not aspect.why_not(declaration, call, device)]):
            continue
        # An operator may keep a workspace for each size that it meets.
        decorators: list[Callable[[Any], Any]] = [dtypes(*fitting), skipCUDAMemoryLeakCheckIf(True)]
        if aspect.is_slow:
            decorators.append(slowTest)
        if aspect.may_break_device and device != "cpu":
            decorators.append(isolated)
        decorators += [each for name, given in operator.decorators.items() if aspect.is_among([name]) for each in given]
        test = _test(operator, declaration, aspect)
        for decorator in decorators:
            test = decorator(test)
        members[f"test_{aspect.name}"] = test
    return type(_class_name(str(declaration.name)), (), members)


def _test(operator: Operator, declaration: Declaration, aspect: Aspect) -> Callable[..., None]:
    def test(self: unittest.TestCase, device: str, dtype: torch.dtype) -> None:
        __tracebackhide__ = True
        tester = Tester(declaration, device, dtype, declaration.seed())
        if aspect is ASPECTS[0]:
            _say_what_makes_no_case(tester)
        try:
            coverage = operator.run(tester, aspect)
        except CheckFailure as failure:
            # None of its frames is the user's.
            raise failure.with_traceback(None) from failure.__cause__
        if coverage.status != PASSED:
            raise unittest.SkipTest(str(coverage))
        if coverage.left_out:
            _log(tester, f"{aspect.name} {coverage}")

    test.__name__ = test.__qualname__ = f"test_{aspect.name}"
    return test


def _say_what_makes_no_case(tester: Tester) -> None:
    by_reason: dict[str, list[str]] = {}
    for aspect in ASPECTS:
        if why_not := aspect.why_not(tester.declaration, tester.sizes.typical.call, tester.device.type):
            this_process.record_property(f"aspect/{tester.name}/{aspect.name}", str(Coverage(why_not=why_not)))
            by_reason.setdefault(why_not, []).append(aspect.name)
    if by_reason:
        _log(tester, f"{NOT_APPLICABLE}: " + "; ".join(f"{', '.join(by_reason[why])} ({why})" for why in by_reason))


def _log(tester: Tester, text: str) -> None:
    print(f"{tester.name} on {tester.device.type} in {dtype_name(tester.dtype)}: {text}")
