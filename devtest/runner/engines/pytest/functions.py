"""Gives pytest-style functions what a TestCase's methods have: devices, dtypes, skips, seeds and policies."""

import functools
import inspect
from collections import Counter
from typing import Any

import pytest

from devtest import settings
from devtest.cases import selection
from devtest.cases.case import Case
from devtest.cases.expansion.combinations import describe, expand
from devtest.cases.expansion.instantiation import Scope
from devtest.cases.marks import class_marks, marks_of
from devtest.runner.engines.pytest.stash import ABSENT

__tracebackhide__ = True

FIXTURE = "devtest_lifecycle"
_VARIANT = "devtest_case"


def generate(metafunc: pytest.Metafunc) -> None:
    takes_device = "device" in metafunc.fixturenames and not metafunc._arg2fixturedefs.get("device")
    function, owner = metafunc.function, metafunc.cls
    marks = class_marks(owner) | marks_of(function)
    is_generic = takes_device or marks_of(function).dtypes or (marks.all_devices and "devices" in metafunc.fixturenames)
    is_generic = is_generic or (marks.dtypes and "dtype" in metafunc.fixturenames)
    if not is_generic and not marks.axes:
        return
    name = metafunc.definition.name
    devices = Scope().present_devices() if is_generic else [None]
    cases = [case for device in devices for case in expand(owner, name, function, device)]
    chosen = selection.of(settings.current())
    for device in set(Scope().expected_devices() if is_generic else ()).difference(devices):
        count = sum(map(chosen.allows, expand(owner, name, function, device)))
        metafunc.config.stash.setdefault(ABSENT, Counter())[device] += count

    ours = {"device", "devices", "dtype", "dtypes"} if marks.dtypes else {"device", "devices"} if is_generic else set()
    names = [each for each in metafunc.fixturenames if each in ours | marks.parameters]
    metafunc.fixturenames.append(_VARIANT)
    # With no row, pytest would make a skip; this one is dropped instead.
    rows = [pytest.param(case, *map(case.arguments.get, names), id=case.name[len(name) + 1 :]) for case in cases]
    metafunc.parametrize([_VARIANT, *names], rows or [[None] * (len(names) + 1)])


def case_of(item: pytest.Function) -> Case | None:
    """None for the stand-in of a function that has no case here."""
    if _VARIANT in (parameters := item.callspec.params if hasattr(item, "callspec") else {}):
        case: Case | None = parameters[_VARIANT]  # type: ignore[assignment]
        return case
    source = f"{item.cls.__name__}.{item.originalname}" if item.cls else item.originalname
    return Case(item.name, _described(item.cls, source, item.function), None, {})


_described = functools.cache(describe)


def given_by_pytest(item: pytest.Function, case: Case) -> dict[str, Any]:
    """The parameters of its marks and fixtures, less those that `generate` added."""
    ours = {_VARIANT, *case.arguments, *(("device", "devices") if case.device else ())}
    return {name: value for name, value in item.callspec.params.items() if name not in ours}


def adopt(item: pytest.Function, case: Case) -> None:
    """Makes an item run as `case`."""
    if reason := case.skip_reason():
        item.add_marker(pytest.mark.skip(reason=reason))
    elif case.expects_failure:
        item.add_marker(pytest.mark.xfail(strict=True, reason="marked as an expected failure"))
    original, function = item.obj, case.test.function

    @functools.wraps(original)
    def call(**fixtures: Any) -> Any:
        if case.test.mistake:
            raise settings.UsageError(case.test.mistake)
        instance = [item.instance] if inspect.ismethod(original) else []
        class_marks(item.cls).raise_if_skipped(case.device, tuple(instance), case.all_arguments())
        # Some are there only for its fixtures.
        ours = {
            key: value for key, value in case.all_arguments().items() if key in fixtures or key not in item.funcargs
        }
        return function(*instance, **{**fixtures, **ours})

    # Left as it is where possible: other plugins look at an async function, or at Hypothesis's.
    if _VARIANT in item.fixturenames or class_marks(item.cls).late_skips:
        item.obj = call


def add_lifecycle(item: pytest.Function) -> None:
    if FIXTURE not in item.fixturenames:
        # After the fixtures that outlive the case, whose memory and settings are not its own.
        definitions = item._fixtureinfo.name2fixturedefs
        wider = [
            each for each in item.fixturenames if each in definitions and definitions[each][-1].scope != "function"
        ]
        item.fixturenames.insert(len(wider), FIXTURE)


def use_leased_devices(item: pytest.Function, case: Case) -> None:
    """They are known only once their slots are taken, which is after collection."""
    if hasattr(item, "callspec"):
        item.callspec.params.update({k: v for k, v in case.all_arguments().items() if k in item.callspec.params})
