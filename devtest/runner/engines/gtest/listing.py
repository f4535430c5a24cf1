"""Describes googletest's cases as devtest's own, so that one planner selects, routes and skips both."""

import functools
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from devtest.cases import selection
from devtest.cases.case import Case, Test
from devtest.cases.marks import NO_MARKS, Marks
from devtest.hardware import registry
from devtest.hardware.requirement import EVERY_DEVICE
from devtest.runner.planning.entries import Entry
from devtest.settings import UsageError, unknown

# As the compiler spells a TYPED_TEST's type.
_CPP_TYPES = {
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    "_Float16": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "std::complex<float>": "complex64",
    "std::complex<double>": "complex128",
}
# torch's names, spelt out because importing it would take longer than most programs run.
_DTYPE_IN_NAME = re.compile(
    r"(?<![a-z0-9])(?:bool|u?int(?:[1-8]|16|32|64)|qint(?:8|32)|quint(?:8|4x2|2x4)|bfloat16|float(?:16|32|64)"
    r"|float8_e\dm\d(?:fnuz|fnu|fn)?|float4_e2m1fn_x2|bcomplex32|complex(?:32|64|128))(?![a-z0-9])"
)


class Listed(NamedTuple):
    suite: str
    """`Prefix/Suite/type`, of which only the middle is always there."""
    name: str
    """`Name` or `Name/value`."""
    type_parameter: str
    file: str

    @property
    def source(self) -> str:
        """`Suite.Name`, as it is written."""
        return f"{self.suite.split('/')[-2 if self.type_parameter else -1]}.{self.name.partition('/')[0]}"

    @property
    def dtypes(self) -> tuple[str, ...]:
        """Its type, or else the dtypes that the names of its parameters hold."""
        if self.type_parameter in _CPP_TYPES:
            return (_CPP_TYPES[self.type_parameter],)
        parameters = self.suite.rpartition("/")[2] if self.type_parameter else self.name.partition("/")[2]
        return tuple(_DTYPE_IN_NAME.findall(parameters.lower()))


class Mark(NamedTuple):
    test: str
    kind: str
    value: str

    def marks(self) -> Marks:
        if self.kind == "requires":
            return Marks(requirements=(registry.parse(self.value),))
        return Marks(slow=True) if self.kind == "slow" else Marks(only_on=(selection.device_names(self.value),))


def entries(tests: Sequence[Listed], marks: Sequence[Mark], device: str, runs_disabled: bool = False) -> list[Entry]:
    declared = {name: NO_MARKS for test in tests for name in (test.source, test.source.partition(".")[0])}
    for mark in marks:
        if (name := mark.test.replace(" ", "")) not in declared:
            raise unknown(f"test in DEVTEST_{mark.kind.upper()}:", name, declared)
        try:
            declared[name] |= mark.marks()
        except UsageError as error:
            raise UsageError(f"in DEVTEST_{mark.kind.upper()}({name}): {error}") from None

    def entry_of(test: Listed) -> Entry:
        own = [declared[test.source.partition(".")[0]], declared[test.source]]
        if not runs_disabled and any(re.search("(^|/)DISABLED_", name) for name in (test.suite, test.name)):
            own.append(Marks(skips=((EVERY_DEVICE, "disabled: run it with --gtest_also_run_disabled_tests"),)))
        written = Test(test.source, lambda: None, functools.reduce(operator.or_, own))
        case = Case(test.name, written, device, {}, test.dtypes)
        return Entry(case.named(test.file, test.suite), case, None)

    return [entry_of(test) for test in tests]


def filters_from(words: Sequence[str], gtest_filter: str = "") -> tuple[str, ...]:
    """devtest's filters, from its own or from googletest's `A.*:B.*-A.Slow:B.Slow`, whose patterns match whole names.

    Bazel's --test_filter can hold either kind. There a plain word matches any part of a name, as in Python tests.
    """
    filters = []
    for word, is_gtests in [*((each, False) for each in words), (gtest_filter, True)]:
        wanted, _, unwanted = (word, "", "") if word.startswith("=") else word.partition("-")
        for sign, patterns in (("", wanted), ("-", unwanted)):
            for pattern in filter(None, re.split("(?<!:):(?!:)", patterns)):
                is_whole = (is_gtests or re.search(r"[.*?]", pattern)) and not pattern.startswith("=")
                filters.append(f"{sign}=={pattern}" if is_whole else sign + pattern)
    return tuple(filters)
