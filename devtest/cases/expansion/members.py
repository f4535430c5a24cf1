"""The tests that a class holds, and the cases that it runs."""

import dataclasses
import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from devtest.cases.case import Case, Test
from devtest.cases.choice import Function
from devtest.cases.compat import absl_parameters
from devtest.cases.expansion.combinations import describe, is_generic, plain_case
from devtest.cases.marks import NO_MARKS, as_async, class_marks
from devtest.settings import UsageError

__unittest = __tracebackhide__ = True

FAMILIES = "__devtest_families__"
"""The entry of a module that lists its `instantiation.Family`s."""
TEMPLATE = "__devtest_template__"
"""Set on a class that has been given to `instantiate_device_type_tests`."""
_CASES = "__devtest_cases__"


@dataclasses.dataclass(frozen=True)
class _Hidden:
    """A method that loaders do not find on `owner` (with None, on any class), but that instances still have."""

    function: Function
    owner: type | None

    def __get__(self, instance: object, owner: type) -> Any:
        return None if instance is None and self.owner in (owner, None) else self.function.__get__(instance, owner)


def families(module: object) -> list[Any]:
    return list(getattr(module, "__dict__", {}).get(FAMILIES, ()))


def is_template(cls: type) -> bool:
    return TEMPLATE in vars(cls)


def is_made_for_a_device(cls: type) -> bool:
    return _CASES in vars(cls) and "device_type" in vars(cls) and is_template(cls.__bases__[0])


def hide(owner: type, tests: Mapping[str, Function], from_subclasses: bool = False) -> None:
    for name, function in tests.items():
        setattr(owner, name, _Hidden(function, None if from_subclasses else owner))


def expand_absl_tests(cls: type) -> None:
    """Does for a class what absl's metaclass would, for its mixins' tests too."""
    for name in dir(cls):
        if name.startswith("test") and absl_parameters.is_unexpanded(test := getattr(cls, name)):
            setattr(cls, name, None)
            for method_name, method in absl_parameters.expand(name, test):
                if method_name in vars(cls):
                    raise UsageError(f"two tests of {cls.__name__} are named {method_name}: rename one.")
                setattr(cls, method_name, method)


def tests_of(cls: type) -> dict[str, Function]:
    """Its own and inherited tests, hidden or not, but no generated case."""
    generated = generated_cases(cls)
    members = {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}
    tests: dict[str, Function] = {}
    for name, member in members.items():
        if not name.startswith("test") or name in generated:
            continue
        member = member.function if isinstance(member, _Hidden) else member
        if inspect.isfunction(member):
            tests[name] = member
        elif callable(getattr(cls, name)) and not isinstance(member, type):
            tests[name] = _as_method(member, getattr(cls, name))
    return tests


def _as_method(member: Any, unbound: Function) -> Function:
    """A plain function for a staticmethod, classmethod, partialmethod or callable object."""

    @functools.wraps(unbound)
    def method(self: object, *args: Any, **kwargs: Any) -> Any:
        return (member.__get__(self, type(self)) if hasattr(member, "__get__") else member)(*args, **kwargs)

    return method


def generated_cases(cls: type) -> Mapping[str, Case]:
    return getattr(cls, _CASES, {})


def add_cases(cls: type, cases: Iterable[Case]) -> None:
    """Records generated cases. Loaders see one only once it is published."""
    known = dict(generated_cases(cls))
    written = {name for name in tests_of(cls) if _is_test(cls, name)}
    for case in cases:
        if case.name in known:
            raise UsageError(
                f"two cases of {case.test.source_name} are named {case.name}: "
                "remove the repeated value, or tell them apart with subtest(name=...) or name_fn."
            )
        if case.name in written:
            raise UsageError(
                f"{case.test.source_name} has a case named {case.name}, which would hide the test "
                f"{cls.__name__}.{case.name}: rename that test."
            )
        known[case.name] = case
    setattr(cls, _CASES, known)


def publish(cls: type, case: Case) -> None:
    setattr(cls, case.name, _Method(case))


class _Method:
    """A case's method, built when it is first asked for, so that a shard builds only its own.

    It stays on the class: every assignment to a class makes Python forget how to find all of its attributes.
    """

    __slots__ = ("_case", "_function")

    def __init__(self, case: Case) -> None:
        self._case = case
        self._function: Function | None = None

    def __get__(self, instance: object, owner: type) -> Any:
        self._function = self._function or _method_for(self._case)
        return self._function.__get__(instance, owner)


def _method_for(case: Case) -> Function:
    function = case.test.function

    def call(self: object) -> Any:
        return function(self, **case.all_arguments())

    method = as_async(call) if case.test.is_async else call
    # What functools.wraps copies, less the signature: unittest and pytest read their decorators' attributes here.
    vars(method).update(vars(function), __wrapped__=function)
    method.__name__, method.__doc__ = case.name, function.__doc__
    # PyTorch's OpInfos seed their samples from this.
    method.__qualname__ = getattr(function, "__qualname__", case.name)
    return method


def case_of(cls: type, name: str) -> Case:
    if (case := generated_cases(cls).get(name)) is None:
        return _plain_case(cls, name)
    if case.device is None and class_marks(cls) is not NO_MARKS:
        # Decorators above instantiate_parametrized_tests, and on subclasses, came after the expansion.
        return case._replace(test=_described_again(cls, case.test))
    return case


@functools.cache
def _described_again(cls: type, test: Test) -> Test:
    return describe(cls, test.source_name, test.function, test.numbered_name)


def cases_of(cls: type) -> list[Case]:
    """Every case of a class, published or not, by name."""
    names = set(generated_cases(cls))
    names.update([name for name in dir(cls) if name not in names and name.startswith("test") and _is_test(cls, name)])
    if not names and hasattr(cls, "runTest"):
        names = {"runTest"}
    return [case_of(cls, name) for name in sorted(names)]


def _is_test(cls: type, name: str) -> bool:
    return callable(getattr(cls, name, None))


def _plain_case(cls: type, name: str) -> Case:
    function = getattr(cls, name)
    case = plain_case(cls, name, function)
    test = case.test
    if is_generic(function):
        mistake = f"needs a device: add `instantiate_device_type_tests({cls.__name__}, globals())` after the class"
    elif test.marks.axes:
        mistake = f"has parameters: add `instantiate_parametrized_tests({cls.__name__})` after the class"
    else:
        return case
    return Case(name, dataclasses.replace(test, mistake=f"{test.source_name} {mistake}."), None, {})
