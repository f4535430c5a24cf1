import dataclasses
import functools

import pytest
import torch
from absl.testing import parameterized

import devtest
from devtest.cases import parameter_values
from devtest.cases.expansion import members
from devtest.cases.expansion.combinations import expand


@dataclasses.dataclass(frozen=True)
class Config:
    dtype: torch.dtype


class Opaque:
    def __init__(self, size):
        self.size, self._made = size, object()


def values():
    return [
        *((dtype, 1) for dtype in (torch.half, torch.float)),
        Config(torch.half),
        {"b": 1, "a": {2, 3}},
        Opaque(1),
        Opaque(2),
        functools.partial(torch.add, alpha=2),
        torch.rand(3),
        lambda: 1,
        lambda: 2,
        list(range(1000)),
        [*range(999), 0],
    ]


def names(listed):
    test = devtest.parametrize("n", [5])(devtest.parametrize("config", listed)(lambda device, n, config: None))
    return [parameter_values.identify("a.py", "T", case) for case in expand(None, "test_a", test, "cpu")]


def test_identity_follows_the_value_and_the_name_its_position():
    forwards, backwards = names(values()), names(values()[::-1])
    assert [each.name for each in forwards] == [each.name for each in backwards]
    assert [each.identity for each in forwards] == [each.identity for each in backwards][::-1]
    assert len({each.identity for each in forwards}) == len(forwards)
    assert (forwards[0].name, forwards[0].values) == ("test_a_n_5_config0_cpu", "config=(torch.float16, 1)")


def test_so_too_for_absls_numbered_cases():
    def identities(*listed):
        cls = type("T", (devtest.TestCase,), {"test_a": parameterized.parameters(*listed)(lambda self, n: None)})
        return [parameter_values.identify("a.py", "T", case).identity for case in members.cases_of(cls)]

    assert identities(1, 2) == identities(2, 1)[::-1] != identities(2, 1)


@pytest.mark.parametrize(
    ("given", "device", "dtypes"),
    [
        ({"device": "cuda:1", "itype": torch.half, "wtype": torch.float}, "cuda", ("float16", "float32")),
        ({"src": torch.device("cpu"), "dst": "cuda", "dtype": "bf16"}, "cuda", ("bfloat16",)),
        ({"device": "cpu", "mode": "half"}, "cpu", ()),
        ({"device": "mine", "kind": "cpu", "dtype": "floating"}, "", ()),
    ],
)
def test_another_tools_parameters_give_a_device_and_dtypes(given, device, dtypes):
    (case,) = expand(None, "test_a", lambda: None, None)
    case = parameter_values.with_given(case, given)
    assert (case.own_device, case.dtype_names) == (device, dtypes)
